"""Reads run records, and appends to them so that whatever was written survives any crash."""

import codecs
import contextlib
import fnmatch
import io
import logging
import os
import secrets
from collections.abc import Callable, Generator, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, TypeAdapter, ValidationError

from backbench import file_kinds
from backbench.errors import BackbenchError
from backbench.files import remove_lock, writing
from backbench.records.row import Record
from backbench.records.schema import FORMAT, AnchorRecord, CaseRecord, Event, Header, Line, Run

SUFFIX = ".jsonl"
_log = logging.getLogger(__name__)
_LINE: TypeAdapter[Line] = TypeAdapter(Line)
_MAX_LINE_BYTES = 64 * 2**20
_BUFFER_BYTES = 2**16
_FILES_AT_ONCE = 16  # one step for several files, and then the next, halves the time for each


class _Version(BaseModel):
    kind: Literal["run"]
    format: int


class _NotARecordError(BackbenchError):
    pass


def _parse_header(path: Path, numbered: Iterator[tuple[int, bytes]]) -> Header:
    text = next(numbered, (1, b""))[1].removeprefix(codecs.BOM_UTF8)
    with contextlib.suppress(ValidationError):
        header = Header.model_validate_json(text)
        if header.format <= FORMAT and "format" in header.model_fields_set:
            return header
    with contextlib.suppress(ValidationError):
        if (version := _Version.model_validate_json(text).format) > FORMAT:
            raise BackbenchError(
                f"{path}: the record has format {version}, and this backbench reads up to "
                f"format {FORMAT}; upgrade backbench"
            )
    raise _NotARecordError(f"{path}: not a run record, or its first line is damaged")


def read_run(path: Path) -> Run:
    """Read a record. A damaged line costs only its own case, and is reported."""
    with contextlib.closing(_lines(path)) as numbered:
        try:
            header = _parse_header(path, numbered)
        except _NotARecordError:
            if (kind := file_kinds.by_content(path)) and kind is not file_kinds.RUN_RECORD:
                found = f"not a run record, but {kind.noun}; {kind.advise(path)}"
                raise BackbenchError(f"{path}: {found}") from None
            raise
        lines = [parse(path, number, text) for number, text in numbered]
    cases = {line.row.case_id: line for line in lines if isinstance(line, CaseRecord)}
    anchors = [line for line in lines if isinstance(line, AnchorRecord)]
    handed_over = [name for line in lines if isinstance(line, Event) for name in line.case_ids]
    order = {case_id: index for index, case_id in enumerate(header.case_ids)}
    in_order = sorted(cases.values(), key=lambda case: order.get(case.row.case_id, len(order)))
    return Run(path, header, in_order, anchors, frozenset(handed_over))


def _lines(path: Path) -> Generator[tuple[int, bytes]]:
    with path.open("rb", buffering=_BUFFER_BYTES) as file:
        yield from enumerate(iter(lambda: file.readline(_MAX_LINE_BYTES), b""), start=1)


def parse(path: Path, number: int, text: bytes) -> Line | None:
    try:
        return _LINE.validate_json(text) if text.strip() else None
    except ValidationError:
        state = "is damaged" if text.endswith(b"\n") else "was cut off"
        _log.warning("%s: line %d %s, and is left out", path, number, state)
        return None


def records(
    folder: Path, skip_newer: bool = False
) -> Iterator[tuple[Path, Header, Iterator[tuple[int, bytes]]]]:
    """Yield each record's path, header and other lines. The lines last until the next yield."""
    passed_over = BackbenchError if skip_newer else _NotARecordError
    names = _names(folder)
    for first in range(0, len(names), _FILES_AT_ONCE):
        with contextlib.ExitStack() as opened:
            paths = [folder / name for name in names[first : first + _FILES_AT_ONCE]]
            lines = [_read_ahead(path, opened) for path in paths]
            headers = list(map(_header_or_error, paths, lines))
            for path, header, numbered in zip(paths, headers, lines, strict=True):
                if isinstance(header, Header):
                    yield path, header, numbered
                elif isinstance(header, passed_over):
                    _log.warning("%s; it is left out", header)
                else:
                    raise header


def _names(folder: Path) -> list[str]:
    """List the names of a folder's records. A folder that can't be listed has none."""
    try:
        with os.scandir(folder) as entries:
            return fnmatch.filter((entry.name for entry in entries), f"*{SUFFIX}")
    except OSError:
        return []


def _read_ahead(path: Path, opened: contextlib.ExitStack) -> Iterator[tuple[int, bytes]]:
    """Return a record's numbered lines. A small record is read at once, and a large one later."""
    with io.FileIO(path) as file:
        start = file.read(_BUFFER_BYTES)
        if not file.read(1):
            return enumerate(io.BytesIO(start).readlines(), start=1)
    return opened.enter_context(contextlib.closing(_lines(path)))


def _header_or_error(path: Path, numbered: Iterator[tuple[int, bytes]]) -> Header | BackbenchError:
    try:
        return _parse_header(path, numbered)
    except BackbenchError as error:
        return error


def list_runs(folder: Path) -> list[tuple[Path, Header]]:
    """List a folder's records, oldest first. Of two copies of one run, the longer counts."""
    by_size = sorted(records(folder), key=lambda record: record[0].stat().st_size)
    found = {header.run_id: (path, header) for path, header, _ in by_size}
    return sorted(found.values(), key=lambda pair: pair[1].started)


def read_runs(path: Path) -> list[Run]:
    if path.is_file():
        return [read_run(path)]
    return [read_run(file) for file, _ in _require_runs(path)]


def require_any(folder: Path) -> None:
    if not folder.is_dir():
        problem = "not a folder" if folder.exists() else "no such file or folder"
        raise BackbenchError(f"{folder}: {problem}")
    if not any(records(folder)):
        raise BackbenchError(f"{folder}: the folder has no run records; `backbench run` makes one")


def _require_runs(folder: Path) -> list[tuple[Path, Header]]:
    if not (runs := list_runs(folder)):
        require_any(folder)
    return runs


def find_runs(names: list[str], results: Path) -> list[Run]:
    """Read runs by path, by folder or by id. With no names, read the latest in `results`."""
    if not names:
        return [read_run(_require_runs(results)[-1][0])]
    runs: list[Run] = []
    for name in names:
        stored = results / f"{name}{SUFFIX}"
        runs += read_runs(stored if stored.is_file() else Path(name))
    fullest = {run.header.run_id: run for run in sorted(runs, key=lambda run: len(run.cases))}
    return sorted(fullest.values(), key=lambda run: run.header.started)


def new_run_id() -> str:
    return f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}-{secrets.token_hex(4)}"


@contextlib.contextmanager
def appending(path: Path) -> Iterator[Callable[[Record], None]]:
    """Lock a record, drop a last line that a crash cut short, and yield a way to append."""
    from filelock import FileLock, Timeout  # slow to import, and readers don't need it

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
        remove_lock(lock_file)
