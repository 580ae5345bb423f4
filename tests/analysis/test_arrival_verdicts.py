"""What `compare`, `trend` and the rankings make of cases with arrivals."""

import pytest

from backbench.analysis import trend, verdicts
from backbench.analysis.rankings import Constraints, by_model
from backbench.records import history
from backbench.records.metrics import Thresholds
from backbench.stats.intervals import Estimate
from made_up_runs import case, run


def at_rate(rate, times_ms=(), precision="fp32", code="overloaded"):
    problem = {} if times_ms else {"reason_code": code, "reason": code}
    fields = {"rate_per_s": rate, "service_ms": 1, "variant": f"rate={rate}", **problem}
    return case(precision, times_ms, workload="arrivals", **fields)


def highest(rate, ms):
    fields = {"rate_per_s": rate, "max_rate_per_s": rate, "service_ms": 1, "variant": "rate=max"}
    return case("fp32", [ms] * 3, workload="highest rate", **fields)


def judged(base, head):
    pair = verdicts.Pair(base, head)

    def evidence(metric):
        before, after = pair.both(metric)
        return verdicts.Evidence(Estimate(*[after / before] * 3))

    return {one.metric: one.verdict for one in verdicts.compare(pair, evidence, Thresholds())}


@pytest.mark.parametrize(
    ("base_ms", "head_ms", "verdict"),
    [([2], [], "regressed"), ([], [], "inconclusive"), ([], [2], "improved")],
)
def test_an_overloaded_side_is_never_unchanged(base_ms, head_ms, verdict):
    assert judged(at_rate(50, base_ms), at_rate(50, head_ms)) == {"status": verdict}


def test_a_rate_that_did_not_hold_is_no_regression():
    assert judged(highest(100, 2), at_rate(None, code="unsteady_rate")) == {
        "status": "inconclusive"
    }


def test_the_highest_rate_is_judged_and_the_latency_at_it_is_not():
    found = judged(highest(100, 4), highest(80, 2))
    assert found["throughput"] == "regressed"
    assert not found.keys() & {"latency", "p90", "p99"}
    assert "throughput" not in judged(at_rate(50, [2]), at_rate(50, [2]))


def test_a_trend_shows_a_fallen_rate_and_a_new_overload():
    for night in range(12):
        is_late = night >= 8
        cases = highest((70 if is_late else 100) + night % 2 / 10, 2 + is_late)
        stored = run(cases, at_rate(50, [] if is_late else [2]), run_id=f"r{night:02}")
    found = trend.analyse(history.read([stored.path.parent]), "", Thresholds())
    changes = [(one.run_id, one.metric, one.verdict) for series in found for one in series.changes]
    assert changes == [("r08", "throughput", "regressed"), ("r08", "status", "regressed")]


def test_cases_are_ranked_only_at_one_rate():
    cases = at_rate(90), at_rate(50, [3]), at_rate(50, [2], "int8"), highest(70, 9)
    (results,) = by_model([run(*cases)], Constraints())
    best = [(one.rate_per_s, one.best and one.best.precision) for one in results.by_arrivals]
    assert best == [(50, "int8"), (90, None), (None, "fp32")]
    assert not (results.rankings or results.by_throughput or results.unmeasured)
