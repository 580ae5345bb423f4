import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from backbench.stats.intervals import (
    latency_ms,
    mean_ratio,
    percentile_ms,
    throughput_per_s,
    unpaired_ratio,
)
from backbench.stats.pairs import paired_logs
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
