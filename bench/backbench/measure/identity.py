"""Finds the process that is a worker, which a wrapper given as --python may have started."""

import contextlib
import itertools
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil

from backbench import machine
from backbench_runners.identity import pid_namespace


def find_worker(
    started: psutil.Process, pid: int, namespace: str | None, token: str
) -> psutil.Process | None:
    """Return the worker that reports this id, or None if it can't be signalled from here.

    An id from a container or another machine may name a stranger here. So a process counts only
    if the worker's token is among its arguments, and it has that id in that namespace.
    """
    if pid == started.pid and namespace == pid_namespace():
        return started
    for process in _candidates(started, pid):
        with contextlib.suppress(psutil.Error, OSError):
            if token in process.cmdline() and _identity(process) == (pid, namespace):
                if sys.platform != "win32":
                    os.kill(process.pid, 0)  # this sends nothing, and fails for another user's
                return process
    return None


def _candidates(started: psutil.Process, pid: int) -> Iterator[psutil.Process]:
    """Yield the likely processes first. A container's may be a daemon's child, with another id."""
    with contextlib.suppress(psutil.Error):
        yield psutil.Process(pid)
    with contextlib.suppress(psutil.Error):
        yield from itertools.chain(started.children(recursive=True), psutil.process_iter())


def _identity(process: psutil.Process) -> tuple[int, str | None]:
    """Return the id that a process knows itself by, and the namespace of that id."""
    status = machine.read(Path(f"/proc/{process.pid}/status")) or ""
    ids = next((line.split()[1:] for line in status.splitlines() if line.startswith("NSpid:")), [])
    return int(ids[-1]) if ids else process.pid, pid_namespace(process.pid)
