"""A stand-in for the Hugging Face hub, on this machine."""

import contextlib
import hashlib
import http.server
import json
import re
import socket
import threading
from unittest import mock
from urllib.parse import unquote, urlsplit

import pytest
from huggingface_hub import constants, file_download

_LISTING = re.compile(r"/api/(?:models/)?((?:datasets/)?[^/]+/[^/]+)(?:/revision/(.+))?")
_FILE = re.compile(r"/(.+?)/resolve/([^/]+)/(.+)")


class Hub(http.server.HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.revisions, self.gated, self.downloads, self.requests = {}, set(), [], 0
        self.names_errors = True
        """The hub says in a header what was not found. A mirror may not."""

    def publish(self, repo, files, revision="main"):
        """Point a revision at a new commit of these files, and return the commit."""
        commit = hashlib.sha1(repr(files).encode()).hexdigest()
        self.revisions.setdefault(repo, {}).update(
            dict.fromkeys([revision, commit], (commit, files))
        )
        return commit

    def stop(self):
        self.shutdown()
        self.server_close()


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, urlsplit(self.path).path
        hub.requests += 1
        repo, revision, *file = (_LISTING.fullmatch(path) or _FILE.fullmatch(path)).groups()
        if repo not in hub.revisions:
            return self.refuse(401 if hub.names_errors else 404, "RepoNotFound")
        if (revision := unquote(revision or "main")) not in hub.revisions[repo]:
            return self.refuse(404, "RevisionNotFound")
        commit, files = hub.revisions[repo][revision]
        if not file:
            siblings = [{"rfilename": name} for name in files]
            return self.reply(200, json.dumps({"id": repo, "sha": commit, "siblings": siblings}))
        if repo in hub.gated:
            return self.refuse(401, "GatedRepo")
        if (name := unquote(file[0])) not in files:
            return self.refuse(404, "EntryNotFound")
        if self.command == "GET":
            hub.downloads.append(name)
        etag = hashlib.sha256(_bytes(files[name])).hexdigest()
        return self.reply(200, files[name], {"X-Repo-Commit": commit, "ETag": f'"{etag}"'})

    do_HEAD = do_GET

    def refuse(self, status, code):
        self.reply(status, "", {"X-Error-Code": code} if self.server.names_errors else {})

    def reply(self, status, body, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(_bytes(body)), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(_bytes(body))

    def log_message(self, *arguments):
        pass


def _bytes(body):
    return body.encode() if isinstance(body, str) else body


@contextlib.contextmanager
def serving(folder):
    """Point huggingface-hub at a new stand-in, with an empty cache and no token."""
    hub = Hub()
    endpoint = f"http://127.0.0.1:{hub.server_port}"
    settings = {
        "ENDPOINT": endpoint,
        "HUGGINGFACE_CO_URL_TEMPLATE": endpoint + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(folder / "hub"),
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        "HF_HUB_DISABLE_TELEMETRY": True,
        "HF_HUB_OFFLINE": False,
    }
    look_up = socket.getaddrinfo

    def only_the_stand_in(host, port, *arguments, **keywords):
        if (host, port) != hub.server_address:
            pytest.fail(f"the test tried to reach {host}")
        return look_up(host, port, *arguments, **keywords)

    threading.Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
    with mock.patch.multiple(constants, **settings), pytest.MonkeyPatch.context() as patch:
        patch.setenv("BACKBENCH_CACHE", str(folder / "cache"))
        patch.setenv("no_proxy", "127.0.0.1")
        patch.setattr("time.sleep", lambda seconds: None)  # between the library's retries
        # Before 1.0, this module keeps a copy of the setting.
        template = "HUGGINGFACE_CO_URL_TEMPLATE"
        patch.setattr(file_download, template, settings[template], raising=False)
        patch.setattr(socket, "getaddrinfo", only_the_stand_in)
        try:
            yield hub
        finally:
            hub.stop()
