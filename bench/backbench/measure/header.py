"""A run record's first line: what is about to be measured, on what, and with what."""

import contextlib
import sys
from pathlib import Path

from backbench import targets
from backbench.errors import CaseError
from backbench.measure import machine
from backbench.measure.bench import Bench
from backbench.models.cache import content_key
from backbench.scenario.plan import Plan
from backbench.store import writer
from backbench.store.records import Header


def describe_run(bench: Bench, plans: list[Plan], run_id: str) -> Header:
    cases = [case for plan in plans for case in plan.cases]
    devices, versions = {}, dict(bench.versions)
    for target in dict.fromkeys(case.target for case in cases):
        with contextlib.suppress(CaseError):
            backend = bench.probe.backend(target)
            devices[target] = backend.devices[targets.device_of(target)]
            if backend.python != sys.executable or targets.backend_of(target) not in versions:
                versions[target] = backend.version
            if targets.device_of(target) != "cpu" and (driver := bench.probe.driver(target)):
                versions[f"{target} driver"] = driver
    return Header(
        run_id=run_id,
        started=writer.now(),
        machine=bench.machine,
        versions=versions,
        devices=devices,
        git=machine.git_state(Path()),
        selection=bench.selection,
        scenarios={
            plan.name: plan.scenario.model_dump(by_alias=True, exclude_defaults=True)
            for plan in plans
        },
        case_ids=[case.id for case in cases],
        plan_digest=content_key([plan.digest for plan in plans]),
    )
