"""What a real run of a pipeline records of its stages."""

import csv
from pathlib import Path

import numpy as np
import pytest

import small_models as models
from backbench.models.padding_masks import stage_paddings

STEP = """step (float[8, 32] x, float[8, 32] cond) => (float[8, 32] y) {
    both = Add(x, cond)
    product = MatMul(both, w)
    y = Add(product, x)
}"""
ENCODER = """encoder (float[8, 32] text) => (float[8, 32] y) {
    product = MatMul(text, w)
    y = Tanh(product)
}"""
WEIGHTS = models.normal(32, 32, scale=0.2)
LOOP = """
[[stage]]
name = "encode"
model = "encoder.onnx"
[[stage]]
name = "step"
model = "step.onnx"
repeat = {repeats}
feed = {{ cond = "encode.y", x = "step.y" }}
{step}
"""
ON_CPU = ("-t", "ort:cpu", "--quick", "--json")


def loop(path, repeats=4, step=""):
    models.save("encoder.onnx", ENCODER, w=WEIGHTS)
    models.save("step.onnx", STEP, w=WEIGHTS)
    if not Path("data").exists():
        text, x = models.normal(3, 8, 32, seed=1), models.normal(3, 8, 32, seed=2)
        models.samples("data", text=text, x=x / 2)
        models.samples("seen", text=text, x=x)
    head = 'data = "data"\ncalibration = "seen"\n'
    Path(path).write_text(head + LOOP.format(repeats=repeats, step=step))
    return path


def test_each_stage_has_its_time_and_its_error_after_each_repeat(cli):
    found = cli("run", loop("four.toml"), loop("two.toml", 2), "-p", "int8-dynamic", *ON_CPU).json
    four, two = found["cases"]
    encode, step = (stage for stage in found["stages"] if stage["case_id"] == four["case_id"])
    assert (encode["stage"], encode["repeats"], len(encode["cosine"])) == ("encode", 1, 1)
    assert (step["stage"], step["repeats"], len(step["cosine"])) == ("step", 4, 4)
    # A pipeline that ends after two repeats is judged on just what the longer has at that point.
    assert four["accuracy_samples"] == 3 and 1 > two["cosine"] > four["cosine"]
    assert (step["cosine"][1], step["cosine"][3]) == (two["cosine"], four["cosine"])
    assert (step["timing"], step["ran_device"], step["ran_precision"]) == (
        "measured",
        "cpu",
        "int8",
    )
    whole_ms = encode["latency_ms"] + step["latency_ms"] + four["hand_over_ms"]
    assert step["share"] == pytest.approx(step["latency_ms"] / whole_ms)
    assert four["min_ms"] <= whole_ms <= four["max_ms"] and four["hand_over_ms"] > 0


def test_an_emulated_stage_runs_in_the_loop_and_makes_the_latency_an_estimate(cli, monkeypatch):
    monkeypatch.setattr("backbench.report.files._MOST_CHARTED", 0)
    scenario = loop("s.toml", 6, step='target = "npu:emulated"\nprecision = "int16"')
    found = cli("run", scenario, "-p", "fp32", "--report", "report", *ON_CPU).json
    (row,), (encode, step), (emulation,) = found["cases"], found["stages"], found["emulations"]
    assert [one["timing"] for one in (row, encode, step)] == ["estimated", "measured", "estimated"]
    assert (step["ran_device"], step["ran_precision"]) == ("emulated", "int16")
    assert encode["cosine"] == [1] and 0.9999 < step["cosine"][-1] == row["cosine"] < 1
    assert [row[name] for name in ("latency_lo_ms", "p90_ms", "min_ms", "load_ms")] == [None] * 4
    assert row["device_mem_mib"] == step["device_mem_mib"] < 0.1

    # So small a step waits for its weights, inputs and output, at the default 50 GB/s.
    moved_bytes = emulation["io_bytes"] + WEIGHTS.size
    assert step["latency_ms"] == pytest.approx(6 * moved_bytes / 50e6)
    assert row["latency_ms"] > encode["latency_ms"] + step["latency_ms"]
    assert row["emulation_ms"] == pytest.approx(6 * step["emulation_ms"]) and row["emulation_ms"]

    # The values grow with each repeat, so only a calibration on all of them has room for the last.
    peak = 0
    for sample in map(np.load, Path("seen").iterdir()):
        x, cond = sample["x"], np.tanh(sample["text"] @ WEIGHTS)
        for _ in range(6):
            peak = max(peak, np.abs(x + cond).max())
            x = (x + cond) @ WEIGHTS + x
    assert emulation["nodes"][0]["threshold"] == pytest.approx(peak, rel=0.01)

    nodes = csv.DictReader(Path("report/nodes.csv").read_text("utf-8").splitlines())
    assert {node["stage"] for node in nodes} == {"step"}
    assert "Nodes of the stage step of" in Path("report/index.html").read_text("utf-8")


def test_padding_is_left_out_of_a_stage_that_does_not_take_the_mask(plan):
    embed = """embed (float[1, seq, 32] x, int64[1, seq] attention_mask) => (float[1, seq, 32] y) {
        mask = Cast<to = 1>(attention_mask)
        column = Unsqueeze(mask, last)
        y = Mul(x, column)
    }"""
    models.save("embed.onnx", embed, last=np.array([2]))
    models.save("mix.onnx", "mix (float[1, n, 32] a) => (float[1, n, 32] b) { b = Tanh(a) }")
    pool = "pool (float[1, n, 32] c) => (float[1, 1, 32] d) { d = ReduceMean<axes = [1]>(c) }"
    models.save("pool.onnx", pool)
    (case, *_) = plan("""dims.seq = 4
        stage = [
            { name = "embed", model = "embed.onnx" },
            { name = "mix", model = "mix.onnx", feed = { a = "embed.y" } },
            { name = "pool", model = "pool.onnx", feed = { c = "mix.b" } },
        ]""").cases
    sample = {"x": models.normal(1, 4, 32), "attention_mask": np.array([[1, 1, 1, 0]])}
    found = stage_paddings(case.source, lambda: sample)
    assert found["mix"].real("b", (1, 4, 32))[0, :, 0].tolist() == [True, True, True, False]
    assert found["pool"].real("d", (1, 1, 32)) is None
