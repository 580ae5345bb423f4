"""Where a reduced precision goes wrong."""

import numpy as np
import onnx
import pytest

import small_models as models
from profiled import CPUS, profile

pytestmark = pytest.mark.runtime


def test_the_first_node_beyond_fp16_is_found_even_without_fp16_hardware():
    (case,) = profile(models.overflowing(), precisions=["fp16"], accuracy=True)
    layers = {layer.node: layer for layer in case.errors.layers}
    assert case.errors.fp16_overflow.node == "/square"
    assert case.errors.fp16_overflow.max_abs == pytest.approx(layers["/large"].max_abs ** 2)
    assert (layers["/large"].finite, layers["/square"].finite) == (True, False)
    assert 60 < layers["/wide"].sqnr_db < 80  # eleven bits


def test_a_mask_is_no_overflow():
    text = """m (float[1, 8] x, float[1, 8] mask) => (float[1, 8] y) {
        gaps = Sub(one, mask)
        offsets = Mul(gaps, least)
        scores = Add(x, offsets)
        y = Softmax(scores)
    }"""
    constants = {"one": np.array(1, np.float32), "least": np.array(-3e38, np.float32)}
    (case,) = profile(models.save("m.onnx", text, **constants), accuracy=True)
    assert case.errors.fp16_overflow is None
    assert "taken for a mask, in /offsets, /scores" in " ".join(case.errors.findings)


def test_layer_errors_end_at_the_runs_own_and_blame_the_coarse_layer(measure):
    w2 = models.MLP_WEIGHTS["w2"].copy()
    w2[0] = 9  # beside it, the other weights have few levels left; and its input is always 0
    b1 = np.array([-99, *models.MLP_WEIGHTS["b1"][1:]], np.float32)
    model = onnx.load(models.mlp())
    for tensor in model.graph.initializer:
        if tensor.name in ("w2", "b1"):
            tensor.CopyFrom(
                onnx.numpy_helper.from_array(w2 if tensor.name == "w2" else b1, tensor.name)
            )
    onnx.save(model, "mlp.onnx")
    (case,), (row,) = (
        profile("mlp.onnx", CPUS[:1], ["int8"], True),
        measure("mlp.onnx", CPUS[:1], ["int8"]),
    )
    assert case.errors.layers[-1].sqnr_db == pytest.approx(row.sqnr_db, abs=0.5)
    assert "/d adds the most error" in " ".join(case.errors.findings)


def test_a_random_layer_is_named_and_not_blamed():
    text = """m (float[1, 8] x) => (float[1, 8] y, float[1, 8] noisy) {
        y = Tanh(x)
        drawn = RandomNormalLike(y)
        noisy = Add(y, drawn)
    }"""
    (case,) = profile(models.save("m.onnx", text), accuracy=True)
    assert [layer.node for layer in case.errors.layers if layer.cosine is not None] == ["/y"]
    assert case.errors.findings[-1].endswith("not judged: /drawn, /noisy.")
