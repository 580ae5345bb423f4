"""Each conversion keeps a model's function and its dynamic axes, judged against NumPy."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from onnx import numpy_helper

from backbench.backends.onnxruntime.convert.balancing import quantize_columns
from backbench.backends.onnxruntime.convert.service import OnnxRuntimeService
from backbench.models import weights
from backbench_runners.protocol import UnsupportedError
from small_models import cnn, mlp, mlp_in_numpy, mlp_with_external_data, normal, save, sqnr_db

SERVICE = OnnxRuntimeService()
W, BIAS = normal(64, 64, seed=1, scale=0.125), normal(64, seed=2)
BALANCED = {"calibrated": None, "rotation": 32, "per_row": True, "saturates": True}
# For each recipe: the conversion, its arguments, its operator, and the least SQNR.
RECIPES = {
    "dynamic": (SERVICE.to_dynamic, {"bits": 7, "convolutions": False}, "MatMulInteger", 30),
    "balanced": (SERVICE.to_balanced, BALANCED, "MatMulInteger", 33),
    "int8": (SERVICE.to_blocks, {"bits": 8, "block_size": 32, "level": 4}, "MatMulNBits", 36),
    "int4": (SERVICE.to_blocks, {"bits": 4, "block_size": 32, "level": 0}, "MatMulNBits", 16),
}
each_recipe = pytest.mark.parametrize("recipe", RECIPES)


def convert(recipe, source, **changes):
    function, arguments, *_ = RECIPES[recipe]
    Path("out").mkdir(exist_ok=True)
    path = Path("out/model.onnx").absolute()
    function(source.absolute(), path, **{"tables": False, "float_layers": []} | arguments | changes)
    onnx.checker.check_model(path)
    return path


def infer(path, **inputs):
    return ort.InferenceSession(path).run(None, inputs)[0]


def op_types(path):
    return [node.op_type for node in weights.nodes(onnx.load(path).graph)]


def largest_float(path):
    stored = map(numpy_helper.to_array, weights.tensors(onnx.load(path)))
    return max(one.size for one in stored if one.dtype == np.float32)


@each_recipe
@pytest.mark.parametrize("opset", [9, 18])
def test_one_file_serves_every_size_of_a_dynamic_axis(recipe, opset):
    path = convert(recipe, mlp(rows="rows", opset=opset))
    assert op_types(path).count(RECIPES[recipe][2]) == 2
    for rows in 1, 19:
        x = normal(1, rows, 64)
        assert RECIPES[recipe][3] < sqnr_db(infer(path, x=x), mlp_in_numpy(x)) < 60
    x = np.zeros((1, 2, 64), np.float32)
    np.testing.assert_allclose(infer(path, x=x), mlp_in_numpy(x), atol=0.05)


@each_recipe
def test_external_data_is_read_and_nothing_is_written_beside_it(recipe):
    source, _ = mlp_with_external_data()
    before, x = set(Path().iterdir()), normal(1, 8, 64)
    path = convert(recipe, source)
    assert set(Path().iterdir()) - before == {Path("out")}
    assert {one.name for one in path.parent.iterdir()} == {"model.onnx", weights.WEIGHTS_FILE}
    assert sqnr_db(infer(path, x=x), mlp_in_numpy(x)) > RECIPES[recipe][3]


@each_recipe
@pytest.mark.parametrize(
    ("body", "truth"),
    [
        ("y = Gemm <transB = 1> (x, w, b)", lambda x: x @ W.T + BIAS),
        (
            "y = Gemm <transA = 1, alpha = 2.0, beta = 0.5> (x, w, b)",
            lambda x: 2 * x.T @ W + BIAS / 2,
        ),
        ("t = Transpose(w)  u = Identity(t)  y = MatMul(x, u)", lambda x: x @ W.T),
        ("p = MatMul(x, w)  y = Gemm <transB = 1> (p, w)", lambda x: x @ W @ W.T),
        ("p = MatMul(x, w)  q = MatMul(x, w)  y = Add(p, q)", lambda x: 2 * x @ W),
        (
            """o = MatMul(x, w)  s = ReduceMax <keepdims = 0> (o)
            z = Constant <value = float {0}> ()
            c = Greater(s, z)
            y = If(c) <then_branch = a () => (float[64, 64] p) { p = MatMul(x, w) },
                       else_branch = e () => (float[64, 64] q) { q = Gemm(x, w, b) }>""",
            lambda x: x @ W,
        ),
    ],
    ids=["gemm", "all-of-gemm", "derived", "tied", "shared", "branches"],
)
def test_every_form_of_a_product_is_quantized(recipe, body, truth):
    text = f"g (float[64, 64] x) => (float[64, 64] y) {{ {body} }}"
    path, x = convert(recipe, save("g.onnx", text, w=W, b=BIAS)), normal(64, 64)
    assert largest_float(path) < W.size
    assert RECIPES[recipe][3] < sqnr_db(infer(path, x=x), truth(x)) < 60


@each_recipe
def test_a_float_layer_keeps_its_weights(recipe):
    path = convert(recipe, mlp(), float_layers=["d"])
    assert op_types(path).count(RECIPES[recipe][2]) == 1
    assert largest_float(path) == 128 * 32


@each_recipe
def test_widths_that_no_block_divides_work(recipe):
    w, x = normal(45, 7, seed=1), normal(3, 45)
    source = save("g.onnx", "g (float[3, 45] x) => (float[3, 7] y) { y = MatMul(x, w) }", w=w)
    assert sqnr_db(infer(convert(recipe, source), x=x), x @ w) > RECIPES[recipe][3]


@each_recipe
def test_a_table_that_is_also_the_last_layer_gets_int8_rows(recipe):
    table, ids = normal(300, 64, seed=1), np.array([[0, 299, -2]])
    text = """g (int64[1, n] ids) => (float[1, n, 300] y) {
        e = Gather(table, ids)  t = Transpose(table)  y = MatMul(e, t) }"""
    path = convert(recipe, save("g.onnx", text, table=table), tables=True)
    assert largest_float(path) < table.size // 8
    assert sqnr_db(infer(path, ids=ids), table[ids] @ table.T) > RECIPES[recipe][3]


@each_recipe
def test_a_model_without_weights_is_refused(recipe):
    source = save("g.onnx", "g (float[4, 4] x) => (float[4, 4] y) { y = MatMul(x, x) }")
    with pytest.raises(UnsupportedError, match=r"weights to quantize|it has none"):
        convert(recipe, source)


def test_convolutions_are_quantized_dynamically_but_not_compressed():
    source, x = cnn(), normal(1, 16, 16, 16)
    path = convert("dynamic", source, bits=8, convolutions=True)
    assert "ConvInteger" in op_types(path) and "Conv" not in op_types(path)
    assert sqnr_db(infer(path, x=x), infer(source, x=x)) > 25
    with pytest.raises(UnsupportedError, match=r"they hold \d+%"):
        convert("int8", source)


def test_an_lstm_is_quantized_dynamically():
    text = """g (float[n, 1, 16] x) => (float[n, 1, 1, 16] y) {
        y = LSTM <hidden_size = 16> (x, w, r) }"""
    w, r = (normal(1, 64, 16, seed=seed, scale=0.25) for seed in (1, 2))
    source, x = save("g.onnx", text, w=w, r=r), normal(5, 1, 16)
    path = convert("dynamic", source)
    assert op_types(path) == ["DynamicQuantizeLSTM"]
    assert sqnr_db(infer(path, x=x), infer(source, x=x)) > 25


def test_each_step_of_balancing_removes_its_kind_of_error():
    def quality_db(x, w, **steps):
        text = "g (float[n, 64] x) => (float[n, 64] y) { y = MatMul(x, w) }"
        source = save("g.onnx", text, w=w).absolute()
        np.savez("sample.npz", x=x)
        SERVICE.calibrate(source, [Path("sample.npz")], 1, Path())
        y = infer(convert("balanced", source, **{"rotation": 0, "per_row": False} | steps), x=x)
        return sqnr_db(y[1:], (x @ w)[1:])

    def gain_db(x, w, **step):
        return quality_db(x, w, **step) - quality_db(x, w)

    x, large_first = normal(64, 64), np.float32([50, *[1] * 63])
    assert gain_db(x * large_first[:, None], W, per_row=True) > 15
    assert gain_db(x * large_first, W / large_first[:, None], calibrated=Path()) > 15
    spikes = 30 * np.eye(64, dtype=np.float32)  # one in every row, channel and column
    assert gain_db(x + spikes, W + spikes / 8, rotation=32) > 4


@settings(max_examples=50, derandomize=True, deadline=None)
@given(arrays(np.float32, (7, 3), elements=st.floats(-1024, 1024, width=32)))
def test_no_pair_of_products_leaves_16_bits(values):
    integers, scales = quantize_columns(values, saturates=True)
    pairs = np.pad(integers.astype(int), ((0, 1), (0, 0))).reshape(-1, 2, 3)
    assert 255 * np.maximum(pairs, 0).sum(axis=1).max() < 2**15
    assert 255 * np.minimum(pairs, 0).sum(axis=1).min() >= -(2**15)
    assert (np.abs(integers * scales - values) <= scales * 0.5001).all()


@pytest.mark.parametrize("rows", [1, 9])
def test_the_real_kernel_is_exact_at_the_top_of_the_range(rows):
    w = np.tile(np.float32([0, 127, 127, 0, 64, 63, 127, -127])[:, None], (8, 32))
    text = "g (float[n, 64] x) => (float[n, 32] y) { y = MatMul(x, w) }"
    path = convert("balanced", save("g.onnx", text, w=w), rotation=0)
    x = np.ones((rows, 64), np.float32)
    np.testing.assert_allclose(infer(path, x=x), x @ w, rtol=1e-5)
