"""Gives a forked process the resident pages of one that did its own imports. It needs Linux 5.14.

After a fork, a library's pages don't count in the child's resident set until it touches them,
and the heap is shared until it is written to. Left so, the child's memory figure would be too low,
and its load and its first call would pay for page faults that a new process has behind it.
"""

import ctypes
import functools
import mmap
import re
from dataclasses import dataclass
from pathlib import Path

_MADV_POPULATE_READ, _MADV_POPULATE_WRITE = 22, 23
_ENTRY_BYTES = 8
# The top byte of an entry in /proc/self/pagemap has these bits.
_PRESENT, _OF_FILE, _EXCLUSIVE = 0x80, 0x20, 0x01


@dataclass(frozen=True)
class Pages:
    address: int
    size_bytes: int
    is_written: bool
    """Whether they are the process's own, as opposed to a file's or the shared page of zeros."""


def can_populate() -> bool:
    return _madvise(0, 0, _MADV_POPULATE_WRITE) == 0


def resident_pages() -> list[Pages]:
    """List the runs of pages that this process has in memory. Call it before the first fork."""
    kinds = bytes(map(_kind, range(256)))
    found = []
    with Path("/proc/self/pagemap").open("rb", buffering=0) as pagemap:
        for line in Path("/proc/self/maps").read_bytes().splitlines():
            span, access = line.split()[:2]
            if not access.startswith(b"r") or re.search(rb"\[v\w+\]$", line):  # such as [vdso]
                continue
            first, end = (int(bound, 16) // mmap.PAGESIZE for bound in span.split(b"-"))
            pagemap.seek(first * _ENTRY_BYTES)
            entries = pagemap.read((end - first) * _ENTRY_BYTES)
            for run in re.finditer(rb"r+|w+", entries[7::_ENTRY_BYTES].translate(kinds)):
                is_written = run[0].startswith(b"w") and access.startswith(b"rw")
                address = (first + run.start()) * mmap.PAGESIZE
                found.append(Pages(address, len(run[0]) * mmap.PAGESIZE, is_written))
    return found


def populate(runs: list[Pages]) -> None:
    """Map the files' pages, and copy the written ones. Pages freed since then are passed over."""
    for run in runs:
        advice = _MADV_POPULATE_WRITE if run.is_written else _MADV_POPULATE_READ
        if _madvise(run.address, run.size_bytes, advice) and run.is_written:
            _madvise(run.address, run.size_bytes, _MADV_POPULATE_READ)


def _kind(flags: int) -> int:
    if not flags & _PRESENT:
        return ord("-")
    return ord("w" if flags & _EXCLUSIVE and not flags & _OF_FILE else "r")


@functools.cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


def _madvise(address: int, size_bytes: int, advice: int) -> int:
    return int(_libc().madvise(ctypes.c_void_p(address), ctypes.c_size_t(size_bytes), advice))
