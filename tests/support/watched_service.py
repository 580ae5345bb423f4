"""A service that tells what its process is like, and ends in the way that it is asked to."""

import os
import signal
import sys
import threading
import time
from pathlib import Path


class WatchedService:
    def pid(self) -> int:
        return os.getpid()

    def setting(self, name: str) -> str | None:
        return os.environ.get(name)

    def folder(self) -> str:
        return str(Path.cwd())

    def hold(self, mib: int, seconds: float) -> None:
        self.held = b"x" * (mib << 20)
        time.sleep(seconds)

    def spin(self, seconds: float, note: str) -> None:
        """Keep a thread busy after the call, as a runtime's pool does."""

        def run():
            until = time.monotonic() + seconds
            while time.monotonic() < until:
                pass
            Path(note).touch()

        threading.Thread(target=run).start()

    def die(self, how: str, counter: str | None = None) -> None:
        if counter:
            Path(counter).write_text("oom_kill 8\n")
        if how == "exit":
            sys.exit(3)
        os.kill(os.getpid(), getattr(signal, how))
