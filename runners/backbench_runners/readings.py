"""What a worker reads of its own process, as the kernel accounts for it."""

import sys
from dataclasses import dataclass
from pathlib import Path

import psutil

from backbench_runners.protocol import Runner

MIB = 2**20


@dataclass(frozen=True, kw_only=True)
class Readings:
    """One process's readings. Run records store them, so a new field needs a default of None."""

    peak_rss_mib: float | None
    steady_rss_mib: float
    device_mem_mib: float | None
    kv_cache_mib: float | None = None


def take_readings(runner: Runner) -> Readings:
    steady, peak, on_device = rss_mib(), peak_rss_mib(), runner.device_mem_mib()
    cache_bytes = runner.kv_cache_bytes()  # last, because a runtime may copy its cache to show it
    return Readings(
        steady_rss_mib=steady,
        peak_rss_mib=peak,
        device_mem_mib=on_device,
        kv_cache_mib=None if cache_bytes is None else cache_bytes / MIB,
    )


def rss_mib() -> float:
    return psutil.Process().memory_info().rss / MIB


def peak_rss_mib() -> float | None:
    if sys.platform == "linux":
        # Not ru_maxrss: on Linux a child inherits its parent's.
        for line in Path("/proc/self/status").read_bytes().splitlines():
            if line.startswith(b"VmHWM:"):
                return int(line.split()[1]) / 1024
        return None
    elif sys.platform == "win32":  # noqa: RET505 - mypy needs the chain to skip other platforms
        return float(psutil.Process().memory_info().peak_wset) / MIB
    else:
        import resource

        unit = 1 if sys.platform == "darwin" else 1024
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / MIB
