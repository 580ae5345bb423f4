"""Tells whether Linux killed one worker for want of memory."""

import re
import signal
import time
from pathlib import Path

from backbench import machine

_MACHINE_COUNTER = Path("/proc/vmstat")
_RECOUNT_S = 1.0


def counters_of(pid: int | None) -> list[Path]:
    """List the files that would count a process's kill, from its control group's outwards."""
    groups = machine.control_groups("memory", pid) if pid else []
    # Version 1 counts a kill only in the victim's own group, and version 2 in those above it too.
    files = [group / "memory.oom_control" for group in groups[:1]]
    return [*files, *(group / "memory.events" for group in groups), _MACHINE_COUNTER]


class OomWatch:
    """The evidence is threefold: the worker died of SIGKILL, which is what the kernel sends; a kill
    was counted in its own control group; and that was after it had last been seen alive.
    """

    def __init__(self, counters: list[Path]) -> None:
        self._alive_at = self._latest = _read(counters)
        self._counted_s = time.monotonic()

    def before_request(self) -> None:
        if time.monotonic() - self._counted_s > _RECOUNT_S:
            self._latest, self._counted_s = _read(list(self._latest)), time.monotonic()

    def after_reply(self) -> None:
        """Note that the worker has outlived the kills that were counted before the request."""
        self._alive_at = self._latest

    def explains(self, signal_number: int | None) -> bool:
        if not self._alive_at or signal_number != getattr(signal, "SIGKILL", 0):
            return False
        # A container's own group is removed when it ends. The nearest that is left stands in.
        now = _read(list(self._alive_at))
        return next((count > self._alive_at[path] for path, count in now.items()), False)


def _read(counters: list[Path]) -> dict[Path, int]:
    found = {p: re.search(r"^oom_kill (\d+)$", machine.read(p) or "", re.M) for p in counters}
    return {path: int(line[1]) for path, line in found.items() if line}
