"""Several requests in flight."""

import threading
import time
from pathlib import Path

import pytest

import made_up_runs as made_up
import small_models as models
from backbench import BackbenchError
from backbench.report import content
from backbench.report.constraints import Constraints
from backbench.stats.latency import Block, throughput_per_s
from backbench_runners.timing import time_concurrently

SCENARIO = """model = "mlp.onnx"
[throughput]
batch_dim = "n"
batch = [2, 8]
requests = [1, 3]
threads = 2
streams = 2
max_latency_ms = 5000
"""


def test_all_requests_are_in_flight_for_every_sample():
    in_flight, company = set(), []

    def call():
        in_flight.add(threading.get_ident())
        time.sleep(0.002)
        company.append(len(in_flight))

    samples_ns, rate = time_concurrently([call] * 3, 0, 10**10, 30)
    assert (len(samples_ns), company[-30:]) == (30, [3] * 30)
    assert rate <= 3 / 0.002


def test_a_failing_request_ends_the_others():
    with pytest.raises(ZeroDivisionError):
        time_concurrently([lambda: time.sleep(0.001), lambda: 1 / 0], 0, 10**10, 20)


def test_throughput_counts_items_and_every_stall():
    blocks = [
        Block(process, at, [1], rate)
        for process in range(3)
        for at, rate in enumerate((90, 90, 30))
    ]
    assert throughput_per_s(blocks, 4).value == pytest.approx(280)


def test_the_sweep(plan):
    models.mlp(rows="n")
    planned = plan(SCENARIO, targets=["ort:cpu,ov:cpu,npu:emulated"], precisions=["fp32"])
    assert [contest.point.label for contest in planned.contests] == ["n=2", "n=8"] * 2
    assert [(case.target[:4], case.variant) for case in planned.contests[-1].cases] == [
        ("onnx", "requests=1,threads=2"),
        ("onnx", "requests=3,threads=2"),
        ("open", "requests=1,threads=2,streams=2"),
        ("open", "requests=3,threads=2,streams=2"),
    ]
    with pytest.raises(BackbenchError, match=r"batch_dim` must name a dynamic dimension.*: n"):
        plan(SCENARIO.replace('batch_dim = "n"', ""))


def test_both_runtimes_run_under_load(cli):
    models.mlp(rows="n")
    Path("m.toml").write_text(SCENARIO.replace("[1, 3]", "3"))
    flags = ("-t", "ort:cpu,ov:cpu", "-p", "fp32", "--dim", "n=8", "--quick", "--report", "out")
    found = cli("run", "m.toml", *flags, "--json").json
    single, loaded = found["cases"][:2], found["cases"][2:]
    assert [(row["requests"], row["throughput_per_s"]) for row in single] == [(None, None)] * 2
    assert [(row["status"], row["requests"]) for row in loaded] == [("ok", 3)] * 2
    assert loaded[0]["streams"] is None and loaded[1]["streams"] >= 1
    for row in loaded:  # three calls of eight items at a time, and none faster than the fastest
        assert 0 < row["throughput_per_s"] <= 3 * 8 * 1e3 / row["min_ms"]
    assert [one["goal"] for one in found["recommendations"]] == ["latency", "throughput"]
    assert Path("out/charts/1-throughput-1.png").exists()


def test_tensorrt_gives_each_request_its_own_context(double, measure):
    pytest.importorskip("tensorrt_rtx")
    double("tensorrt", "nvidia")
    Path("m.toml").write_text(f'model = "{models.mlp()}"\nthroughput.requests = 2')
    _, loaded = measure("m.toml", ["tensorrt:cuda"])
    assert (loaded.status, loaded.requests, loaded.throughput_per_s > 0) == ("ok", 2, True)


def test_the_best_setting_is_the_fastest_within_the_budget():
    def setting(requests, rate, p99_ms, **fields):
        figures = {"throughput_per_s": rate, "p99_ms": p99_ms, "latency_budget_ms": 25} | fields
        return made_up.case(
            "fp32", [9], variant=f"requests={requests}", requests=requests, **figures
        )

    stored = made_up.run(
        setting(1, 100, 10),
        setting(2, 150, 20),
        setting(3, 170, None, max_ms=30),
        setting(4, 180, 40),
        setting(5, 900, 9, status="inaccurate"),
    )
    for limit_ms, said in (
        (None, "requests=2]"),
        (35, "requests=3]"),
        (50, "requests=4]"),
        (5, "No setting"),
    ):
        report = content.compose([stored], Constraints(max_latency_ms=limit_ms))
        assert said in report.under_load[0]
        assert not report.answers
