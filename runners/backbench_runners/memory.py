"""This process's memory, as the kernel accounts for it."""

import sys
from pathlib import Path

import psutil

MIB = 2**20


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
