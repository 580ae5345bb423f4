"""`backbench run` and the commands that read what it leaves."""

from pathlib import Path

import pytest

import backbench
import small_models
from backbench.cli.runs import ProgressBar
from backbench.wording import LongStep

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
    added = ["started", "commit", "speedup", "speedup_lo", "speedup_hi", "speedup_over"]
    assert [*row, *added] == list(backbench.load("results").columns)
    assert set(row) >= set(PUBLIC_FIELDS.split())
    assert (row["processes"], row["latency_lo_ms"], row["emulation_ms"]) == (1, None, None)
    assert "int8" in {entry["kind"] for entry in cli("cache", "--json").json["entries"]}
    assert "is already complete" in cli("run", "--resume").stderr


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


def test_a_log_names_a_long_step_and_no_other(capsys):
    with ProgressBar() as bar:
        bar.activity("timing round 1")
        bar.activity(LongStep("exporting a model"))
    assert capsys.readouterr().err == "exporting a model\n"
