import math

import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from backbench.stats import accuracy
from backbench.stats.latency import Block, latency_ms, paired_ratio, percentile_ms, unpaired_ratio
from backbench.stats.placement import shares
from backbench_runners.protocol import Kernel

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
    paired, unpaired = paired_ratio(slow, fast), unpaired_ratio(slow, fast)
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


def test_accuracy_of_a_known_error():
    error = accuracy.compare(np.array([3.0, 4.5]), np.array([3.0, 4.0]))
    assert error.cosine == pytest.approx(27 / 5 / math.hypot(3, 4.5))
    assert (error.sqnr_db, error.max_abs_err) == pytest.approx((20, 0.5))


def test_zeros_match_only_zeros():
    zeros, ones = np.zeros(3), np.ones(3)
    assert accuracy.compare(zeros, zeros) == accuracy.Error(1, 200, 0)
    assert accuracy.compare(zeros, ones).cosine == accuracy.compare(ones, zeros).cosine == 0


@given(*[arrays(np.float64, 5, elements=st.floats(allow_nan=False, allow_infinity=False))] * 2)
def test_accuracy_is_finite_for_any_finite_values(output, reference):
    error = accuracy.compare(output, reference)
    assert -1 <= error.cosine <= 1
    assert -200 <= error.sqnr_db <= 200
    assert math.isfinite(error.max_abs_err)


def test_shares_weigh_kernels_by_their_work():
    kernels = [Kernel(device="cpu", precision="fp32", macs=10)] * 9
    found = shares(
        [*kernels, Kernel(device="cuda", precision="int8", macs=910)], "cuda", "fp32", None
    )
    assert (found.ran_device, found.device_share) == ("cuda", 0.91)
    assert (found.ran_precision, found.precision_share) == ("int8", 0.09)


def test_a_hidden_precision_is_unknown():
    found = shares([Kernel(device="npu", precision=None, macs=None)], "npu", "int8", 100)
    assert (found.device_share, found.ran_precision, found.precision_share) == (1, None, None)
