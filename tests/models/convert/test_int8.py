from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import small_models
from backbench.models.convert import int8
from backbench.models.convert.service import ConvertService
from backbench.stats.accuracy import compare


@pytest.mark.runtime
@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize(
    ("make", "shape"), [(small_models.mlp, (1, 8, 64)), (small_models.cnn, (1, 16, 16, 16))]
)
def test_int8_of_an_old_opset_is_valid_and_close(make, shape, symmetric):
    source, service = make(opset=11), ConvertService()
    small_models.samples("data", x=[small_models.normal(*shape, seed=seed) for seed in range(8)])
    for folder in "ranges", "out":
        Path(folder).mkdir()
    service.calibrate(source, list(Path("data").iterdir()), 1, Path("ranges"))
    service.to_int8(source, Path("out/model.onnx"), Path("ranges"), symmetric, 7)
    onnx.checker.check_model("out/model.onnx", full_check=True)
    feeds = {"x": small_models.normal(*shape, seed=99)}
    got, want = (ort.InferenceSession(p).run(None, feeds)[0] for p in ("out/model.onnx", source))
    assert 25 < compare(got, want).sqnr_db < 55


finite = st.floats(-(2.0**100), 2.0**100, width=32)


@given(arrays(np.float32, (3, 4), elements=finite), st.sampled_from([7, 8]))
def test_a_quantized_weight_is_within_half_a_step(values, bits):
    integers, scale = int8.quantize_weight(values, 1, bits)
    assert np.abs(integers.astype(int)).max() < 2 ** (bits - 1)
    assert (np.abs(integers * scale.astype(float) - values) <= 0.5001 * scale).all()


@given(finite, finite)
def test_activation_parameters_cover_the_range(a, b):
    scale, zero = int8.activation_parameters(
        np.array([[min(a, b)], [max(a, b)]], np.float32), False
    )
    for value in a, b, 0:
        assert -0.501 <= value / float(scale) + int(zero) <= 255.501
