from backbench.report import content
from made_up_runs import case, run


def test_machines_are_kept_apart_and_the_latest_run_counts():
    runs = [
        run(case("fp32", [100]), case("int8", [10])),
        run(case("fp32", [70]), case("int8", status="failed", reason="crashed"), run_id="r2"),
        run(case("fp32", [5]), run_id="r3", machine_id="m2"),
    ]
    report = content.Report(runs)
    assert [(a.scenario, a.latency) for a in report.answers] == [
        ("model on A CPU (m1)", "70.0 ms (too few samples)"),
        ("model on A CPU (m2)", "5.00 ms (too few samples)"),
    ]
    assert len(report.problems) == 1


def test_skipped_cases_take_a_line_per_cause():
    skipped = [case("fp16", size=n, status="skipped", reason="no fp16") for n in range(1, 41)]
    assert content.Report([run(*skipped)]).skipped == [
        "openvino:cpu fp16 (40 cases of model): no fp16"
    ]
