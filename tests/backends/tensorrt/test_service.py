"""The graph with int4 weights, against NumPy."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import small_models
from backbench.backends.tensorrt.service import TensorRtService, quantize_blocks
from backbench_runners.protocol import UnsupportedError
from small_models import normal, sqnr_db

pytestmark = pytest.mark.runtime


@pytest.mark.parametrize("axis", [0, 1])
def test_each_weight_is_within_half_a_step_of_its_own_block(axis):
    sizes = np.repeat([1e-3, 0, 50], 64)[:, None]
    values = np.moveaxis(normal(192, 5) * sizes, 0, axis).astype(np.float32)
    integers, scales = quantize_blocks(values, axis, 64)
    assert (scales > 0).all() and (scales.astype(np.float16) == scales).all()
    error = np.abs(integers.astype(np.float32) * scales.repeat(64, axis) - values)
    assert (error <= np.moveaxis(5 * sizes / 14, 0, axis)).all()


@pytest.mark.parametrize(
    ("block_size", "kept", "blocked", "least_db", "most_db"),
    [(64, [], 2, 13, 19), (64, ["a"], 1, 17, 24), (128, [], 1, 16, 24)],
)
def test_products_get_blocks_unless_kept_or_uneven(block_size, kept, blocked, least_db, most_db):
    text = """m (float[8, 64] x) => (float[8, 32] y) {
        turned = Transpose(w1)
        a = MatMul(x, turned)
        y = Gemm<transB = 1>(a, w2)
    }"""
    w1, w2, x = normal(128, 64, seed=1), normal(32, 128, seed=2), normal(8, 64)
    source, path = small_models.save("m.onnx", text, w1=w1, w2=w2), Path("out/m.onnx")
    path.parent.mkdir()
    TensorRtService().to_int4_weights(source, path, block_size, kept)
    model = onnx.load(path)
    assert sum(one.data_type == one.INT4 for one in model.graph.initializer) == blocked
    (y,) = ReferenceEvaluator(model).run(None, {"x": x})
    assert least_db < sqnr_db(y, x @ w1.T @ w2.T) < most_db


def test_a_model_without_such_products_is_refused():
    with pytest.raises(UnsupportedError, match="multiple of 64"):
        TensorRtService().to_int4_weights(small_models.cnn(), Path("out.onnx"), 64, [])
