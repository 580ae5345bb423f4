"""`import`, `export` and the pytest plugin."""

import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import backbench
import made_up_runs as made_up
import small_models as models
from backbench.formats import importing
from backbench.formats.foreign import Labels

SAMPLES = Path(__file__).parents[2] / "shared" / "samples" / "results"
CALLS = [{"h2dMs": 0.5, "computeMs": ms, "d2hMs": 0, "latencyMs": ms + 0.5} for ms in (4, 2, 3)]
STATS = {"median": 0.002, "min": 0.001, "max": 0.004, "rounds": 9, "mean": 0.0021}


def imported(path, **labels):
    return importing.read(importing.load(path), path, Labels(**labels))


def read(document, **labels):
    text = document if isinstance(document, str) else json.dumps(document)
    Path("in.json").write_text(text, encoding="utf-8")
    return imported(Path("in.json"), **labels)


def run_pytest(*arguments):
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", *arguments]
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    return subprocess.run(command, capture_output=True, encoding="utf-8", env=env)


def test_trtexec_times_keep_what_is_known_and_nothing_else(cli):
    Path("times.json").write_bytes(b"\xef\xbb\xbf" + json.dumps(CALLS, indent="\r\n").encode())
    for _ in range(2):
        (row,) = cli("import", "times.json", "-p", "Float16", "--json").json["cases"]
    assert (row["latency_ms"], row["compute_ms"], row["upload_ms"]) == (3.5, 3, 0.5)
    assert (row["precision"], row["samples"]) == ("fp16", 3)
    unknown = "download_ms", "ran_precision", "latency_lo_ms", "p90_ms", "peak_rss_mib", "weights"
    assert [row[name] for name in unknown] == [None] * len(unknown)
    assert len(backbench.load("results")) == 1
    assert cli("report").code == 0


def test_pytest_benchmarks_file_comes_back_out(cli):
    document = {
        "benchmarks": [{"name": "test_a", "fullname": "t.py::test_a", "stats": STATS}],
        "machine_info": {"node": "secret-host", "system": "Linux"},
        "commit_info": {"id": "unversioned"},
        "datetime": "2020-01-02T03:04:05+01:00",
    }
    header, (case,) = read(document)
    assert (header.started, header.git) == ("2020-01-02T02:04:05.000+00:00", None)
    assert (case.row.case_id, case.row.latency_ms, case.row.samples) == ("t.py::test_a", 2, 9)
    assert "secret-host" not in header.model_dump_json()
    assert cli("import", "in.json").code == cli("report").code == 0
    (again,) = cli("export", "-f", "pytest-benchmark").json["benchmarks"]
    assert STATS.items() <= again["stats"].items()


@pytest.mark.parametrize(
    ("document", "said"),
    [
        ('[{"latencyMs": 1', "not valid JSON.*line 1"),
        ("[" * 100_000, "nested too deeply"),
        ('[{"latencyMs": NaN, "computeMs": 1}]', r"`\[0\].latencyMs`"),
        ([*CALLS, {"latencyMs": -1, "computeMs": 1}], r"`\[3\].latencyMs`"),
        ([], "holds no results"),
        ({"cases": []}, "another kind of JSON"),
        ({"benchmarks": [{"name": "a"}]}, r"`benchmarks\[0\].stats` is required"),
        ({"benchmarks": [{"name": "a", "stats": STATS}] * 2}, "2 benchmarks are named 'a'"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_is_refused_with_its_cause(document, said):
    with pytest.raises(backbench.BackbenchError, match=said):
        read(document)


KEYS = st.sampled_from(["benchmarks", "name", "stats", "latencyMs", "computeMs", *STATS])
LEAVES = st.none() | st.floats() | st.integers() | st.text(max_size=2)


@given(st.recursive(LEAVES, lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner)))
def test_any_json_is_read_or_refused(document):
    try:
        _, cases = read(json.dumps(document))
    except backbench.BackbenchError as error:
        assert "in.json" in str(error)
    else:
        assert all(case.row.latency_ms > 0 for case in cases)


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="the public samples are not here")
def test_real_files():
    for path in SAMPLES.glob("trtexec*timing.json"):
        (case,) = imported(path)[1]
        times = [call["latencyMs"] for call in json.loads(path.read_bytes())]
        assert (case.row.latency_ms, case.row.upload_ms) == (statistics.median(times), None)
    for path in SAMPLES.glob("pytest-benchmark*"):
        medians = [
            1e3 * one["stats"]["median"] for one in json.loads(path.read_bytes())["benchmarks"]
        ]
        assert [case.row.latency_ms for case in imported(path)[1]] == medians


@pytest.fixture
def stored():
    estimate = {"timing": "estimated", "latency_ms": 5, "device_mem_mib": 3, "peak_rss_mib": 900}
    return (
        made_up.run(
            made_up.case("fp32", [1, 2, 4]),
            made_up.case("int16", target="npu:emulated", **estimate),
            made_up.case("fp16", status="skipped"),
            started="2020-01-01T00:00:00+00:00",
        )
        .cases[0]
        .row
    )


def test_dashboards_get_their_units_and_estimates_are_labelled(cli, stored):
    estimated = "model/npu:emulated/int16/n=8/ (estimated)"
    bencher = cli("export", "--format", "Bencher").json
    assert list(bencher) == [stored.case_id, estimated]
    assert bencher[stored.case_id]["latency"]["value"] == 2e6
    assert bencher[stored.case_id]["latency"]["upper_value"] == stored.latency_hi_ms * 1e6
    assert bencher[estimated] == {"latency": {"value": 5e6}, "device-memory-mib": {"value": 3}}
    entries = cli("export", "-f", "github_action_benchmark").json
    figures = {one["name"]: (one["value"], one["unit"]) for one in entries}
    assert (figures[stored.case_id], figures[estimated]) == ((2, "ms"), (5, "ms"))
    assert figures[f"{stored.case_id} peak-memory"] == (100, "MiB")


def test_parquet_is_the_case_table(cli, stored):
    assert cli("export", "-o", "out/cases.parquet").code == 0
    table = pd.read_parquet("out/cases.parquet")
    assert list(table.columns) == [*backbench.load("results").columns, "started", "commit"]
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


def test_the_plugin_gives_pytest_benchmark_the_workers_times():
    Path("suite").mkdir()
    models.mlp("suite/mlp.onnx", rows="n")
    Path("suite/test_speed.py").write_text("""
import pytest

@pytest.mark.benchmark(group="mine")
@pytest.mark.backbench(
    "mlp.onnx", targets=["ort:cpu", "coreml:ane"], precisions="fp32", dims={"n": 4}
)
def test_speed(backbench_case):
    assert backbench_case()["cosine"] > 0.999
""")
    first = run_pytest("--backbench-quick", "--benchmark-json=out.json", "--benchmark-autosave")
    assert "1 passed, 1 skipped" in first.stdout, first.stdout
    (one,) = json.loads(Path("out.json").read_bytes())["benchmarks"]
    row = one["extra_info"]
    assert (one["name"], one["group"]) == ("test_speed[mlp/onnxruntime:cpu/fp32/n=4]", "mine")
    assert one["stats"]["median"] * 1e3 == pytest.approx(row["latency_ms"])
    assert (one["stats"]["rounds"], row["peak_rss_mib"] > 10) == (row["samples"], True)
    second = run_pytest("--backbench-quick", "--benchmark-only", "--benchmark-compare")
    assert "(0001_" in second.stdout and "(NOW)" in second.stdout
    assert "1 passed" in run_pytest("--benchmark-disable").stdout


def test_the_plugin_fails_a_failed_case_and_names_a_mistake():
    models.save("nan.onnx", "m (float[8] x) => (float[8] y) { y = Log(x) }")
    test = 'import pytest\n@pytest.mark.backbench("{}", targets="ort:cpu", precisions="fp32")\n'
    test += "def test_it(backbench_case): backbench_case()"
    Path("test_nan.py").write_text(test.format("nan.onnx"))
    Path("test_gone.py").write_text(test.format("gone.onnx"))
    said = run_pytest("--continue-on-collection-errors").stdout
    assert "1 failed" in said and "1 error" in said
    assert "holds NaN" in said and "gone.onnx: no such file" in said
