import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import backbench
import small_models
from backbench.measure import resources
from backbench.targets import WELL_KNOWN

ROOT = Path(__file__).parents[1]
PUBLIC_FIELDS = """scenario target precision shape variant case_id run_id machine_id status
    reason_code reason ran_device ran_precision threads precision_share device_share timing weights
    inputs latency_ms latency_lo_ms latency_hi_ms processes stop_reason p90_ms p99_ms samples
    load_ms first_call_ms cache_hit peak_rss_mib steady_rss_mib device_mem_mib cosine sqnr_db
    max_abs_err reference gmacs emulation_ms outputs_file"""
QUICK = ["-t", "onnxruntime:cpu", "--quick"]


def test_a_model_alone_gives_a_record_a_table_and_a_report(cli):
    outcome = cli("run", small_models.mlp(), *QUICK)
    assert outcome.code == 0
    assert outcome.stdout.startswith("mlp, x=1x8x64: use onnxruntime:cpu")
    reported = cli("report", "-o", "out", "--json")
    assert {path.name for path in Path("out").iterdir()} == {
        "index.html",
        "report.md",
        "cases.csv",
        "charts",
    }
    row = reported.json["cases"][0]
    assert list(row) == list(backbench.load("results").columns)
    assert set(row) >= set(PUBLIC_FIELDS.split())
    assert (row["processes"], row["latency_lo_ms"], row["emulation_ms"]) == (1, None, None)
    assert "int8" in {entry["kind"] for entry in cli("cache", "--json").json["entries"]}


@pytest.mark.parametrize(("required", "code"), [("'fp32'", 0), ("'int8'", 1)])
def test_a_missed_gate_fails_the_run_only_if_required(cli, required, code):
    small_models.mlp()
    Path("s.toml").write_text(
        f"model = 'mlp.onnx'\n[accuracy]\nmin_sqnr_db = 90\nrequired = {required}"
    )
    outcome = cli("run", "s.toml", *QUICK, "-p", "int8", "--json")
    assert (outcome.code, outcome.json["cases"][0]["status"]) == (code, "inaccurate")


def test_an_absent_target_is_skipped_unless_strict(cli):
    absent = ["run", small_models.mlp(), "-p", "fp32", "-t", "openvino:gpu.7"]
    alone = cli(*absent, "--json")
    assert (alone.code, alone.json["cases"][0]["reason_code"]) == (2, "device_missing")
    assert "nothing could run" in alone.stderr
    assert cli(*absent, *QUICK).code == 0
    assert cli(*absent, *QUICK, "--strict").code == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "vae-decodr"], "did you mean 'vae-decoder'"),
        (["run", "vae-decoder", "--dim", "side=65"], "outside the profile"),
        (["run", "-p", "fp8"], "unknown precision"),
        (["run", "--timeout", "nan"], "expected seconds above 0"),
        (["run", "--resume"], "no run to resume"),
        (["run", "--quick", "--report", "file/in"], "file: found a file"),
        (["run", "--quick", "--results", "file"], "file: found a file"),
        (["report"], "no such file or folder"),
        (["report", "file"], "not a run record"),
    ],
)
def test_a_mistake_gets_a_message_and_exit_code_2(cli, arguments, message):
    Path("file").write_text("text")
    outcome = cli(*arguments)
    assert (outcome.code, outcome.stdout) == (2, "")
    assert message in outcome.stderr
    assert not Path("results").exists()


def test_devices_lists_every_target_with_a_cause(cli):
    devices = {device["target"]: device for device in cli("devices", "--json").json["devices"]}
    assert set(devices) >= set(WELL_KNOWN)
    assert {"fp32", "int8"} <= set(devices["openvino:cpu"]["precisions"])
    assert all(device["usable"] != bool(device["reason"]) for device in devices.values())


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [
        ("backbench.cli.app", {"numpy", "pandas", "pydantic", "onnx"}),
        (
            "backbench_runners.service, backbench_runners.onnxruntime_runner",
            {"backbench", "onnx", "openvino"},
        ),
        (
            "backbench_runners.service, backbench_runners.openvino_runner",
            {"backbench", "onnx", "nncf", "pandas"},
        ),
    ],
)
def test_imports_stay_light(module, unwanted):
    code = f"import sys, {module}; print(*sys.modules)"
    assert not unwanted & set(
        subprocess.check_output([sys.executable, "-c", code], text=True).split()
    )


def test_container_limits_are_read_in_both_cgroup_versions(tmp_path):
    files = {
        "v2": {"cpu.max": "150000 100000", "memory.max": "1000", "memory.stat": "anon 300\nfile 9"},
        "v1": {"cpu.cfs_quota_us": "300000", "cpu.cfs_period_us": "100000"},
        "free": {"cpu.max": "max 100000", "memory.max": "max"},
    }
    for group, contents in files.items():
        (tmp_path / group).mkdir()
        for name, text in contents.items():
            (tmp_path / group / name).write_text(text)
    groups = [tmp_path / group for group in files]
    assert (resources.cpu_quotas(groups), resources.memory_left(groups)) == ([1.5, 3], [700])


def test_the_wheel_runs_a_shipped_scenario_outside_the_checkout(cli, monkeypatch):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", Path("dist").absolute()],
        cwd=ROOT,
        check=True,
    )
    with zipfile.ZipFile(next(Path("dist").iterdir())) as wheel:
        wheel.extractall("site")
    monkeypatch.setenv("PYTHONPATH", os.fspath(Path("site").absolute()))
    assert "site" in Path(cli("run", "--dim", "side=65").stderr.split(": ")[1]).parts
    assert cli("run", "vae-decoder", *QUICK, "-p", "fp32", "--report", "out").code == 0
    assert "vae-decoder" in Path("out/index.html").read_text(encoding="utf-8")
