"""Appends to a run record, so that whatever was written survives any crash."""

import contextlib
import os
import secrets
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock, Timeout

from backbench.errors import BackbenchError, writing
from backbench.store.records import Record


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def new_run_id() -> str:
    return f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}-{secrets.token_hex(4)}"


@contextlib.contextmanager
def appending(path: Path) -> Iterator[Callable[[Record], None]]:
    """One process at a time. A last line that a crash cut short is dropped first."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock_file = path.with_name(f".{path.name}.lock")
    lock = FileLock(lock_file, timeout=0)
    try:
        lock.acquire()
    except Timeout as error:
        raise BackbenchError(f"{path}: that run is still going in another process") from error
    try:
        with path.open("a+b", buffering=0) as file:
            file.seek(0)
            file.truncate(file.readall().rfind(b"\n") + 1)

            def append(record: Record) -> None:
                line = memoryview(record.model_dump_json().encode() + b"\n")
                with writing(path):
                    while line:
                        line = line[file.write(line) :]
                    os.fsync(file.fileno())

            yield append
    finally:
        if path.exists() and not path.stat().st_size:
            path.unlink()
        lock.release()
        lock_file.unlink(missing_ok=True)
