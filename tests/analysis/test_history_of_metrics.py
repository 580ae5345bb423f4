"""What `compare` and `trend` make of each metric, and of results that are not alike."""

from pathlib import Path

import numpy as np
import pytest

from backbench.analysis import trend
from backbench.jobs.compare import compare
from backbench.records import history, store
from backbench.records.metrics import METRICS, Thresholds
from backbench.records.schema import AnchorRecord
from backbench.report import trend as trend_report
from backbench_runners.timing import Block
from made_up_runs import case, run

TIMES = {"p90_ms": 12, "p99_ms": 15, "load_ms": 200, "first_call_ms": 80}
SIZES = {"peak_rss_mib": 500, "steady_rss_mib": 400}
SPEEDS = {"latency", "p90", "p99", "throughput", "load", "first-call"}
THRESHOLDS = Thresholds()


@pytest.fixture(autouse=True)
def without_waiting_for_the_disk(monkeypatch):
    monkeypatch.setattr(store.os, "fsync", lambda _: None)


def night(number, model=1.0, machine=1.0, anchor=("a", 1.0), row=None, record=None, **header):
    """Store a run. `model` and `machine` slow it down, and `anchor` is a name and its time."""
    draw = np.random.default_rng(number)

    def noisy(value):
        return value * float(np.exp(draw.normal(0, 0.003)))

    slower = model * machine
    figures = {field: noisy(ms * slower) for field, ms in TIMES.items()} | SIZES
    figures |= {"throughput_per_s": noisy(100 / slower), "anchor_ms": noisy(anchor[1] * machine)}
    made = case("fp32", [noisy(10 * slower)] * 3, **figures | (row or {})).replace(**record or {})
    with store.appending(run(made, run_id=f"r{number:03}", **header).path) as append:
        append(AnchorRecord(workload=anchor[0], group="g", blocks=[]))


def drifting(numbers, size=0.1, **others):
    for number in numbers:
        night(number, machine=np.exp(np.random.default_rng([number, 1]).normal(0, size)), **others)


def compared(base=900, head=901, thresholds=THRESHOLDS):
    outcome = compare(f"r{base:03}", f"r{head:03}", Path("results"), thresholds)
    return {row.metric: row for row in outcome.comparisons}, outcome


def analysed(thresholds=THRESHOLDS):
    (series,) = trend.analyse(history.read([Path("results")]), "", thresholds)
    return series


def steps(thresholds=THRESHOLDS):
    return {(c.metric, c.verdict, c.run_id) for c in analysed(thresholds).changes}


def test_every_metric_is_judged_in_its_own_direction():
    worse = {"peak_rss_mib": 600, "steady_rss_mib": 500, "sqnr_db": 20}
    drifting(range(12)), drifting(range(12, 24), model=1.5, row=worse | {"model_hash": "new"})
    names = {metric.name for metric in METRICS if not metric.least_new_tokens}
    names -= {"task-score", "energy-above-idle"}
    for base, head, verdict in (11, 12, "regressed"), (12, 11, "improved"):
        found, _ = compared(base, head)
        assert {name for name, row in found.items() if row.verdict == verdict} == names
    assert compared(11, 12)[0]["throughput"].ratio == pytest.approx(1 / 1.5, rel=0.02)
    assert steps() == {(name, "regressed", "r012") for name in names}
    off = Thresholds(unjudged=frozenset({"p99", "accuracy"}))
    assert {name for name, *_ in steps(off)} == names - off.unjudged


def test_a_slower_machine_lowers_throughput_and_is_no_regression():
    drifting(range(20))
    for number in range(900, 908):
        night(number, machine=1 if number == 900 else 1.3)
    found, _ = compared()
    assert [found[name].ratio for name in SPEEDS] == pytest.approx([1] * 6, abs=0.02)
    assert "regressed" not in {row.verdict for row in found.values()}
    assert not steps()


def test_a_step_is_one_row_and_a_metric_that_moved_alone_gets_its_chart():
    for number in range(30):
        night(number, 1.5 if number >= 10 else 1, row={"load_ms": 900 if number >= 20 else 200})
    shown = trend_report.History([series := analysed()])
    (rows,) = shown.by_machine.values()
    assert [(row.change.metric, [one.metric for one in row.followers]) for row in rows] == [
        ("load", []),
        ("latency", ["p90", "p99", "first-call"]),
        ("throughput", []),
    ]
    titles = [chart.title for chart in shown.charts(series)]
    assert titles == ["latency, ms", "throughput, items/s", "load, ms"]
    assert len(trend_report.as_json([series])["change_points"]) == 6


def test_the_floor_applies_to_each_step_at_its_own_level():
    for number, ms in enumerate(np.repeat([2, 8, 100, 150], 6)):
        night(number, row={"load_ms": ms})
    assert steps() == {("load", "regressed", "r012"), ("load", "regressed", "r018")}


@pytest.mark.parametrize(("compile_ms", "memory"), [(None, "inconclusive"), (5000, "unchanged")])
def test_a_cache_hit_is_never_compared_with_a_compile(compile_ms, memory):
    for number in range(24):
        cached = {"cache_hit": True, "load_ms": 20 if number < 18 else 60}
        night(number, row={"compile_ms": compile_ms} | (cached if number >= 8 else {}))
    found, _ = compared(8, 7)
    assert (found["load"].verdict, found["load"].ratio_lo) == ("inconclusive", None)
    assert found["load"].reason == "base loaded a cached model, and head compiled it"
    assert (found["memory"].verdict, found["latency"].verdict) == (memory, "unchanged")
    assert compared(17, 18)[0]["load"].verdict == "regressed"
    (change,) = analysed().changes
    assert (change.metric, change.run_id, change.cache_hit) == ("load", "r018", True)


OTHER_ANCHORS = [
    ({"anchor": ("b", 0.5)}, "the anchor a → b"),
    ({"anchor": ("a", 0.5), "versions": {"numpy": "3"}}, "numpy 2 → 3"),
    ({"anchor": ("a", 0.5), "method": 2}, "the method of measuring 1 → 2"),
]


@pytest.mark.parametrize("other", [other for other, _ in OTHER_ANCHORS])
def test_a_faster_anchor_is_no_slower_model(other):
    old = {"versions": {"numpy": "2"}}
    drifting(range(19), **old), night(19, **old), night(20, **old | other)
    drifting(range(21, 40), **old | other)
    found, _ = compared(19, 20)
    assert [found[name].ratio for name in SPEEDS] == pytest.approx([1] * 6, abs=0.02)
    assert not steps()


@pytest.mark.parametrize(("other", "cause"), OTHER_ANCHORS)
def test_a_faster_anchor_hides_no_faster_model_and_is_a_cause(other, cause):
    old = {"versions": {"numpy": "2"}}
    drifting(range(12), 0.02, **old), drifting(range(12, 24), 0.02, model=0.5, **old | other)
    assert compared(11, 12)[0]["latency"].verdict == "improved"
    (change,) = [change for change in analysed().changes if change.metric == "latency"]
    assert (change.run_id, change.causes) == ("r012", [cause])
    assert change.ratio == pytest.approx(0.5, rel=0.03)


def test_a_step_keeps_its_size_after_the_anchor_has_changed():
    drifting(range(20)), drifting(range(20, 35), anchor=("b", 3))
    drifting(range(35, 50), anchor=("b", 3), model=1.06)
    (change,) = [change for change in analysed().changes if change.metric == "latency"]
    assert (change.run_id, change.ratio) == ("r035", pytest.approx(1.06, abs=0.01))


def test_another_method_is_warned_of_and_its_step_is_no_noise():
    for number in range(12):
        night(number, *([1] if number < 6 else [0.5]), method=1 if number < 6 else 2)
    assert "the method of measuring differs: 1 in base, 2 in head" in compared(5, 6)[1].warnings
    assert compared(10, 11)[0]["latency"].verdict == "unchanged"


def test_another_timed_region_is_a_cause():
    for number in range(16):
        is_pinned = number >= 8
        night(number, 0.5 if is_pinned else 1, row={"timed_region": "b" if is_pinned else "a"})
    causes = {change.metric: change.causes for change in analysed().changes}
    assert (causes["latency"], causes["load"]) == (["the timed region a → b"], [])


def test_timing_goes_by_the_timed_sample_and_accuracy_by_all():
    for number in range(16):
        hashes = {"timed_inputs_hash": "inputs8", "inputs_hash": f"all{int(number >= 10)}"}
        row = {"sqnr_db": 20 if number >= 10 else 40}
        night(number, 1.5 if number >= 10 else 1, row=row, record=hashes if number >= 4 else {})
    assert {result.inputs_hash for result in history.read([Path("results")])} == {"inputs8"}
    causes = {change.metric: change.causes for change in analysed().changes}
    assert (causes["latency"], causes["accuracy"]) == ([], ["the samples all0 → all1"])


@pytest.mark.parametrize(("stalled", "verdict"), [([0], "inconclusive"), ([0, 1, 2], "regressed")])
def test_a_tail_that_only_one_process_shows_is_no_regression(stalled, verdict):
    for number in range(10):
        night(number)
    calls = [[10**7] * 90 + [(40 if at in stalled else 15) * 10**6] * 10 for at in range(3)]
    blocks = [Block(at, 0, samples_ns) for at, samples_ns in enumerate(calls)]
    night(10, row={"p99_ms": 40}, record={"blocks": blocks})
    assert compared(9, 10)[0]["p99"].verdict == verdict


def test_the_lesser_metrics_share_one_error_rate():
    for thresholds in THRESHOLDS, Thresholds(unjudged=frozenset({"load"})):
        lesser = [metric for metric in thresholds.judged() if not metric.is_main]
        assert sum(map(thresholds.share_of_alpha, lesser)) == pytest.approx(1)
