"""Workers that misbehave, and parents that are killed."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

import backbench
import hurried
import small_models

pytestmark = pytest.mark.usefixtures("faulty_backend")


def targets(*devices):
    return [f"--target=faulty:{device}" for device in devices]


def by_device(outcome):
    return {row["target"].partition(":")[2]: row for row in outcome.json["cases"]}


def test_each_fault_ends_only_its_own_case(cli):
    expected = {
        "crash": ("failed", "crash"),
        "hang": ("failed", "timeout"),
        "hog": ("failed", "out_of_memory"),
        "nan": ("failed", "nan"),
        "shape": ("failed", "wrong_shape"),
        "wrong": ("inaccurate", "below_gate"),
        "elsewhere": ("skipped", "device_fallback"),
        "sleep": ("ok", None),
    }
    flags = ["-p", "fp32", "--quick", "--json", "--timeout", 5, "--memory-limit", 400]
    outcome = cli("run", small_models.mlp(), *targets(*expected), *flags)
    rows = by_device(outcome)
    assert outcome.code == 1
    assert {name: (row["status"], row["reason_code"]) for name, row in rows.items()} == expected
    assert [name for name, row in rows.items() if row["latency_ms"]] == ["wrong", "sleep"]
    assert rows["sleep"]["latency_ms"] >= 20
    assert rows["wrong"]["cosine"] == pytest.approx(-1)


def test_the_peak_is_the_workers_own_high_water_mark(cli, measure):
    outcome = cli("run", small_models.mlp(), *targets("spike"), "-p", "fp32", "--quick", "--json")
    spike = by_device(outcome)["spike"]
    assert spike["peak_rss_mib"] - spike["steady_rss_mib"] == pytest.approx(512, abs=20)
    ballast = np.ones(2**30, np.uint8)
    assert measure("mlp.onnx")[0].peak_rss_mib < ballast.size / 2**20 / 4


def wait_for(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


if sys.platform == "win32":  # a program can send Ctrl-Break to one group, but not Ctrl-C
    INTERRUPT = signal.CTRL_BREAK_EVENT
    INTERRUPTIBLE = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
else:
    INTERRUPT = signal.SIGINT
    INTERRUPTIBLE = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}


@pytest.mark.parametrize("how", ["interrupt", "kill"])
def test_an_interrupted_run_leaves_no_worker_and_resumes(cli, how):
    small_models.mlp("first.onnx")
    small_models.mlp("second.onnx")
    Path("a.toml").write_text("model = 'first.onnx'\ntargets = 'onnxruntime:cpu'")
    Path("b.toml").write_text("model = 'second.onnx'\ntargets = ['ort:cpu', 'faulty:stall']")
    Path("stall").touch()
    arguments = ["run", "a.toml", "b.toml", "-p", "fp32", "--quick"]
    with subprocess.Popen(
        [sys.executable, "-P", hurried.__file__, *arguments],
        stderr=subprocess.PIPE,
        encoding="utf-8",
        **INTERRUPTIBLE,
    ) as parent:
        wait_for(Path("stalled").exists)
        workers = psutil.Process(parent.pid).children(recursive=True)
        states = [worker.status() for worker in workers]
        refused = cli(*arguments, "--resume")
        if how == "kill":
            parent.kill()
        else:
            parent.send_signal(INTERRUPT)
        said = parent.communicate()[1]
    assert psutil.STATUS_STOPPED in states
    assert refused.code == 2 and "still going" in refused.stderr
    wait_for(lambda: not any(map(alive, workers)))
    if how == "interrupt":
        assert parent.returncode == 130 and "--resume" in said and "Traceback" not in said
    (record,) = Path("results").glob("*.jsonl")
    before = record.read_bytes()
    assert list(backbench.load(record)["case_id"]) == ["a/onnxruntime:cpu/fp32/x=1x8x64"]

    Path("stall").unlink()
    small_models.mlp("second.onnx", opset=16)
    assert "has changed" in cli("run", "--resume").stderr
    small_models.mlp("second.onnx")
    record.write_bytes(before + b'{"kind":"case","row":{"sce')
    resumed = cli("run", "--resume", "--json")
    assert resumed.code == 0
    assert [row["status"] for row in resumed.json["cases"]] == ["ok"] * 3
    assert list(Path("results").glob("*.jsonl")) == [record]
    assert record.read_bytes().startswith(before)
