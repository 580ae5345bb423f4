"""Lets the stand-in for GitHub serve a private repository's git and Git LFS."""

import base64
import json
import os
import subprocess
from urllib.parse import urlsplit

from github_server import REPOSITORY, TOKENS


def credentials(token):
    return base64.b64encode(f"x-access-token:{token}".encode()).decode()


def serve_git(server, repository):
    """Serve the bare repository at this path to the stand-in's tokens, and to nobody else."""
    may_push = {
        f"Basic {credentials(name)}": "contents" in may for name, (_, may) in TOKENS.items()
    }
    plain = {"Content-Type": "application/octet-stream"}

    class Handler(server.RequestHandlerClass):
        def route(self):
            url = urlsplit(self.path)
            path = url.path.removeprefix(f"/{REPOSITORY}").removeprefix(".git")
            if not path.startswith(("/info/", "/git-", "/lfs/")):
                return self.handle_request()
            sent = self.rfile.read(int(self.headers["Content-Length"] or 0))
            given = self.headers.get_all("Authorization", [])
            if len(given) != 1 or given[0] not in may_push:
                return self.reply(401 if len(given) < 2 else 400, b"")
            if "receive-pack" in self.path and not may_push[given[0]]:
                return self.reply(403, b"")
            if path == "/info/lfs/objects/batch":
                objects = [one | self.link(one["oid"]) for one in json.loads(sent)["objects"]]
                return self.reply(200, {"objects": objects})
            if path.startswith("/lfs/"):
                (file,) = repository.glob(f"lfs/objects/*/*/{path.removeprefix('/lfs/')}")
                return self.reply(200, file.read_bytes(), plain)
            return self.run_git(path, url.query, sent)

        def link(self, oid):
            return {"actions": {"download": {"href": f"{server.url}/{REPOSITORY}/lfs/{oid}"}}}

        def run_git(self, path, query, sent):
            env = {
                "PATH": os.environ["PATH"],
                "GIT_PROJECT_ROOT": str(repository),
                "GIT_HTTP_EXPORT_ALL": "1",
                "GIT_PROTOCOL": self.headers["Git-Protocol"] or "",
                "REMOTE_USER": "job",
                "REQUEST_METHOD": self.command,
                "PATH_INFO": path,
                "QUERY_STRING": query,
                "CONTENT_TYPE": self.headers["Content-Type"] or "",
                "HTTP_CONTENT_ENCODING": self.headers["Content-Encoding"] or "",
            }
            done = subprocess.run(["git", "http-backend"], input=sent, env=env, capture_output=True)
            head, _, body = done.stdout.partition(b"\r\n\r\n")
            fields = dict(line.split(": ", 1) for line in head.decode().splitlines())
            self.reply(int(fields.pop("Status", "200")[:3]), body, fields)

        do_GET = do_POST = route

    server.RequestHandlerClass = Handler
