"""Many runs at once, with only the fields that a history needs."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import ConfigDict, TypeAdapter, ValidationError, with_config

from backbench.store import reader
from backbench.store.records import Git, Header, Machine, Status

_BULK = b',"process_details":'


@with_config(ConfigDict(allow_inf_nan=False))
@dataclass(frozen=True, slots=True)
class Figures:
    """Some of a row's fields."""

    case_id: str
    precision: str
    status: Status
    reason: str | None = None
    timing: Literal["measured", "estimated"] | None = None
    latency_ms: float | None = None
    anchor_ms: float | None = None
    peak_rss_mib: float | None = None
    device_mem_mib: float | None = None
    sqnr_db: float | None = None
    threads: int | None = None
    ran_device: str | None = None
    ran_precision: str | None = None
    device_kind: str | None = None
    model_hash: str | None = None
    runtime_version: str | None = None


@dataclass(frozen=True, slots=True)
class Case:
    kind: Literal["case"]
    row: Figures
    inputs_hash: str


@dataclass(frozen=True, slots=True)
class Night:
    """A run, at whatever time of day."""

    run_id: str
    started: str
    machine: Machine
    git: Git | None
    conditions: dict[str, str]
    cases: list[Case]


_CASE = TypeAdapter(Case)


def read(folders: Iterable[Path], skip_newer: bool = False) -> list[Night]:
    """Oldest first. Of two copies of one run, the longer counts.

    `skip_newer` is for a history that is only background: a newer format is then a warning.
    """
    nights: dict[str, Night] = {}
    shared: dict[tuple[Machine, tuple[tuple[str, str], ...]], tuple[Machine, dict[str, str]]] = {}
    for folder in dict.fromkeys(folder.resolve() for folder in folders):
        for path, header, lines in reader.records(folder, skip_newer):
            facts = conditions(header)
            key = header.machine, tuple(facts.items())
            machine, facts = shared.setdefault(key, (header.machine, facts))
            cases = list({case.row.case_id: case for case in _cases(path, lines)}.values())
            if header.run_id not in nights or len(cases) > len(nights[header.run_id].cases):
                night = Night(header.run_id, header.started, machine, header.git, facts, cases)
                nights[header.run_id] = night
    return sorted(nights.values(), key=lambda night: night.started)


def conditions(header: Header) -> dict[str, str]:
    """All that a record says about a run's circumstances, by a name for people."""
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


def _cases(path: Path, lines: Iterable[tuple[int, bytes]]) -> Iterator[Case]:
    for number, text in lines:
        if text.startswith((b'{"kind":"anchor"', b'{"kind":"finished"')):
            continue
        # The samples are nine tenths of a line, and come last.
        end = text.find(_BULK) if text.endswith(b"}\n") else -1
        try:
            yield _CASE.validate_json(text[:end] + b"}" if end > 0 else text)
        except ValidationError:
            if (line := reader.parse(path, number, text)) and line.kind == "case":
                yield _CASE.validate_json(text)
