"""The command that lists and checks the targets."""

from pathlib import Path
from typing import TYPE_CHECKING

import typer

from backbench.cli import flags
from backbench.cli.flags import option, switch
from backbench.cli.output import console, labelled, note, paragraph, print_json, print_result
from backbench.report import printing
from backbench.wording import Column

if TYPE_CHECKING:
    from backbench.records.conformance import Conformance, Device

_VERDICTS = {True: "pass", False: "FAIL", None: "n/a "}


def _description(device: "Device") -> str:
    text = device.reason or f"{device.name} (version {device.runtime_version})"
    return f"{text}; precisions: {' '.join(device.precisions)}" if device.precisions else text


_COLUMNS: tuple[Column["Device"], ...] = (
    Column("target", lambda device: device.target, numeric=False),
    Column("usable", lambda device: "yes" if device.usable else "no", numeric=False),
    Column("device, or why not", _description, numeric=False),
)


def devices(
    check: bool = switch("--check", "Run a small conformance suite on each usable target."),
    bundle: Path | None = option("FILE", "Run the whole suite, and write a file for a bug report."),
    only: flags.Texts = option("PART", "Run only this part of the suite, such as profile."),
    timeout: float = option(
        "S",
        "The most that a check's build, load or call may take.",
        default=300,
        parser=flags.seconds,
    ),
    cases: flags.SelectionFlags = flags.group("targets pythons"),
    as_json: bool = flags.JSON,
) -> None:
    """List every target: usable here or not, why not, and the fix."""
    from backbench.jobs.devices.listing import list_devices

    if not (check or bundle or only):
        _show_devices(list_devices(cases.parse()), as_json)
        return
    from backbench.backends.workspace import Limits
    from backbench.jobs.devices.job import check_devices, choose_parts

    parts = choose_parts(only or [], is_for_bundle=bundle is not None)
    found = check_devices(cases.parse(), note, parts, bundle, Limits(timeout))
    raise typer.Exit(_show_checks(found, as_json))


def _show_devices(devices: list["Device"], as_json: bool) -> None:
    from backbench.jobs.devices.listing import energy_counter

    energy = energy_counter()
    if as_json:
        listed = [device.model_dump() for device in devices]
        print_json({"devices": listed, "energy": energy.model_dump()})
        return
    out, source = console(), energy.source or f"not measured, since {energy.reason}"
    printing.table(out, _COLUMNS, devices, lambda device: "" if device.usable else "dim")
    printing.heading(out, f"The host's energy: {source}.", "")


def _show_checks(found: "Conformance", as_json: bool) -> int:
    """Print the checks as plain lines, to paste into a bug report, and return the exit code."""
    machine, verdicts = found.machine, [check.passed for check in found.checks]
    cpu = machine.cpu or machine.architecture
    lines = paragraph(f"{cpu}, {machine.usable_cores} cores, {machine.os}")
    lines += paragraph(", ".join(f"{name} {version}" for name, version in found.versions.items()))
    width = max((len(check.precision) for check in found.checks), default=0) + 1
    for device in (device for device in found.devices if device.usable):
        title = f"{device.target}: {device.name} (version {device.runtime_version})"
        lines += ["", *paragraph(title)]
        for check in (check for check in found.checks if check.target == device.target):
            what = f"{check.part:13}{check.precision:{width}}{check.check:10}"
            lines += labelled(f"  {_VERDICTS[check.passed]} {what}", check.found)
    lines.append("")
    for device in (device for device in found.devices if not device.usable):
        lines += paragraph(f"{device.target} is not usable: {device.reason}")
    lines.append(f"{verdicts.count(True)} checks passed, and {verdicts.count(False)} failed.")
    print_result(as_json, found.model_dump(), lines)
    return int(False in verdicts)
