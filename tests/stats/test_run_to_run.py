"""The interval of a change between two stored runs."""

import math

import numpy as np
import pytest
from scipy import stats

from backbench.stats.run_to_run import NO_NOISE, Change, Noise, combine, from_anchor, run_to_run
from benchmarks.history_coverage import coverage

STEADY = [Change(0.01 * (-1) ** at) for at in range(30)]


def reach(ratio):
    return math.log(ratio.hi / ratio.lo) / 2


def test_the_interval_holds_in_made_up_histories():
    found = coverage(trials=250, lengths=(2, 5, 30))
    assert min(found.values()) >= 0.9  # 250 trials are within 0.04 of a true 0.94
    assert np.mean(list(found.values())) >= 0.95


def test_even_noise_gives_a_t_interval_with_half_of_the_error_rate():
    ratio = run_to_run(Change(0.1), STEADY, NO_NOISE, 0.05)
    assert np.log([ratio.lo, ratio.hi]) == pytest.approx(stats.t.interval(0.975, 20, 0.1, 0.01))


def test_an_outlier_in_the_history_is_allowed_for_and_a_step_is_not():
    outlier = [*STEADY[:14], Change(0.3), Change(-0.3), *STEADY[:14]]
    step = [*STEADY[:14], Change(0.3), *STEADY[:15]]
    assert reach(run_to_run(Change(0), outlier, NO_NOISE, 0.05)) > 0.3
    assert reach(run_to_run(Change(0), step, NO_NOISE, 0.05, runs_apart=30)) < 0.15


def test_only_drift_widens_the_interval_of_distant_runs():
    def widening(history):
        near, far = (run_to_run(Change(0), history, NO_NOISE, 0.05, apart) for apart in (1, 10))
        return reach(far) / reach(near)

    assert widening(STEADY) == 1
    assert widening([Change(0.01)] * 30) > 10


def test_the_anchors_noise_adds_to_the_processes_as_in_welchs_test():
    sides = [0.0, 0.1, 0.3], [0.1, 0.5, 0.6, 1.0]
    within = combine(*(Noise(np.var(side, ddof=1) / len(side), len(side) - 1) for side in sides))
    ratio = from_anchor(Change(0, 0), [Change(0)] * 9, within, 0.05)
    low, high = stats.ttest_ind(*sides, equal_var=False).confidence_interval()
    assert reach(ratio) == pytest.approx((high - low) / 2)
