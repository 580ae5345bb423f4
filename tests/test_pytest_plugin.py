"""The pytest plugin, in pytest processes of its own."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import hurried
import small_models as models

pytestmark = pytest.mark.runtime


def run_pytest(*arguments):
    plugins = ["-p", "hurried", "-p", "no:hypothesispytest", "-p", "no:xdist"]
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", *plugins, *arguments]
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    env["PYTHONPATH"] = str(Path(hurried.__file__).parent)
    return subprocess.run(command, capture_output=True, encoding="utf-8", env=env)


def test_the_plugin_gives_pytest_benchmark_the_workers_times():
    Path("suite").mkdir()
    models.mlp("suite/mlp.onnx", rows="n")
    Path("suite/test_speed.py").write_text("""
import pytest

@pytest.mark.benchmark(group="mine")
@pytest.mark.backbench(
    "mlp.onnx", targets=["ort:cpu", "ort:absent"], precisions="fp32", dims={"n": 4}
)
def test_speed(backbench_case):
    assert backbench_case()["cosine"] > 0.999
""")
    first = run_pytest("--backbench-quick", "--benchmark-json=out.json", "--benchmark-autosave")
    assert "1 passed, 1 skipped" in first.stdout, first.stdout
    (saved,) = json.loads(Path("out.json").read_bytes())["benchmarks"]
    row = saved["extra_info"]
    assert (saved["name"], saved["group"]) == ("test_speed[mlp/onnxruntime:cpu/fp32/n=4]", "mine")
    assert saved["stats"]["median"] * 1e3 == pytest.approx(row["latency_ms"])
    assert (saved["stats"]["rounds"], row["peak_rss_mib"] > 10) == (row["samples"], True)
    second = run_pytest("--backbench-quick", "--benchmark-only", "--benchmark-compare")
    assert "(0001_" in second.stdout and "(NOW)" in second.stdout


def test_with_benchmarks_disabled_a_good_case_passes_and_a_failure_or_mistake_is_named():
    models.save("nan.onnx", "m (float[8] x) => (float[8] y) { y = Log(x) }")
    test = 'import pytest\n@pytest.mark.backbench("{}", targets="ort:cpu", precisions="fp32")\n'
    test += "def test_it(backbench_case): backbench_case()"
    Path("test_good.py").write_text(test.format(models.mlp()))
    Path("test_nan.py").write_text(test.format("nan.onnx"))
    Path("test_gone.py").write_text(test.format("gone.onnx"))
    said = run_pytest("--benchmark-disable", "--continue-on-collection-errors").stdout
    assert "1 failed, 1 passed" in said and "1 error" in said
    assert "holds NaN" in said and "gone.onnx: no such file" in said
