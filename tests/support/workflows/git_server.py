"""Serves a bare repository and its Git LFS objects on loopback, as a private one is served."""

import base64
import contextlib
import json
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


@contextlib.contextmanager
def serving(repository, name, tokens):
    """Yield the server's address. `tokens` says of each token whether it may push."""
    headers = {
        "Basic " + base64.b64encode(f"x-access-token:{token}".encode()).decode(): may_push
        for token, may_push in tokens.items()
    }

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            url = urlsplit(self.path)
            path = url.path.removeprefix(f"/{name}").removeprefix(".git")
            sent = self.rfile.read(int(self.headers["Content-Length"] or 0))
            given = self.headers.get_all("Authorization", [])
            if len(given) != 1 or given[0] not in headers:
                self.reply(401 if len(given) < 2 else 400)
            elif "receive-pack" in self.path and not headers[given[0]]:
                self.reply(403)
            elif path == "/info/lfs/objects/batch":
                objects = [one | self.link(one["oid"]) for one in json.loads(sent)["objects"]]
                body = json.dumps({"objects": objects}).encode()
                self.reply(200, body, "application/vnd.git-lfs+json")
            elif path.startswith("/lfs/"):
                oid = path.removeprefix("/lfs/")
                self.reply(
                    200, (repository / "lfs/objects" / oid[:2] / oid[2:4] / oid).read_bytes()
                )
            else:
                self.run_git(path, url.query, sent)

        def link(self, oid):
            return {"actions": {"download": {"href": f"{address}/{name}/lfs/{oid}"}}}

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
            self.reply(int(fields.get("Status", "200")[:3]), body, fields.get("Content-Type"))

        def reply(self, code, body=b"", kind=None):
            self.send_response(code)
            self.send_header("Content-Type", kind or "application/octet-stream")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *arguments):
            pass

        do_GET = do_POST = answer

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        address = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield address
        finally:
            server.shutdown()
