import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from backbench.measure.tasks.gate import missed_drop
from backbench.records.row import TaskScore


def miss(metric, drop, gate):
    return missed_drop(TaskScore(task_metric=metric, task_drop=drop), gate)


@pytest.mark.parametrize(
    ("metric", "drop", "reason"),
    [
        ("accuracy", 0.0233, "accuracy drops by 2.3 points, past the gate of 1"),
        ("neighbour_overlap", 1, "neighbour overlap drops by 100 points, past the gate of 1"),
        ("agreement", 0.010004, "agreement drops by 1.0004 points, past the gate of 1"),
        ("perplexity", 0.25, "perplexity rises by 25%, past the gate of 1%"),
        ("ssim", 0.0312, "SSIM drops by 0.031, past the gate of 0.01"),
        ("m:f", 12.5, "score from m:f drops by 12, past the gate of 0.01"),
    ],
)
def test_a_miss_is_worded_in_the_metrics_own_unit(metric, drop, reason):
    assert miss(metric, drop, 0.01) == reason


def test_nothing_misses_without_a_drop_or_a_gate():
    assert miss("accuracy", None, 0) is miss("accuracy", 0.5, None) is miss("ssim", 0, 0) is None


@given(st.integers(1, 1000), st.integers(0, 20), st.integers(50, 100))
def test_the_gate_is_exact_in_whole_samples(hundreds, points, percent_right):
    samples, right, gate = 100 * hundreds, percent_right * hundreds, points / 100
    at_gate, past = (right / samples - (right - points * hundreds - n) / samples for n in (0, 1))
    assert miss("accuracy", at_gate, gate) is None
    shown, allowed = re.findall(r"[\d.]+", miss("accuracy", past, gate))
    assert float(shown) > float(allowed) == points
