"""`backbench ab`, on real runtimes. Differences are so large that no clock could hide them."""

import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import backbench
import small_models as models
from backbench.backends.workspace import Limits
from backbench.jobs.ab import ab
from backbench.jobs.pair_rule import PairRule
from backbench.jobs.run import Settings
from backbench.records import metrics
from backbench.records.schema import Selection
from backbench_runners.workloads import CallsInFlight

CASE = ("-t", "onnxruntime:cpu", "-p", "fp32", "--threads", 1, "--json")
BRIEF = (*CASE, "--budget", 0.1)


@pytest.fixture(autouse=True)
def short_processes(monkeypatch):
    monkeypatch.setattr(PairRule, "max_rounds", 3)


def by_metric(outcome):
    return {found["metric"]: found for found in outcome.json["comparisons"]}


def test_a_far_slower_model_regresses(cli):
    models.chain("base.onnx", 1), models.chain("head.onnx", 30)
    done = cli(
        "ab",
        "base.onnx",
        "head.onnx",
        *CASE,
        "--budget",
        5,
        "--report",
        "out",
        "--summary",
        "job.md",
    )
    latency = by_metric(done)["latency"]
    assert (done.code, done.json["verdict"], latency["verdict"]) == (1, "regressed", "regressed")
    assert 1.02 < latency["ratio_lo"] <= latency["ratio"] <= latency["ratio_hi"]
    assert latency["operators"]
    assert by_metric(done)["accuracy"]["output_cosine"] < 0.9
    summary = Path("out/comparison.md").read_text(encoding="utf-8")
    assert summary.startswith("## backbench: Regressed: 1 of 1 case")
    for picture in "ratios-light", "ratios-dark", "case-1-light", "case-1-dark":
        assert f'"comparison-1-{picture}.png"' in summary
        assert Path(f"out/comparison-1-{picture}.png").read_bytes().startswith(b"\x89PNG")
    job = Path("job.md").read_text(encoding="utf-8")
    assert job.splitlines()[0] == summary.splitlines()[0]
    assert "```diff" in job and "<img" not in job
    rows = backbench.load("results/ab")
    assert sorted(rows.scenario) == ["base", "head"]
    assert rows.group.nunique() == 1


def test_a_model_too_slow_for_the_budget_still_fails(cli):
    models.chain("base.onnx", 1), models.chain("head.onnx", 30)
    done = cli("ab", "base.onnx", "head.onnx", *BRIEF, "--no-profile")
    latency = by_metric(done)["latency"]
    assert (done.code, latency["verdict"]) == (1, "regressed")
    assert latency["processes"] >= 3
    assert latency["ratio"] == pytest.approx(latency["head"] / latency["base"])


def test_an_inconclusive_verdict_fails_only_if_a_verdict_is_required(cli):
    """At so small an error rate, no interval is narrow enough for a verdict."""
    only_latency = [f"--metric-threshold={m.name}=off" for m in metrics.METRICS[1:]]
    same = ("ab", models.mlp(), "mlp.onnx", *BRIEF, "--threshold", "0%", *only_latency)
    with mock.patch("backbench.stats.looks.pair_share", return_value=1e-12):
        lenient, strict = cli(*same), cli(*same, "--require-verdict")
    assert lenient.json["verdict"] == strict.json["verdict"] == "inconclusive"
    assert (lenient.code, strict.code) == (0, 1)
    assert "--require-verdict" in strict.stderr


def test_memory_regresses_on_its_own(cli):
    text = "m (int64[1] i) => (float[1, 1024] y) { y = Gather(table, i) }"
    for name, rows in ("base", 8), ("head", 20_000):
        models.save(f"{name}.onnx", text, table=np.ones((rows, 1024), np.float32))
    found = by_metric(cli("ab", "base.onnx", "head.onnx", *CASE, "--threshold", "900%"))
    assert found["memory"]["verdict"] == "regressed"
    assert found["memory"]["head"] - found["memory"]["base"] > 70


def test_a_coarser_quantization_regresses_in_accuracy(cli):
    models.mlp()
    models.samples("data", x=models.normal(2, 1, 8, 64))
    for name, scale in ("base", 1), ("head", 8):
        models.samples(f"{name}-range", x=models.normal(4, 1, 8, 64, seed=5, scale=scale))
        text = f'model = "mlp.onnx"\ndata = "data"\ncalibration = "{name}-range"\n'
        Path(f"{name}.toml").write_text(text + "accuracy.min_cosine = 0.5")
    done = cli("ab", "base.toml", "head.toml", "-t", "ort:cpu", "-p", "int8", *BRIEF[4:])
    errors = 10 ** (-backbench.load("results/ab").set_index("scenario").sqnr_db / 20)
    accuracy = by_metric(done)["accuracy"]
    assert (done.code, accuracy["verdict"]) == (1, "regressed")
    assert accuracy["ratio"] == pytest.approx(errors["head"] / errors["base"])


def test_a_new_failure_regresses_and_its_fix_improves(cli):
    text = "m (float[8] x) => (float[8] y) {{ y = {}(x) }}"
    models.save("good.onnx", text.format("Abs")), models.save("nan.onnx", text.format("Log"))
    broken, mended = (
        cli("ab", *sides, *BRIEF)
        for sides in (("good.onnx", "nan.onnx"), ("nan.onnx", "good.onnx"))
    )
    assert (broken.code, list(by_metric(broken))) == (1, ["status"])
    assert by_metric(broken)["status"]["verdict"] == "regressed"
    assert "NaN" in by_metric(broken)["status"]["reason"]
    assert (mended.code, mended.json["verdict"]) == (0, "improved")


@pytest.mark.skipif(sys.platform == "win32", reason="the interpreter is a shell script")
def test_each_side_has_its_own_interpreter(cli):
    Path("other").write_text(f'#!/bin/sh\necho "$@" >> used\nexec "{sys.executable}" "$@"\n')
    Path("other").chmod(0o755)
    done = cli("ab", models.mlp(), "mlp.onnx", *BRIEF, "--base-python", "./other")
    assert "boot.py" in Path("used").read_text()
    assert by_metric(done)["accuracy"]["output_max_abs_err"] == 0


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["mlp.onnx"], "expected BASE and HEAD"),
        (["mlp.onnx", "gone.onnx"], "gone.onnx: no such file"),
        (["gone.onnx", "mlp.onnx"], "gone.onnx: no such file"),
        (["mlp.onnx", "mlp.onnx", "--threshold", "0.05"], "write 5% or 0.05%"),
        (["mlp.onnx", "mlp.onnx", "--threshold", "nan"], "expected a percentage"),
        (["mlp.onnx", "cnn.onnx"], "no case is in both sides"),
        (["mlp.onnx", "--calibrate"], "its own models"),
        (["mlp.onnx", "--base-ref", "main"], "not a git repository"),
    ],
)
def test_a_mistake_is_named_and_leaves_no_record(cli, arguments, said):
    models.mlp(), models.cnn()
    done = cli("ab", *arguments, *CASE)
    assert (done.code, said in done.stderr) == (2, True), done.stderr
    assert not list(Path().glob("results/**/*.jsonl"))


@pytest.mark.runtime
def test_every_metric_in_the_table_is_judged_without_the_command_line():
    models.mlp()
    Path("load.toml").write_text('model = "mlp.onnx"\nthroughput.requests = 2')
    selection = Selection(
        scenarios=["load.toml"] * 2, targets=["onnxruntime:cpu"], precisions=["fp32"]
    )
    settings = Settings(results=Path("results"), limits=Limits())
    generous = metrics.Thresholds({metric.name: 1000 for metric in metrics.METRICS})
    with mock.patch.object(CallsInFlight, "least_turn_ns", 10**7):
        outcome, _ = ab(selection, None, PairRule(generous, 0.1), settings)
    judged = {found.metric for found in outcome.comparisons}
    of_others = {"task-score", "first-token", "per-token", "kv-cache", "loop-share"}
    of_others.add("energy-above-idle")
    assert judged == {"status", *(metric.name for metric in metrics.METRICS)} - of_others
