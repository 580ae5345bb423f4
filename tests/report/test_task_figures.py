from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from backbench.report import task_figures
from made_up_runs import case, scored


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    metric=st.sampled_from(["accuracy", "ssim", "perplexity", "mine:score"]),
    gate=st.integers(0, 500),
    steps=st.lists(st.integers(-9, 9), min_size=3, max_size=3).map(sorted),
    exponent=st.integers(2, 8),
)
def test_rounding_moves_no_figure_across_the_gate(metric, gate, steps, exponent):
    lo, drop, hi = (gate / 10_000 + step / 10**exponent for step in steps)
    row = case("int8", **scored(metric, 0.9, 0.9 + drop, drop, lo, hi, gate / 10_000)).row
    shown_gate = Decimal(task_figures.gate(row).split()[0].removesuffix("%"))
    shown_lo, shown_hi = task_figures.ends(row)
    for step, shown in zip(steps, (shown_lo, task_figures.drop(row), shown_hi), strict=True):
        assert (Decimal(shown) > shown_gate) == (step > 0)


@pytest.mark.parametrize(
    ("drop", "score", "text"),
    [(0.0002, "99.98%", "0.02"), (0.01004, "98.996%", "1.004"), (-1e-17, "100.0%", "0.0")],
)
def test_a_small_drop_gets_the_decimals_that_it_needs(drop, score, text):
    row = case("int8", **scored("agreement", 1 - drop, 1, drop, None, None)).row
    assert (task_figures.score(row), task_figures.drop(row)) == (score, text)
