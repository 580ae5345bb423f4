"""Converted packages, reloaded from disk and evaluated, against ONNX Runtime."""

from pathlib import Path

import numpy as np
import onnxruntime as ort
import pytest

import small_models
from backbench.backends.coreml import packages
from backbench.models import builtin
from backbench.scenario.cases import Recipe
from marks import variants
from small_models import normal

pytest.importorskip("onnx2coreml")

from backbench.backends.coreml import interface, reader
from backbench.backends.coreml.convert.service import CoreMlService
from mil_evaluator import evaluate, read_program

pytestmark = pytest.mark.runtime

SQNR_DB = {"fp32": (90, np.inf), "fp16": (35, 80), "int8-weights": (25, 55)}


def convert(path, inputs, precision="fp32", **settings):
    kind = packages.Package.of(precision, Recipe(settings))
    shapes, package = {name: list(np.shape(v)) for name, v in inputs.items()}, Path("m.mlpackage")
    CoreMlService().convert(Path(path), package, shapes, precision, kind.bits, kind.block_size)
    return package


def both(path, inputs, precision="fp32", **settings):
    """Return each output from the package and from ONNX Runtime."""
    package, session = convert(path, inputs, precision, **settings), ort.InferenceSession(path)
    names = reader.read(package).onnx_tensors
    feed = {
        names[name][0]: np.atleast_1d(v).astype(np.float32 if v.dtype.kind == "f" else np.int32)
        for name, v in inputs.items()
    }
    got = evaluate(read_program(package), feed)
    return [
        (got[names[output.name][0]], np.atleast_1d(want))
        for output, want in zip(session.get_outputs(), session.run(None, inputs), strict=True)
    ]


@pytest.mark.parametrize(
    ("source", "dims", "precision"),
    variants(
        [(*model, precision) for model in small_models.WORKLOADS.items() for precision in SQNR_DB],
        lambda source, _, precision: precision == "fp16" or source.endswith("vocab=99"),
    ),
)
def test_every_builtin_model_matches_onnx_runtime(plan, source, dims, precision):
    inputs = plan(f"model = '{source}'", dims=dims).groups[0].cases[0].samples[0].tensors()
    builtin.build(source).save(Path("m.onnx"))
    ((got, want),) = both("m.onnx", inputs, precision)
    assert got.shape == want.shape
    assert SQNR_DB[precision][0] < small_models.sqnr_db(got, want) < SQNR_DB[precision][1]
    kinds = list(interface.deciding(reader.read(Path("m.mlpackage")).program).values())
    assert kinds.count(precision) > 0.8 * len(kinds)


@pytest.mark.parametrize(
    ("precision", "settings", "opset", "stored", "least_db", "most_db"),
    [
        ("int8-weights", {"block_size": 32}, "CoreML8", "int8", 43, 50),
        ("int4-weights", {}, "CoreML8", "int4", 18, 24),
        ("compressed-weights", {}, "CoreML7", "palette6", 29, 35),
        ("compressed-weights", {"bits": 4}, "CoreML7", "palette4", 18, 23),
        # The best table for normal weights keeps 9.3, 20.2, 31.9 and 43.9 dB. A small group's fits
        # its few weights better.
        ("palette2-weights", {}, "CoreML8", "palette2", 8, 11),
        ("palette4-weights", {}, "CoreML8", "palette4", 19, 23),
        ("palette6-weights", {}, "CoreML8", "palette6", 31, 37),
        ("palette8-weights", {}, "CoreML7", "palette8", 42, 49),
    ],
)
def test_each_compression_loses_what_its_bits_imply(
    precision, settings, opset, stored, least_db, most_db
):
    text = "m (float[8, 128] x) => (float[8, 96] y) { a = MatMul(x, w)\n y = Add(a, b) }"
    path = small_models.save("m.onnx", text, w=normal(128, 96, seed=1), b=normal(96))
    ((got, want),) = both(path, {"x": normal(8, 128)}, precision, **settings)
    assert least_db < small_models.sqnr_db(got, want) < most_db
    program = reader.read(Path("m.mlpackage")).program
    named = packages.PALETTE if packages.has_palettes(precision) else precision
    assert (interface.commonest_precision(program), program.opset) == (named, opset)
    assert interface.stored_weights(Path("m.mlpackage")) == stored


def test_a_palette_serves_16_channels_or_else_a_whole_tensor_and_never_a_bias():
    text = """m (float[1, 32] x) => (float[1, 2051] y) {
        a = MatMul(x, even)\n r = Relu(a)\n c = MatMul(r, narrow)\n s = Relu(c)
        d = MatMul(s, odd)\n y = Add(d, b) }"""
    weights = {"even": normal(32, 96), "narrow": normal(96, 2), "odd": normal(2, 2051)}
    path = small_models.save("m.onnx", text, **weights, b=normal(2051))
    program = read_program(convert(path, {"x": normal(1, 32)}, "palette2-weights"))
    tables = {op.outputs[0].shape: op.lut.shape for op in program.operations if "lut" in op.op_type}
    assert tables == {(32, 96): (1, 6, 4, 1), (2051, 2): (1, 1, 4, 1)}


def ints(*values):
    return np.array(values, np.int64)


IMAGE = normal(1, 2, 3, 5)
FLOOR = 'nearest_mode = "floor", coordinate_transformation_mode = "asymmetric"'
CORNERS = 'mode = "linear", coordinate_transformation_mode = "align_corners"'


@pytest.mark.parametrize(
    ("body", "x", "weights"),
    [
        ("y = Div(x, w)", ints(7, -7, 7, -7, 0), {"w": ints(2, 2, -2, -2, 3)}),
        ("y = Mod(x, w)", ints(7, -7, 7, -7), {"w": ints(3, 3, -3, -3)}),
        ("y = Mod<fmod = 1>(x, w)", normal(8, scale=9), {"w": normal(8, seed=1)}),
        ("y = Reciprocal(x)", normal(8, scale=1e-4), {}),
        ("y = LogSoftmax(x)", normal(2, 8, scale=200), {}),
        ('y = Gelu<approximate = "tanh">(x)', normal(64, scale=2), {}),
        ("low = ReduceMean<keepdims = 0>(x)\n y = Clip(x, low)", normal(8), {}),
        ("s = Sum(x, w, x)\n y = Mean(s, w)", normal(8), {"w": normal(8, seed=1)}),
        ("y = CumSum<reverse = 1>(x, w)", normal(3, 4), {"w": np.array(1)}),
        ("a, b, y = Split<num_outputs = 3>(x)", normal(7), {}),
        ("y = Expand(x, w)", normal(3, 1), {"w": ints(2, 1, 4)}),
        ('y = Pad<mode = "wrap">(x, w, "", axes)', IMAGE, {"w": ints(1, 2), "axes": ints(-1)}),
        ('y = Pad<mode = "reflect">(x, w)', IMAGE, {"w": ints(0, 0, 1, 2, 0, 0, 1, 0)}),
        ("y = Pad(x, w)", IMAGE, {"w": ints(0, 1, -1, 0, 0, 0, 2, -2)}),
        (f'y = Resize<{FLOOR}>(x, "", w)', IMAGE, {"w": np.float32([1, 1, 2, 3])}),
        ('y = Resize(x, "", w)', IMAGE, {"w": np.float32([1, 2, 1.5, 0.7])}),
        ('y = Resize<mode = "linear">(x, "", "", w)', IMAGE, {"w": ints(1, 2, 7, 4)}),
        (f'y = Resize<{CORNERS}>(x, "", "", w)', IMAGE, {"w": ints(1, 2, 7, 4)}),
        ("y = Trilu<upper = 0>(x, w)", normal(4, 4), {"w": np.array(1)}),
        ('y = Einsum<equation = "bij, kj -> bik">(x, w)', normal(2, 3, 4), {"w": normal(5, 4)}),
        ("y = Mish(x)", normal(8), {}),
        ("at = ArgMax(x)\n back = Neg(at)\n y = Gather(x, back)", np.float32([1, 5, 2]), {}),
    ],
)
def test_operators_that_the_converter_lacks_or_gets_wrong_are_lowered(body, x, weights):
    kind = "float" if x.dtype.kind == "f" else "int64"
    text = f"m ({kind}{list(x.shape)} x) => ({kind}[] y) {{ {body} }}"
    ((got, want),) = both(small_models.save("m.onnx", text, 20, **weights), {"x": x})
    assert got.shape == want.shape
    np.testing.assert_allclose(got, want, rtol=2e-5, atol=2e-6)


def test_scalars_booleans_and_names_that_core_ml_refuses_are_adapted():
    text = """m (float "in/put:0", bool[3] state) => (float sum, bool[3] "9 flags") {
        kept = Cast<to = 1>(state)
        scaled = Mul(kept, "in/put:0")
        sum = ReduceSum<keepdims = 0>(scaled)
        "9 flags" = Not(state)
    }"""
    inputs = {"in/put:0": np.array(1.5, np.float32), "state": np.array([True, False, True])}
    (total, _), (flags, _) = both(small_models.save("m.onnx", text), inputs)
    assert (total.tolist(), flags.tolist()) == ([3.0], [0, 1, 0])


def test_a_masks_huge_constant_stays_finite_in_fp16():
    text = "m (float[2048] x) => (float[2048] y) { a = Relu(x)\n b = Mul(a, w)\n y = Softmax(b) }"
    path = small_models.save("m.onnx", text, w=np.full(2048, -3e38, np.float32))
    ((got, want),) = both(path, {"x": np.float32(normal(2048) > 0)}, "fp16")
    np.testing.assert_allclose(got, want, atol=1e-5)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("y = Det(x)", r"Det \(node '/y'\)"),
        ("y = MaxPool<kernel_shape = [2, 2], dilations = [2, 2]>(x)", "MaxPool.*'/y'.*dilations"),
        ('y = Resize<mode = "cubic">(x, "", w)', "'/y'.*Resize.*cubic"),
    ],
)
def test_what_cannot_be_converted_is_named(body, words):
    text = f"m (float[1, 1, 4, 4] x) => (float[] y) {{ {body} }}"
    path = small_models.save("m.onnx", text, w=np.float32([1, 1, 2, 2]))
    with pytest.raises(Exception, match=words):
        convert(path, {"x": normal(1, 1, 4, 4)})
