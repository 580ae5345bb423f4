"""What `compare`, `trend` and the exports make of a task's score."""

from pathlib import Path

import numpy as np
import pytest

from backbench.analysis import trend
from backbench.exchange.exporting import JSON_FORMATS
from backbench.jobs.compare import compare
from backbench.records import history, store
from backbench.records.comparisons import Outcome
from backbench.records.metrics import Thresholds
from backbench.report import comparison as comparison_report
from backbench.report import trend as trend_report
from backbench.stats import task_drops
from made_up_runs import case, run

DEFAULTS = Thresholds()


@pytest.fixture(autouse=True)
def without_waiting_for_the_disk(monkeypatch):
    monkeypatch.setattr(store.os, "fsync", lambda _: None)


def fields(metric, found, **others):
    return {
        "task_metric": metric,
        "task_score": found.score,
        "task_reference_score": found.reference_score,
        "task_drop": found.drop,
        "task_drop_lo": found.lo,
        "task_drop_hi": found.hi,
        "task_samples": found.samples,
        "task_samples_hash": "0123456789",
    } | others


def accuracy(right, samples=100, **others):
    """Score a case that answers as its own reference does."""
    answers = np.arange(samples) < right
    return fields("accuracy", task_drops.of_accuracy(answers, answers), **others)


def perplexity(value):
    nll = np.full(20, 5 * np.log(value))
    return fields("perplexity", task_drops.of_perplexity(nll, nll, np.full(20, 5)))


def own_metric(value, **others):
    scores = value + np.linspace(-0.001, 0.001, 20)
    return fields("my.module:<f>", task_drops.of_mean_score(scores, np.full(20, value)), **others)


def stored(*rows):
    return [run(case("fp32", [10] * 3, **row), run_id=f"r{at:03}") for at, row in enumerate(rows)]


def compared(base="r000", head="r001", thresholds=DEFAULTS):
    outcome = compare(base, head, Path("results"), thresholds)
    Outcome.model_validate_json(outcome.model_dump_json())
    return next((row for row in outcome.comparisons if row.metric == "task-score"), None), outcome


def series():
    (found,) = trend.analyse(history.read([Path("results")]), "", DEFAULTS)
    return found


WORSE = [
    (accuracy(91), accuracy(85)),
    (accuracy(91), accuracy(0)),
    (perplexity(20), perplexity(21)),
    (own_metric(-1), own_metric(-1.1)),
    (own_metric(0.5), own_metric(-0.5)),
]


@pytest.mark.parametrize(("base", "head"), WORSE)
def test_a_worse_score_regresses_though_neither_side_has_a_drop(base, head):
    stored(base, head)
    found, outcome = compared()
    assert (found.verdict, found.unit) == ("regressed", head["task_metric"])
    assert (found.base, found.head) == (base["task_score"], head["task_score"])
    assert outcome.fails
    assert "task-score" in comparison_report.markdown([outcome])
    assert compared("r001", "r000")[0].verdict == "improved"


@pytest.mark.parametrize(
    ("base", "head", "verdict"),
    [
        (accuracy(0), accuracy(0), "unchanged"),
        (accuracy(450, 500), accuracy(449, 500), "unchanged"),
        (accuracy(18, 20), accuracy(17, 20), "inconclusive"),
        (perplexity(20), perplexity(20.1), "unchanged"),
        (own_metric(-1), own_metric(-1.005), "unchanged"),
    ],
)
def test_a_small_change_or_one_flipped_sample_is_no_regression(base, head, verdict):
    stored(base, head)
    assert compared()[0].verdict == compared("r001", "r000")[0].verdict == verdict


@pytest.mark.parametrize(
    ("base", "head", "reason"),
    [
        (accuracy(91), accuracy(50, task_samples_hash="other"), "different samples"),
        (accuracy(91), accuracy(50, task_metric="agreement"), "head by agreement"),
        (own_metric(2, reference="a"), own_metric(1, reference="b"), "different references"),
        ({}, accuracy(50), "base has no task score"),
    ],
)
def test_unlike_scores_are_not_compared(base, head, reason):
    stored(*[base] * 4, *[head] * 4)
    found, _ = compared("r003", "r004")
    assert (found.verdict, found.ratio) == ("inconclusive", None)
    assert reason in found.reason
    assert not series().changes


def test_the_threshold_can_be_raised_or_turned_off():
    stored(accuracy(91), accuracy(85))
    assert compared(thresholds=Thresholds({"task-score": 0.1}))[0].verdict == "unchanged"
    assert compared(thresholds=Thresholds(unjudged=frozenset({"task-score"})))[0] is None


@pytest.mark.parametrize(("base", "head"), WORSE)
def test_the_trend_has_the_step_and_its_levels(base, head):
    stored(*[base] * 4, *[head | {"model_hash": "new"}] * 4)
    found = series()
    (change,) = found.changes
    assert (change.metric, change.verdict, change.run_id) == ("task-score", "regressed", "r004")
    assert (change.before, change.after) == pytest.approx((base["task_score"], head["task_score"]))
    page = trend_report.write([found], Path("trend")).read_text()
    assert "task-score, " in page
    assert "<f>" not in page


def test_one_flipped_sample_is_no_step():
    stored(*[accuracy(18, 20)] * 4, *[accuracy(17, 20)] * 4)
    assert not series().changes


@pytest.mark.parametrize(
    ("row", "name", "smaller_is_better"),
    [
        (accuracy(80), "task-accuracy-01234567", [1.25]),
        (perplexity(20), "task-perplexity-01234567", [20]),
        (own_metric(-1), "task-my-module-f-01234567", []),
    ],
)
def test_an_exported_score_is_named_for_its_metric_and_samples(row, name, smaller_is_better):
    runs = stored(row)
    (measures,) = JSON_FORMATS["bencher"](runs).values()
    assert measures[name] == {"value": row["task_score"]}
    entries = JSON_FORMATS["github-action-benchmark"](runs)
    values = [entry["value"] for entry in entries if entry["name"].endswith(name)]
    assert values == pytest.approx(smaller_is_better)
