"""Calls GitHub's REST API, waits out its rate limits, and passes on its error messages."""

import itertools
import json
import logging
import os
import re
from collections.abc import Iterator
from email.message import Message
from http.client import HTTPException
from time import sleep, time
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import Request, urlopen

from backbench.errors import BackbenchError
from backbench.wording import printable

ATTEMPTS = 4
MAX_WAIT_S = 300
"""The longest that one command waits between attempts, over all its requests."""
PAGE_SIZE = 100
_TIMEOUT_S = 30
_PERMISSIONS = {"git": "contents", "pulls": "pull-requests"}
_log = logging.getLogger(__name__)


class GitHubError(BackbenchError):
    """A request has failed. `status` is None if no whole answer came."""

    def __init__(self, message: str, status: int | None, wait_s: float | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.wait_s = wait_s
        """How long GitHub asks us to wait before the next attempt, if it does."""

    @property
    def is_rate_limit(self) -> bool:
        return self.wait_s is not None and not self.may_have_worked

    @property
    def may_have_worked(self) -> bool:
        """Whether GitHub may have carried out the request before the answer was lost."""
        return self.status is None or self.status >= 500


class RefusedError(GitHubError):
    """GitHub doesn't know the token, or doesn't let it do this."""


class Api:
    """One repository's API. What is not given comes from GitHub Actions' environment."""

    def __init__(self, name: str | None) -> None:
        name = name or os.environ.get("GITHUB_REPOSITORY", "")
        if not re.fullmatch(r"[\w-]+/(?!\.\.?$)[\w.-]+", name, re.ASCII):
            raise BackbenchError(f"--repo: found {name!r}; expected OWNER/NAME")
        self._token = (os.environ.get("GITHUB_TOKEN") or os.environ.get("GH_TOKEN", "")).strip()
        if not self._token:
            raise BackbenchError(f"set GITHUB_TOKEN to a token that may write to {name}")
        if not re.fullmatch(r"[!-~]+", self._token):  # urllib's own error would quote the token
            raise BackbenchError("GITHUB_TOKEN has a space or another character that no token has")
        self._url = (os.environ.get("GITHUB_API_URL") or "https://api.github.com").rstrip("/")
        server = (os.environ.get("GITHUB_SERVER_URL") or "https://github.com").rstrip("/")
        self.web_url = f"{server}/{name}"
        self._path = f"/repos/{name}"
        self._waited_s = 0.0

    def call(self, method: str, path: str, body: object = None, *, repeatable: bool = True) -> Any:
        """Make a request. A path that doesn't start with a slash lies within the repository.

        A request that hit a rate limit was not carried out, so it is always sent again. One whose
        answer was lost is sent again only if it is `repeatable`.
        """
        attempt = 1
        while True:
            try:
                return self._send(method, path, body, attempt)
            except GitHubError as error:
                if not (error.is_rate_limit or (repeatable and error.may_have_worked)):
                    raise
                self.wait_or_raise(error, attempt)
            attempt += 1

    def pages(self, path: str, **query: str) -> Iterator[dict[str, Any]]:
        for page in itertools.count(1):
            asked = urlencode({**query, "per_page": PAGE_SIZE, "page": page})
            yield from (items := self.call("GET", f"{path}?{asked}"))
            if len(items) < PAGE_SIZE:
                return

    def wait_or_raise(self, error: GitHubError, attempt: int) -> None:
        """Wait before the next attempt, or raise the error if no attempt or no time is left."""
        wait_s = max(error.wait_s or 0, 2 ** (attempt - 1))
        if attempt >= ATTEMPTS:
            raise GitHubError(f"{error}; gave up after {attempt} attempts", error.status) from error
        if self._waited_s + wait_s > MAX_WAIT_S:
            limit = f"the next attempt is due in {wait_s:.0f} s, and we wait {MAX_WAIT_S} s in all"
            raise GitHubError(f"{error}; {limit}", error.status) from error
        _log.warning("%s; trying again in %.0f s", error, wait_s)
        self._waited_s += wait_s
        sleep(wait_s)

    def _send(self, method: str, path: str, body: object, attempt: int) -> Any:
        whole_path = path if path.startswith("/") else f"{self._path}/{path}"
        headers = {
            "Accept": "application/vnd.github+json",
            "Content-Type": "application/json",
            "User-Agent": "backbench",
        }
        data = None if body is None else json.dumps(body).encode()
        try:
            request = Request(self._url + whole_path, data, headers, method=method)
        except ValueError as error:
            raise BackbenchError(f"GITHUB_API_URL: {error}") from error
        request.add_unredirected_header("Authorization", f"Bearer {self._token}")
        try:
            with urlopen(request, timeout=_TIMEOUT_S) as response:
                return None if response.status == 204 else json.load(response)
        except HTTPError as error:
            with error:
                message = _message(error)
            said = f"GitHub answered {method} {whole_path} with {error.code}: {message}"
            if (wait_s := _asked_wait_s(error.code, error.headers, message, attempt)) is not None:
                raise GitHubError(said, error.code, wait_s) from error
            if error.code in (401, 403, 404):
                raise RefusedError(said + _advice(method, path, message), error.code) from error
            raise GitHubError(said, error.code) from error
        except (OSError, HTTPException, ValueError) as error:
            raise GitHubError(f"{self._url}: {getattr(error, 'reason', error)}", None) from error


def _message(error: HTTPError) -> str:
    """Read GitHub's own explanation. A proxy's answer may have none."""
    try:
        answer = json.loads(error.read(65536))
        details = [_detail(item) for item in answer.get("errors") or []]
        text = "; ".join([answer["message"], *details])
    except (OSError, HTTPException, ValueError, KeyError, TypeError, AttributeError):
        text = str(error.reason)
    return printable(" ".join(text.split()))[:500].rstrip(".")


def _detail(item: object) -> str:
    if isinstance(item, dict):
        return str(item.get("message") or f"{item.get('field')}: {item.get('code')}")
    return str(item)


def _asked_wait_s(status: int, headers: Message, message: str, attempt: int) -> float | None:
    """Return the wait that a rate limit or an overloaded server asks for."""
    after, reset = headers.get("Retry-After", ""), headers.get("X-RateLimit-Reset", "")
    if (status in (403, 429) or status >= 500) and after.isdecimal():
        return float(after)
    if status not in (403, 429):
        return None
    if headers.get("X-RateLimit-Remaining") == "0" and reset.isdecimal():
        return float(reset) - time() + 1
    if status == 429 or "rate limit" in message.lower():
        return 60.0 * attempt
    return None


def _advice(method: str, path: str, message: str) -> str:
    """Name the missing permission, but only where GitHub says that one is missing."""
    if "not accessible by" not in message:
        return ""
    level = "read" if method == "GET" else "write"
    if "/comments" in path:
        needed = f"`pull-requests: {level}` (on an issue, `issues: {level}`)"
    else:
        area = re.split(r"[/?]", path)[0]
        needed = f"`{_PERMISSIONS.get(area, area)}: {level}`"
    return f"; the token needs {needed}, and a fork's own job can only read"
