"""A nightly's run records, with real dates, a named machine and chosen CPU models."""

from datetime import UTC, datetime, timedelta

import numpy as np

from backbench.records.schema import Git, Machine
from made_up_runs import case, run


def night(number, *cases, cpu="Xeon", name="hosted", **header):
    machine = Machine(
        machine_id=f"{cpu}-{name}",
        name=name,
        hardware_id=cpu,
        cpu=cpu,
        architecture="x86_64",
        logical_cpus=2,
        usable_cores=2,
        memory_mib=4096,
        os="Linux",
        power_mode=None,
        on_battery=None,
    )
    started = datetime(2024, 1, 1, tzinfo=UTC) + timedelta(days=number)
    return run(
        *cases,
        run_id=f"n{number:03}-{name}",
        machine_id=machine.machine_id,
        machine=machine,
        started=started.isoformat(timespec="milliseconds"),
        git=Git(commit=f"{number:02}" * 20, dirty=False),
        **header,
    )


def nights(numbers, ms, row=None, **machine):
    """Write a run of one case for each night, at `ms` with 0.3% of noise."""
    for number in numbers:
        noisy = ms * np.exp(np.random.default_rng(abs(number)).normal(0, 0.003))
        night(number, case("fp32", [noisy] * 3, **row or {}), **machine)
