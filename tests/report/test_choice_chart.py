"""The picture that a report opens with, and estimates in the other charts."""

import itertools
import math
import re
from pathlib import Path

import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.text import Text

import made_up_choices as made_up
from backbench.analysis.rankings import Constraints
from backbench.backends.catalog import installed
from backbench.records.profiles import Op, OperatorProfile
from backbench.report import (
    charts,
    choice_chart,
    choices,
    content,
    files,
    generation_chart,
    profile_charts,
    search_chart,
)
from backbench.report.drawing import GOOD, RED
from made_up_runs import MISSES, run, scored
from made_up_searches import result, search


def drawn(cases, **limits):
    report = content.Report([run(*cases)], Constraints(**limits))
    (choice,), _ = choices.of_model(report.models[0])
    figure = Figure((10, 4))
    FigureCanvasAgg(figure)
    choice_chart.draw(figure, choice)
    return report, figure


def points(axes):
    """Give the height of each marker by its speed, without the winner's ring."""
    found = (line for line in axes.lines if len(line.get_xdata()) == 1 and line.get_mec() != GOOD)
    return {round(line.get_xdata()[0], 1): line.get_ydata()[0] for line in found}


def gates(axes):
    return [line.get_ydata()[0] for line in axes.lines if line.get_color() == RED]


def ticks(axes):
    return {tick.get_text(): tick.get_position()[1] for tick in axes.get_yticklabels()}


def texts(figure):
    return " | ".join(text.get_text().replace("\n", " ") for text in figure.findobj(Text))


USUAL = made_up.task, made_up.none_passes, made_up.throughput, made_up.arrivals


@pytest.mark.parametrize(
    ("situation", "use"),
    [
        pytest.param(one, use, marks=() if one in USUAL else pytest.mark.exhaustive)
        for one, use in made_up.SITUATIONS.items()
    ],
)
def test_the_ring_is_on_the_case_that_the_text_names_and_no_labels_collide(situation, use):
    report, figure = drawn(situation())
    said = report.under_load or [answer.use for answer in report.answers]
    lines = [line for axes in figure.axes for line in axes.lines]
    rings = [line.get_xydata()[0].tolist() for line in lines if line.get_mec() == GOOD]
    labels = [text for axes in figure.axes for text in axes.texts]
    winners = [label for label in labels if label.get_color() == GOOD]
    assert rings == [list(label.xy) for label in winners]
    if use is None:
        assert said == [None] and not rings
    else:
        (winner,) = winners
        assert use in said[0] and f"use {use}" in " ".join(t.get_text() for t in figure.texts)
        assert use.partition(" ")[2].replace(" ", "") in "".join(winner.get_text().split())
    figure.draw_without_rendering()
    boxes = [Text.get_window_extent(text) for text in (*labels, *figure.texts)]
    assert not any(one.overlaps(other) for one, other in itertools.combinations(boxes, 2))
    assert all(figure.bbox.contains(*box.p0) and figure.bbox.contains(*box.p1) for box in boxes)


def test_cases_lie_at_their_cosines_and_estimates_on_an_axis_of_their_own():
    measured, estimated = drawn(made_up.cosines())[1].axes
    at = ticks(measured)
    exact = at["≥ 0.999999"]
    assert points(measured) == pytest.approx(
        {30: exact, 26: exact, 14: at["0.9999"], 10: at["0.9"]}
    )
    assert gates(measured) == gates(estimated) == pytest.approx([at["0.999"]])
    assert list(points(estimated)) == [0.2] and estimated.get_xlim()[1] < 1
    assert "Estimated" in estimated.get_title("left")


def test_a_task_shows_its_drop_with_the_interval_and_a_far_miss_squeezes_nothing():
    _, figure = drawn(made_up.task())
    (axes,) = figure.axes
    zero, gate = ticks(axes)["0"], ticks(axes)["1"]
    assert gates(axes) == [gate] and zero - gate > 0.1
    upright = {
        round(line.get_xdata()[0]): [(zero - y) / (zero - gate) for y in line.get_ydata()]
        for line in axes.lines
        if len(line.get_xdata()) == 2 and len(set(line.get_xdata())) == 1
    }
    assert upright[12] == pytest.approx([-0.4, 1.8])
    assert 20 not in upright  # it is the reference
    assert "12.0 ms, accuracy 90.4% verdict unsure" in texts(figure)


def test_a_score_that_no_gate_judges_is_written_beside_the_cosine():
    ungated = scored("agreement", 0.97, 1, 0.03, 0.01, 0.05, max_drop=None)
    _, figure = drawn([made_up.timed("int8", 5, **ungated)])
    assert "cosine" in figure.axes[0].get_ylabel() and "agreement 97.0%" in texts(figure)


def test_each_gate_is_drawn_and_what_the_axis_cannot_show_is_said():
    _, figure = drawn(made_up.mixed_gates())
    measured, _, software = figure.axes
    tight, loose = gates(measured)
    at = points(measured)
    assert tight > at[40] > loose and at[100] == at[8] == ticks(measured)["not known"]
    assert list(points(software)) == [900]
    for part in "gate for int8 0.998", "30.0 ms misses another gate", "100 ms not judged":
        assert part in texts(figure)
    assert "only indicative: synthetic inputs" in texts(figure)


def test_a_faster_case_says_why_it_is_not_the_one_and_a_close_one_that_it_may_be():
    cases = [
        made_up.timed("int8", 5, peak_rss_mib=900),
        made_up.timed("bf16", 9),
        made_up.case("fp16", [9.3, 8.8, 9.1]),
    ]
    said = texts(drawn(cases, max_memory_mib=200)[1])
    assert "5.00 ms outside the limits" in said and re.search(r"fp16 \S+ ms too close", said)


def test_the_largest_measured_shape_leads_and_tells_of_the_others():
    cases = [made_up.timed("fp32", size, size=size) for size in (1, 2, 3)]
    cases += [made_up.timed("int8", 0.5, size=1), made_up.timed("int8", 1, size=3, **MISSES)]
    cases.append(made_up.estimated("int16", 1, size=4))
    (lead,), others = choices.of_model(content.Report([run(*cases)]).models[0])
    assert lead.title == "model, n=3: use openvino:cpu fp32"
    assert "differs at other shapes" in lead.lines[-1]
    assert [choice.use for choice in others] == ["openvino:cpu int8", "openvino:cpu fp32"]
    (lead,), _ = choices.of_model(content.Report([run(*cases[:-1], run_id="r2")]).models[0])
    assert lead.lines[-1] == "At n=1, use openvino:cpu int8. At n=2, the answer is the same."


def test_both_files_open_with_a_picture_for_each_machine(monkeypatch):
    monkeypatch.setattr(charts, "draw", lambda results: [])
    cases = made_up.timed("fp32", 9, inputs="synthetic"), made_up.timed("int8", 4, **MISSES)
    runs = [run(*cases), run(made_up.timed("bf16", 3), run_id="r2", machine_id="m2")]
    page = files.write(content.Report(runs), Path("out")).read_text(encoding="utf-8")
    markdown = Path("out/report.md").read_text(encoding="utf-8")
    for text, table in (page, "<table"), (markdown, "| Scenario"):
        found = re.findall(r"quality\. model on A CPU \((\w+)\), n=8: use \S+ (\w+)", text)
        assert found == [("m1", "fp32"), ("m2", "bf16")]
        assert text.rindex("Speed against quality") < text.index(table)
        shown, folded = text.split("How the other cases fared")
        assert "only indicative" in shown and "int8 takes 4.00 ms" in folded
    assert "(charts/2-answer.png)" in markdown and Path("out/charts/2-answer.png").exists()


def test_every_other_chart_marks_an_estimate_that_stands_beside_measurements():
    tokens = {"ttft_ms": 1, "tpot_ms": 1, "prompt_tokens": 8, "new_tokens": 4}
    cases = [made_up.timed("fp32", 9, **tokens), made_up.estimated("int16", 1, **tokens)]
    (results,) = content.Report([run(*cases)]).models
    ops = [Op(node="n", op_type="Conv", kernel="k", time_ms=1, share=1)]
    screened = [result("int8", 2, new_tokens=4)]
    for plot, data in (
        (charts._precisions, charts._frame(results.rankings)),
        (charts._shapes, charts._frame(results.rankings)),
        (generation_chart.draw, results.ranked_cases),
        (profile_charts._overview, [OperatorProfile(**c.row.model_dump(), ops=ops) for c in cases]),
        (search_chart.draw, search(result("int8", 2, new_tokens=64), tried=screened)),
    ):
        plot(figure := Figure(), data)
        assert "estimated" in texts(figure), plot


def test_no_hollow_marker_has_the_colour_of_the_winners_ring():
    for name, precision in installed().precisions.items():
        assert math.dist(to_rgb(precision.colour), to_rgb(GOOD)) > 0.25, name


@pytest.mark.filterwarnings("error")
def test_a_profile_whose_operators_take_no_time_gets_no_empty_legend():
    ops = [Op(node="n", op_type="Conv", kernel="k", time_ms=0, share=0)]
    profile = OperatorProfile(**made_up.timed("fp32", 9).row.model_dump(), ops=ops)
    profile_charts._overview(figure := Figure(), [profile])
    assert not figure.legends
