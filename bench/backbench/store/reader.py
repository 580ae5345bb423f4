"""Reads run records."""

import codecs
import contextlib
import logging
from collections.abc import Generator, Iterator
from itertools import islice
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, TypeAdapter, ValidationError

from backbench.errors import BackbenchError
from backbench.store.records import (
    FORMAT,
    SUFFIX,
    AnchorRecord,
    CaseRecord,
    Event,
    Header,
    Line,
    Run,
)

_log = logging.getLogger(__name__)
_LINE: TypeAdapter[Line] = TypeAdapter(Line)
_MAX_LINE_BYTES = 64 * 2**20
_BUFFER_BYTES = 2**16


class _Version(BaseModel):
    kind: Literal["run"]
    format: int


class _NotARecordError(BackbenchError):
    pass


def read_header(path: Path) -> Header:
    with contextlib.closing(lines(path)) as numbered:
        return _parse_header(path, next(numbered, (1, b""))[1])


def _parse_header(path: Path, text: bytes) -> Header:
    text = text.removeprefix(codecs.BOM_UTF8)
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
    """A damaged line costs only its own case, and is reported."""
    header = read_header(path)
    cases, anchors, handed_over = {}, [], []
    for number, text in islice(lines(path), 1, None):
        line = parse(path, number, text)
        if isinstance(line, CaseRecord):
            cases[line.row.case_id] = line
        elif isinstance(line, AnchorRecord):
            anchors.append(line)
        elif isinstance(line, Event):
            handed_over += line.case_ids
    order = {case_id: index for index, case_id in enumerate(header.case_ids)}
    in_order = sorted(cases.values(), key=lambda case: order.get(case.row.case_id, len(order)))
    return Run(path, header, in_order, anchors, frozenset(handed_over))


def lines(path: Path) -> Generator[tuple[int, bytes]]:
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
    """Each with its other lines, which can be read until the next record is asked for."""
    passed_over = BackbenchError if skip_newer else _NotARecordError
    for path in folder.glob(f"*{SUFFIX}"):
        with contextlib.closing(lines(path)) as numbered:
            try:
                yield path, _parse_header(path, next(numbered, (1, b""))[1]), numbered
            except passed_over as error:
                _log.warning("%s; it is left out", error)


def list_runs(folder: Path) -> list[tuple[Path, Header]]:
    """A folder's records, oldest first. Of two copies of one run, the longer counts."""
    by_size = sorted(records(folder), key=lambda record: record[0].stat().st_size)
    found = {header.run_id: (path, header) for path, header, _ in by_size}
    return sorted(found.values(), key=lambda pair: pair[1].started)


def read_runs(path: Path) -> list[Run]:
    if path.is_file():
        return [read_run(path)]
    return [read_run(file) for file, _ in require_runs(path)]


def require_any(folder: Path) -> None:
    if not folder.is_dir():
        raise BackbenchError(
            f"{folder}: {'not a' if folder.exists() else 'no such file or'} folder"
        )
    if not any(records(folder)):
        raise BackbenchError(f"{folder}: the folder has no run records; `backbench run` makes one")


def require_runs(folder: Path) -> list[tuple[Path, Header]]:
    if not (runs := list_runs(folder)):
        require_any(folder)
    return runs


def find_runs(names: list[str], results: Path) -> list[Run]:
    """Runs by path, by folder or by id; with no names, the latest in `results`."""
    if not names:
        return [read_run(require_runs(results)[-1][0])]
    runs: list[Run] = []
    for name in names:
        stored = results / f"{name}{SUFFIX}"
        runs += read_runs(stored if stored.is_file() else Path(name))
    fullest = {run.header.run_id: run for run in sorted(runs, key=lambda run: len(run.cases))}
    return sorted(fullest.values(), key=lambda run: run.header.started)
