"""Runs `devices --check`: each part of the suite on each usable target."""

import contextlib
import tempfile
import traceback
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from backbench.backends.catalog import installed
from backbench.backends.workspace import DEFAULT_LIMITS, Limits
from backbench.errors import ABSENT_CODES, BackbenchError
from backbench.jobs.devices import answers, figures, vendor_timing
from backbench.jobs.devices.bundles import BundleWriter
from backbench.jobs.devices.listing import list_devices
from backbench.jobs.devices.trials import Trials
from backbench.machine import describe_machine
from backbench.measure.helpers import open_workspace
from backbench.measure.probe import open_probe
from backbench.measure.transcript import Transcript, transcribing
from backbench.records.conformance import Check, Conformance, Device, Evidence
from backbench.records.schema import Selection
from backbench.validation import check_names

PARTS: dict[str, Callable[[Trials], Iterator[Check]]] = {
    "convolutions": answers.check_convolutions,
    "time": figures.check_time,
    "products": answers.check_products,
    "dynamic": answers.check_dynamic_shapes,
    "profile": figures.check_profile,
    "memory": figures.check_memory,
    "energy": figures.check_energy,
    "in-flight": answers.check_calls_in_flight,
    "generation": answers.check_generation,
    "vendor": vendor_timing.check_against_vendor,
}
BRIEF = ("convolutions", "time")
_FOR_EMULATORS = ("convolutions", "products")  # the others are about what a real device does


@dataclass
class Findings:
    """What has been found so far, so that an interruption loses nothing."""

    devices: list[Device] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    evidence: list[Evidence] = field(default_factory=list)


def choose_parts(names: Sequence[str], is_for_bundle: bool) -> list[str]:
    wanted = [name.strip().casefold() for text in names for name in text.split(",")]
    check_names(wanted, PARTS, "--only: unknown part")
    return [name for name in PARTS if name in (wanted or (PARTS if is_for_bundle else BRIEF))]


def check_devices(
    selection: Selection,
    activity: Callable[[str], None],
    parts: Sequence[str] = BRIEF,
    bundle: Path | None = None,
    limits: Limits = DEFAULT_LIMITS,
) -> Conformance:
    """Check each usable target. The bundle is written anew after each part, and on any exit."""
    found, is_complete = Findings(), False
    writer = BundleWriter(bundle, selection) if bundle else None
    with open_workspace() as workspace:
        machine, versions = describe_machine(workspace.cache), workspace.versions

    def summary() -> Conformance:
        return Conformance(
            machine=machine, versions=versions, devices=found.devices, checks=found.checks
        )

    def save() -> None:
        if writer:
            writer.write(summary(), found.evidence, is_complete)

    try:
        _list_devices(selection, found)
        for device in (one for one in found.devices if one.usable):
            with contextlib.closing(check_target(device, selection, parts, found, limits)) as steps:
                for part in steps:
                    save()  # a driver can take the whole machine down
                    activity(f"checking {device.target}: {part}")
        is_complete = True
    finally:
        save()
        if bundle:
            activity(f"Bundle: {bundle}" + ("" if is_complete else ", with the checks so far"))
    if not any(device.usable for device in found.devices):
        causes = (f"{device.target}: {device.reason}" for device in found.devices)
        raise BackbenchError("\n".join(["nothing could be checked", *causes]))
    return summary()


def _list_devices(selection: Selection, found: Findings) -> None:
    with transcribing(transcript := Transcript()):
        found.devices = list_devices(selection)
    codes = {one.target: one.reason_code for one in found.devices if not one.usable}
    if broken := [target for target, code in codes.items() if code not in ABSENT_CODES]:
        logs = list(dict.fromkeys(transcript.logs))
        found.evidence.append(
            Evidence(target=", ".join(broken), part="listing", precision="", stderr=logs)
        )


def check_target(
    device: Device, selection: Selection, parts: Sequence[str], found: Findings, limits: Limits
) -> Generator[str]:
    """Add a target's checks and their evidence to `found`. Yield each part's name before it."""
    chosen = Selection(targets=[device.target], pythons=selection.pythons)
    is_timed = installed().backend(device.target).is_timed
    with open_probe(chosen, limits) as probe:
        trials = Trials(device, probe, Path(tempfile.mkdtemp(dir=probe.workspace.scratch)))
        for part in (name for name in parts if is_timed or name in _FOR_EMULATORS):
            yield part
            trials.part, checks = part, list[Check]()
            try:
                with trials.noting(""):
                    _run_part(trials, checks)
            finally:
                found.checks += checks
                evidence = list(_evidence(trials, checks))
                found.evidence += evidence
            if any(row.reason_code == "format_unsupported" for one in evidence for row in one.rows):
                return


def _run_part(trials: Trials, checks: list[Check]) -> None:
    try:
        for check in PARTS[trials.part](trials):
            checks.append(check)
    except Exception as error:  # a fault in backbench itself is a finding like any other
        checks.append(trials.check("", "runs", False, f"{type(error).__name__}: {error}"))
        trials.notes[trials.part, ""].transcript.logs.append(traceback.format_exc())
        trials.probe.workspace.helpers.stop()


def _evidence(trials: Trials, checks: list[Check]) -> Iterator[Evidence]:
    for (part, precision), notes in trials.notes.items():
        if part != trials.part:
            continue
        own = [one for one in checks if precision in ("", one.precision) or not one.precision]
        has_passed = bool(own) and all(check.passed for check in own)
        logs = [] if has_passed else list(dict.fromkeys(notes.transcript.logs))
        if notes.rows or notes.transcript.replies or logs:
            yield Evidence(
                target=trials.target,
                part=part,
                precision=precision,
                rows=notes.rows,
                replies=notes.transcript.replies,
                stderr=logs,
            )
