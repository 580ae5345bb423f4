"""The choice of a winner under `[throughput]`, and the load.py that is called from threads."""

import math
import runpy
import tomllib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import made_up_runs
from backbench.jobs.optimize import acceptance, loads
from backbench.jobs.optimize.loads import Load
from backbench.records.schema import Selection
from backbench.scenario.workloads import Throughput
from small_models import normal, save


def load_of(**table):
    return Load.of(Throughput(**table), Selection())


def record(ms=1.0, rates=(), **fields):
    made = made_up_runs.case("fp32", [ms] * 3)
    blocks = [replace(b, calls_per_s=rates[b.process]) if rates else b for b in made.blocks]
    return made.replace(blocks=blocks, row=made.row.replace(**fields))


@pytest.mark.parametrize(
    ("rates", "p99_ms", "kept", "figure"),
    [
        (None, 2, None, "throughput_per_s"),
        ([90, 200, 5], 2, [200], "p99_ms"),
        ([200], None, [200], "latency_ms"),
        ([200, "max"], 2, ["max"], "max_rate_per_s"),
    ],
)
def test_the_table_decides_the_figure(rates, p99_ms, kept, figure):
    load = load_of(rate_per_s=rates, max_latency_ms=5)
    assert load.table.rate_per_s == kept
    assert load.figure([record(p99_ms=p99_ms).row, record(latency_ms=None).row]) == figure


def test_the_most_items_within_the_latency_win():
    figures = (100, 2), (900, 6), (300, 5)
    rows = [record(throughput_per_s=rate, p99_ms=ms).row for rate, ms in figures]
    assert (load_of().best(rows), load_of(max_latency_ms=5).best(rows)) == (1, 2)


def test_a_rates_speedup_is_of_the_rates_and_not_of_the_latencies():
    base = record(1, rates=(100, 100, 100), throughput_per_s=100)
    more = record(4, rates=(180, 200, 220), throughput_per_s=199)
    gain = loads.gain(more, base, "throughput_per_s")
    assert gain.value == pytest.approx(math.prod((1.8, 2, 2.2)) ** (1 / 3))
    assert 1 < gain.lo < 1.8 < 2.2 < gain.hi


def test_a_p99s_speedup_sees_a_stall_that_the_median_hides():
    def with_calls(calls_ms):
        made = record(p99_ms=max(calls_ms))
        calls_ns = [ms * 10**6 for ms in calls_ms]
        return made.replace(blocks=[replace(b, samples_ns=calls_ns) for b in made.blocks])

    stalling, steady = with_calls([1] * 95 + [20] * 5), with_calls([2] * 100)
    assert loads.gain(stalling, steady, "p99_ms").value == pytest.approx(0.1)
    assert loads.gain(steady, record(p99_ms=None), "p99_ms") is None


@pytest.fixture
def search(cli, monkeypatch):
    monkeypatch.setattr(acceptance, "_MOST_PROCESSES", 3)
    text = "g (float[1, 64] x) => (float[1, 64] y) { y = MatMul(x, w) }"
    save("m.onnx", text, w=normal(64, 64))

    def search(table, target):
        Path("m.toml").write_text(f'model = "m.onnx"\n[throughput]\n{table}\n')
        flags = ("-t", target, "-p", "fp32", "--threads", 1, "--json")
        return cli("optimize", "m.toml", *flags, "-o", "out")

    return search


def test_the_winner_is_measured_and_shipped_with_calls_in_flight(search):
    found = search("requests = [2]\nstreams = [1]", "openvino:cpu").json
    assert (found["speedup_of"], found["winner"]["requests"]) == ("throughput_per_s", 2)
    assert found["winner"]["screened_as"] == found["tried"][0]["case_id"]
    assert "With 2 calls in flight, its throughput is" in Path("out/report/report.md").read_text()
    table = tomllib.loads(Path("out/scenario.toml").read_text())["throughput"]
    assert table == {"requests": [2], "streams": [1]}

    script = runpy.run_path("out/load.py")
    assert (script["REQUESTS"], script["PROPERTIES"]["NUM_STREAMS"]) == (2, "1")
    inputs = [{"x": normal(1, 64, seed=seed)} for seed in range(200)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(script["load"](), inputs))
    for one, result in zip(inputs, results, strict=True):
        np.testing.assert_allclose(result["y"], one["x"] @ normal(64, 64), atol=1e-3)


def test_nothing_is_shipped_if_nothing_meets_the_latency(search):
    done = search("requests = [1]\nmax_latency_ms = 1e-6", "ort:cpu")
    assert done.code == 2
    assert "nothing within the gate meets `[throughput]`" in " ".join(done.stderr.split())
    assert not Path("out").exists()
