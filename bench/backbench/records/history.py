"""Reads many runs at once, with only the fields that a history needs."""

import contextlib
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, make_dataclass
from itertools import chain
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import ConfigDict, TypeAdapter, ValidationError, with_config

from backbench.records import metrics, store
from backbench.records.row import Row, StatusName, TimingName
from backbench.records.schema import AnchorRecord, CaseRecord, Git, Header, Machine, Run

METHOD_NAME = "the method of measuring"
SAMPLING_NAME = "the sampling"
_CORES_NAME = "the number of usable cores"


@with_config(ConfigDict(allow_inf_nan=False))
@dataclass(slots=True)
class ShortRow:
    """A row's main facts, in a tenth of the memory. `read` adds each metric of the table."""

    case_id: str
    precision: str
    status: StatusName
    reason_code: str | None = None
    reason: str | None = None
    timing: TimingName | None = None
    latency_ms: float | None = None
    service_ms: float | None = None
    max_rate_per_s: float | None = None
    new_tokens: int | None = None
    group: str | None = None
    anchor_ms: float | None = None
    cache_hit: bool | None = None
    compile_ms: float | None = None
    threads: int | None = None
    ran_device: str | None = None
    ran_precision: str | None = None
    device_kind: str | None = None
    timed_region: str | None = None
    energy_source: str | None = None
    energy_is_modelled: bool | None = None
    model_hash: str | None = None
    gmacs: float | None = None
    parameters: int | None = None
    model_mib: float | None = None
    file_mib: float | None = None
    runtime_version: str | None = None
    reference: str | None = None
    task_metric: str | None = None
    task_score: float | None = None
    task_reference_score: float | None = None
    task_drop: float | None = None
    task_drop_lo: float | None = None
    task_drop_hi: float | None = None
    task_samples: int | None = None
    task_samples_hash: str | None = None
    padding_left_out: bool | None = None
    memory_kind: str | None = None


@dataclass(slots=True)
class _Case:
    kind: Literal["case"]
    row: ShortRow
    inputs_hash: str
    timed_inputs_hash: str | None = None


@dataclass(slots=True)
class _Anchor:
    workload: str
    group: str


class PastRun(NamedTuple):
    """What a history needs of a run's header."""

    run_id: str
    started: str
    machine: Machine
    git: Git | None
    conditions: dict[str, str]


class AnchorKind(NamedTuple):
    """All that sets the anchor's time, but the machine's speed. Only equal kinds are compared."""

    workload: str | None
    """Its name. A run that was cut off before the anchor's line has none."""
    numpy: str | None
    cores: str | None
    method: str | None


class PastResult(NamedTuple):
    """One case in one run."""

    run: PastRun
    row: ShortRow | Row
    inputs_hash: str
    """The hash of the sample that was timed."""
    samples_hash: str | None
    """The hash of all samples, which older records lack."""
    anchor: AnchorKind | None
    """The kind of the row's anchor time, if it has one."""


def read(folders: Iterable[Path], skip_newer: bool = False) -> list[PastResult]:
    """Return the folders' results, oldest first. Of two copies of one run, the longer counts.

    `skip_newer` is for a history that is only background: a newer format is then a warning.
    """
    by_run: dict[str, list[PastResult]] = {}
    parser, maker = _Parser(), _Results()
    for folder in dict.fromkeys(folder.resolve() for folder in folders):
        for path, header, lines in store.records(folder, skip_newer):
            results = maker.of(header, *parser.parse(path, lines))
            if len(results) > len(by_run.get(header.run_id, ())):
                by_run[header.run_id] = results
    return sorted(chain.from_iterable(by_run.values()), key=lambda result: result.run.started)


def of_run(run: Run) -> dict[str, PastResult]:
    """Return the results of a run that has been read whole, by their case's id."""
    results = _Results().of(run.header, run.cases, run.anchors)
    return {result.row.case_id: result for result in results}


def differ_in_padding(*rows: ShortRow | Row) -> bool:
    """Say whether some rows leave padding out of their accuracy, and some predate that."""
    return {None, True} <= {row.padding_left_out for row in rows}


def conditions(header: Header) -> dict[str, str]:
    """Return all that a record says of a run's circumstances, under names for people."""
    machine = header.machine
    facts = {
        "the machine": machine.machine_id,
        "the hardware": f"{machine.cpu or 'unknown'} ({machine.hardware_id[:6]})",
        _CORES_NAME: machine.usable_cores,
        "the OS": machine.os,
        "the power mode": machine.power_mode,
        "the power source": {True: "battery", False: "mains", None: None}[machine.on_battery],
        SAMPLING_NAME: header.imported_from or ("--quick" if header.selection.quick else "full"),
        METHOD_NAME: None if header.imported_from else header.method,
        **{f"{t}'s device": name for t, name in header.devices.items() if not t.endswith(":cpu")},
        **header.versions,
    }
    return {name: str(value) for name, value in facts.items() if value is not None}


class _Results:
    """Makes the results of runs. What many runs have in common is made and held only once."""

    def __init__(self) -> None:
        self._shared: dict[Hashable, tuple[Machine, dict[str, str]]] = {}
        self._kinds: dict[AnchorKind, AnchorKind] = {}

    def of(
        self,
        header: Header,
        cases: Iterable[_Case | CaseRecord],
        anchors: Iterable[_Anchor | AnchorRecord],
    ) -> list[PastResult]:
        machine, facts = self._circumstances(header)
        run = PastRun(header.run_id, header.started, machine, header.git, facts)
        workloads: dict[str | None, str] = {anchor.group: anchor.workload for anchor in anchors}
        setting = facts.get("numpy"), facts.get(_CORES_NAME), facts.get(METHOD_NAME)
        results = {}
        for case in cases:
            row, kind = case.row, None
            if row.anchor_ms and row.anchor_ms > 0:
                kind = AnchorKind(workloads.get(row.group), *setting)
                kind = self._kinds.setdefault(kind, kind)
            timed = case.timed_inputs_hash or case.inputs_hash
            samples = case.inputs_hash if case.timed_inputs_hash else None
            results[row.case_id] = PastResult(run, row, timed, samples, kind)
        return list(results.values())

    def _circumstances(self, header: Header) -> tuple[Machine, dict[str, str]]:
        key = (
            *vars(header.machine).values(),
            header.imported_from,
            header.selection.quick,
            header.method,
            tuple(header.devices.items()),
            tuple(header.versions.items()),
        )
        if not (found := self._shared.get(key)):
            found = self._shared[key] = header.machine, conditions(header)
        return found


class _Parser:
    """Parses a record's lines without their samples, which are nine tenths of them."""

    def __init__(self) -> None:
        columns = [(metric.field, float | None, None) for metric in metrics.METRICS]
        row = make_dataclass("Row", columns, bases=(ShortRow,), slots=True)
        case = make_dataclass("Case", [("row", row)], bases=(_Case,), slots=True)
        self._case: Callable[[bytes], _Case] = TypeAdapter(case).validator.validate_json
        self._anchor: Callable[[bytes], _Anchor] = TypeAdapter(_Anchor).validator.validate_json

    def parse(
        self, path: Path, lines: Iterable[tuple[int, bytes]]
    ) -> tuple[list[_Case], list[_Anchor | AnchorRecord]]:
        cases, anchors = list[_Case](), list[_Anchor | AnchorRecord]()
        for number, text in lines:
            if text.startswith(b'{"kind":"anchor"'):
                with contextlib.suppress(ValidationError):  # its kind is then unknown
                    anchors.append(self._anchor(_before(b',"blocks":', text)))
            elif not text.startswith(b'{"kind":"finished"'):
                try:
                    cases.append(self._case(_before(b',"process_details":', text)))
                except ValidationError:
                    line = store.parse(path, number, text)
                    if isinstance(line, CaseRecord):
                        cases.append(self._case(text))
                    elif isinstance(line, AnchorRecord):
                        anchors.append(line)
        return cases, anchors


def _before(key: bytes, text: bytes) -> bytes:
    """Cut a whole line's JSON object short at a key, and close it."""
    end = text.find(key) if text.endswith(b"}\n") else -1
    return text[:end] + b"}" if end > 0 else text
