"""Whole runs on the real runtimes, with small models."""

from pathlib import Path

import numpy as np

import backbench
import small_models
from backbench.measure.stop_rules import StopRule
from backbench.records.store import read_runs

BOTH = ["onnxruntime:cpu", "openvino:cpu"]


def test_static_and_dynamic_shapes_run_on_real_data_with_the_given_threads(measure):
    small_models.mlp(rows="?")
    data = [small_models.normal(1, 5, 64, seed=seed) for seed in range(3)]
    small_models.samples("data", x=data)
    Path("s.toml").write_text(
        "model = 'mlp.onnx'\ndata = 'data'\nshape_mode = 'both'\ninputs.x.shape = [1, 'n', 64]\n"
        "dims.n = {min = 1, max = 9}"
    )
    rows = measure("s.toml", BOTH, threads=1)
    assert [(row.target, row.variant) for row in rows] == [
        (t, v) for t in BOTH for v in ("", "dynamic")
    ]
    for row in rows:
        assert (row.status, row.shape, row.threads) == ("ok", "n=5", 1)
        assert (row.weights, row.inputs, row.accuracy_samples) == ("real", "real", 3)
        with np.load(row.outputs_file) as saved:
            np.testing.assert_allclose(saved["y"], small_models.mlp_in_numpy(data[0]), atol=1e-5)


def test_random_outputs_have_a_latency_and_no_accuracy(measure):
    text = "m (float[8] x) => (float[8] y) { r = RandomNormalLike(x)\n y = Add(x, r) }"
    for row in measure(small_models.save("m.onnx", text), BOTH):
        assert (row.status, row.reason_code, row.cosine) == ("ok", "random_outputs", None)
        assert row.latency_ms > 0


def test_an_output_whose_size_varies_has_a_latency_and_no_accuracy(measure):
    text = """m (float[4000, 64] x) => (int64[2, ?] y) {
        a = MatMul(x, w)
        b = Relu(a)
        y = NonZero(b)
    }"""
    (row,) = measure(
        small_models.save("m.onnx", text, w=small_models.normal(64, 64)), precisions=["int8"]
    )
    assert (row.status, row.reason_code, row.cosine) == ("ok", "variable_outputs", None)
    assert row.latency_ms > 0


def test_a_full_run_interleaves_fresh_processes(measure, anchored, monkeypatch):
    monkeypatch.setattr(StopRule, "max_rounds", 20)
    monkeypatch.setattr(StopRule, "sampling_ns", 10**12)  # a busy machine must not cost a round
    small_models.mlp()
    Path("s.toml").write_text("model = 'mlp.onnx'\nsampling = {budget_s = 1, tolerance = 1e-9}")
    rows = measure("s.toml", BOTH, quick=False)
    (run,) = read_runs(Path("results"))
    turns = [
        {(block.process, block.round) for block in case.blocks}
        for case in (*run.cases, *run.anchors)
    ]
    assert turns[0] == turns[1] == turns[2] and len(turns[0]) > 30
    for row, case in zip(rows, run.cases, strict=True):
        assert (row.processes, row.stop_reason, row.group) == (3, "budget", run.anchors[0].group)
        assert row.latency_lo_ms <= row.latency_ms <= row.latency_hi_ms
        assert row.min_ms <= row.p90_ms <= row.p99_ms <= row.max_ms
        assert row.samples == sum(len(block.samples_ns) for block in case.blocks)
    table = backbench.load("results")
    assert list(table["latency_ms"]) == [row.latency_ms for row in rows]
    assert table["device_mem_mib"].isna().all()
