"""`backbench devices`."""

import dataclasses
import tempfile
from dataclasses import dataclass
from pathlib import Path

from rich.table import Table

from backbench import targets
from backbench.cli.output import console, print_json
from backbench.errors import CaseError
from backbench.measure.probe import Probe


@dataclass(frozen=True, kw_only=True)
class Device:
    target: str
    usable: bool
    name: str | None = None
    runtime_version: str | None = None
    precisions: list[str] | None = None
    reason_code: str | None = None
    reason: str | None = None


def find(named: list[str], pythons: dict[str, str]) -> list[Device]:
    with tempfile.TemporaryDirectory() as scratch:
        probe = Probe(Path(scratch), pythons)
        try:
            names = named or dict.fromkeys([*probe.usable_targets(), *targets.WELL_KNOWN])
            return [_describe(probe, target) for target in names]
        finally:
            probe.rest()


def show(devices: list[Device], as_json: bool) -> None:
    if as_json:
        print_json({"devices": [dataclasses.asdict(device) for device in devices]})
        return
    table = Table("target", "usable", "precisions", "device, or why not", box=None, pad_edge=False)
    for device in devices:
        table.add_row(
            device.target,
            "yes" if device.usable else "no",
            " ".join(device.precisions or []),
            device.reason or f"{device.name} (version {device.runtime_version})",
            style=None if device.usable else "dim",
        )
    console().print(table)


def _describe(probe: Probe, target: str) -> Device:
    try:
        backend = probe.backend(target)
    except CaseError as error:
        return Device(target=target, usable=False, reason_code=error.code, reason=error.reason)
    return Device(
        target=target,
        usable=True,
        name=backend.devices[targets.device_of(target)],
        runtime_version=backend.version,
        precisions=probe.precisions(target),
    )
