"""Keeps our one comment on a pull request, and our one issue, up to date."""

import functools
import itertools
import re
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl, urlencode

from backbench.exchange.github_api import Api, GitHubError, RefusedError

_MARKER = re.compile(r"<!-- backbench (?:(\S+) )?-->\r?\n?")
_WORKFLOW_BOT = "github-actions[bot]"
_MOST_ISSUES_SEARCHED = 1000


@dataclass(frozen=True)
class Post:
    """A comment or an issue that we wrote."""

    number: int
    """An issue's number, or a comment's id."""
    url: str
    text: str
    """The body without its marker."""
    fields: Mapping[str, str]
    """What the marker, a hidden first line, records. Earlier versions' markers have no fields."""
    is_open: bool = True


class Repository:
    """A repository on GitHub. What is not given comes from GitHub Actions' environment."""

    def __init__(self, name: str | None) -> None:
        self.api = Api(name)

    def find_comment(self, pull: int, key: str) -> Post | None:
        """Find our comment with this key, or else one from before comments had keys."""
        own = list(self.own_comments(pull))
        return _having(own, key=key) or next((post for post in own if not post.fields), None)

    def write_comment(
        self, pull: int, earlier: Post | None, text: str, fields: Mapping[str, str]
    ) -> str:
        """Edit the `earlier` comment or add a new one, and return its address."""
        body = {"body": _marked(text, fields)}
        if earlier:
            try:
                edited = self.api.call("PATCH", f"issues/comments/{earlier.number}", body)
                return str(edited["html_url"])
            except RefusedError as error:
                if error.status != 404:  # with 404, someone has just deleted the comment
                    raise
        return self._create(
            f"issues/{pull}/comments", body, lambda: _having(self.own_comments(pull), **fields)
        )

    def find_issue(self, key: str) -> Post | None:
        """Find our oldest issue with this key, whether it is open or closed."""
        by_author = self.api.pages("issues", state="all", creator=self._login or _WORKFLOW_BOT)
        if (found := _having(_oldest_first(self._own(by_author)), key=key)) or self._login:
            return found
        # The token may be an app's, whose name the API doesn't tell.
        recent = self.api.pages("issues", state="all", sort="updated")
        own = self._own(itertools.islice(recent, _MOST_ISSUES_SEARCHED))
        return _having(_oldest_first(own), key=key)

    def open_issue(self, key: str, title: str, text: str) -> tuple[str, Post | None]:
        """Open an issue, and return its address.

        Another job may have opened one at the same moment. If that came first, close this one, and
        return the other too.
        """
        body = {"title": title, "body": _marked(text, {"key": key})}
        url = self._create("issues", body, lambda: self.find_issue(key))
        if not (oldest := self.find_issue(key)) or oldest.url == url:
            return url, None
        closed = {"state": "closed", "state_reason": "not_planned"}
        self.api.call("PATCH", f"issues/{url.rpartition('/')[2]}", closed)
        return url, oldest

    def add_to_issue(self, issue: Post, text: str, reopen: bool) -> str:
        """Add a comment, since GitHub tells nobody about an edit. Return its address."""
        if reopen and not issue.is_open:
            self.api.call("PATCH", f"issues/{issue.number}", {"state": "open"})
        return self.write_comment(issue.number, None, text, {"news": uuid.uuid4().hex})

    def _create(self, path: str, body: object, find: Callable[[], Post | None]) -> str:
        """Post once. If the answer is lost, look for the post before sending it again."""
        attempt = 1
        while True:
            try:
                return str(self.api.call("POST", path, body, repeatable=False)["html_url"])
            except GitHubError as error:
                if not error.may_have_worked:
                    raise
                self.api.wait_or_raise(error, attempt)
            if found := find():
                return found.url
            attempt += 1

    def own_comments(self, number: int) -> Iterator[Post]:
        return self._own(self.api.pages(f"issues/{number}/comments"))

    def _own(self, items: Iterable[dict[str, Any]]) -> Iterator[Post]:
        """Pick out our posts. Anyone can write a marker, so the author must match too."""
        for item in items:
            user, body = item.get("user") or {}, item.get("body") or ""
            if "pull_request" in item or not (marker := _MARKER.match(body)):
                continue
            if user.get("login") == self._login if self._login else user.get("type") == "Bot":
                yield Post(
                    number=int(item.get("number") or item["id"]),
                    url=str(item.get("html_url")),
                    text=body[marker.end() :],
                    fields=dict(parse_qsl(marker[1] or "", keep_blank_values=True)),
                    is_open=item.get("state") != "closed",
                )

    @functools.cached_property
    def _login(self) -> str | None:
        try:
            return str(self.api.call("GET", "/user")["login"])
        except RefusedError:  # a workflow's token belongs to no user
            return None


def _marked(text: str, fields: Mapping[str, str]) -> str:
    return f"<!-- backbench {urlencode(fields)} -->\n{text}"


def _oldest_first(posts: Iterable[Post]) -> list[Post]:
    return sorted(posts, key=lambda post: post.number)


def _having(posts: Iterable[Post], /, **fields: str) -> Post | None:
    return next((post for post in posts if fields.items() <= post.fields.items()), None)
