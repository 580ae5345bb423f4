"""What reports, comparisons and trends say of a pipeline's stages."""

import csv
import io
from pathlib import Path

import pytest
from matplotlib.figure import Figure
from rich.console import Console

import made_up_runs as made_up
from backbench.analysis import stage_changes, trend
from backbench.jobs.compare import compare
from backbench.records import history
from backbench.records.metrics import LATENCY, Thresholds
from backbench.records.stages import Stage
from backbench.report import comparison, content, files, pipeline_charts, pipelines, terminal
from backbench.stats.intervals import Estimate
from backbench_runners.timing import Block

GROWING = [0.99999, 0.9999, 0.9995, 0.998, 0.99]


def pipeline(precision, loop_ms=30.0, cosines=(1.0,) * 5, emulated=False, name="loop", **fields):
    """Make up a case in which 9 ms of `encode` and 1 ms of hand-overs go with five repeats."""
    whole_ms, target = loop_ms + 10, fields.get("target", "openvino:cpu")
    first = Stage(
        stage="encode",
        target=target,
        precision=precision,
        repeats=1,
        timing="measured",
        latency_ms=9,
        share=9 / whole_ms,
        cosine=[cosines[0]],
    )
    loop = first.replace(stage=name, repeats=5, latency_ms=loop_ms, share=loop_ms / whole_ms)
    loop = loop.replace(cosine=list(cosines), sqnr_db=[47, 37, 30, 24, 17])
    if emulated:
        loop = loop.replace(target="npu:emulated", precision="int16", timing="estimated")
        fields |= {"timing": "estimated", "latency_lo_ms": None, "latency_hi_ms": None}
    record = made_up.case(precision, [whole_ms] * 3, workload="pipeline", hand_over_ms=1, **fields)
    return record.replace(stages=[first, loop])


def shown(report):
    terminal.show(report, Console(file=(text := io.StringIO()), width=200))
    return text.getvalue()


def test_the_answer_says_where_the_time_goes_and_how_the_error_grows():
    int8 = pipeline("int8", 10, GROWING, **made_up.MISSES)
    text = shown(content.Report([made_up.run(pipeline("fp32"), int8)]))
    assert "The stage loop takes 75% of the time: 30.0 ms for 5 repeats." in text
    assert "The hand-overs take 1.00 ms (2.5%)." in text
    assert "int8: the error of loop grows 31.6× over 5 repeats" in text
    assert "It is below 0.999 from repeat 4 on." in text
    assert "fp32: the error" not in text


def test_the_answer_names_its_case_only_once():
    (answer,) = content.Report([made_up.run(pipeline("int8", 10, GROWING))]).answers
    assert any(note.startswith("The error of loop grows 31.6×") for note in answer.notes)


def test_an_estimate_is_labelled_and_is_not_ranked_against_a_measurement():
    emulated = pipeline("fp32", 1, emulated=True, target="onnxruntime:cpu")
    report = content.Report([made_up.run(pipeline("fp32"), emulated)])
    assert [answer.use for answer in report.answers] == ["openvino:cpu fp32"]
    assert "1.00 est. (9.1%)" in shown(report)
    (table,) = pipelines.tables(report.models[0].rankings)
    assert ["≥ 1.00 (estimated)", "9.1% (est.)"] in [row[6:8] for row in made_up.cells(table)]

    pipeline_charts._times(figure := Figure(), [report.models[0].ranked_cases])
    bars = [(bar.get_width(), bool(bar.get_hatch())) for bar in figure.axes[0].patches]
    assert [width for width, _ in bars] == pytest.approx([9, 30, 1, 9, 1, 1])
    assert [is_hatched for _, is_hatched in bars] == [False] * 4 + [True, False]
    assert "  ≥ 11.0 ms (estimated)" in [text.get_text() for text in figure.axes[0].texts]


def test_the_chart_of_errors_has_each_repeat_and_the_gate():
    (results,) = content.Report([made_up.run(pipeline("int8", 10, GROWING))]).models
    pipeline_charts._errors(figure := Figure(), [results.ranked_cases])
    errors, gate = figure.axes[1].lines
    assert list(errors.get_ydata()) == pytest.approx([1e-5, 1e-4, 5e-4, 2e-3, 1e-2])
    assert gate.get_ydata()[0] == pytest.approx(1e-3)


def test_a_stages_name_stays_text_in_every_file():
    name = "=<b>|$x$"
    cosines = [0.9999, None, 0.999, 0.99, 0.9]
    files.write(content.Report([made_up.run(pipeline("fp32", 30, cosines, name=name))]), Path("r"))
    assert "<b>|" not in Path("r/index.html").read_text("utf-8")
    markdown = Path("r/report.md").read_text("utf-8")
    assert name not in markdown
    assert "charts/1-stages.png" in markdown and "charts/1-repeats.png" in markdown
    _, loop = csv.DictReader(Path("r/stages.csv").read_text("utf-8").splitlines())
    assert (loop["stage"], loop["cosine"]) == (f"'{name}", "0.9999 none 0.999 0.99 0.9")


def latency_between(base, head):
    made_up.run(base.replace(row=base.row.replace(group="a")), run_id="r1")
    made_up.run(head, run_id="r2")
    outcome = compare("r1", "r2", Path("results"), Thresholds())
    (latency,) = (row for row in outcome.comparisons if row.metric == "latency")
    return latency, comparison.markdown([outcome])


@pytest.mark.parametrize(
    ("head", "words"),
    [
        (pipeline("fp32", 45), "from the stage loop (30.0 → 45.0 ms)."),
        (pipeline("fp32", 15), "from the stage loop (30.0 → 15.0 ms)."),
        (pipeline("fp32", 45, name="other"), "from the stage other (new, 45.0 ms)."),
    ],
)
def test_compare_names_the_stage_behind_a_change(head, words):
    assert words in latency_between(pipeline("fp32"), head)[1]


def test_sides_that_took_turns_are_compared_round_by_round():
    def side(loop_ms, slowdowns):
        blocks = []
        for number, slowdown in enumerate(slowdowns):
            encode_ns, loop_ns, rest_ns = (ms * slowdown * 10**6 for ms in (9, loop_ms, 1))
            laps_ns = {"stage:encode": [encode_ns], "stage:loop": [loop_ns]}
            blocks.append(Block(0, number, [encode_ns + loop_ns + rest_ns], laps_ns=laps_ns))
        return pipeline("fp32").replace(blocks=blocks)

    # The machine slows down within the second round, so the sides' own medians would differ.
    found = stage_changes.between(side(30, [1, 1, 2]), side(45, [1, 2, 2]), Estimate(1.4))
    assert found[0].stage == "loop"
    ratios = {change.stage: change.head_ms / change.base_ms for change in found}
    assert ratios == pytest.approx({"loop": 1.5, "encode": 1, None: 1})


def test_compare_blames_no_stage_for_a_change_within_the_threshold():
    assert "the stage" not in latency_between(pipeline("fp32"), pipeline("fp32", 30.2))[1]


def test_moving_a_stage_to_the_emulator_is_no_improvement():
    latency, _ = latency_between(pipeline("fp32"), pipeline("fp32", 1, emulated=True))
    assert (latency.verdict, latency.ratio) == ("inconclusive", None)
    assert latency.reason == "base is measured, and head is estimated"


@pytest.mark.parametrize(("emulated", "steps"), [(False, [(40, 20)]), (True, [])])
def test_a_trend_follows_a_pipeline_but_not_from_measurements_to_estimates(emulated, steps):
    for number in range(16):
        record = pipeline("fp32") if number < 8 else pipeline("fp32", 10, emulated=emulated)
        made_up.run(record, run_id=f"r{number:02}")
    (series,) = trend.analyse(history.read([Path("results")]), "", Thresholds())
    found = [change for change in series.changes if change.metric == LATENCY.name]
    assert [(round(change.before), round(change.after)) for change in found] == steps
