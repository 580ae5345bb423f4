"""Each precision on the real runtimes, with small models."""

from pathlib import Path

import cpuinfo
import numpy as np
import pytest

import small_models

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
        ran = row.ran_device, row.ran_precision, row.precision_share
        assert ran == ("cpu", precision, 1), target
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
def test_the_builtin_models_run_in_int8(measure, source, dims):
    for row in measure(source, BOTH, ["int8"], dims=dims):
        assert (row.ran_precision, row.weights) == ("int8", "synthetic"), row.reason
        assert row.precision_share > 0.8
        assert 0.99 < row.cosine < 0.99999


def test_a_product_that_feeds_a_relu_runs_in_int8(measure):
    text = "m (float[8, 64] x) => (float[8, 64] y) { a = MatMul(x, w)\n y = Relu(a) }"
    path = small_models.save("m.onnx", text, w=small_models.normal(64, 64))
    for row in measure(path, BOTH, ["int8"]):
        assert (row.status, row.precision_share) == ("ok", 1)


def test_a_precision_that_an_option_swaps_is_not_published(measure):
    small_models.mlp()
    Path("s.toml").write_text(
        "model = 'mlp.onnx'\n[target.'onnxruntime:cpu'.options]\n'session.disable_quant_qdq' = 1"
    )
    (row,) = measure("s.toml", precisions=["int8"])
    assert (row.status, row.reason_code) == ("skipped", "precision_fallback")
    assert (row.ran_precision, row.latency_ms) == ("fp32", None)
