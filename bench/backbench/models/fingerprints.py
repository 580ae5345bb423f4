"""Knows a file's SHA-256 without reading all of it again, for as long as nothing writes to it."""

import hashlib
import os
import time
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

_BLOCKS, _BLOCK_BYTES = 64, 4096
# File systems take their times from a coarse clock, and some keep only whole or even seconds.
_TICK_NS, _COARSE_TICK_NS = 20_000_000, 2_000_000_000


class Fingerprint(NamedTuple):
    sha256: str
    stamp: list[int] | None = None
    """The size, the times of the last write and change, and the inode, when it was hashed.

    A program can set a file's time of writing back, but doing so moves its time of change.
    """
    sample: str | None = None
    """A hash of evenly spaced blocks, for damage that leaves the stamp as it was."""


def parse(stored: Any) -> Fingerprint | None:
    """Read a fingerprint back from JSON, which may be damaged."""
    match stored:
        case [str(sha256), stamp, sample]:
            return Fingerprint(sha256, stamp, sample)
    return None


def take(path: Path, known: Fingerprint | None = None) -> Fingerprint:
    """Return `known` if the file is untouched since, and else hash all of the file."""
    with path.open("rb", buffering=0) as file:
        status = os.fstat(file.fileno())
        if status.st_size <= _BLOCKS * _BLOCK_BYTES:
            return Fingerprint(hashlib.sha256(file.read()).hexdigest())
        stamp = [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]
        if known and known.stamp == stamp and known.sample == _sample(file, status.st_size):
            return known
        is_settled = _settle(status.st_ctime_ns)
        sample = _sample(file, status.st_size)
        file.seek(0)
        sha256 = hashlib.file_digest(file, "sha256").hexdigest()
        return Fingerprint(sha256, stamp if is_settled else None, sample)


def _settle(changed_ns: int) -> bool:
    """Say whether any later write will move the time of change. A short tick is waited out."""
    age_ns = time.time_ns() - changed_ns
    if changed_ns % 10**9 == 0:
        return age_ns > _COARSE_TICK_NS
    if age_ns < _TICK_NS:
        time.sleep(_TICK_NS / 1e9)
    return True


def _sample(file: BinaryIO, size_bytes: int) -> str:
    digest = hashlib.sha256()
    for index in range(_BLOCKS):
        file.seek(index * (size_bytes - _BLOCK_BYTES) // (_BLOCKS - 1))
        digest.update(file.read(_BLOCK_BYTES))
    return digest.hexdigest()
