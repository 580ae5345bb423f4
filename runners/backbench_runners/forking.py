"""The fork server: a process that imports a runtime once, and forks workers that have it loaded.

It makes no session, thread pool or device context. It runs only on Linux.
"""

import importlib
import os
import socket
import sys
import time
import traceback
from pathlib import Path
from typing import NoReturn

from backbench_runners import cpu_facts, residency
from backbench_runners.worker import serve

assert sys.platform == "linux"

_POLL_S = 0.001


class ForkService:
    def __init__(self, modules: list[str], descriptor: int) -> None:
        """Import the modules. `descriptor` is the socket over which each worker's pipes come."""
        self._socket = socket.socket(fileno=descriptor)
        self._socket.set_inheritable(False)
        open_before = _count("fd")
        # An emulator has a thread of its own, which it starts again after a fork.
        own_threads = 2 if cpu_facts.of_this_process().is_emulated else 1
        for module in modules:
            importlib.import_module(module)
        self._obstacle: str | None = None
        if _count("task") > own_threads:
            self._obstacle = "the imports start a thread, which a fork would lose"
        elif _count("fd") > open_before:
            self._obstacle = "the imports leave a file or a device open, which forks would share"
        elif not residency.can_populate():
            self._obstacle = "the kernel is older than Linux 5.14"
        else:
            try:
                self._resident = residency.resident_pages()
            except OSError:
                self._obstacle = "the kernel doesn't tell which pages are resident"

    def obstacle(self) -> str | None:
        """Say why a forked worker would differ from a new one, if it would."""
        return self._obstacle

    def fork(self, service_name: str, folder: str) -> int:
        """Start a worker in a folder, on the three standard streams in the socket. Give its id."""
        os.chdir(folder)
        streams = socket.recv_fds(self._socket, 1, 3)[1]
        sys.stdout.flush()
        sys.stderr.flush()
        try:
            return os.fork() or self._become_worker(service_name, streams)
        finally:
            for stream in streams:
                os.close(stream)

    def wait(self, pid: int, timeout_s: float) -> int | None:
        """Return a worker's exit code as `subprocess` gives it, or None if it is still running."""
        deadline = time.monotonic() + timeout_s
        while not (ended := os.waitpid(pid, os.WNOHANG))[0]:
            if time.monotonic() > deadline:
                return None
            time.sleep(_POLL_S)
        return os.waitstatus_to_exitcode(ended[1])

    def _become_worker(self, service_name: str, streams: list[int]) -> NoReturn:
        code = 1
        try:
            os.setpgid(0, 0)
            for number, stream in enumerate(streams):
                os.dup2(stream, number)
            os.closerange(3, max(int(path.name) for path in Path("/proc/self/fd").iterdir()) + 1)
            residency.populate(self._resident)
            serve(service_name)
        except SystemExit as ending:
            if isinstance(ending.code, int | None):
                code = ending.code or 0
            else:
                print(ending.code, file=sys.stderr)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(code)  # it must never return into the server's loop


def _count(kind: str) -> int:
    return len(list(Path("/proc/self", kind).iterdir()))
