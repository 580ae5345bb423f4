"""`backbench devices --check`."""

import dataclasses
import itertools
import tempfile
from pathlib import Path

from backbench.cli.devices import Device
from backbench.cli.output import console, note, print_json
from backbench.errors import BackbenchError, printable
from backbench.measure import machine
from backbench.measure.conformance import Check, check_target
from backbench.models.cache import Cache

_VERDICTS = {True: "pass", False: "FAIL", None: "n/a "}


def check(devices: list[Device], pythons: dict[str, str], as_json: bool) -> int:
    if not any(device.usable for device in devices):
        causes = (f"{device.target}: {device.reason}" for device in devices)
        raise BackbenchError("\n".join(["nothing could be checked", *causes]))
    checks: list[Check] = []
    with tempfile.TemporaryDirectory() as folder:
        for device in devices:
            if device.usable:
                note(f"checking {device.target}")
                checks += check_target(
                    device.target, device.precisions or [], pythons, Path(folder)
                )
    here = machine.describe(Cache())
    if as_json:
        print_json(
            {
                "machine": here.model_dump(),
                "versions": machine.versions(),
                "devices": [dataclasses.asdict(device) for device in devices],
                "checks": [dataclasses.asdict(one) for one in checks],
            }
        )
    else:
        versions = ", ".join(f"{name} {version}" for name, version in machine.versions().items())
        heading = f"{here.cpu or here.architecture}, {here.usable_cores} cores, {here.os}"
        for line in (heading, versions, *_summary(devices, checks)):
            console().print(printable(line), soft_wrap=True)
    return int(any(one.passed is False for one in checks))


def _summary(devices: list[Device], checks: list[Check]) -> list[str]:
    """Plain lines, to paste into a bug report."""
    lines = []
    for device in devices:
        if device.usable:
            lines += ["", f"{device.target}: {device.name} (version {device.runtime_version})"]
        own = (one for one in checks if one.target == device.target)
        for precision, group in itertools.groupby(own, lambda one: one.precision):
            for one in group:
                lines.append(f"  {_VERDICTS[one.passed]} {precision:13}{one.check:10}{one.found}")
    lines.append("")
    lines += [f"{one.target} is not usable: {one.reason}" for one in devices if not one.usable]
    verdicts = [one.passed for one in checks]
    return [*lines, f"{verdicts.count(True)} checks passed, and {verdicts.count(False)} failed."]
