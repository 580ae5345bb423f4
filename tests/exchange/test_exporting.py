"""`backbench export`."""

import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import made_up_runs as made_up
from backbench.jobs.other_tools import export
from backbench.records.row import Row


@pytest.fixture
def stored():
    estimate = {"timing": "estimated", "latency_ms": 5, "device_mem_mib": 3, "peak_rss_mib": 900}
    run = made_up.run(
        made_up.case("fp32", [1, 2, 4], load_ms=7, throughput_per_s=50, throughput_lo_per_s=40),
        made_up.case("int16", target="npu:emulated", **estimate),
        made_up.case("fp16", status="skipped"),
        started="2020-01-01T00:00:00+00:00",
    )
    return run.rows[0]


def test_dashboards_get_their_units_and_estimates_are_labelled(cli, stored):
    estimated = "model/npu:emulated/int16/n=8/ (estimated)"
    bencher = cli("export", "--format", "Bencher").json
    assert list(bencher) == [stored.case_id, estimated]
    assert bencher[stored.case_id]["latency"]["value"] == 2e6
    assert bencher[stored.case_id]["latency"]["upper_value"] == stored.latency_hi_ms * 1e6
    assert bencher[estimated] == {"latency": {"value": 5e6}, "device-memory-mib": {"value": 3}}
    entries = cli("export", "-f", "github_action_benchmark").json
    figures = {entry["name"]: (entry["value"], entry["unit"]) for entry in entries}
    assert (figures[stored.case_id], figures[estimated]) == ((2, "ms"), (5, "ms"))
    assert figures[f"{stored.case_id} peak-memory"] == (100, "MiB")


def test_version_1_of_benchers_format_lists_one_variant_for_each_case(cli, stored):
    document = cli("export", "--format", "bencher-v1").json
    estimate = {"latency": {"value": 5e6}, "device-memory-mib": {"value": 3}}
    assert document["model/npu:emulated/int16/n=8/ (estimated)"] == [{"measures": estimate}]
    (variant,) = document[stored.case_id]
    assert variant == {"measures": cli("export", "--format", "bencher").json[stored.case_id]}


def test_parquet_is_the_case_table(cli, stored):
    assert cli("export", "-o", "out/cases.parquet").code == 0
    table = pd.read_parquet("out/cases.parquet")
    assert list(table.columns) == [*Row.model_fields, "started", "commit"]
    assert table.latency_ms.fillna(-1).tolist() == [2, 5, -1]


def test_pytest_benchmark_itself_reads_the_export(cli, stored):
    done = cli("export", "-f", "pytest-benchmark", "-o", "out.json")
    assert "(estimated): no call was timed" in done.stderr
    command = [sys.executable, "-m", "pytest_benchmark", "compare", "out.json", "--csv=table"]
    subprocess.run(command, check=True, capture_output=True)
    (line,) = pd.read_csv("table.csv").itertuples()
    assert (line.median, line.mean, line.rounds) == (0.002, pytest.approx(0.007 / 3), 3)
    (row,) = cli("import", "out.json", "--results", "again", "--json").json["cases"]
    own = {"run_id", "machine_id", "group"}
    assert stored.model_dump(exclude=own).items() <= row.items()


def test_bencher_gets_every_metric_and_a_cached_load_is_its_own_measure(stored):
    measures = export([], Path("results"), "bencher", None)[1][stored.case_id]
    assert measures["load-ms"] == {"value": 7}
    assert measures["throughput"] == {"value": 50, "lower_value": 40}
    made_up.run(made_up.case("fp32", [1], load_ms=2, cache_hit=True), run_id="r2")
    measures = export(["r2"], Path("results"), "bencher", None)[1][stored.case_id]
    assert list(measures) == ["latency", "cached-load-ms", "peak-memory-mib", "error"]


def test_the_github_action_gets_the_main_metrics_and_smaller_is_better_in_each(stored):
    _, entries = export([], Path("results"), "github-action-benchmark", None)
    own = {e["name"].removeprefix(stored.case_id): e for e in entries if "fp32" in e["name"]}
    assert list(own) == ["", " throughput", " peak-memory", " error"]
    assert (own[" throughput"]["value"], own[" throughput"]["unit"]) == (0.02, "1/(items/s)")
