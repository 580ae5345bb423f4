"""What counts as a disturbed turn, from made-up readings of the kernel's."""

import sys

import pytest

from backbench_runners import disturbance

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells the waits")


@pytest.mark.parametrize(
    ("waits_ns", "cpu_ns", "share"),
    [
        ({"1": 7, "2": 0}, 2000, 0),
        ({"1": 407, "2": 100}, 1500, 0.5),  # another program had a core for half of the turn
        ({"1": 1007, "2": 1000}, 2000, 0),  # its own threads outnumber the cores
        ({"1": 7}, 1000, 0),  # one thread leaves a core idle
    ],
)
def test_only_waits_for_other_programs_count(monkeypatch, waits_ns, cpu_ns, share):
    readings = {"_waits_ns": [{"1": 7}, waits_ns], "perf_counter_ns": [0, 1000]}
    for name, values in (readings | {"process_time_ns": [0, cpu_ns]}).items():
        monkeypatch.setattr(disturbance, name, iter(values).__next__)
    monkeypatch.setattr(disturbance.os, "sched_getaffinity", lambda pid: {0, 1})
    assert disturbance.Disturbance().share() == share


def test_a_kernel_that_keeps_no_account_gives_no_figure(monkeypatch):
    monkeypatch.setattr(disturbance, "_waits_ns", dict)
    assert disturbance.Disturbance().share() is None
