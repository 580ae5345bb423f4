import pytest
from matplotlib.figure import Figure

from backbench.report import content, task_chart
from made_up_runs import case, run, scored


def test_each_interval_and_the_gate_are_drawn_and_a_far_miss_squeezes_nothing():
    near = case("fp16", [5], **scored("accuracy", 0.904, 0.91, 0.006, -0.004, 0.018))
    far = case("int8", [2], **scored("accuracy", 0.5, 0.91, 0.41, 0.35, 0.47))
    (results,) = content.Report([run(near, far)]).models
    task_chart.draw(figure := Figure(), results.rankings)
    (axes,) = figure.axes
    interval, point, _, arrow, _, gate = axes.lines
    assert list(interval.get_xdata()) == pytest.approx([-0.4, 1.8])
    assert (point.get_xdata()[0], gate.get_xdata()[0]) == pytest.approx((0.6, 1))
    assert arrow.get_marker() == ">" and axes.get_xlim()[1] < 20
    assert "50.0%, 2.00 ms, misses the gate" in [text.get_text() for text in axes.texts]
