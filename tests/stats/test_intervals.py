import math

import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from backbench.analysis.verdicts import judge
from backbench.jobs import error_rates
from backbench.jobs.ab import PairRule
from backbench.records.metrics import LATENCY, Thresholds
from backbench.stats import intervals
from backbench.stats.intervals import (
    anytime_ratio,
    latency_ms,
    mean_ratio,
    paired_logs,
    percentile_ms,
    sequential_ratio,
    throughput_per_s,
    unpaired_ratio,
)
from backbench_runners.timing import Block

processes = st.lists(
    st.lists(st.integers(1, 10**11), min_size=1, max_size=9), min_size=1, max_size=8
)


def blocks(by_process):
    return [Block(index, 0, list(samples)) for index, samples in enumerate(by_process)]


@given(processes)
def test_the_median_lies_among_the_samples_and_within_its_interval(by_process):
    estimate = latency_ms(blocks(by_process))
    assert min(map(min, by_process)) / 1e6 <= estimate.value <= max(map(max, by_process)) / 1e6
    if len(by_process) < 3:
        assert estimate.lo is estimate.hi is None
    else:
        assert 0 < estimate.lo <= estimate.value <= estimate.hi


def test_the_interval_is_a_t_interval_over_processes():
    medians = [10e6, 11e6, 10.5e6, 9.8e6, 10.2e6]
    expected = np.exp(scipy.stats.ttest_1samp(np.log(medians), 0).confidence_interval()) / 1e6
    estimate = latency_ms(blocks([[median] * 1000 for median in medians]))
    assert (estimate.lo, estimate.value, estimate.hi) == pytest.approx(
        (expected[0], 10.2, expected[1])
    )


def test_the_interval_covers_the_truth_when_processes_differ_more_than_calls():
    rng = np.random.default_rng(0)
    hits = 0
    for _ in range(400):
        times = 1e6 * np.exp(rng.normal(0, 0.05, (4, 1)) + rng.normal(0, 0.01, (4, 30)))
        estimate = latency_ms(blocks(times))
        hits += estimate.lo <= 1 <= estimate.hi
    assert 0.92 <= hits / 400 <= 0.98


def test_pairing_cancels_drift_that_an_unpaired_ratio_suffers():
    drift = np.exp(np.random.default_rng(0).normal(0, 0.3, (4, 5)))
    slow, fast = (
        [Block(p, r, [round(base * drift[p, r])]) for p in range(4) for r in range(5)]
        for base in (3e6, 2e6)
    )
    paired, unpaired = mean_ratio(paired_logs(slow, fast)), unpaired_ratio(slow, fast)
    assert (paired.lo, paired.hi) == pytest.approx((1.5, 1.5), rel=1e-4)
    assert unpaired.hi / unpaired.lo > 1.2


def test_the_unpaired_interval_is_welchs():
    top, bottom = [9e6, 10e6, 12e6], [5e6, 5.1e6, 5.3e6, 4.9e6]
    welch = scipy.stats.ttest_ind(np.log(top), np.log(bottom), equal_var=False)
    ratio = unpaired_ratio(blocks([[t] for t in top]), blocks([[b] for b in bottom]))
    assert (ratio.lo, ratio.hi) == pytest.approx(np.exp(welch.confidence_interval()))


@pytest.mark.parametrize(("share", "least"), [(0.9, 29), (0.99, 299)])
def test_a_percentile_needs_enough_samples(share, least):
    assert percentile_ms(blocks([range(1, least)]), share) is None
    assert percentile_ms(blocks([range(least)]), share) == pytest.approx(share * (least - 1) / 1e6)


def test_throughput_counts_items_and_every_stall():
    blocks = [
        Block(process, at, [1], rate)
        for process in range(3)
        for at, rate in enumerate((90, 90, 30))
    ]
    assert throughput_per_s(blocks, 4).value == pytest.approx(280)


def test_the_anytime_interval_ends_where_the_likelihood_ratio_reaches_its_bound():
    logs = np.random.default_rng(0).normal(0.05, 0.02, 9)
    t = stats.ttest_1samp(logs, math.log(anytime_ratio(logs, 0.05).lo)).statistic
    spread = math.sqrt(1 + 9 / 0.5)  # of t, when the effect's size is drawn from the prior
    assert stats.t.pdf(t, 8, scale=spread) / stats.t.pdf(t, 8) == pytest.approx(20)


def test_looking_after_every_pair_keeps_the_error_rate_where_a_t_test_loses_it():
    ours = plain = 0
    for logs in np.random.default_rng(1).normal(0, 0.02, (500, 16)):
        looks = [sequential_ratio(logs[:n], 0.05, n == 16) for n in range(1, 17)]
        ours += any(judge(ratio, 0, LATENCY) != "inconclusive" for ratio in looks)
        looks = [sequential_ratio(logs[:n], 0.1, True) for n in range(1, 17)]
        plain += any(judge(ratio, 0, LATENCY) != "inconclusive" for ratio in looks)
    assert ours <= 25 < 75 < plain


def test_replay_catches_a_slowdown_and_nothing_else():
    def replayed(mean):
        logs = np.random.default_rng(2).normal(mean, 0.015, (20, 16)).tolist()
        fields = {"verdict": "unchanged", "alarm": False, "ratio": 1, "sequential_ratio": 1}
        trials = [error_rates.Trial(logs=pairs, seconds=40, base_ms=1, **fields) for pairs in logs]
        return error_rates.replay(trials, PairRule(Thresholds(), 40, 0.05), 100).count("regressed")

    assert replayed(0) == 0
    assert replayed(0.05) >= 95


@pytest.mark.parametrize("runs", [3, 6, 30])
def test_the_interval_between_stored_runs_holds_the_truth(runs):
    draw, misses = np.random.default_rng(runs), 0
    for _ in range(400):
        machine = draw.normal(0, 0.15, runs + 2)
        values, anchors = np.diff(draw.normal([1.3 * machine, machine], 0.02))
        *history, _, last = map(intervals.Change, values, anchors)
        ratio = intervals.run_to_run(last, history, 0, 0.05)
        misses += not ratio.lo <= 1 <= ratio.hi
    assert misses <= 28
