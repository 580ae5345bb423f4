from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import small_models
from backbench.models.convert import int8, int8_statistics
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
    scale, zero = int8_statistics.activation_parameters(
        np.array([[min(a, b)], [max(a, b)]], np.float32), False
    )
    for value in a, b, 0:
        assert -0.501 <= value / float(scale) + int(zero) <= 255.501


@pytest.mark.runtime
@pytest.mark.parametrize("weights", ["", "w = Transpose(v)"], ids=["stored", "folded"])
def test_a_model_with_only_an_int8_table_gets_accurate_int8_products(measure, weights):
    """The table has no zero point, so ONNX Runtime's rewrites would take it for unsigned."""
    model = onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["": 17]>
        m (int64[32] ids) => (float[64, 32] y) <int64[2] shape = {{64, 32}}, float s = {{0.01}}> {{
            rows = Gather(table, ids)
            wide = DequantizeLinear(rows, s)
            x = Reshape(wide, shape)
            {weights}
            y = MatMul(x, {"w" if weights else "v"})
        }}"""
    )
    table = np.random.default_rng(0).integers(-127, 128, (100, 64), dtype=np.int8)
    tensors = {"table": table, "v": small_models.normal(32, 32)}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(v, k) for k, v in tensors.items())
    onnx.save(model, "table.onnx")
    (row,) = measure("table.onnx", ["openvino:cpu"], ["int8"])
    assert (row.status, row.precision, row.ran_precision) == ("ok", "int8", "int8")
    assert row.sqnr_db > 30
