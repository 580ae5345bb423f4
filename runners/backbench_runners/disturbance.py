"""Tells how long other programs kept a worker's threads from running. Only Linux says."""

import contextlib
import os
import sys
from pathlib import Path
from time import perf_counter_ns, process_time_ns


class Disturbance:
    """Watches the process from the moment at which it is made."""

    def __init__(self) -> None:
        self._waits_ns = _waits_ns()
        self._started_ns, self._cpu_ns = perf_counter_ns(), process_time_ns()

    def share(self) -> float | None:
        """Return the time that its threads waited for a core, over the time that has passed.

        Threads that outnumber the cores wait for each other, which is the model's own doing. So
        no more counts than the cores' time that the process did not get.
        """
        elapsed_ns, cpu_ns = perf_counter_ns() - self._started_ns, process_time_ns() - self._cpu_ns
        if sys.platform != "linux" or not self._waits_ns:
            return None
        waited_ns = sum(ns - self._waits_ns.get(thread, 0) for thread, ns in _waits_ns().items())
        unused_ns = len(os.sched_getaffinity(0)) * elapsed_ns - cpu_ns
        return round(max(min(waited_ns, unused_ns), 0) / elapsed_ns, 3)


def _waits_ns() -> dict[str, int]:
    """Read how long each thread has been ready to run without running."""
    waits_ns = {}
    for path in Path("/proc/self/task").glob("*/schedstat"):
        with contextlib.suppress(OSError):  # the thread has just ended
            waits_ns[path.parent.name] = int(path.read_bytes().split()[1])
    return waits_ns
