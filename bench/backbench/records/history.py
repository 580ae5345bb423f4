"""Reads many runs at once, with only the fields that a history needs."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, make_dataclass
from itertools import chain
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import ConfigDict, TypeAdapter, ValidationError, with_config

from backbench.records import store
from backbench.records.metrics import judged_metrics
from backbench.records.row import StatusName, TimingName
from backbench.records.schema import Git, Header, Machine

_BULK = b',"process_details":'


@with_config(ConfigDict(allow_inf_nan=False))
@dataclass(frozen=True, slots=True)
class ShortRow:
    """A row's main facts, in a tenth of the memory. `read` adds each metric with a threshold."""

    case_id: str
    precision: str
    status: StatusName
    reason: str | None = None
    timing: TimingName | None = None
    latency_ms: float | None = None
    anchor_ms: float | None = None
    threads: int | None = None
    ran_device: str | None = None
    ran_precision: str | None = None
    device_kind: str | None = None
    model_hash: str | None = None
    runtime_version: str | None = None


@dataclass(frozen=True, slots=True)
class _Case:
    kind: Literal["case"]
    row: ShortRow
    inputs_hash: str


@dataclass(frozen=True, slots=True)
class PastRun:
    """What a history needs of a run's header."""

    run_id: str
    started: str
    machine: Machine
    git: Git | None
    conditions: dict[str, str]


class PastResult(NamedTuple):
    """One case in one run."""

    run: PastRun
    row: ShortRow
    inputs_hash: str


def read(folders: Iterable[Path], skip_newer: bool = False) -> list[PastResult]:
    """Return the folders' results, oldest first. Of two copies of one run, the longer counts.

    `skip_newer` is for a history that is only background: a newer format is then a warning.
    """
    by_run: dict[str, list[PastResult]] = {}
    shared: dict[tuple[Machine, tuple[tuple[str, str], ...]], tuple[Machine, dict[str, str]]] = {}
    parser = _case_parser()
    for folder in dict.fromkeys(folder.resolve() for folder in folders):
        for path, header, lines in store.records(folder, skip_newer):
            facts = conditions(header)
            key = header.machine, tuple(facts.items())
            machine, facts = shared.setdefault(key, (header.machine, facts))
            run = PastRun(header.run_id, header.started, machine, header.git, facts)
            cases = {case.row.case_id: case for case in _cases(path, lines, parser)}
            if len(cases) > len(by_run.setdefault(run.run_id, [])):
                by_run[run.run_id] = [PastResult(run, c.row, c.inputs_hash) for c in cases.values()]
    return sorted(chain.from_iterable(by_run.values()), key=lambda result: result.run.started)


def conditions(header: Header) -> dict[str, str]:
    """Return all that a record says of a run's circumstances, under names for people."""
    machine = header.machine
    facts = {
        "the machine": machine.machine_id,
        "the hardware": f"{machine.cpu or 'unknown'} ({machine.hardware_id[:6]})",
        "the number of usable cores": machine.usable_cores,
        "the OS": machine.os,
        "the power mode": machine.power_mode,
        "the power source": {True: "battery", False: "mains", None: None}[machine.on_battery],
        "the sampling": header.imported_from or ("--quick" if header.selection.quick else "full"),
        **{f"{t}'s device": name for t, name in header.devices.items() if not t.endswith(":cpu")},
        **header.versions,
    }
    return {name: str(value) for name, value in facts.items() if value is not None}


def _case_parser() -> TypeAdapter[_Case]:
    metrics = [(metric.field, float | None, None) for metric in judged_metrics()]
    row = make_dataclass("Row", metrics, bases=(ShortRow,), frozen=True, slots=True)
    case = make_dataclass("Case", [("row", row)], bases=(_Case,), frozen=True, slots=True)
    return TypeAdapter(case)


def _cases(
    path: Path, lines: Iterable[tuple[int, bytes]], parser: TypeAdapter[_Case]
) -> Iterator[_Case]:
    for number, text in lines:
        if text.startswith((b'{"kind":"anchor"', b'{"kind":"finished"')):
            continue
        # The samples are nine tenths of a line, and come last.
        end = text.find(_BULK) if text.endswith(b"}\n") else -1
        try:
            yield parser.validate_json(text[:end] + b"}" if end > 0 else text)
        except ValidationError:
            if (line := store.parse(path, number, text)) and line.kind == "case":
                yield parser.validate_json(text)
