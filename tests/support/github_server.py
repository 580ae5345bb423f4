"""A stand-in for GitHub, on this machine: the parts of its REST API that we call, and raw files.

Tests use the fixture `github_server`. For a trial, run this file: it prints the variables to
export, and serves until it is stopped. These addresses are not GitHub's:

    GET /_event/7?sha=SHA&conclusion=failure   sets pull request 7's head, and returns the event
    GET /_view/7                               shows the comments of a pull request or an issue
"""

import argparse
import contextlib
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

import pytest

from github_state import BOT, AnswerError, GitHubState

REPOSITORY = "org/repo"
_ALL = {"contents", "pull_requests", "issues"}
TOKENS = {
    "write": (BOT, _ALL),
    "comment": (BOT, {"pull_requests"}),
    "read": (BOT, set()),
    "app": ({"login": "an-app[bot]", "type": "Bot"}, _ALL),
    "user": ({"login": "maintainer", "type": "User"}, _ALL),
}
"""Each token's account, and what it may write. All may read."""
_ROUTES = {
    "GET pulls": "list_pulls",
    r"GET pulls/(\d+)": "get_pull",
    "GET issues": "list_issues",
    "POST issues": "create_issue",
    r"PATCH issues/(\d+)": "edit_issue",
    r"GET issues/(\d+)/comments": "list_comments",
    r"POST issues/(\d+)/comments": "create_comment",
    r"PATCH issues/comments/(\d+)": "edit_comment",
    "POST git/blobs": "create_blob",
    "POST git/trees": "create_tree",
    "POST git/commits": "create_commit",
    "POST git/refs": "create_ref",
    "GET git/matching-refs/(.*)": "list_refs",
    "DELETE git/refs/(.+)": "delete_ref",
}
_PAGE = """<!doctype html><meta charset="utf-8"><style>
body { font: 14px/1.5 sans-serif; width: 814px; margin: 16px; color: #1f2328; background: #fff }
img { max-width: 100% } table { border-collapse: collapse } pre { overflow: auto }
td, th, article { border: 1px solid #8886; padding: 6px 13px }
@media (prefers-color-scheme: dark) { body { color: #f0f6fc; background: #0d1117 } }</style>"""


@dataclass
class Fault:
    """Replaces the answers to the next `times` requests whose method and path match `pattern`."""

    pattern: str
    status: int | None
    """None closes the connection without an answer."""
    message: str = "Server Error"
    headers: dict = field(default_factory=dict)
    times: int = 1
    is_carried_out: bool = False


class GitHub(GitHubState, ThreadingHTTPServer):
    def __init__(self, port=0):
        ThreadingHTTPServer.__init__(self, ("127.0.0.1", port), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        GitHubState.__init__(self, f"{self.url}/{REPOSITORY}")
        self.lock = threading.Lock()
        self.requests, self.faults = [], []
        self.on_request = lambda request: None
        self.environment = {
            "GITHUB_API_URL": f"{self.url}/api/v3",
            "GITHUB_SERVER_URL": self.url,
            "GITHUB_REPOSITORY": REPOSITORY,
            "GITHUB_TOKEN": "write",
            "no_proxy": "127.0.0.1",
        }

    def fail(self, *arguments, **keywords):
        self.faults.append(Fault(*arguments, **keywords))

    def answer(self, token, request, sent):
        """Carry out a request of the API, and return the status and the body."""
        if token not in TOKENS:
            raise AnswerError(401, "Bad credentials")
        user, may_write = TOKENS[token]
        if request == "GET /user":
            if user["type"] == "Bot":
                raise AnswerError(403, "Resource not accessible by integration")
            return 200, user
        for pattern, name in _ROUTES.items():
            if found := re.fullmatch(pattern, request):
                method, path = request.split(" ", 1)
                if method != "GET" and self._permission(path) not in may_write:
                    raise AnswerError(403, "Resource not accessible by integration")
                parts = [int(part) if part.isdigit() else part for part in found.groups()]
                body = getattr(self, name)(sent | {"user": user}, *parts)
                return {"POST": 201, "DELETE": 204}.get(method, 200), body
        raise AnswerError(404, "Not Found")

    def _permission(self, path):
        if path.startswith("git/"):
            return "contents"
        number = int(found[0]) if (found := re.search(r"\d+", path)) else None
        if path.startswith("issues/comments/"):
            number = next((one["on"] for one in self.comments if one["id"] == number), None)
        return "pull_requests" if number in self.pulls else "issues"

    def view(self, number):
        from markdown_it import MarkdownIt

        posts = [issue for issue in self.issues if issue["number"] == number]
        bodies = [post["body"] for post in posts] + self.bodies(number)
        render = MarkdownIt("commonmark").enable("table").render
        return _PAGE + "".join(f"<article>{render(body)}</article>" for body in bodies)


class _Handler(BaseHTTPRequestHandler):
    def handle_request(self):
        url = urlsplit(self.path)
        path, query = unquote(url.path), dict(parse_qsl(url.query))
        sent = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
        try:
            with self.server.lock:
                if path.startswith("/api/v3/"):
                    self.serve_api(path.removeprefix("/api/v3"), query | sent)
                else:
                    self.serve_site(path, query)
        except AnswerError as error:
            self.reply(error.status, error.body)

    def serve_api(self, path, sent):
        server = self.server
        request = f"{self.command} {path.removeprefix(f'/repos/{REPOSITORY}/')}"
        server.requests.append(request)
        server.on_request(request)
        token = (self.headers["Authorization"] or "").removeprefix("Bearer ")
        faults = (one for one in server.faults if one.times and re.match(one.pattern, request))
        if not (fault := next(faults, None)):
            return self.reply(*server.answer(token, request, sent))
        fault.times -= 1
        if fault.is_carried_out:
            server.answer(token, request, sent)
        if fault.status:
            self.reply(fault.status, {"message": fault.message}, fault.headers)
        return None

    def serve_site(self, path, query):
        server = self.server
        if found := re.fullmatch(f"/{REPOSITORY}/raw/([0-9a-f]{{40}})/(.+)", path):
            self.reply(200, server.raw(*found.groups()), {"Content-Type": "image/png"})
        elif found := re.fullmatch(r"/_view/(\d+)", path):
            self.reply(200, server.view(int(found[1])).encode(), {"Content-Type": "text/html"})
        elif found := re.fullmatch(r"/_event/(\d+)", path):
            self.reply(200, server.run_event(int(found[1]), **query))
        else:
            raise AnswerError(404, "Not Found")

    def reply(self, status, body, headers=None):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in ({"Content-Type": "application/json"} | (headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        if status != 204:
            self.wfile.write(data)

    def log_message(self, *arguments):
        pass

    do_GET = do_POST = do_PATCH = do_DELETE = handle_request


@pytest.fixture
def github_server(monkeypatch, tmp_path):
    """Serves a GitHub, and sets up the job that follows a run on pull request 7, from a fork.

    `finish_run(...)` replaces the event. `waits` lists the client's pauses, which take no time.
    """
    with GitHub() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        event = Path(tmp_path, "event.json")
        for name, value in (server.environment | {"GITHUB_EVENT_PATH": str(event)}).items():
            monkeypatch.setenv(name, value)
        for name in "GITHUB_WORKFLOW", "GITHUB_RUN_ID", "GH_TOKEN":
            monkeypatch.delenv(name, raising=False)
        server.waits = []
        monkeypatch.setattr("backbench.exchange.github_api.sleep", server.waits.append)

        def finish_run(pull=7, **run):
            event.write_text(json.dumps(server.run_event(pull, **run)), encoding="utf-8")

        server.finish_run = finish_run
        finish_run()
        yield server
        server.shutdown()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--port", type=int, default=0)
    with GitHub(parser.parse_args().port) as github, contextlib.suppress(KeyboardInterrupt):
        print("export", *(f"{k}={v}" for k, v in github.environment.items()), flush=True)
        github.serve_forever()
