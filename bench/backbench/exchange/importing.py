"""Reads the JSON of pytest-benchmark (2.5 and later) and of trtexec as runs and profiles."""

import contextlib
import math
import re
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from statistics import median
from typing import Annotated, Any

from pydantic import AliasChoices, ConfigDict, Field, RootModel, ValidationError

from backbench import file_kinds
from backbench.analysis.attribution import attribute
from backbench.backends.catalog import installed
from backbench.errors import BackbenchError
from backbench.files import content_key
from backbench.machine import machine_id
from backbench.precisions import AS_BUILT
from backbench.records.profiles import OperatorProfile
from backbench.records.row import NO_RUN, Basis, Costs, Latency, OfCase, Record, Row, Status
from backbench.records.schema import CaseRecord, Git, Header, Machine, Selection
from backbench.stats.intervals import percentile_ms
from backbench.validation import read_json, validate
from backbench_runners.protocol import Step
from backbench_runners.tensorrt.layers import origins
from backbench_runners.timing import Block

_Duration = Annotated[float, Field(ge=0, lt=1e9)]


@dataclass(frozen=True)
class Labels:
    """What the user knows and the file doesn't say."""

    scenario: str | None = None
    precision: str | None = None
    machine: str | None = None
    commit: str | None = None


# Of each part of a file, only these fields are read.
class _Stats(Record):
    """pytest-benchmark's summary of a benchmark, in seconds."""

    model_config = ConfigDict(extra="allow")

    median: _Duration = Field(gt=0)
    min: _Duration
    max: _Duration
    rounds: int = Field(ge=1)
    iterations: int = 1
    data: list[_Duration] = Field([], fail_fast=True)


class _Benchmark(Record):
    name: str
    fullname: str | None = None
    stats: _Stats
    options: dict[str, Any] = {}
    extra_info: dict[str, Any] = {}

    @property
    def case_id(self) -> str:
        return str(self.extra_info.get("case_id"))


class _Cpu(Record):
    brand_raw: str | None = None
    brand: str | None = None
    count: int | None = None


class _Machine(Record):
    node: str | None = None
    machine: str | None = None
    system: str | None = None
    release: str | None = None
    python_version: str | None = None
    cpu: _Cpu = _Cpu()


class _Commit(Record):
    id: str | None = None
    dirty: bool | None = None

    @property
    def git(self) -> Git | None:
        found = re.fullmatch(r"[0-9a-f]{7,64}", self.id or "")  # else "unversioned" or "unknown"
        return Git(commit=found[0], dirty=bool(self.dirty)) if found else None


class _File(Record):
    benchmarks: list[_Benchmark] = Field(fail_fast=True)
    machine_info: _Machine = _Machine()
    commit_info: _Commit = _Commit()
    started: datetime | None = Field(None, alias="datetime")
    version: str | None = None


class _Call(Record):
    latency: _Duration = Field(alias="latencyMs", gt=0)
    compute: _Duration = Field(alias="computeMs")
    upload: _Duration = Field(0, validation_alias=AliasChoices("h2dMs", "inMs"))
    download: _Duration = Field(0, validation_alias=AliasChoices("d2hMs", "outMs"))


class _Layer(Record):
    name: str
    average: _Duration = Field(alias="averageMs")
    median: _Duration | None = Field(None, alias="medianMs")


class _Calls(RootModel[list[_Call]]):
    root: list[_Call] = Field(fail_fast=True)


class _Layers(RootModel[list[_Layer]]):
    root: list[_Layer] = Field(fail_fast=True)


def load(path: Path) -> Any:
    return read_json(path, "a results file", 256)


def read(document: Any, path: Path, labels: Labels) -> tuple[Header, list[CaseRecord]]:
    match document:
        case {"benchmarks": []} | []:
            raise BackbenchError(f"{path}: the file holds no results")
        case {"benchmarks": _} if labels.scenario or labels.precision:
            raise BackbenchError(f"{path} names its own cases; --scenario and -p are for trtexec's")
        case {"benchmarks": _}:
            tool, file = "pytest-benchmark", validate(document, _File, path)
            uses = Counter(benchmark.case_id for benchmark in file.benchmarks)
            cases = [_benchmark_case(each, uses[each.case_id] > 1) for each in file.benchmarks]
        case [{"latencyMs": _} | {"computeMs": _}, *_]:
            tool, file = "trtexec", _File(benchmarks=[])  # it tells no machine, date or commit
            cases = [_trtexec_case(document, path, labels)]
        case _:
            expected = "pytest-benchmark's JSON, or trtexec's --exportTimes or --exportProfile"
            problem = f"found another kind of JSON; expected {expected}"
            raise BackbenchError(file_kinds.explain(path, "another tool's results", problem))
    ids = [case.row.case_id for case in cases]
    if (most := Counter(ids).most_common(1)[0])[1] > 1:
        raise BackbenchError(f"{path}: {most[1]} benchmarks are named {most[0]!r}; expected one")
    started = file.started or datetime.fromtimestamp(path.stat().st_mtime, UTC)
    started = started.astimezone(UTC) if started.tzinfo else started.replace(tzinfo=UTC)
    git = Git(commit=labels.commit, dirty=False) if labels.commit else file.commit_info.git
    machine = _machine(labels.machine, file.machine_info)
    versions = {"python": file.machine_info.python_version, tool: file.version}
    # The id follows from the content, so that importing a file twice makes one run.
    digest = content_key(document, ids, machine.machine_id, git)
    header = Header(
        run_id=f"imported-{digest[:16]}",
        started=started.isoformat(timespec="milliseconds"),
        machine=machine,
        versions={name: version for name, version in versions.items() if version},
        devices={},
        git=git,
        selection=Selection(),
        scenarios={},
        case_ids=ids,
        plan_digest=digest,
        imported_from=tool,
    )
    rows = [Row.of(case.row, header.of_run).replace(group=None) for case in cases]
    return header, [case.replace(row=row) for case, row in zip(cases, rows, strict=True)]


def is_profile(document: Any) -> bool:
    first = document[0] if isinstance(document, list) and document else None
    return isinstance(first, dict) and bool({"count", "averageMs"} & set(first))


def read_profile(document: list[Any], path: Path, labels: Labels) -> OperatorProfile:
    """Read what `trtexec --exportProfile` writes: a count of calls, then each layer."""
    entries = document[1:] if "count" in document[0] else document
    if not (layers := validate(entries, _Layers, path).root):
        raise BackbenchError(f"{path}: the profile has no layers")
    steps = [
        Step(
            name=layer.name,
            op_type=None,
            time_ms=layer.average if layer.median is None else layer.median,
            origins=origins(layer.name),
        )
        for layer in layers
    ]
    names = _trtexec_names(path, labels)
    key = content_key(document, (names.scenario, names.target, names.precision))
    return OperatorProfile(
        **names.model_dump(),
        run_id=f"imported-{key[:16]}",
        machine_id=_machine(labels.machine, _Machine()).machine_id,
        status="ok",
        timing="measured",
        ops=attribute(steps, None),
    )


def _machine(name: str | None, info: _Machine) -> Machine:
    cpu, cpus = info.cpu.brand_raw or info.cpu.brand, info.cpu.count
    own = machine_id(name or info.node, cpu, info.system)
    hardware = content_key(cpu, cpus, info.system)[:12] if cpu else own
    system = " ".join(filter(None, (info.system, info.release))) or None
    ids = {"machine_id": own, "name": name, "hardware_id": hardware}
    known = {"cpu": cpu, "logical_cpus": cpus, "architecture": info.machine, "os": system}
    return Machine.model_validate(dict.fromkeys(Machine.model_fields) | ids | known)


def _case(names: OfCase, tool: str, how: str, times_ms: list[float], *parts: Record) -> CaseRecord:
    """Make the record of one process, which has no interval. Its run is filled in later."""
    blocks = [Block(0, 0, [round(ms * 1e6) for ms in times_ms])] if times_ms else []
    reason = f"no accuracy figure: {tool}'s file holds only times"
    row = Row.of(
        names,
        NO_RUN,
        Status(status="ok", reason_code="no_reference", reason=reason),
        Basis(timing="measured"),
        Latency(processes=1, p90_ms=percentile_ms(blocks, 0.9), p99_ms=percentile_ms(blocks, 0.99)),
        *parts,
    ).replace(recipe=f"timed by {tool}{how}")
    return CaseRecord(
        row=row, dims={}, input_shapes={}, source_hash="", inputs_hash="", blocks=blocks
    )


def _benchmark_case(benchmark: _Benchmark, shares_its_id: bool) -> CaseRecord:
    stats, name = benchmark.stats, benchmark.fullname or benchmark.name
    means = f", as means of {stats.iterations} calls" if stats.iterations > 1 else ""
    timer = f" with {clock}" if (clock := benchmark.options.get("timer")) else ""
    unknown = {"target": "python:unknown", "precision": "unknown", "shape": "", "variant": ""}
    case = _case(
        OfCase(scenario=name, case_id=name, **unknown),
        "pytest-benchmark",
        timer + means,
        [] if means else [seconds * 1e3 for seconds in stats.data],
        Latency(
            latency_ms=stats.median * 1e3,
            min_ms=stats.min * 1e3,
            max_ms=stats.max * 1e3,
            samples=stats.rounds,
        ),
    )
    kept = {
        key: value
        for key, value in stats.model_dump().items()
        if isinstance(value, int | str) or (isinstance(value, float) and math.isfinite(value))
    }
    with contextlib.suppress(ValidationError):  # the plugin and `export` put the whole row there
        row = Row.model_validate(benchmark.extra_info)
        if shares_its_id:
            variant = ",".join(filter(None, (row.variant, name)))
            row = row.replace(variant=variant, case_id=f"{row.case_id}/{name}")
        case = case.replace(row=row, blocks=[])  # the file doesn't say which process a sample is of
    return case.replace(imported_stats=kept)


def _trtexec_names(path: Path, labels: Labels) -> OfCase:
    try:
        precision = installed().parse_precision(labels.precision or AS_BUILT)
    except ValueError as error:
        raise BackbenchError(f"--precision: {error}") from error
    scenario, target = labels.scenario or path.stem, "tensorrt:cuda"
    case_id = f"{scenario}/{target}/{precision}"
    return OfCase(
        scenario=scenario, target=target, precision=precision, shape="", variant="", case_id=case_id
    )


def _trtexec_case(document: Any, path: Path, labels: Labels) -> CaseRecord:
    """Read what `trtexec --exportTimes` writes: a list with an entry for each call."""
    calls = validate(document, _Calls, path).root
    times = [call.latency for call in calls]
    # With --noDataTransfers the copies take 0 ms, which means that they were not timed.
    costs = Costs(
        upload_ms=median(call.upload for call in calls) or None,
        compute_ms=median(call.compute for call in calls) or None,
        download_ms=median(call.download for call in calls) or None,
    )
    copies = "" if costs.upload_ms or costs.download_ms else ", without the copies"
    latency = Latency(
        latency_ms=median(times), min_ms=min(times), max_ms=max(times), samples=len(times)
    )
    return _case(_trtexec_names(path, labels), "trtexec", copies, times, latency, costs)
