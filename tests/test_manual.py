"""Tries the commands, scenarios and links that the README and docs/ show."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import profiled  # noqa: F401 - makes profiles brief
import reviews
import small_models as models
from backbench.jobs.pair_rule import PairRule

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]}
ENCODER = """encoder (int64[batch, seq] input_ids, int64[batch, seq] attention_mask)
    => (float[batch, seq, 32] y) {
    rows = Gather(table, input_ids)
    mask = Cast<to = 1>(attention_mask)
    column = Unsqueeze(mask, last)
    masked = Mul(rows, column)
    y = MatMul(masked, w)
}"""
REFINE = """refine (float[1, seq, 32] h, float[1] t) => (float[1, seq, 32] out) {
    product = MatMul(h, w)
    out = Mul(product, t)
}"""
RANGE = """shape_range_info {{ name: "{}" min_shape: [1, 8] opt_shape: [1, 16] max_shape: [1, 32] }}
"""
SMALL = """model = "model.onnx"
dims.seq = 16
targets = "onnxruntime:cpu"
"""
# Large models give way to a small one, and other environments to this one.
STAND_INS = dict.fromkeys(("minilm", "text-encoder", "embeddings"), "small.toml") | {
    "hf://distilbert/distilbert-base-uncased-finetuned-sst-2-english": "classifier",
    "builtin:decoder": "builtin:decoder?width=256&depth=1&vocab=256",
}
INTERPRETERS = r"[\w-]+/bin/python"
SHORTER = {
    "run": ["--quick", "--threads=1"],
    "ab": ["--budget=0.5", "--threshold=900%", "--threads=1", "-t", "ort:cpu", "-p", "fp32"],
    "optimize": ["--budget=0.1", "--threads=1", "-t", "ort:cpu"],
    "profile": ["--quick", "--no-roofline", "--threads=1", "-t", "ort:cpu"],
}
# These need a second machine, or take long; other tests run them.
ELSEWHERE = ("--cluster", "--check", "--artifacts", "onnxruntime:cuda", "optimize my-scenario")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page].read_text("utf-8"), re.M | re.S)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [line for line in lines if line.startswith("backbench ")]


@pytest.fixture(autouse=True)
def project(git):
    """Writes the files that the manual supposes its reader to have."""
    weights = {"table": models.normal(50, 32), "w": models.normal(32, 32), "last": np.array([2])}
    Path("scenarios").mkdir()
    models.save("batched.onnx", ENCODER, **weights)
    reviews.classifier(), reviews.table(20)
    for name in (
        "model",
        "model_fp16",
        "model_quantized",
        "encoder",
        "old",
        "new",
        "scenarios/model",
    ):
        models.save(f"{name}.onnx", ENCODER.replace("batch", "1"), **weights)
    for name in "m", "my-scenario", "scenarios/m":
        Path(f"{name}.toml").write_text(SMALL + 'precisions = "fp32"')
    Path("small.toml").write_text(SMALL)
    Path("shape_range.pbtxt").write_text(
        "".join(map(RANGE.format, ["input_ids", "attention_mask"]))
    )
    ids = np.random.default_rng(0).integers(50, size=(4, 1, 32))
    models.samples("samples", input_ids=ids, attention_mask=np.ones_like(ids))
    git("init", "--initial-branch=main")
    git("add", ".")
    git("commit", "-m", "A project")


@pytest.mark.parametrize("page", list(filter(commands, PAGES)))
def test_the_commands_run(cli, page, monkeypatch):
    monkeypatch.setattr(PairRule, "max_rounds", 3)
    for line in commands(page):
        _, *words = shlex.split(line, comments=True)
        words = [STAND_INS.get(word, re.sub(INTERPRETERS, sys.executable, word)) for word in words]
        parsed_only = any(sign in line for sign in ELSEWHERE)
        outcome = cli(*words, *(["--help"] if parsed_only else SHORTER.get(words[0], [])))
        assert outcome.code == 0, f"{line}\n{outcome.stderr}"


def test_the_scenarios_plan(plan):
    Path("quant_config.json").write_text("{}")
    models.save("refine.onnx", REFINE, w=models.normal(32, 32))
    Path("device.toml").write_bytes((ROOT / "scenarios/npu/device.toml").read_bytes())
    for page in PAGES:
        for text in blocks(page, "toml"):
            if "entry-points" in text or ".engine" in text:  # no scenario; files of a vendor's
                continue
            head = "" if re.search("^model", text, re.M) else SMALL
            head = head.replace("model.onnx", "batched.onnx") if "batch" in text else head
            assert plan(head + text).cases, page


def test_the_full_scenario_runs_and_python_reads_it(cli):
    Path("s.toml").write_text(blocks("scenarios.md", "toml")[0])
    assert cli("run", "s.toml", "--quick").code == 0
    exec(blocks("running.md", "python")[0], names := {})
    assert {"onnxruntime:cpu", "openvino:cpu"} == set(names["cases"].dropna(subset="cosine").target)
    exec(blocks("running.md", "python")[1], names)
    assert list(names["cases"].dropna(subset="speedup").precision) == ["int8"]


@pytest.mark.runtime
def test_the_pytest_example_passes():
    models.embedding("model.onnx")
    Path("test_speed.py").write_text(blocks("ci.md", "python")[0])
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    subprocess.run([sys.executable, "-m", "pytest", "--backbench-quick"], check=True, env=env)


def test_every_link_leads_somewhere():
    for page in PAGES.values():
        for path, anchor in re.findall(
            r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")
        ):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {path}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
                slugs = [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
                assert anchor in slugs, f"{page.name}: {path}#{anchor}"
