import pytest
from hypothesis import given
from hypothesis import strategies as st

from backbench.analysis.verdicts import Pair, compare, judge
from backbench.records.metrics import LATENCY, THROUGHPUT, Thresholds
from backbench.stats.intervals import Estimate, mean_ratio
from made_up_runs import case

OPPOSITE = {"regressed": "improved", "improved": "regressed"}


@pytest.mark.parametrize(
    ("lo", "hi", "verdict"),
    [
        (1.021, 1.5, "regressed"),
        (1.019, 1.5, "inconclusive"),
        (0.99, 1.02, "unchanged"),
        (0.97, 1.01, "inconclusive"),
        (0.5, 0.979, "improved"),
        (None, None, "inconclusive"),
    ],
)
def test_a_verdict_needs_the_whole_interval(lo, hi, verdict):
    assert judge(Estimate(1.3, lo, hi), 0.02, LATENCY) == verdict


@given(st.lists(st.floats(-1, 1), min_size=1, max_size=30))
def test_swapping_the_sides_swaps_the_verdict(logs):
    forward, backward = (
        judge(mean_ratio([sign * log for log in logs]), 0.02, LATENCY) for sign in (1, -1)
    )
    assert backward == OPPOSITE.get(forward, forward)


def test_a_rise_is_an_improvement_where_higher_is_better():
    assert judge(Estimate(1.3, 1.2, 1.4), 0.02, THROUGHPUT) == "improved"
    assert judge(Estimate(0.7, 0.6, 0.8), 0.02, THROUGHPUT) == "regressed"
    assert judge(Estimate(1, 0.99, 1.01), 0.02, THROUGHPUT) == "unchanged"


@pytest.mark.parametrize(("ran_device", "verdict"), [(None, "improved"), ("cpu", "inconclusive")])
def test_a_base_that_crashes_after_it_has_run_shows_no_improvement(ran_device, verdict):
    crashed = case("fp32", status="failed", reason_code="crash", ran_device=ran_device)
    (status,) = compare(Pair(crashed, case("fp32", [1.0])), None, Thresholds())
    assert status.verdict == verdict
