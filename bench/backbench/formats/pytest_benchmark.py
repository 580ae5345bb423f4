"""pytest-benchmark's JSON, of version 2.5 and later. Its times are in seconds."""

import contextlib
import logging
import re
from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import ConfigDict, Field, ValidationError

from backbench.errors import BackbenchError, listing
from backbench.formats import foreign
from backbench.formats.foreign import Fields, Labels, Results
from backbench.store.records import CaseRecord, Git, Header, Row
from backbench.validation import validate

_Seconds = Annotated[float, Field(ge=0, lt=1e9)]
_log = logging.getLogger(__name__)


class _Stats(Fields):
    model_config = ConfigDict(extra="allow")

    median: _Seconds = Field(gt=0)
    min: _Seconds
    max: _Seconds
    rounds: int = Field(ge=1)
    iterations: int = 1
    data: list[_Seconds] = []


class _Benchmark(Fields):
    name: str
    fullname: str | None = None
    stats: _Stats
    options: dict[str, Any] = {}
    extra_info: dict[str, Any] = {}


class _Cpu(Fields):
    brand_raw: str | None = None
    brand: str | None = None
    count: int | None = None


class _Machine(Fields):
    node: str | None = None
    machine: str | None = None
    system: str | None = None
    release: str | None = None
    python_version: str | None = None
    cpu: _Cpu = _Cpu()


class _Commit(Fields):
    id: str | None = None
    dirty: bool | None = None


class _File(Fields):
    benchmarks: list[_Benchmark]
    machine_info: _Machine = _Machine()
    commit_info: _Commit = _Commit()
    started: datetime | None = Field(None, alias="datetime")
    version: str | None = None


def read(document: Any, path: Path, labels: Labels) -> Results:
    if labels.scenario or labels.precision:
        raise BackbenchError(f"{path} names its own cases; --scenario and -p are for trtexec's")
    file = validate(document, _File, path)
    info, commit = file.machine_info, file.commit_info
    ids = Counter(str(one.extra_info.get("case_id")) for one in file.benchmarks)
    versions = {"python": info.python_version, "pytest-benchmark": file.version}
    is_commit = re.fullmatch(r"[0-9a-f]{7,64}", commit.id or "")  # else "unversioned", "unknown"
    return Results(
        tool="pytest-benchmark",
        machine=foreign.machine(
            labels.machine,
            info.node,
            info.system,
            cpu=info.cpu.brand_raw or info.cpu.brand,
            logical_cpus=info.cpu.count,
            architecture=info.machine,
            os=" ".join(filter(None, (info.system, info.release))) or None,
        ),
        cases=[_case(one, ids[str(one.extra_info.get("case_id"))] == 1) for one in file.benchmarks],
        started=file.started,
        git=Git(commit=is_commit[0], dirty=bool(commit.dirty)) if is_commit else None,
        versions={name: version for name, version in versions.items() if version},
    )


def _case(benchmark: _Benchmark, is_only_one: bool) -> CaseRecord:
    stats, name = benchmark.stats, benchmark.fullname or benchmark.name
    means = f", as means of {stats.iterations} calls" * (stats.iterations > 1)
    timer = benchmark.options.get("timer")
    case = foreign.case(
        [] if means else [seconds * 1e3 for seconds in stats.data],
        scenario=name,
        target="python:unknown",
        precision="unknown",
        case_id=name,
        latency_ms=stats.median * 1e3,
        min_ms=stats.min * 1e3,
        max_ms=stats.max * 1e3,
        samples=stats.rounds,
        recipe=f"timed by pytest-benchmark{f' with {timer}' * bool(timer)}{means}",
        reason_code="no_reference",
        reason="no accuracy figure: pytest-benchmark's file holds only times",
    )
    kept = {
        key: value
        for key, value in stats.model_dump().items()
        if isinstance(value, int | str) or (isinstance(value, float) and np.isfinite(value))
    }
    update: dict[str, Any] = {"imported_stats": kept}
    with contextlib.suppress(ValidationError):  # the plugin and `export` put the whole row there
        row = Row.model_validate(benchmark.extra_info)
        if not is_only_one:
            variant = ",".join(filter(None, (row.variant, name)))
            row = row.model_copy(update={"variant": variant, "case_id": f"{row.case_id}/{name}"})
        update |= {"row": row, "blocks": []}  # the file doesn't say which process a sample is of
    return case.model_copy(update=update)


def write(header: Header, cases: Sequence[tuple[str, CaseRecord]]) -> dict[str, Any]:
    if untimed := [name for name, case in cases if not (case.blocks or case.imported_stats)]:
        _log.warning("%s: no call was timed, so left out", listing(untimed))
    machine, git = header.machine, header.git
    return {
        "machine_info": {
            "node": machine.name or machine.machine_id,
            "machine": machine.architecture,
            "release": machine.os,
            "python_version": header.versions.get("python"),
            "cpu": {"brand_raw": machine.cpu, "count": machine.logical_cpus},
        },
        "commit_info": {
            "id": git.commit if git else "unversioned",
            "dirty": bool(git and git.dirty),
        },
        "benchmarks": [
            {
                "group": " ".join(filter(None, (case.row.scenario, case.row.shape))),
                "name": name,
                "fullname": name,
                "params": None,
                "param": None,
                "extra_info": case.row.model_dump(),
                "options": {},
                "stats": case.imported_stats or _stats(case),
            }
            for name, case in cases
            if name not in untimed
        ],
        "datetime": header.started,
        "version": header.versions.get("pytest-benchmark"),
    }


def _stats(case: CaseRecord) -> dict[str, Any]:
    """Over all samples, but for the median, which is the row's."""
    data = np.array([ns for block in case.blocks for ns in block.samples_ns]) / 1e9
    mean, stddev = float(data.mean()), float(data.std(ddof=1)) if len(data) > 1 else 0.0
    q1, q3 = map(float, np.quantile(data, [0.25, 0.75]))
    inside = data[(data >= q1 - 1.5 * (q3 - q1)) & (data <= q3 + 1.5 * (q3 - q1))]
    outliers = int(np.sum(np.abs(data - mean) > stddev)), len(data) - len(inside)
    assert case.row.latency_ms
    return {
        "min": float(data.min()),
        "max": float(data.max()),
        "mean": mean,
        "stddev": stddev,
        "rounds": len(data),
        "median": case.row.latency_ms / 1e3,
        "iqr": q3 - q1,
        "q1": q1,
        "q3": q3,
        "stddev_outliers": outliers[0],
        "iqr_outliers": outliers[1],
        "outliers": f"{outliers[0]};{outliers[1]}",
        "ld15iqr": float(inside.min()),
        "hd15iqr": float(inside.max()),
        "ops": 1 / mean if mean else None,
        "total": float(data.sum()),
        "iterations": 1,
        "data": data.tolist(),
    }
