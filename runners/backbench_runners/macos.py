"""What macOS tells of a process's memory and of its cores, and psutil doesn't pass on."""

import ctypes
import functools
from typing import Any, NamedTuple

_MIB = 2**20
# `struct rusage_info` is a UUID of 16 bytes and then 64-bit counters. A later version only adds
# counters at the end. These are the places of the ones that are read, from <sys/resource.h>.
_UUID_WORDS = 2
_PHYS_FOOTPRINT = 7
_LIFETIME_MAX_PHYS_FOOTPRINT = 28
_LIFETIME_MAX_NEURAL_FOOTPRINT = 45
_COUNTERS = 56  # in version 6, the longest that is asked for


class Footprint(NamedTuple):
    """The memory that macOS charges to a process, as Activity Monitor shows it."""

    now_mib: float
    peak_mib: float


def footprint(pid: int) -> Footprint | None:
    """Read a process's `phys_footprint` and its peak. Return None if macOS won't tell."""
    counters = _usage(pid, version=4)
    if not counters or not counters[_PHYS_FOOTPRINT]:  # a process that has ended has none
        return None
    now, peak = counters[_PHYS_FOOTPRINT], counters[_LIFETIME_MAX_PHYS_FOOTPRINT]
    return Footprint(now / _MIB, max(now, peak) / _MIB)


def neural_peak_mib(pid: int) -> float | None:
    """Read the most that the Neural Engine has held for a process, if this macOS counts it."""
    counters = _usage(pid, version=6)
    peak = counters[_LIFETIME_MAX_NEURAL_FOOTPRINT] if counters else 0
    return peak / _MIB if peak else None


def performance_cores() -> int | None:
    """Count the physical cores that are not efficiency cores. Return None if macOS won't tell.

    The levels go from the fastest down, and a chip's second level need not be for efficiency.
    """
    cores = 0
    for level in range(_number("hw.nperflevels")):
        name = _sysctl(f"hw.perflevel{level}.name").rstrip(b"\0")
        if level == 0 or name not in (b"", b"Efficiency"):
            cores += _number(f"hw.perflevel{level}.physicalcpu")
    return cores or None


@functools.cache
def _system() -> Any:
    try:
        return ctypes.CDLL("/usr/lib/libSystem.B.dylib")
    except OSError:
        return None


def _usage(pid: int, version: int) -> list[int] | None:
    words = (ctypes.c_uint64 * (_UUID_WORDS + _COUNTERS))()
    if not (system := _system()) or system.proc_pid_rusage(pid, version, words) != 0:
        return None
    return list(words)[_UUID_WORDS:]


def _sysctl(name: str) -> bytes:
    """Read a short value of the kernel's. One that it lacks is empty."""
    value = ctypes.create_string_buffer(64)
    size = ctypes.pointer(ctypes.c_size_t(len(value)))
    if not (system := _system()):
        return b""
    failed = system.sysctlbyname(name.encode(), value, size, None, ctypes.c_size_t(0))
    return b"" if failed else value.raw[: size.contents.value]


def _number(name: str) -> int:
    return int.from_bytes(_sysctl(name), "little")
