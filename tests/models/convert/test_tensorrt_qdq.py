"""TensorRT's int8, fp8 and bf16 graphs: where they quantize, their types, and their answers."""

import itertools
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import small_models
from backbench.models.convert.service import ConvertService
from backbench_runners.protocol import UnsupportedError
from small_models import normal, sqnr_db

pytestmark = pytest.mark.runtime
NUMBERS = itertools.count()


def new_folder():
    (folder := Path(f"folder{next(NUMBERS)}")).mkdir()
    return folder


def quantized(source, x, precision="int8", kept=(), **settings):
    service, seen, path = ConvertService(), new_folder(), new_folder() / "m.onnx"
    np.savez("x.npz", x=x)
    if settings:
        service.calibrate_fully(source, [Path("x.npz")], [{}], 1, seen, True)
    else:
        service.calibrate(source, [Path("x.npz")], 1, seen, True)
    service.quantize_for_tensorrt(source, path, seen, precision, list(kept), settings)
    onnx.checker.check_model(path, full_check=True)
    return onnx.load(path)


def in_bf16(source, *kept):
    ConvertService().to_whole_bf16(source, path := new_folder() / "m.onnx", kept)
    onnx.checker.check_model(path, full_check=True)
    return onnx.load(path)


def places(model):
    """Name each quantized activation by its reader's result and its place among the inputs."""
    nodes = model.graph.node
    packed = {node.output[0] for node in nodes if node.op_type == "QuantizeLinear"}
    unpacked = {node.output[0] for node in nodes if packed.intersection(node.input)}
    return {
        f"{node.output[0].partition('/')[0]}{at}"
        for node in nodes
        for at, name in enumerate(node.input)
        if name in unpacked
    }


def in_fp32(model):
    graph = onnx.shape_inference.infer_shapes(model).graph
    values = (*graph.value_info, *graph.output)
    wide = {one.name for one in values if one.type.tensor_type.elem_type == onnx.TensorProto.FLOAT}
    return {n.output[0] for n in graph.node if n.op_type not in ("Cast", "Constant")} & wide


def db(model, source, x):
    (got,), (wanted,) = (ReferenceEvaluator(m).run(None, {"x": x}) for m in (model, str(source)))
    assert got.dtype == np.float32
    return sqnr_db(got, wanted)


def resnet():
    """Its first block has a projection on the shortcut, and its second has none."""
    text = """m (float[1, 32, 4, 4] x) => (float[1, 32] y) {
        stem = Conv(x, w0)
        on = Relu(stem)
        top = MaxPool<kernel_shape = [2, 2]>(on)
        a = Conv(top, w1)
        ra = Relu(a)
        b = Conv(ra, w2)
        short = Conv(top, w3)
        first = Add(short, b)
        out = Relu(first)
        c = Conv(out, w4)
        second = Add(c, out)
        last = Relu(second)
        mean = GlobalAveragePool(last)
        flat = Flatten(mean)
        y = Gemm(flat, fc)
    }"""
    filters = {f"w{n}": normal(32, 32, 1, 1, seed=n) / 6 for n in range(5)}
    return small_models.save("m.onnx", text, fc=normal(32, 32), **filters), normal(1, 32, 4, 4)


LAYERS = {"stem0", "a0", "b0", "short0", "c0", "y0"}


@pytest.mark.parametrize(
    ("precision", "kept", "expected", "least_db", "most_db"),
    [
        ("int8", [], LAYERS | {"first0", "second1", "mean0"}, 30, 50),
        ("fp8", [], LAYERS | {"first0", "second1"}, 18, 35),
        ("int8", ["c", "y"], LAYERS - {"c0", "y0"} | {"first0"}, 30, 55),
    ],
)
def test_residuals_and_averages_are_quantized(precision, kept, expected, least_db, most_db):
    source, x = resnet()
    model = quantized(source, x, precision, kept)
    assert (places(model), in_fp32(model)) == (expected, set())
    assert least_db < db(model, source, x) < most_db
    # A tensor that a convolution and an Add both read has one quantizer, and so one scale.
    read = [node.input[0] for node in model.graph.node if node.op_type == "QuantizeLinear"]
    assert len(read) == len(set(read))


def attention(tokens, head):
    text = f"""m (float[{tokens}, 16] x) => (float[{tokens}, {head}] y) {{
        q = MatMul(x, wq)
        k = MatMul(x, wk)
        v = MatMul(x, wv)
        turned = Transpose(k)
        scores = MatMul(q, turned)
        masked = Add(scores, mask)
        shares = Softmax(masked)
        mixed = MatMul(shares, v)
        y = Add(mixed, v)
    }}"""
    mask = np.zeros((tokens, 1), np.float32)
    mask[0] = np.finfo(np.float32).min  # a whole row is masked, as a padded token's can be
    parts = {f"w{part}": normal(16, head, seed=n) / 8 for n, part in enumerate("qkv")}
    return small_models.save("m.onnx", text, mask=mask, **parts), normal(tokens, 16)


@pytest.mark.parametrize(
    ("precision", "tokens", "head", "choices", "is_quantized"),
    [
        ("int8", 8, 16, {}, True),
        ("int8", 8, 16, {"smoothing": 0.7}, True),
        ("int8", 513, 16, {}, False),
        ("int8", 8, 16, {"float_attention": True}, False),
        ("int8", 8, 16, {"kept": ["k"]}, False),
        ("fp8", 8, 16, {}, True),
        ("fp8", 8, 8, {}, False),
    ],
)
def test_attention_is_quantized_where_it_fuses(precision, tokens, head, choices, is_quantized):
    source, x = attention(tokens, head)
    model = quantized(source, x, precision, **choices)
    products = {"scores0", "scores1", "mixed0", "mixed1"}
    assert places(model) - {"q0", "k0", "v0"} == (products if is_quantized else set())
    assert db(model, source, x) > (30 if precision == "int8" else 20)


def test_norms_and_positions_stay_in_fp32():
    text = """m (float[300, 8] x) => (float[300, 8] y)
        <float two = {2}, float tiny = {1e-12}, int64 zero = {0}, int64 one = {1}, int64 n = {300},
         int64[2] column = {300, 1}> {
        h = MatMul(x, w)
        square = Pow(h, two)
        mean = ReduceMean<axes = [1]>(square)
        padded = Add(mean, tiny)
        root = Sqrt(padded)
        normed = Div(h, root)
        steps = Range(zero, n, one)
        position = Cast<to = 1>(steps)
        upright = Reshape(position, column)
        wave = Sin(upright)
        y = Mul(normed, wave)
    }"""
    source, x = small_models.save("m.onnx", text, w=normal(8, 8) * 500), normal(300, 8)
    wide = {"square", "mean", "padded", "root", "normed", "upright", "wave"}
    for model in quantized(source, x), in_bf16(source):
        assert in_fp32(model) == wide
        assert db(model, source, x) > 30


def test_bf16_reaches_all_but_the_float_layers_and_the_branches():
    text = """m (float[4, 8] x) => (float[4, 8] y) <bool yes = {1}> {
        a = MatMul(x, w)
        on = Relu(a)
        b = MatMul(on, w)
        both = Add(a, b)
        chosen = If(yes) <
            then_branch = t () => (float[4, 8] p) { p = Neg(both) },
            else_branch = e () => (float[4, 8] r) { r = Abs(both) }>
        y = Add(chosen, on)
    }"""
    source = small_models.save("m.onnx", text, w=normal(8, 8))
    model = in_bf16(source, "b")
    assert in_fp32(model) == {"b", "chosen"}
    assert 35 < db(model, source, normal(4, 8)) < 60


def test_fp8_is_refused_where_no_layer_has_a_kernel():
    text = "m (float[1, 16, 2, 2] x) => (float[1, 32, 2, 2] y) { y = Conv(x, w) }"
    source = small_models.save("m.onnx", text, w=normal(32, 16, 1, 1))
    with pytest.raises(UnsupportedError, match="over 16 channels"):
        quantized(source, normal(1, 16, 2, 2), "fp8")
