"""A GPU's other users, its throttling, and the room on it."""

import pytest

from backbench.analysis import verdicts
from backbench.analysis.verdicts import Evidence, Pair
from backbench.measure.gpu_conditions import conditions, gpu_turns
from backbench.measure.gpu_room import fits_on_gpus
from backbench.records.metrics import Thresholds
from backbench.stats.intervals import Estimate
from backbench_runners.sensors.gpus import GpuMemory, GpuState
from backbench_runners.sensors.watching import GpuUse
from made_up_runs import case

WORKERS = [GpuUse(pid=pid, ids={"": gpu}, memory={}) for pid, gpu in ((1, "a"), (2, "a"), (3, "b"))]


@pytest.mark.parametrize(
    ("pids", "may_hide", "tenants"),
    [
        ([1, 2], False, 0),
        ([1, 2, 3, 9], False, 1),
        ([101, 102], False, 0),  # the host's ids for a container's processes
        ([101, 102, 103], False, 1),
        ([1, 2], True, None),
        ([1, 2, 9], True, 1),
        ([], False, None),
        (None, False, None),
    ],
)
def test_backbenchs_own_workers_are_no_tenants(pids, may_hide, tenants):
    turns = gpu_turns({"a": GpuState(pids=pids, may_hide_pids=may_hide)}, WORKERS)
    assert conditions(turns).gpu_tenants == tenants


def test_the_turns_are_summed_up_and_what_is_unknown_stays_so():
    seen = [(1900, []), (1200, ["temperature"]), (1800, []), (None, None), (1850, [])]
    states = [GpuState(clock_mhz=mhz, throttle_reasons=why) for mhz, why in seen]
    found = conditions([turn for state in states for turn in gpu_turns({"a": state}, WORKERS)])
    assert (found.gpu_clock_mhz, found.gpu_lowest_clock_mhz) == (1825, 1200)
    assert found.gpu_warning == "the GPU was throttled in 25% of the turns (temperature)"
    assert set(conditions([]).model_dump().values()) == {None}


def test_a_verdict_says_that_the_gpu_was_shared():
    pair = Pair(case("fp32", [5], gpu_tenants=0), case("fp32", [8], gpu_tenants=2))
    found = verdicts.compare(pair, lambda _: Evidence(Estimate(1.6, 1.5, 1.7)), Thresholds())
    (latency,) = (one for one in found if one.metric == "latency")
    assert latency.verdict == "regressed"
    assert latency.reason == "in head, the GPU was shared with 2 other programs"


@pytest.mark.parametrize(
    ("readings", "weights_mib", "fits"),
    [
        ([(7000, 1000)], 100, True),
        ([(7000, 1000)], 3000, False),
        ([(1000, 1000)], 100, False),  # another program holds the rest
        ([(5000, None)], 100, True),  # a container
        ([(5000, None), (2000, None)], 100, False),
        ([(None, 3000)], 100, True),  # a driver that tells only what the process holds
        ([(None, 3000), (None, 3000)], 100, False),
    ],
)
def test_a_case_fits_by_whatever_the_driver_tells(readings, weights_mib, fits):
    loaded = [
        {"one:cuda": ("a", GpuMemory(total_mib=8000, free_mib=free, used_mib=used))}
        for free, used in readings
    ]
    for target in "one:cuda", "other:gpu":
        assert fits_on_gpus([target], weights_mib, loaded) == fits
    assert fits_on_gpus(["one:cpu"], weights_mib, loaded)
