import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from backbench.stats import mean_bounds, task_drops
from benchmarks import task_coverage

QUICK = settings(max_examples=60, derandomize=True, deadline=None)


def accuracy(samples, lost, gained):
    at = np.arange(samples)
    return task_drops.of_accuracy(at >= lost, at < samples - gained)


def agreement(samples, lost, gained=0):
    return task_drops.of_agreement(np.arange(samples) >= lost)


def to_settle(found, gate):
    return task_drops.samples_to_settle(found.drop, found.lo, found.hi, found.samples, gate)


def test_accuracy_is_paired():
    found = accuracy(400, 3, 1)
    assert (found.score, found.reference_score, found.drop) == (397 / 400, 399 / 400, 2 / 400)
    right = np.arange(400) < 200
    assert task_drops.of_accuracy(right, right).hi < 0.01
    assert task_drops.of_accuracy(right, ~right).hi > 0.09


def test_a_few_flips_settle_a_gate_of_two_points():
    found = accuracy(400, 2, 2)
    assert 0.01 < found.hi < 0.015
    assert found.lo == pytest.approx(-found.hi)


@pytest.mark.parametrize(("samples", "lost"), [(20, 0), (20, 3), (60, 1), (500, 0), (500, 40)])
def test_agreement_has_nearly_the_interval_of_clopper_and_pearson(samples, lost):
    exact, found = stats.binomtest(lost, samples).proportion_ci(), agreement(samples, lost)
    assert (found.reference_score, found.drop) == (1, lost / samples)
    assert (found.lo, found.hi) == pytest.approx(tuple(exact), abs=0.1 / samples)


def test_the_ends_are_quantiles_of_the_bayesian_bootstrap():
    draw = np.random.default_rng(0)
    values, weights = draw.lognormal(size=30), draw.dirichlet(np.ones(31), 40_000)
    lo = np.quantile(weights @ np.append(values, -3), 0.025)
    hi = np.quantile(weights @ np.append(values, 20), 0.975)
    assert mean_bounds.interval(values, -3, 20) == pytest.approx((lo, hi), rel=0.03)


@pytest.mark.parametrize("full_marks", [1, 5, 100, -0.01])
def test_equal_scores_leave_room_for_a_difference_that_was_not_seen(full_marks):
    found = task_drops.of_mean_score([full_marks] * 50, [full_marks] * 50)
    assert found.hi == -found.lo == pytest.approx(abs(full_marks) * (1 - 0.025**0.02), rel=0.02)


def test_many_continuous_scores_get_nearly_the_t_interval():
    reference, losses = np.random.default_rng(0).normal(size=(2, 2000))
    found = task_drops.of_mean_score(100 * reference - losses, 100 * reference)
    lo, hi = stats.ttest_1samp(losses, 0).confidence_interval()
    assert 1 < (found.hi - found.lo) / (hi - lo) < 1.1


def test_few_continuous_scores_get_no_interval():
    found = task_drops.of_similarity([0.9, 0.8, 0.7])
    assert (found.drop, found.lo, found.hi) == (pytest.approx(0.2), None, None)
    assert to_settle(found, 0.1) is None


def test_equal_images_have_no_drop_at_all():
    assert task_drops.of_similarity(np.ones(12)) == task_drops.Drop(1, 1, 0, 0, 0, 12)


def test_perplexity_weighs_tokens_and_counts_texts():
    tokens = np.array([1, 3] * 6 + [0])
    found = task_drops.of_perplexity(np.log([32, 2] * 6 + [1]) * tokens, np.log(2) * tokens, tokens)
    assert (found.score, found.reference_score, found.drop) == pytest.approx((4, 2, 1))
    assert found.samples == 12
    assert found.lo < 1 < found.hi


def test_a_huge_perplexity_stays_finite():
    found = task_drops.of_perplexity(np.arange(12) * 1e6, np.ones(12), np.ones(12))
    assert all(map(math.isfinite, (found.score, found.drop, found.lo, found.hi)))


SCORES = st.sampled_from([0.0, 1.0]) | st.floats(-1e100, 1e100)


@QUICK
@given(st.lists(st.tuples(SCORES, SCORES), min_size=10, max_size=40))
def test_the_interval_holds_the_estimate_and_swaps_with_the_sides(pairs):
    own, theirs = np.transpose(pairs)
    found, swapped = task_drops.of_mean_score(own, theirs), task_drops.of_mean_score(theirs, own)
    assert -math.inf < found.lo <= found.drop <= found.hi < math.inf
    assert (found.lo, found.hi) == pytest.approx((-swapped.hi, -swapped.lo))


@QUICK
@given(st.lists(st.tuples(st.booleans(), st.booleans()), min_size=1, max_size=40))
def test_an_interval_of_counts_has_width_and_stays_possible(pairs):
    own, theirs = np.transpose(pairs)
    for found, least in (
        (task_drops.of_accuracy(own, theirs), -1),
        (task_drops.of_agreement(own), 0),
    ):
        assert least <= found.lo <= found.drop <= found.hi <= 1
        assert found.lo < found.hi
        assert to_settle(found, 0.0123) >= len(pairs)


@pytest.mark.parametrize(
    ("metric", "counts", "gate"),
    [
        (accuracy, (20, 0, 0), 0.01),
        (accuracy, (100, 5, 5), 0.01),
        (accuracy, (60, 2, 1), 0.01),
        (accuracy, (100, 0, 1), 0),
        (agreement, (100, 1), 0.02),
        (agreement, (200, 5), 0.02),
    ],
)
def test_the_advised_samples_are_the_fewest_that_settle_the_gate(metric, counts, gate):
    times = math.ceil(to_settle(metric(*counts), gate) / counts[0])
    fewer, enough = (metric(*np.multiply(counts, factor)) for factor in (times - 1, times))
    assert fewer.lo <= gate < fewer.hi
    assert not enough.lo <= gate < enough.hi


@pytest.mark.parametrize("samples", [20, 200])
def test_the_advised_samples_about_settle_a_continuous_score(samples):
    def scored(count):
        losses = stats.norm.ppf((np.arange(count) + 0.5) / count, 0.123)
        return task_drops.of_mean_score(-losses, np.zeros(count))

    assert scored(to_settle(scored(samples), 0.173)).hi - 0.123 == pytest.approx(0.05, rel=0.2)


def test_a_drop_at_the_gate_is_never_settled_and_a_settled_one_needs_no_more():
    assert to_settle(accuracy(500, 5, 0), 0.01) is None
    assert to_settle(agreement(500, 0), 0) is None
    assert to_settle(accuracy(400, 2, 2), 0.02) == 400


@pytest.mark.parametrize(
    ("grid", "arguments"),
    [
        (task_coverage.accuracy, ([20, 100], task_coverage.DISCORDANCES[::-6])),
        (task_coverage.agreement, ([20, 500], task_coverage.DISCORDANCES[::3])),
        (task_coverage.similarity, ([20], 400)),
        (task_coverage.mean_score, ([20], 200)),
        (task_coverage.perplexity, ([32], 200)),
        (task_coverage.neighbour_overlap, ([32], 100, [0.3])),
    ],
)
def test_the_interval_covers_the_truth(grid, arguments):
    assert min(grid(*arguments).values()) >= task_coverage.TARGET
