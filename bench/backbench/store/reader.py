"""Reads run records."""

import json
import logging
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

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


class _NotARecordError(BackbenchError):
    pass


def read_header(path: Path) -> Header:
    with path.open("rb") as file:
        first = file.readline(_MAX_LINE_BYTES)
    try:
        fields = json.loads(first)
        if fields["kind"] == "run" and fields["format"] > FORMAT:
            raise BackbenchError(
                f"{path}: the record has format {fields['format']}, and this backbench reads up to "
                f"format {FORMAT}; upgrade backbench"
            )
        return Header.model_validate(fields)
    except (KeyError, RecursionError, TypeError, ValueError) as error:
        raise _NotARecordError(f"{path}: not a run record, or its first line is damaged") from error


def read_run(path: Path) -> Run:
    """A damaged line costs only its own case, and is reported."""
    header = read_header(path)
    cases, anchors, handed_over = {}, [], []
    with path.open("rb") as file:
        lines = iter(lambda: file.readline(_MAX_LINE_BYTES), b"")
        next(lines)
        for number, text in enumerate(lines, start=2):
            try:
                line = _LINE.validate_json(text) if text.strip() else None
            except ValidationError:
                state = "is damaged" if text.endswith(b"\n") else "was cut off"
                _log.warning("%s: line %d %s, and is left out", path, number, state)
                continue
            if isinstance(line, CaseRecord):
                cases[line.row.case_id] = line
            elif isinstance(line, AnchorRecord):
                anchors.append(line)
            elif isinstance(line, Event):
                handed_over += line.case_ids
    order = {case_id: index for index, case_id in enumerate(header.case_ids)}
    in_order = sorted(cases.values(), key=lambda case: order.get(case.row.case_id, len(order)))
    return Run(path, header, in_order, anchors, frozenset(handed_over))


def list_runs(folder: Path) -> list[tuple[Path, Header]]:
    """A folder's records, oldest first. Of two copies of one run, the longer counts."""
    found = {}
    for path in sorted(folder.glob(f"*{SUFFIX}"), key=lambda path: path.stat().st_size):
        try:
            header = read_header(path)
            found[header.run_id] = path, header
        except _NotARecordError as error:
            _log.warning("%s; it is left out", error)
    return sorted(found.values(), key=lambda pair: pair[1].started)


def read_runs(path: Path) -> list[Run]:
    if path.is_file():
        return [read_run(path)]
    return [read_run(file) for file, _ in require_runs(path)]


def require_runs(folder: Path) -> list[tuple[Path, Header]]:
    if not folder.is_dir():
        raise BackbenchError(f"{folder}: no such file or folder")
    if not (runs := list_runs(folder)):
        raise BackbenchError(f"{folder}: the folder has no run records; `backbench run` makes one")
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
