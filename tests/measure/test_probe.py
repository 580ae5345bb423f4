"""Absent hardware, other interpreters and a plug-in's runner."""

import shutil
import subprocess
import sys
from pathlib import Path

import onnxruntime as ort
import pytest

import small_models

OTHER_ONNX_RUNTIME = "1.29.0"


def test_a_plugins_row_says_what_its_runtime_really_did(measure, faulty_backend):
    moved, quantized = measure(small_models.mlp(), ["faulty:elsewhere", "faulty:quantize"])
    assert (moved.reason_code, moved.ran_device) == ("device_fallback", "cpu")
    assert (quantized.reason_code, quantized.ran_precision) == ("precision_fallback", "int8")


def test_absent_targets_are_skipped_with_a_fix_and_fail_a_strict_run(cli):
    found = cli("devices", "--json").json["devices"]
    absent = [device["target"] for device in found if not device["usable"]]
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
