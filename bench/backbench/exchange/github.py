"""Keeps one comment on a pull request up to date."""

import itertools
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import Request, urlopen

from backbench.errors import BackbenchError
from backbench.validation import read_json

_MARKER = "<!-- backbench -->\n"
_PAGE = 100


class _RefusedError(BackbenchError):
    pass


class Repository:
    """A repository on GitHub. What is not given comes from GitHub Actions' environment."""

    def __init__(self, name: str | None) -> None:
        self._api = os.environ.get("GITHUB_API_URL", "https://api.github.com").rstrip("/")
        self._token = (os.environ.get("GITHUB_TOKEN") or os.environ.get("GH_TOKEN", "")).strip()
        name = name or os.environ.get("GITHUB_REPOSITORY", "")
        if not re.fullmatch(r"[\w.-]+/[\w.-]+", name, re.ASCII):
            raise BackbenchError(f"--repo: found {name!r}; expected OWNER/NAME")
        if not self._token:
            raise BackbenchError("set GITHUB_TOKEN to a token that may write to pull requests")
        self._path = f"/repos/{name}"

    def pulls_of_event(self) -> list[int]:
        """Find the pull requests in GitHub's own event, never in what one of their jobs wrote."""
        name = os.environ.get("GITHUB_EVENT_PATH")
        match read_json(Path(name), "an event", 64) if name else None:
            case {"pull_request": {"number": int(number)}}:
                return [number]
            case {"workflow_run": {"head_repository": {"owner": {"login": owner}}} as run}:
                # The event's own list of pull requests is empty for a fork.
                pulls = self._pages("pulls", state="open", head=f"{owner}:{run['head_branch']}")
                return [pull["number"] for pull in pulls if pull["head"]["sha"] == run["head_sha"]]
        raise BackbenchError("there is no pull_request or workflow_run event here; name the --pr")

    def comment(self, pull: int, text: str, create: bool) -> str | None:
        """Update our comment or, with `create`, add it. Return its address, if there is one."""
        body, login = {"body": _MARKER + text}, self._login()
        for comment in self._pages(f"issues/{pull}/comments"):
            user = comment.get("user") or {}
            is_own = user.get("login") == login if login else user.get("type") == "Bot"
            if is_own and (comment.get("body") or "").startswith(_MARKER.strip()):
                path = f"{self._path}/issues/comments/{int(comment['id'])}"
                return str(self._call("PATCH", path, body)["html_url"])
        if not create:
            return None
        return str(self._call("POST", f"{self._path}/issues/{pull}/comments", body)["html_url"])

    def _login(self) -> str | None:
        try:
            return str(self._call("GET", "/user")["login"])
        except _RefusedError:  # a workflow's token belongs to no user
            return None

    def _pages(self, path: str, **query: str) -> Iterator[dict[str, Any]]:
        for page in itertools.count(1):
            asked = urlencode({**query, "per_page": _PAGE, "page": page})
            yield from (items := self._call("GET", f"{self._path}/{path}?{asked}"))
            if len(items) < _PAGE:
                return

    def _call(self, method: str, path: str, body: object = None) -> Any:
        headers = {"Accept": "application/vnd.github+json", "Content-Type": "application/json"}
        data = None if body is None else json.dumps(body).encode()
        try:
            request = Request(self._api + path, data, headers, method=method)
            request.add_unredirected_header("Authorization", f"Bearer {self._token}")
            with urlopen(request, timeout=60) as response:
                return json.load(response)
        except HTTPError as error:
            said = f"GitHub answered {method} {path} with {error.code} {error.reason}"
            if error.code in (401, 403, 404):
                fix = "the token needs `pull-requests: write`, which a fork's own job never has"
                raise _RefusedError(f"{said}; {fix}") from error
            raise BackbenchError(said) from error
        except (OSError, ValueError) as error:
            raise BackbenchError(f"{self._api}: {getattr(error, 'reason', error)}") from error
