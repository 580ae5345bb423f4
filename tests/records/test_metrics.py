"""A metric needs only its row in the table."""

from dataclasses import replace
from pathlib import Path

import pytest

from backbench.analysis import trend
from backbench.jobs import compare as compare_job
from backbench.records import history, metrics
from backbench.records.metrics import Metric, Summary, Thresholds
from backbench.records.row import Row
from backbench.report import content, tables
from backbench.report import trend as trend_report
from made_up_runs import cells, past_run
from manual.reference import metrics_page

ENERGY = Metric(
    field="energy_mj",
    title="Energy",
    name="energy",
    unit="mJ",
    summary=Summary.PER_PROCESS,
    threshold=0.1,
)


@pytest.mark.parametrize(
    ("metric", "verdict"),
    [
        (ENERGY, "regressed"),
        (replace(ENERGY, better="higher"), "improved"),
        (replace(ENERGY, summary=Summary.WORST_SAMPLE), "regressed"),
    ],
)
def test_a_new_row_gets_a_verdict_a_trend_a_chart_and_a_column(metric, verdict):
    def findings():
        outcome = compare_job.compare("r007", "r008", Path("results"), Thresholds())
        (series,) = trend.analyse(history.read([Path("results")]), "", Thresholds())
        page = trend_report.write([series], Path("site")).read_text(encoding="utf-8")
        shown = tables.of_model(content.Report([runs[-1]]).models[0])
        return (
            [c.verdict for c in outcome.comparisons if c.metric == "energy"],
            [(c.metric, c.verdict, c.run_id, round(c.ratio, 1)) for c in series.changes],
            "energy, mJ, over 16 runs" in page,
            [cells(table)[0][1:] for table in shown if table.title == "Other metrics"],
            "`energy_mj`" in metrics_page(),
        )

    runs = [
        past_run(n, 10, row={"energy_mj": (20 if n < 8 else 30) + n % 2 / 10}) for n in range(16)
    ]
    assert findings() == ([], [], False, [], False)
    metrics.METRICS.append(metric)
    try:
        changes = [("energy", verdict, "r008", 1.5)]
        assert findings() == ([verdict], changes, True, [["30.1"]], True)
    finally:
        metrics.METRICS.remove(metric)


def test_each_metric_names_columns_of_the_case_table():
    for metric in metrics.METRICS:
        assert {metric.field, *(metric.interval or ())} <= set(Row.model_fields)
