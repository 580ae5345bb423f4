"""A Mac's memory used to be recorded as RSS, and is now its footprint. The two don't compare."""

from pathlib import Path

from backbench.analysis import trend
from backbench.jobs.compare import compare
from backbench.records import history, store
from backbench.records.metrics import Thresholds
from made_up_runs import case, run


def test_the_change_of_kind_is_no_regression_and_a_later_growth_is(monkeypatch):
    monkeypatch.setattr(store.os, "fsync", lambda _: None)
    sizes = [(500, None)] * 8 + [(900, "phys_footprint")] * 8 + [(1200, "phys_footprint")] * 8
    for number, (mib, kind) in enumerate(sizes):
        made = case("fp32", [10] * 3, peak_rss_mib=mib + number % 2, memory_kind=kind)
        run(made, run_id=f"r{number:03}")

    def memory(base, head):
        outcome = compare(base, head, Path("results"), Thresholds())
        return next(one for one in outcome.comparisons if one.metric == "memory")

    across = memory("r007", "r008")
    assert across.verdict == "inconclusive"
    assert across.reason == "base's memory is rss, and head's is phys_footprint"
    assert memory("r015", "r016").verdict == "regressed"
    (series,) = trend.analyse(history.read([Path("results")]), "", Thresholds())
    assert [(change.metric, change.run_id) for change in series.changes] == [("memory", "r016")]
