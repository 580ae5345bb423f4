"""The statistics behind verdicts, on seeded data whose truth is known."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from backbench.changes import calibration
from backbench.changes.duel import Terms
from backbench.changes.records import Thresholds
from backbench.stats import change_points, drift
from backbench.stats.latency import Estimate
from backbench.stats.verdict import anytime_ratio, judge, sequential_ratio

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
    assert judge(Estimate(1.3, lo, hi), 0.02) == verdict


@given(st.lists(st.floats(-1, 1), min_size=1, max_size=30), st.booleans())
def test_swapping_the_sides_swaps_the_verdict(logs, is_last):
    one, other = (
        judge(sequential_ratio([sign * log for log in logs], 0.05, is_last), 0.02)
        for sign in (1, -1)
    )
    assert other == OPPOSITE.get(one, one)


def test_the_anytime_interval_ends_where_the_likelihood_ratio_reaches_its_bound():
    logs = np.random.default_rng(0).normal(0.05, 0.02, 9)
    t = stats.ttest_1samp(logs, math.log(anytime_ratio(logs, 0.05).lo)).statistic
    spread = math.sqrt(1 + 9 / 0.5)  # of t, when the effect's size is drawn from the prior
    assert stats.t.pdf(t, 8, scale=spread) / stats.t.pdf(t, 8) == pytest.approx(20)


def test_looking_after_every_pair_keeps_the_error_rate_where_a_t_test_loses_it():
    ours = plain = 0
    for logs in np.random.default_rng(1).normal(0, 0.02, (500, 16)):
        looks = [sequential_ratio(logs[:n], 0.05, n == 16) for n in range(1, 17)]
        ours += any(judge(ratio, 0) != "inconclusive" for ratio in looks)
        looks = [sequential_ratio(logs[:n], 0.1, True) for n in range(1, 17)]
        plain += any(judge(ratio, 0) != "inconclusive" for ratio in looks)
    assert ours <= 25 < 75 < plain


def test_replay_catches_a_slowdown_and_nothing_else():
    def replayed(mean):
        logs = np.random.default_rng(2).normal(mean, 0.015, (20, 16)).tolist()
        fields = {"verdict": "unchanged", "alarm": False, "ratio": 1, "sequential_ratio": 1}
        trials = [calibration.Trial(logs=one, seconds=40, base_ms=1, **fields) for one in logs]
        return calibration.replay(trials, Terms(Thresholds(), 40, 0.05), 100).count("regressed")

    assert replayed(0) == 0
    assert replayed(0.05) >= 95


@pytest.mark.parametrize("runs", [3, 6, 30])
def test_the_interval_between_stored_runs_holds_the_truth(runs):
    draw, misses = np.random.default_rng(runs), 0
    for _ in range(400):
        machine = draw.normal(0, 0.15, runs + 2)
        values, anchors = np.diff(draw.normal([1.3 * machine, machine], 0.02))
        *history, _, last = map(drift.Step, values, anchors)
        ratio = drift.run_to_run(last, history, 0, 0.05)
        misses += not ratio.lo <= 1 <= ratio.hi
    assert misses <= 28


def history(seed, runs=120, drift=0.0):
    draw = np.random.default_rng(seed)
    return draw.normal(0, drift, runs) + draw.normal(0, 0.02, (2, runs))


@pytest.mark.parametrize("drift", [0, 0.15])
@pytest.mark.parametrize("runs", [120, 2100])
def test_a_step_is_placed_and_sized(drift, runs):
    values, anchors = history(0, runs, drift)
    start = min(runs // 2, 1000)
    values[start:] += math.log(1.1)
    found = change_points.find(values, 0.02, anchors)
    assert found.starts == [pytest.approx(start, abs=1)]
    assert np.diff(found.levels) == pytest.approx([math.log(1.1)], abs=0.015)


def test_noise_outliers_and_a_slower_machine_are_no_steps():
    found = []
    for seed in range(20):
        values, anchors = history(seed, drift=0.15 * (seed % 2))
        values[[30, 80, 81]] += 1
        found += change_points.find(values, 0.02).starts
        values[60:] += 0.3
        anchors[60:] += 0.3
        found += change_points.find(values, 0.02, anchors).starts
    assert len(found) <= 2


def test_a_step_in_the_anchor_alone_is_no_step_in_the_case():
    values, anchors = history(3, drift=0.05)
    anchors[60:] -= 0.4  # such as a faster NumPy
    assert change_points.find(values, 0.02, anchors).starts == []


@given(st.lists(st.floats(-20, 20), min_size=1, max_size=40), st.booleans())
def test_any_series_is_cut_into_levels(values, anchored):
    logs = np.array(values)
    found = change_points.find(logs, 0.02, logs[::-1] if anchored else None)
    assert [at for span in change_points.spans(found) for at in span] == list(range(len(values)))
    assert np.isfinite(found.levels).all()
