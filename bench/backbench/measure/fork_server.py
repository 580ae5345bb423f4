"""Starts workers as forks of a process that has done their imports, on Linux.

There is one server for each interpreter and set of modules. It sleeps between forks.
"""

import contextlib
import logging
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import psutil

from backbench.errors import CaseError
from backbench.measure.connection import START_S, Connection, Start, new_process
from backbench_runners.worker import FORK_SERVICE

_log = logging.getLogger(__name__)
_KILLED = -9
_WAIT_S = 10.0


class ForkServer:
    def __init__(self, python: str, modules: Sequence[str]) -> None:
        """Start the server, which then does its imports in the background."""
        self._modules, self._has_failed = modules, False
        self._can_fork: bool | None = None
        self.is_released = False
        self.workers: set[int] = set()
        """The ids of its workers that have not been waited for."""
        self._socket, theirs = socket.socketpair()
        with theirs, contextlib.ExitStack() as undo:
            undo.callback(self._socket.close)
            self._connection = Connection(new_process(python, FORK_SERVICE, [theirs.fileno()]))
            undo.pop_all()
            if self._connection.is_wrapped:  # the wrapper may have work to do for each worker
                self._give_up("the interpreter is a wrapper")
            else:
                self._connection.send("open", [list(modules), theirs.fileno()])

    def can_fork(self, timeout_s: float) -> bool:
        """Wait for the imports. If they fail, raise the CaseError that a new worker would."""
        if self._can_fork is None:
            with self._closed_on_error():
                self._connection.reply("open", timeout_s)
            self._can_fork = True
            if obstacle := self.call("obstacle"):
                self._give_up(obstacle)
        return bool(self._can_fork)

    def has_ended(self) -> bool:
        """Say whether the server has failed or been killed, so that another should be started."""
        if self._can_fork:
            with contextlib.suppress(CaseError):
                self.call("obstacle")
        return self._has_failed

    @property
    def is_needed(self) -> bool:
        """Whether it should stay. One that nobody has waited for may still be busy importing."""
        if self._can_fork is None:
            return False
        return bool(self.workers) or not self.is_released

    def starter(self, service_name: str) -> Start:
        def start(log: IO[bytes], _token: str) -> _Forked:
            if sys.platform != "linux":
                raise NotImplementedError("only Linux forks its workers")
            (their_input, requests), (replies, their_output) = os.pipe(), os.pipe()
            with contextlib.ExitStack() as theirs, contextlib.ExitStack() as ours:
                theirs.callback(os.close, their_input)
                theirs.callback(os.close, their_output)
                stdin = ours.enter_context(os.fdopen(requests, "wb"))
                stdout = ours.enter_context(os.fdopen(replies, "rb"))
                with contextlib.suppress(ConnectionError):  # if it has died, the reply says how
                    socket.send_fds(self._socket, [b"."], [their_input, their_output, log.fileno()])
                pid = self.call("fork", service_name, str(Path.cwd()))
                forked = _Forked(self, pid, stdin, stdout)
                ours.pop_all()
            return forked

        return start

    def call(self, method: str, *arguments: object) -> Any:
        with self._closed_on_error():
            self._connection.send(method, arguments)
            return self._connection.reply("starting", START_S)

    def close(self) -> None:
        """End the server, and with it any worker that it has forked."""
        self._connection.close()
        self._socket.close()

    def _give_up(self, obstacle: str) -> None:
        _log.debug("%s can't be preloaded: %s", ", ".join(self._modules), obstacle)
        self._can_fork = False
        self.close()

    @contextlib.contextmanager
    def _closed_on_error(self) -> Iterator[None]:
        """Close the server on any error, since a late reply would answer the next request."""
        try:
            yield
        except BaseException:
            self._has_failed = True
            self.close()
            raise


class _Forked:
    """A worker that is the server's child, so that only the server can read its exit code."""

    def __init__(self, server: ForkServer, pid: int, stdin: IO[bytes], stdout: IO[bytes]) -> None:
        self._server, self.pid = server, pid
        server.workers.add(pid)
        self.stdin: IO[bytes] | None = stdin
        self.stdout: IO[bytes] | None = stdout
        self._code: int | None = None
        self._process: psutil.Process | None = None
        with contextlib.suppress(psutil.NoSuchProcess):
            self._process = psutil.Process(pid)

    def wait(self, timeout: float | None = None) -> int:
        while self._code is None:
            try:
                self._code = self._server.call("wait", self.pid, timeout or _WAIT_S)
            except CaseError:
                self._code = _KILLED  # a worker is killed when its server ends
            if self._code is None and timeout:
                raise subprocess.TimeoutExpired("worker", timeout)
        self._server.workers.discard(self.pid)
        return self._code

    def kill(self) -> None:
        if self._process:
            with contextlib.suppress(psutil.Error):
                self._process.kill()


class _Servers(threading.local):
    """Each thread has its own, because Linux ends a server with the thread that started it."""

    def __init__(self) -> None:
        self.users = 0
        self.running: dict[Hashable, ForkServer] = {}


_servers = _Servers()


@contextlib.contextmanager
def preloading() -> Iterator[None]:
    """Allow fork servers within this block. They end with the outermost such block."""
    _servers.users += 1
    try:
        yield
    finally:
        _servers.users -= 1
        while _servers.running and not _servers.users:
            _servers.running.popitem()[1].close()


def preload(python: str, modules: Sequence[str]) -> ForkServer | None:
    """Return the server for these modules, started if need be, or None where there can be none."""
    if sys.platform != "linux" or not _servers.users:
        return None
    key = _key(python, modules)
    if key not in _servers.running or _servers.running[key].has_ended():
        _servers.running[key] = ForkServer(python, modules)
    return _servers.running[key]


def release(python: str, modules: Sequence[str]) -> None:
    """Note that no more workers with these modules are expected."""
    if _servers.running and (server := _servers.running.get(_key(python, modules))):
        server.is_released = True


def end_unneeded() -> None:
    for key in [key for key, server in _servers.running.items() if not server.is_needed]:
        _servers.running.pop(key).close()


def _key(python: str, modules: Sequence[str]) -> Hashable:
    """Sum up what a new process would inherit, so that a change in it gives another server."""
    if sys.platform != "linux":
        raise NotImplementedError("only Linux forks its workers")
    inherited = frozenset(os.environ.items()), frozenset(os.sched_getaffinity(0)), os.nice(0)
    return python, tuple(modules), inherited
