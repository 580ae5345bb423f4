"""WebGPU, Intel's devices, absent hardware, other interpreters and the conformance suite."""

import importlib.util
import json
import shutil
import subprocess
import sys
from pathlib import Path

import onnxruntime as ort
import pytest

import small_models
from backbench import targets
from backbench.cli import devices
from backbench.measure.conformance import check_target
from backbench_runners import vulkan
from backbench_runners.onnxruntime_kernels import kernels, operations

WEBGPU = ["onnxruntime:webgpu"]
ALLOW_SOFTWARE = "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"
OTHER_ONNX_RUNTIME = "1.29.0"


@pytest.fixture
def software_adapter(monkeypatch):
    if not importlib.util.find_spec("onnxruntime_ep_webgpu"):
        pytest.skip("the extra `webgpu` is not installed")
    if {adapter.kind for adapter in vulkan.adapters()} != {"software"}:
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


def test_a_cuda_profile_shows_tf32_and_what_left_the_gpu():
    def event(op, provider):
        tensor = [{"float": [4, 4]}]
        details = {"op_name": op, "provider": f"{provider}ExecutionProvider"}
        details |= {"input_type_shape": tensor * 2, "output_type_shape": tensor}
        return {"cat": "Node", "name": f"/{op}_kernel_time", "args": details}

    events = [event("MatMul", "CUDA"), event("Mod", "CPU"), event("Mod", "CPU")]
    assert [(op.name, op.device) for op in operations(events)] == [
        ("/MatMul", "cuda"),
        ("/Mod", "cpu"),
    ]
    assert [kernels(events, tf32)[0].precision for tf32 in (False, True)] == ["fp32", "tf32"]


def test_intel_gpus_report_their_kind_memory_and_precision(measure, double):
    double("openvino", "intel")
    rows = measure(small_models.mlp(), ["openvino:gpu", "openvino:gpu.1"], ["fp32", "fp16"])
    for row, kind in zip(rows[::2], ("integrated", "discrete"), strict=True):
        assert (row.status, row.device_kind, row.device_mem_mib) == ("ok", kind, 64)
        assert (row.ran_device, row.threads) == (targets.device_of(row.target), None)
        assert small_models.mlp_sqnr_db(row) > 100
    # The double's kernels are fp32, whatever the hint.
    assert {row.reason_code for row in rows[1::2]} == {"precision_unsupported"}


def test_an_intel_npu_runs_only_what_it_has(measure, double):
    double("openvino", "intel")
    full, half = measure(small_models.mlp(), ["openvino:npu"], ["fp32", "fp16"])
    assert (full.status, full.reason) == ("skipped", "this npu has no fp32 arithmetic")
    assert (half.ran_device, half.ran_precision, half.device_mem_mib) == ("npu", "fp16", 5)


def test_a_cpu_number_never_gets_a_gpus_name(measure, double):
    double("openvino", "intel", ran_on="CPU")
    (row,) = measure(small_models.mlp(), ["openvino:gpu"])
    assert (row.reason_code, row.ran_device, row.latency_ms) == ("device_fallback", "cpu", None)


def test_absent_targets_are_skipped_with_a_fix_and_fail_a_strict_run(cli):
    absent = [
        one["target"] for one in cli("devices", "--json").json["devices"] if not one["usable"]
    ]
    named = ",".join(["onnxruntime:cpu", *absent])
    arguments = ("run", small_models.mlp(), "-t", named, "-p", "fp32", "--quick", "--json")
    lenient, strict = cli(*arguments), cli(*arguments, "--strict")
    assert (lenient.code, strict.code) == (0, 1)
    for row in strict.json["cases"][1:]:
        assert (row["status"], row["latency_ms"]) == ("skipped", None)
        assert any(fix in row["reason"] for fix in ("pip install", "needs", "only on macOS"))
        assert f"{row['target']} is absent" in strict.stderr


@pytest.mark.skipif(not shutil.which("uv"), reason="needs uv")
def test_another_interpreter_runs_another_version(measure):
    subprocess.run(["uv", "venv", "-q", "--python", sys.executable, "other"], check=True)
    python = shutil.which("python", path=next(Path("other").glob("[bS]*")))
    wanted = ["numpy", "psutil", f"onnxruntime=={OTHER_ONNX_RUNTIME}"]
    if subprocess.run(["uv", "pip", "install", "-q", "--python", python, *wanted]).returncode:
        pytest.skip("the other version can't be installed")
    (ours,) = measure(small_models.mlp())
    theirs, lacking = measure(
        "mlp.onnx",
        ["onnxruntime:cpu", "openvino:cpu"],
        pythons=[f"onnxruntime:cpu={python}", f"openvino:cpu={python}"],
    )
    assert ours.runtime_version == ort.__version__ != theirs.runtime_version == OTHER_ONNX_RUNTIME
    assert theirs.status == "ok" and small_models.mlp_sqnr_db(theirs) > 100
    assert lacking.reason_code == "runtime_missing" and "pip install openvino" in lacking.reason


@pytest.mark.parametrize("target", targets.WELL_KNOWN)
def test_conformance_wherever_the_hardware_is(target):
    (device,) = devices.find([target], {})
    if not device.usable:
        pytest.skip(device.reason)
    checks = list(check_target(target, device.precisions, {}, Path()))
    assert [check for check in checks if check.passed is False] == []
    assert {"outputs", "device"} <= {check.check for check in checks if check.passed}


@pytest.mark.parametrize(
    ("fault", "failed"),
    [("wrong", "outputs"), ("elsewhere", "runs"), ("lazy", "time")],
)
def test_conformance_catches_a_faulty_backend(cli, faulty_backend, fault, failed):
    done = cli("devices", "--check", "-t", f"faulty:{fault}", "--json")
    assert done.code == 1
    assert {one["check"] for one in done.json["checks"] if one["passed"] is False} == {failed}


def test_build_writes_what_a_runtime_loads(cli):
    small_models.mlp()
    done = cli("build", "mlp.onnx", "-t", "ort:cuda,npu:emulated", "-p", "fp16,int8", "--json")
    half, quantized, *emulated = done.json["artifacts"]
    assert done.code == 0 and not Path("results").exists()
    assert {one["status"] for one in emulated} == {"skipped"}
    assert json.loads(Path("artifacts/artifacts.json").read_bytes())["artifacts"][0] == half
    x = small_models.normal(1, 8, 64)
    for built, (least_db, most_db) in (half, (55, 90)), (quantized, (25, 45)):
        (y,) = ort.InferenceSession(Path("artifacts", built["file"])).run(None, {"x": x})
        assert least_db < small_models.sqnr_db(y, small_models.mlp_in_numpy(x)) < most_db
