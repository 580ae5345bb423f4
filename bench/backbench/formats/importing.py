"""Turns another tool's results into a run record."""

from collections import Counter
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from backbench.errors import BackbenchError
from backbench.formats import pytest_benchmark, trtexec_times
from backbench.formats.foreign import Labels
from backbench.models.cache import content_key
from backbench.scenario.selection import Selection
from backbench.store import reader, writer
from backbench.store.records import SUFFIX, CaseRecord, Event, Git, Header, Run
from backbench.validation import read_json

_MAX_MIB = 256


def load(path: Path) -> Any:
    return read_json(path, "a results file", _MAX_MIB)


def read(document: Any, path: Path, labels: Labels) -> tuple[Header, list[CaseRecord]]:
    match document:
        case {"benchmarks": []} | []:
            raise BackbenchError(f"{path}: the file holds no results")
        case {"benchmarks": _}:
            results = pytest_benchmark.read(document, path, labels)
        case [{"latencyMs": _} | {"computeMs": _}, *_]:
            results = trtexec_times.read(document, path, labels)
        case _:
            expected = "pytest-benchmark's JSON, or trtexec's --exportTimes or --exportProfile"
            raise BackbenchError(f"{path}: found another kind of JSON; expected {expected}")
    ids = [case.row.case_id for case in results.cases]
    if (most := Counter(ids).most_common(1)[0])[1] > 1:
        raise BackbenchError(f"{path}: {most[1]} benchmarks are named {most[0]!r}; expected one")
    started = results.started or datetime.fromtimestamp(path.stat().st_mtime, UTC)
    started = started.astimezone(UTC) if started.tzinfo else started.replace(tzinfo=UTC)
    git = Git(commit=labels.commit, dirty=False) if labels.commit else results.git
    machine_id = results.machine.machine_id
    # By content, so that importing a file twice makes one run.
    digest = content_key(document, ids, machine_id, git)
    header = Header(
        run_id=f"imported-{digest[:16]}",
        started=started.isoformat(timespec="milliseconds"),
        machine=results.machine,
        versions=results.versions,
        devices={},
        git=git,
        selection=Selection(),
        scenarios={},
        case_ids=ids,
        plan_digest=digest,
        imported_from=results.tool,
    )
    own = {"run_id": header.run_id, "machine_id": machine_id, "group": None}
    return header, [
        c.model_copy(update={"row": c.row.model_copy(update=own)}) for c in results.cases
    ]


def store(header: Header, cases: list[CaseRecord], results: Path) -> Run:
    path = results / f"{header.run_id}{SUFFIX}"
    with writer.appending(path) as append:
        if not path.stat().st_size:
            append(header)
        if missing := set(reader.read_run(path).missing):
            for case in cases:
                if case.row.case_id in missing:
                    append(case)
            append(Event(kind="finished", time=writer.now()))
    return reader.read_run(path)
