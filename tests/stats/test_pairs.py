"""Pairing turns, and leaving out those that another program disturbed."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from backbench.stats import pairs
from backbench_runners.timing import Block

turns = st.tuples(st.integers(1, 10**10), st.none() | st.floats(0, 2))
processes = st.lists(
    st.lists(st.tuples(turns, turns), min_size=1, max_size=7), min_size=3, max_size=5
)


def sides(by_process):
    return [
        [
            Block(process, number, [both[side][0]], disturbance=both[side][1])
            for process, rounds in enumerate(by_process)
            for number, both in enumerate(rounds)
        ]
        for side in (0, 1)
    ]


@given(processes)
def test_swapping_the_sides_only_turns_the_ratio_over(by_process):
    base, head = sides(by_process)
    assert pairs.paired_logs(head, base) == pytest.approx(
        [-log for log in pairs.paired_logs(base, head)], abs=1e-9
    )


@given(processes)
def test_a_ratio_is_the_quotient_of_the_figures_beside_it(by_process):
    base, head = sides(by_process)
    median = pairs.of_logs(pairs.median_logs(base, head), 0.05)
    for found in median, pairs.of_percentile(base, head, 0.9, 0.05):
        assert found.ratio.value == pytest.approx(found.head / found.base)


def test_a_burst_that_hits_most_of_one_sides_turns_does_not_move_the_ratio():
    calm, hit = ((10**7, 0.0), (105 * 10**5, 0.004)), ((10**7, 0.0), (3 * 10**7, 0.6))
    found = pairs.of_logs(pairs.median_logs(*sides([[hit, calm, hit, hit]] * 3)), 0.05)
    assert (found.base, found.head) == pytest.approx((10, 10.5))


def test_a_slow_turn_that_nothing_disturbed_is_kept():
    (rounds,) = pairs.usable_rounds(*sides([[((1, 0.0), (100, 0.0)), ((1, None), (1, None))]]))
    assert len(rounds) == 2


def test_where_every_round_was_disturbed_the_calmest_quarter_is_kept():
    (rounds,) = pairs.usable_rounds(*sides([[((1, 0.9 - at / 10), (1, 0.1)) for at in range(8)]]))
    assert [base.round for base, _ in rounds] == [7, 6]


def test_a_longer_tail_shows_in_p99_and_not_in_the_median():
    rng = np.random.default_rng(0)
    calls = 1e6 * np.exp(rng.normal(0, 0.01, (2, 6, 200)))
    calls[1, :, ::25] *= 3
    base, head = ([Block(at, 0, list(own)) for at, own in enumerate(side)] for side in calls)
    tail = pairs.of_percentile(base, head, 0.99, 0.05)
    assert tail.head == pytest.approx(np.percentile(calls[1], 99) / 1e6)
    assert 2.8 < tail.ratio.lo < tail.ratio.hi < 3.1
    assert pairs.of_logs(pairs.median_logs(base, head), 0.05).ratio.hi < 1.01
