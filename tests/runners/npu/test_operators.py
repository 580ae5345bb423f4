"""ONNX operators on the emulator, against ONNX Runtime."""

import numpy as np
import pytest

from backbench.backends.npu.audit import Auditor
from npu_oracle import COMPILES_KERNELS
from npu_programs import compiled, everything, in_float, sqnr_db
from small_models import normal, save

pytestmark = COMPILES_KERNELS

X = {"x": normal(2, 6, 9, 8, seed=7)}
CONSTANTS = {
    "w": normal(4, 6, 3, 2, seed=1),
    "w_grouped": normal(4, 3, 3, 3, seed=2),
    "w_depthwise": normal(6, 1, 3, 3, seed=3),
    "w_up": normal(6, 2, 3, 4, seed=4),
    "w_1d": normal(5, 6, 3, seed=4),
    "w_3d": normal(2, 1, 2, 3, 2, seed=4),
    "b4": normal(4, seed=5),
    "m": normal(8, 5, seed=6),
    "m_batched": normal(6, 8, 5, seed=6),
    "m_left": normal(3, 9, seed=6),
    "m_wide": normal(4, 432, seed=6),
    "v8": normal(8, seed=8),
    "c6": 1 + normal(6, seed=9, scale=0.2),
    "slopes": normal(6, 1, 1, seed=10),
    **{name: np.array(n, np.float32) for name, n in {"two": 2, "three": 3, "half": 0.5}.items()},
    "doubled": np.float32([1, 1, 2, 1.5]),
    "none": np.float32([]),
    "sizes": np.array([2, 6, 4, 13]),
    "pads": np.array([0, 0, 1, 2, 0, 0, 2, 1]),
    "as_1d": np.array([0, 0, -1]),
    **{name: np.array([n]) for name, n in {"i0": 0, "i1": 1, "i3": 3, "last": -1}.items()},
}
POSITIVE = "a = Abs(x) p = Add(a, half)"
BODIES = [
    "y = Conv<pads = [1, 0, 2, 1], strides = [2, 3], dilations = [2, 1]>(x, w, b4)",
    'y = Conv<auto_pad = "SAME_UPPER", strides = [2, 2], group = 2>(x, w_grouped)',
    'y = Conv<auto_pad = "SAME_LOWER", strides = [2, 2], group = 6>(x, w_depthwise, c6)',
    "a = Reshape(x, as_1d) y = Conv(a, w_1d)",
    "a = Unsqueeze(x, i1) y = Conv<strides = [1, 2, 1]>(a, w_3d)",
    "y = Conv(x, x)",
    "y = ConvTranspose<strides = [2, 3], pads = [1, 0, 0, 4], output_padding = [1, 2]>(x, w_up)",
    "y = ConvTranspose<strides = [2, 2], group = 2, dilations = [2, 1]>(x, w_up, b4)",
    'y = ConvTranspose<strides = [2, 2], auto_pad = "SAME_UPPER">(x, w_up)',
    "y = ConvTranspose<strides = [2, 2], output_shape = [18, 17]>(x, w_up)",
    *(f"y = MatMul({pair})" for pair in ("x, m", "x, m_batched", "m_left, x", "x, v8")),
    "t = Transpose<perm = [0, 1, 3, 2]>(x) y = MatMul(x, t)",
    "t = Transpose<perm = [0, 1, 3, 2]>(x) y = MatMul(v8, t)",
    "a = Flatten(x) y = Gemm<transB = 1, alpha = -0.5, beta = 2.0>(a, m_wide, b4)",
    "a = Flatten(x) t = Transpose(a) y = Gemm<transA = 1, transB = 1>(t, m_wide)",
    "a = Flatten(x) y = Gemm<transB = 1>(m_wide, a, two)",
    *(f"y = {op}(x, slopes)" for op in ("Add", "Sub", "Mul", "Div", "Max", "Min", "PRelu", "Sum")),
    *(f"y = {op}(x)" for op in ("Relu", "Abs", "Neg", "Sigmoid", "Tanh", "Erf", "Exp", "Sin")),
    *(f"y = {op}(x)" for op in ("HardSwish", "LeakyRelu", "Softplus", "Softmax", "Identity")),
    *(f"{POSITIVE} y = {op}(p)" for op in ("Sqrt", "Log", "Reciprocal")),
    f"{POSITIVE} y = Div(x, p)",
    *("y = Pow(x, two)", "y = Pow(x, three)", "y = Clip(x, half, two)", "y = Softmax<axis = 1>(x)"),
    *(f"y = Reduce{op}<axes = [1, -1]>(x)" for op in ("Mean", "L1", "L2", "SumSquare", "Max")),
    "y = ReduceSum<keepdims = 0>(x, last)",
    f"{POSITIVE} y = ReduceMean<keepdims = 0>(p)",
    *("y = GlobalAveragePool(x)", "y = GlobalMaxPool(x)"),
    *(
        f"y = {op}kernel_shape = [3, 2], strides = [2, 3], pads = [1, 1, 1, 0], ceil_mode = 1>(x)"
        for op in ("MaxPool<", "AveragePool<", "AveragePool<count_include_pad = 1, ")
    ),
    'y = AveragePool<kernel_shape = [2, 3], auto_pad = "SAME_UPPER">(x)',
    "y = LayerNormalization(x, v8, v8)",
    "y = LayerNormalization<axis = 2>(x, v8)",
    "y = InstanceNormalization(x, c6, c6)",
    "y = BatchNormalization(x, c6, c6, c6, c6)",
    *(f'y = Resize<mode = "{mode}">(x, , doubled)' for mode in ("nearest", "linear", "cubic")),
    'y = Resize<mode = "linear", coordinate_transformation_mode = "align_corners">(x, , , sizes)',
    "a = Mul(x, three) y = Concat<axis = 1>(x, a)",
    "a, b = Split<axis = 1>(x) y = Sub(a, b)",
    *("y = Slice(x, i1, i3, last)", "y = Gather<axis = 2>(x, i3)", "y = Pad(x, pads, half)"),
    "s = Shape(x) f = Cast<to = 1>(s) n = Gather(f, last) r = Sqrt(n) y = Div(x, r)",
]


def model(body, opset=17):
    used = {name: value for name, value in CONSTANTS.items() if name in body}
    return save("m.onnx", f"m (float[2, 6, 9, 8] x) => (float[] y) {{ {body} }}", opset, **used)


@pytest.mark.parametrize("body", BODIES)
def test_an_operator_runs_on_integers_and_is_close(body):
    path = model(body)
    want = in_float(path, X)["y"]
    for document, low_db, high_db in (
        (everything("dual-int16"), 64, np.inf),
        (everything("int8"), 21, 75),
        (everything("int8", activation={"per_channel": True, "asymmetric": True}), 21, 75),
    ):
        program, _ = compiled(path, document, [X])
        assert {step.unit for step in program.steps.values()} <= {"integer", "exact"}
        assert low_db < sqnr_db(program.run(X)["y"], want) <= (high_db if want.ndim else np.inf)
    assert Auditor(program).run(X).nodes[-1].accumulated_sqnr_db > 21


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (11, "y = Softmax<axis = 2>(x)"),
        (11, 'y = Resize<mode = "linear">(x, none, doubled)'),
        (11, 'y = Resize<mode = "linear">(x, none, none, sizes)'),
        (9, 'y = Upsample<mode = "linear">(x, doubled)'),
        (9, "y = Clip<min = 0.0, max = 1.0>(x)"),
        (18, "y = ReduceMean(x, last)"),
        (20, "y = Gelu(x)"),
        (21, "y = GroupNormalization<num_groups = 2>(x, c6, c6)"),
        (23, "y = RMSNormalization(x, v8)"),
    ],
)
def test_operators_of_other_opsets_run_on_integers(opset, body):
    path = model(body, opset)
    program, _ = compiled(path, everything("dual-int16"), [X])
    assert [step.unit for step in program.steps.values()] == ["integer"]
    assert sqnr_db(program.run(X)["y"], in_float(path, X)["y"]) > 64


@pytest.mark.parametrize(
    ("body", "in_float_nodes"),
    [
        ("a = Mul(x, two) b = CumSum(a, last) y = Add(b, x)", ["/b"]),
        (
            "a = Relu(x) s = ReduceSum<keepdims = 0>(a, i0) y = Scan(s, a) <num_scan_inputs = 1, "
            "body = b (float[] p, float[] q) => (float[] r) { r = Add(p, q) }>",
            ["/y"],
        ),
        ("c = Greater(x, three) y = Where(c, two, x)", ["/c"]),
        ("v, i = TopK(x, i3) y = GatherElements<axis = -1>(x, i)", ["/v"]),
        ("a = Relu(x) q = SplitToSequence(a) y = ConcatFromSequence<axis = 0>(q)", ["/q", "/y"]),
        (
            "a = Relu(x) s = ReduceSum<keepdims = 0>(a) c = Greater(s, two) y = If(c) <"
            "then_branch = t () => (float[] p) { p = Neg(a) }, "
            "else_branch = e () => (float[] n) { n = Abs(a) }>",
            ["/c", "/y"],
        ),
    ],
)
def test_any_other_operator_runs_in_float_and_is_listed(body, in_float_nodes):
    path = model(body)
    program, _ = compiled(path, everything("int16"), [X])
    assert sqnr_db(program.run(X)["y"], in_float(path, X)["y"]) > 64
    assert [n.node for n in Auditor(program).run(X).nodes if n.unit == "fallback"] == in_float_nodes


def test_a_product_of_two_activations_is_16_by_8_under_int16():
    path = model("t = Transpose<perm = [0, 1, 3, 2]>(x) y = MatMul(x, t)")
    program, _ = compiled(path, everything("int16"), [X])
    assert Auditor(program).run(X).nodes[-1].input_types == ["int16", "int8"]
