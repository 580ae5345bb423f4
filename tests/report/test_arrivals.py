"""The answers, the table and the chart of the cases with arriving requests."""

import csv
import io
from pathlib import Path

import pytest
from matplotlib.figure import Figure
from rich.console import Console

import made_up_runs as made_up
from backbench.analysis.rankings import Constraints
from backbench.records.schema import LoadPoint
from backbench.report import arrivals, arrivals_chart, content, files, terminal
from backbench_runners.arrivals import Arrivals, HighestRate

SERVED = {"service_ms": 4, "latency_budget_ms": 50, "requests": 1}


def at_rate(precision, rate, p99_ms, **fields):
    figures = {"p90_ms": 9, "p99_ms": p99_ms, "late_share": 0.0004, "samples": 900, "max_ms": 70}
    fields = SERVED | {"rate_per_s": rate, "variant": f"rate={rate}"} | figures | fields
    return made_up.case(precision, [5, 5.1, 5.2], workload=Arrivals.name, **fields)


def overloaded(precision, rate, **fields):
    fields |= SERVED | {"rate_per_s": rate, "variant": f"rate={rate}", "cosine": 0.9999}
    return made_up.case(precision, workload=Arrivals.name, reason_code="overloaded", **fields)


def searched(precision, rate, **fields):
    if rate is None:
        fields |= SERVED | {"variant": "rate=max", "reason_code": "over_budget"}
        return made_up.case(precision, workload=HighestRate.name, **fields)
    ends = {"max_rate_lo_per_s": rate - 10, "max_rate_hi_per_s": rate + 10, "variant": "rate=max"}
    case = at_rate(precision, rate, max_rate_per_s=rate, **ends | {"p99_ms": 48} | fields)
    tried = LoadPoint(process=0, rate_per_s=rate * 1.1, p99_ms=80, requests=500, is_in_budget=False)
    return case.replace(workload=HighestRate.name, load_points=[tried])


def sweep(**fields):
    return [
        *(at_rate("fp32", 50, 12, **fields), at_rate("int8", 50, 10, **fields)),
        *(at_rate("fp32", 200, 65, **fields), at_rate("int8", 200, 30, **fields)),
        *(overloaded("fp32", 300, **fields), at_rate("int8", 300, 60, **fields)),
        *(overloaded("fp32", 500, **fields), overloaded("int8", 500, **fields)),
        *(searched("fp32", 170, **fields), searched("int8", 280, **fields)),
    ]


def report_of(*cases, **limits):
    return content.Report([made_up.run(*cases)], Constraints(**limits))


def said(*cases, **limits):
    return [line.removeprefix("model, n=8: ") for line in report_of(*cases, **limits).under_load]


def test_each_rate_gets_an_answer():
    assert said(*sweep()) == [
        "At 50 requests per second, use openvino:cpu int8: its p99 is 10.0 ms, within the budget "
        "of 50 ms. The budget also holds for 1 other case.",
        "At 200 requests per second, use openvino:cpu int8: its p99 is 30.0 ms, within the budget "
        "of 50 ms.",
        "At 300 requests per second, no case passes the gate and the limits with a p99 within 50 "
        "ms. openvino:cpu int8 is quickest: its p99 is 60.0 ms. Overloaded: openvino:cpu fp32.",
        "At 500 requests per second, every case is overloaded: requests arrive faster than it "
        "serves them.",
        "The highest rate with a p99 within 50 ms is 280 requests per second (270–290), on "
        "openvino:cpu int8.",
    ]


@pytest.mark.parametrize(
    ("cases", "limits", "text"),
    [
        ([at_rate("int8", 50, 10, **made_up.MISSES)], {}, "10.0 ms, but it misses the gate."),
        ([at_rate("fp32", 50, 10)], {"max_memory_mib": 10}, "but its peak of 100.0 MiB is over"),
        ([at_rate("fp32", 50, 10, latency_budget_ms=None)], {}, "fp32: its p99 is 10.0 ms."),
        ([searched("fp32", None, reason="why")], {}, "within 50 ms. openvino:cpu fp32: why."),
        ([searched("fp32", None), searched("int8", 9)], {}, "No rate was found for openvino:cpu"),
        ([searched("fp32", 90, p99_ms=57)], {}, "again at that rate, its p99 was 57.0 ms"),
        ([searched("int8", 90, **made_up.MISSES)], {}, "90.0 requests per second, but it misses"),
        ([searched("fp32", 90)], {"max_latency_ms": 20}, "gives no highest rate for 20 ms"),
        ([searched("fp32", 90), searched("int8", 95)], {}, "The intervals of 1 other overlap it"),
    ],
)
def test_the_answer_says_what_stands_in_the_way(cases, limits, text):
    assert text in said(*cases, **limits)[0]


def test_no_percentile_is_shown_that_the_row_lacks():
    few = at_rate("fp32", 5, None, p90_ms=None, samples=20, max_ms=8)
    report = report_of(few, overloaded("fp32", 300))
    assert "the slowest of 20 requests (too few for a p99) took 8.00 ms" in report.under_load[0]
    (table,) = arrivals.tables(report.models[0].by_arrivals)
    first, second = made_up.cells(table)
    assert first[3:6] == ["–", "–", "0.0400%"]
    assert second[:6] == ["300", "openvino:cpu fp32", "overloaded", "–", "–", "–"]


def test_a_late_share_names_its_budget_if_the_report_has_another():
    (results,) = report_of(at_rate("fp32", 50, 10), max_latency_ms=20).models
    (table,) = arrivals.tables(results.by_arrivals)
    assert "0.0400% (over 50 ms)" in made_up.cells(table)[0]


def test_a_remark_on_a_case_names_its_rate():
    report = report_of(at_rate("fp32", 50, 10, reason_code="near_capacity", reason="it may grow"))
    terminal.show(report, Console(file=(printed := io.StringIO()), width=80))
    remark = "openvino:cpu fp32 at 50 per second: it may grow."
    assert remark in printed.getvalue()
    assert f"At n=8, {remark}" in content.footnotes(report.models[0])


def test_the_json_recommends_for_each_rate():
    found = content.as_json(report_of(*sweep()))["recommendations"]
    assert [(one["goal"], one["rate_per_s"], one["precision"]) for one in found] == [
        ("arrivals", 50, "int8"),
        ("arrivals", 200, "int8"),
        ("arrivals", 300, None),
        ("arrivals", 500, None),
        ("max_rate", 280, "int8"),
    ]


def test_the_chart_gives_an_overloaded_rate_no_latency():
    (results,), figure = report_of(*sweep()).models, Figure()
    arrivals_chart.draw(figure, arrivals.cases_of(results.by_arrivals))
    strip, _, median, tail = figure.axes
    assert [list(line.get_xdata()) for line in strip.lines] == [[300, 500], [500]]
    assert [list(line.get_xdata()) for line in median.lines] == [
        [50, 170, 200],
        [50, 200, 280, 300],
    ]
    assert list(tail.lines[0].get_ydata()) == [12, 48, 65]
    marks = {line.get_label(): line.get_xydata().tolist() for line in tail.lines}
    assert marks["budget: 50 ms"][0][1] == 50
    assert marks["highest rate: 280 per second\nopenvino:cpu int8"] == [[280, 48]]


def test_every_format_has_them_even_if_nothing_kept_up():
    name = "a|<b>$x$"
    report = report_of(overloaded("fp32", 300, scenario=name, latency_budget_ms=None))
    page = files.write(report, Path("out")).read_text(encoding="utf-8")
    markdown = Path("out/report.md").read_text(encoding="utf-8")
    terminal.show(report, Console(file=(printed := io.StringIO()), width=80))
    for text in page, markdown, " ".join(printed.getvalue().split()):
        assert "every case is overloaded" in text
        assert "rrivals at n=8" in text
    assert name not in page + markdown
    assert "(charts/1-arrivals-1.png)" in markdown
    with Path("out/cases.csv").open(encoding="utf-8") as table:
        (row,) = csv.DictReader(table)
    assert (row["rate_per_s"], row["reason_code"], row["p99_ms"]) == ("300.0", "overloaded", "")
