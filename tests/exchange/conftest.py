import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest

import small_models as models


@pytest.fixture
def github(monkeypatch):
    """Serves a GitHub whose pull request 7 is from a fork, and returns its comments."""
    human = {"user": {"login": "someone", "type": "User"}, "body": "<!-- backbench -->\nmine"}
    comments = [{"id": number, **human} for number in range(120)]

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            url = urlsplit(self.path)
            query, path = parse_qs(url.query), url.path.removeprefix("/repos/org/repo/")
            sent = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
            code, body = 200, {"html_url": "the comment"}
            if self.headers["Authorization"] != "Bearer write" or path == "/user":
                code = 403
            elif path == "pulls":
                pull = {"number": 7, "head": {"sha": "abc"}}
                body = [pull] if query["head"] == ["fork:topic"] else []
            elif (self.command, path) == ("GET", "issues/7/comments"):
                body = comments[100 * (int(query["page"][0]) - 1) :][:100]
            elif (self.command, path) == ("POST", "issues/7/comments"):
                comments.append({"id": len(comments), "user": {"type": "Bot"}, **sent})
            else:
                comments[int(path.removeprefix("issues/comments/"))].update(sent)
            self.send_response(code)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        do_GET = do_POST = do_PATCH = answer

    server = HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    fork = {"head_repository": {"owner": {"login": "fork"}}, "head_branch": "topic"}
    Path("event.json").write_text(json.dumps({"workflow_run": {"head_sha": "abc", **fork}}))
    monkeypatch.setenv("GITHUB_EVENT_PATH", str(Path("event.json").absolute()))
    monkeypatch.setenv("GITHUB_API_URL", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("GITHUB_REPOSITORY", "org/repo")
    monkeypatch.setenv("GITHUB_TOKEN", "write")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield comments
    server.shutdown()
    server.server_close()


@pytest.fixture
def clone(git, monkeypatch):
    git("init", "--bare", "-b", "main", "remote"), git("init", "-b", "main", "clone")
    monkeypatch.chdir("clone")
    Path("scenarios").mkdir()
    models.mlp("scenarios/m.onnx")
    text = 'model = "m.onnx"\ntags = "nightly"\ntargets = "ort:cpu"\nprecisions = "fp32"\n'
    Path("scenarios/m.toml").write_text(text + "sampling.budget_s = 0.01")
    git("add", "-A"), git("commit", "-m", "first"), git("remote", "add", "origin", "../remote")
    git("push", "origin", "main")
