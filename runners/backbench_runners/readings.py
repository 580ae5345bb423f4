"""What a worker reads of its own process, as the kernel accounts for it."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

import psutil

from backbench_runners import macos
from backbench_runners.protocol import Runner

MIB = 2**20


@dataclass(frozen=True, kw_only=True)
class Readings:
    """One process's readings. Run records store them, so a new field needs a default of None."""

    peak_rss_mib: float | None
    steady_rss_mib: float | None
    device_mem_mib: float | None
    kv_cache_mib: float | None = None
    memory_kind: str | None = None
    """What the first two count: `rss`, or on a Mac `phys_footprint`. Older records have RSS."""


def take_readings(runner: Runner) -> Readings:
    steady, peak = memory_mib(psutil.Process()), peak_memory_mib()
    on_device = runner.device_mem_mib()
    cache_bytes = runner.kv_cache_bytes()  # last, because a runtime may copy its cache to show it
    return Readings(
        steady_rss_mib=steady,
        peak_rss_mib=peak,
        memory_kind="phys_footprint" if sys.platform == "darwin" else "rss",
        device_mem_mib=on_device,
        kv_cache_mib=None if cache_bytes is None else cache_bytes / MIB,
    )


def memory_mib(process: psutil.Process) -> float | None:
    """Read a process's size. On a Mac, RSS would leave out GPU buffers and compressed pages."""
    if sys.platform == "darwin":
        found = macos.footprint(process.pid)
        return found.now_mib if found else None
    else:  # noqa: RET505 - mypy needs the chain to skip other platforms
        return process.memory_info().rss / MIB


def peak_memory_mib() -> float | None:
    if sys.platform == "linux":
        # Not ru_maxrss: on Linux a child inherits its parent's.
        for line in Path("/proc/self/status").read_bytes().splitlines():
            if line.startswith(b"VmHWM:"):
                return int(line.split()[1]) / 1024
        return None
    elif sys.platform == "win32":  # noqa: RET505 - mypy needs the chain to skip other platforms
        return float(psutil.Process().memory_info().peak_wset) / MIB
    elif sys.platform == "darwin":
        found = macos.footprint(os.getpid())
        return found.peak_mib if found else None
    else:
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
