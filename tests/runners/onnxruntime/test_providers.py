"""WebGPU, on a software adapter."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest

import small_models
from backbench_runners.onnxruntime import providers

WEBGPU = ["onnxruntime:webgpu"]
ALLOW_SOFTWARE = "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"


@pytest.fixture
def software_adapter(monkeypatch):
    if not importlib.util.find_spec("onnxruntime_ep_webgpu"):
        pytest.skip("the extra `webgpu` is not installed")
    if {adapter.kind for adapter in providers.vulkan_adapters()} != {"software"}:
        pytest.skip("needs VK_DRIVER_FILES to name Mesa's lavapipe alone")
    monkeypatch.setenv(ALLOW_SOFTWARE, "1")


def test_webgpu_really_runs_and_is_labelled_as_software(software_adapter, cli):
    done = cli(
        *("run", small_models.mlp(), "-t", "ort:webgpu,ort:cpu", "-p", "fp32,fp16", "--quick"),
        *("--json", "--report", "reports", "--save-outputs", "saved"),
    )
    for row, (least_db, most_db) in zip(done.json["cases"], [(100, 201), (45, 80)], strict=False):
        assert (row["ran_device"], row["ran_precision"]) == ("webgpu", row["precision"])
        assert (row["device_kind"], row["fallback_nodes"]) == ("software", 0)
        assert row["timed_region"] == "pageable host to host"
        assert least_db < row["sqnr_db"] < most_db
    page = Path("reports/report.md").read_text(encoding="utf-8")
    assert r"onnxruntime:webgpu \[software\] fp16" in page
    assert "**onnxruntime:cpu fp32**" in page


def test_a_software_adapter_is_refused_unless_asked_for(software_adapter, measure, monkeypatch):
    monkeypatch.delenv(ALLOW_SOFTWARE)
    (row,) = measure(small_models.mlp(), WEBGPU)
    assert (row.reason_code, row.latency_ms) == ("device_missing", None)
    assert ALLOW_SOFTWARE in row.reason


def test_nodes_that_fall_back_to_the_cpu_are_counted(software_adapter, measure):
    text = "m (float[4, 8, 8] x) => (float[4] y) { a = MatMul(x, w)\n y = Det(a) }"
    (row,) = measure(small_models.save("m.onnx", text, w=small_models.normal(8, 8)), WEBGPU)
    assert (row.status, row.fallback_nodes, row.fallback_ops) == ("ok", 1, "1 Det")

    text = "m (float[4, 8, 8] x) => (float[4] y) { y = Det(x) }"
    (row,) = measure(small_models.save("m.onnx", text), WEBGPU)
    assert (row.reason_code, row.ran_device, row.latency_ms) == ("device_fallback", "cpu", None)


# It runs apart, since a process registers the plug-in once and for all.
_BOUND_CALLS = """
import numpy as np, pytest, small_models
from backbench_runners.onnxruntime.runner import OnnxRuntimeRunner
from backbench_runners.protocol import UnsupportedError
from load_specs import loaded

x = small_models.normal(400)
path = small_models.save("m.onnx", "m (float[400] x) => (float[400] y) { y = Neg(x) }")
runner = loaded(OnnxRuntimeRunner(), path, {"x": x}, device="webgpu", profile=".")
bound = runner.bind_buffers({"x": x.copy()}, is_concurrent=False)
(first,) = bound.call()
for step in range(1, 4):
    bound.inputs["x"][:] = x + step
    (y,) = bound.call()
    assert np.shares_memory(y, first) and np.array_equal(y, -(x + step))
with pytest.raises(UnsupportedError, match="only the launch of each operator on webgpu"):
    runner.profile()
"""


def test_every_bound_call_uploads_and_downloads_and_launch_times_are_refused(software_adapter):
    variables = os.environ | {"PYTHONPATH": str(Path(small_models.__file__).parent)}
    subprocess.run([sys.executable, "-c", _BOUND_CALLS], check=True, env=variables)
