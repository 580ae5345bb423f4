"""Finds which targets are usable here."""

import contextlib
import tempfile
from pathlib import Path

from backbench.backends.catalog import installed
from backbench.backends.workspace import Limits, Workspace
from backbench.errors import CaseError
from backbench.measure import fork_server
from backbench.measure.helpers import HelperPool
from backbench.measure.probe import Probe
from backbench.models.cache import Cache
from backbench.records.conformance import Device
from backbench.records.record import Record
from backbench.records.schema import Selection
from backbench.targets import device_of
from backbench_runners.sensors.host import host_meter
from backbench_runners.sensors.meters import MeterError


def list_devices(selection: Selection) -> list[Device]:
    """Describe the selection's targets, or else all. This works without a writable cache."""
    helpers = HelperPool(Limits())
    with tempfile.TemporaryDirectory() as scratch, fork_server.preloading():
        probe = Probe(Workspace(Cache(), Path(scratch), helpers, {}), selection)
        try:
            targets = selection.targets or [
                *probe.usable_targets(with_emulated=True),
                *installed().targets,
            ]
            return [_describe(target, probe) for target in dict.fromkeys(targets)]
        finally:
            helpers.stop()


class EnergyCounter(Record):
    """The host's own counter: what it covers, or else why it can't be read, and the remedy."""

    source: str | None = None
    """What the counter covers."""
    reason: str | None = None
    """Why no counter can be read, and the remedy."""


def energy_counter() -> EnergyCounter:
    try:
        return EnergyCounter(source=host_meter().source)
    except MeterError as error:
        return EnergyCounter(reason=str(error))


def _describe(target: str, probe: Probe) -> Device:
    try:
        facts = probe.usable_runtime(target).facts
    except CaseError as error:
        return Device(target=target, usable=False, reason_code=error.code, reason=error.reason)
    driver = None
    if device_of(target) != "cpu":
        with contextlib.suppress(CaseError):
            driver = probe.driver(target)
    return Device(
        target=target,
        usable=True,
        name=facts.devices[device_of(target)],
        runtime_version=facts.version,
        driver=driver,
        precisions=probe.precisions(target),
    )
