import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from backbench.stats import change_points


def noisy_series(seed, runs=120, drift=0.0):
    draw = np.random.default_rng(seed)
    return draw.normal(0, drift, runs) + draw.normal(0, 0.02, (2, runs))


@pytest.mark.parametrize("drift", [0, 0.15])
@pytest.mark.parametrize("runs", [120, 2100])
def test_a_step_is_placed_and_sized(drift, runs):
    values, anchors = noisy_series(0, runs, drift)
    start = min(runs // 2, 1000)
    values[start:] += math.log(1.1)
    found = change_points.find(values, 0.02, anchors)
    assert found.starts == [pytest.approx(start, abs=1)]
    assert np.diff(found.levels) == pytest.approx([math.log(1.1)], abs=0.015)


def test_noise_outliers_and_a_slower_machine_are_no_steps():
    found = []
    for seed in range(20):
        values, anchors = noisy_series(seed, drift=0.15 * (seed % 2))
        values[[30, 80, 81]] += 1
        found += change_points.find(values, 0.02).starts
        values[60:] += 0.3
        anchors[60:] += 0.3
        found += change_points.find(values, 0.02, anchors).starts
    assert len(found) <= 2


def test_a_step_in_the_anchor_alone_is_no_step_in_the_case():
    values, anchors = noisy_series(3, drift=0.05)
    anchors[60:] -= 0.4  # such as a faster NumPy
    assert change_points.find(values, 0.02, anchors).starts == []


@given(st.lists(st.floats(-20, 20), min_size=1, max_size=40), st.booleans())
def test_any_series_is_cut_into_levels(values, anchored):
    logs = np.array(values)
    found = change_points.find(logs, 0.02, logs[::-1] if anchored else None)
    assert (np.diff([0, *found.starts, len(values)]) > 0).all()
    assert len(found.levels) == len(found.starts) + 1
    assert np.isfinite(found.levels).all()


def test_passing_over_flat_windows_loses_no_step(monkeypatch):
    draw, series = np.random.default_rng(0), []
    for _ in range(150):
        values, (low, length) = draw.normal(0, 1, 400), draw.integers(3, 300, 2)
        values[low : low + length] += draw.uniform(0, 8) / math.sqrt(length)
        series.append(values)
    found = [change_points._search(values) for values in series]
    monkeypatch.setattr(change_points, "_is_flat", lambda *_: False)
    assert found == [change_points._search(values) for values in series]
    assert 20 < sum(map(bool, found)) < 130


def test_frequent_outliers_make_no_steps_and_hide_no_large_one():
    draw, false, placed = np.random.default_rng(0), 0, 0
    for _ in range(40):
        values = draw.normal(0, 0.03, 100) + 0.7 * (draw.random(100) < 0.2)
        false += len(change_points.find(values, 0.25).starts)
        values[50:] += math.log(3)
        placed += change_points.find(values, 0.25).starts == [pytest.approx(50, abs=2)]
    assert false <= 2 and placed >= 36
