from pathlib import Path

import pytest

from backbench.report import content, files, tables
from made_up_runs import case, cells, run


def rated(ms, variant, **fields):
    return case("fp32", [ms] * 3, variant=variant, throughput_per_s=1000 / ms, **fields)


@pytest.mark.runtime
def test_a_new_workload_is_tabled_and_never_ranked_against_single_calls():
    single = [case("fp32", [10] * 3), case("int8", [8] * 3)]
    fast = [
        case(name, [ms] * 3, variant="tokens=4", workload="generation")
        for name, ms in (("fp32", 3), ("int8", 1))
    ]
    runs = [run(*fast, *single)]
    report = content.Report(runs)
    assert [(a.shape, a.use, a.speedup) for a in report.answers] == [
        ("n=8", "openvino:cpu int8", "1.25× (1.25–1.25)"),
        ("n=8, generation", "openvino:cpu [tokens=4] int8", "3.00× (3.00–3.00)"),
    ]
    shapes = [row[0] for row in cells(tables.of_model(report.models[0])[0])]
    assert shapes == ["n=8", "n=8", "n=8, generation", "n=8, generation"]
    goals = [found["goal"] for found in content.as_json(report)["recommendations"]]
    assert goals == ["latency", "generation"]
    files.write(report, Path("out"))
    assert {"1-precisions.png", "1-precisions-2.png"} < {
        p.name for p in Path("out/charts").iterdir()
    }


def test_workloads_with_a_rate_are_ranked_by_it_and_apart():
    older = run(rated(10, "requests=2", requests=2))
    in_flight = rated(5, "requests=4", requests=4, workload="under load")
    newer = run(in_flight, rated(1, "rate=50", workload="arrivals"), run_id="r2")
    report = content.Report([older, newer])
    (results,) = report.models
    assert not results.rankings
    assert [(r.workload, [row.variant for row in r.candidates]) for r in results.by_throughput] == [
        ("under load", ["requests=4", "requests=2"]),
        ("arrivals", ["rate=50"]),
    ]
    titles = [table.title for table in tables.of_model(results)]
    assert titles == ["Throughput, under load", "Throughput, arrivals"]
    assert report.under_load[1].startswith("model, arrivals: The most items per second are 1,000")
