"""The real runtimes, on small models."""

from pathlib import Path

import cpuinfo
import numpy as np
import openvino as ov
import pytest

import backbench
import small_models
from backbench.measure import engine
from backbench.store.reader import read_runs

BOTH = ["onnxruntime:cpu", "openvino:cpu"]


def by_case(rows):
    return {(row.target, row.precision): row for row in rows}


def test_each_precision_really_runs_or_is_skipped(measure):
    rows = by_case(measure(small_models.mlp(), BOTH, ["fp32", "fp16", "bf16", "int8", "int16"]))
    sqnr_db = {"fp32": (100, 200), "fp16": (55, 90), "bf16": (38, 60), "int8": (25, 45)}
    inputs = set()
    for (target, precision), row in rows.items():
        if row.status == "skipped":
            assert precision not in ("fp32", "int8")
            assert row.reason_code.startswith("precision_")
            assert precision in row.reason and row.latency_ms is None
            continue
        assert (row.ran_device, row.ran_precision, row.precision_share) == ("cpu", precision, 1), (
            target
        )
        with np.load(row.outputs_file) as saved:
            x, y = saved["x"], saved["y"]
        truth = small_models.mlp_in_numpy(x)
        independent_db = 10 * np.log10(np.sum(truth**2) / np.sum((y - truth) ** 2))
        assert sqnr_db[precision][0] < independent_db < sqnr_db[precision][1]
        assert precision == "fp32" or row.sqnr_db == pytest.approx(independent_db, abs=0.1)
        assert row.gmacs == 8 * (64 * 128 + 128 * 32) / 1e9
        inputs.add(x.tobytes())
    assert len(inputs) == 1
    assert rows["openvino:cpu", "int16"].status == "skipped"
    if {"avx512_bf16", "amx_bf16"} & set(cpuinfo.get_cpu_info()["flags"]):
        assert rows["openvino:cpu", "bf16"].status == "ok"


@pytest.mark.parametrize(
    ("source", "dims"), [item for item in small_models.WORKLOADS.items() if "ane" not in item[0]]
)
def test_the_workloads_run_in_int8(measure, source, dims):
    for row in measure(source, BOTH, ["int8"], dims=dims):
        assert (row.ran_precision, row.weights) == ("int8", "synthetic"), row.reason
        assert row.precision_share > 0.8
        assert 0.99 < row.cosine < 0.99999


def test_a_product_that_feeds_a_relu_runs_in_int8(measure):
    text = "m (float[8, 64] x) => (float[8, 64] y) { a = MatMul(x, w)\n y = Relu(a) }"
    path = small_models.save("m.onnx", text, w=small_models.normal(64, 64))
    for row in measure(path, BOTH, ["int8"]):
        assert (row.status, row.precision_share) == ("ok", 1)


def test_compressed_weights_do_not_pass_for_the_arithmetic(measure):
    ov.save_model(ov.Core().read_model(small_models.mlp()), "m.xml", compress_to_fp16=True)
    (row,) = measure("m.xml", ["openvino:cpu"])
    assert (row.status, row.ran_precision) == ("ok", "fp32")


def test_a_precision_that_an_option_swaps_is_not_published(measure):
    small_models.mlp()
    Path("s.toml").write_text(
        "model = 'mlp.onnx'\n[target.'onnxruntime:cpu'.options]\n'session.disable_quant_qdq' = 1"
    )
    (row,) = measure("s.toml", precisions=["int8"])
    assert (row.status, row.reason_code) == ("skipped", "precision_fallback")
    assert (row.ran_precision, row.latency_ms) == ("fp32", None)


def test_static_and_dynamic_shapes_threads_and_real_data(measure):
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


def test_an_ir_is_judged_against_its_own_runtime(measure):
    ov.save_model(ov.Core().read_model(small_models.cnn()), "cnn.xml")
    rows = by_case(measure("cnn.xml", BOTH, ["fp32", "int8"]))
    assert rows["onnxruntime:cpu", "fp32"].reason_code == "format_unsupported"
    quantized = rows["openvino:cpu", "int8"]
    assert quantized.reference.startswith("openvino:cpu fp32 (the same runtime")
    assert quantized.ran_precision == "int8"
    assert 20 < quantized.sqnr_db < 70


def test_a_targets_own_artifact_is_judged_against_the_scenarios_model(measure):
    small_models.mlp()
    text = "m (float[1, 8, 64] x) => (float[1, 8, 32] y) { y = MatMul(x, w) }"
    other = small_models.save("other.onnx", text, w=small_models.normal(64, 32))
    ov.save_model(ov.Core().read_model(other), "other.xml")
    Path("s.toml").write_text("model = 'mlp.onnx'\ntarget.'openvino:cpu'.model = 'other.xml'")
    (row,) = measure("s.toml", ["openvino:cpu"])
    assert (row.status, row.fails_run, row.reference) == (
        "inaccurate",
        True,
        "onnxruntime:cpu fp32",
    )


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


def test_a_compiled_model_is_reused_only_when_asked(measure):
    small_models.cnn()
    Path("s.toml").write_text("model = 'cnn.onnx'\ntarget.'openvino:cpu'.compile_cache = true")
    hits = [
        measure(name, ["openvino:cpu"])[0].cache_hit for name in ("s.toml", "s.toml", "cnn.onnx")
    ]
    assert hits == [False, True, False]


def test_a_full_run_interleaves_fresh_processes(measure, monkeypatch):
    monkeypatch.setattr(engine.StopRule, "max_rounds", 20)
    small_models.mlp()
    Path("s.toml").write_text("model = 'mlp.onnx'\nsampling = {budget_s = 1, tolerance = 1e-9}")
    rows = measure("s.toml", BOTH, quick=False)
    (run,) = read_runs(Path("results"))
    turns = [
        {(block.process, block.round) for block in one.blocks} for one in (*run.cases, *run.anchors)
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


def test_minilm_from_the_hub(measure):
    try:
        full, quantized = measure("minilm", ["openvino:cpu"], ["fp32", "int8"])
    except backbench.BackbenchError as error:
        if "can't be reached" not in str(error):
            raise
        pytest.skip(str(error))
    assert (full.weights, full.inputs, full.shape) == ("real", "real", "seq=32")
    assert full.cosine > 0.999999
    assert quantized.ran_precision == "int8"
    expected = 0.968 if "7-bit weights" in quantized.recipe else 0.980  # the CPU decides the bits
    assert quantized.cosine == pytest.approx(expected, abs=0.005)
