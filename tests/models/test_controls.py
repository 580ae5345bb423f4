import numpy as np
import onnx
import openvino as ov
import pytest
from onnx import helper

import small_models

CONSTANTS = {
    "zero": np.float32(0),
    "one": np.float32(1),
    "hundred": np.float32(100),
    "ones": np.ones(2, "f"),
    "i0": np.array([0]),
    "i1": np.array([1]),
    "i2": np.array([2]),
    "i64": np.array([64]),
    "first": np.int64(0),
    "second": np.int64(1),
    "yes": np.bool_(True),
    "w": small_models.normal(64, 64),
}
BRANCHES = """<then_branch = a () => (float[64] p) { p = Neg(x) },
               else_branch = b () => (float[64] q) { q = Abs(x) }>"""
COUNT = "m = Mul(c, hundred) n = Cast<to = 7>(m)"
# For each model: its inputs besides `float[64] x`, its nodes, and the controls' values.
MODELS = {
    "range": ("float c", "n = Div(hundred, c) y = Range(zero, n, one)", {"c": 1}),
    "range start": ("float c, float d", "y = Range(c, d, one)", {"c": 0, "d": 1}),
    "resize": (
        "float[1, 1, 4, 4] image, float[1] c",
        "s = Concat<axis = 0>(ones, c, c) y = Resize(image, , s)",
        {"c": 1},
    ),
    "scales": ("float[1, 1, 4, 4] image, float[4] c", "y = Resize(image, , c)", {"c": 1}),
    "tile": ("float[1] c", f"{COUNT} y = Tile(x, n)", {"c": 1}),
    "expand": ("float[1] c", f"{COUNT} s = Concat<axis = 0>(n, i64) y = Expand(x, s)", {"c": 1}),
    "top k": ("float[1] c", f"{COUNT} y, i = TopK(x, n)", {"c": 1}),
    "dropped": (
        "float[1] d",
        f"c = Sub(one, d) {COUNT} y = Slice(x, i0, n)",
        {"d": 0},
    ),
    "crop": (
        "float[2] c",
        "d = Gather(c, i0) e = Gather(c, i1) a = Cast<to = 7>(d) b = Cast<to = 7>(e)"
        " y = Slice(x, a, b)",
        {"c": [0, 1]},
    ),
    "threshold": (
        "float c",
        "s = Sigmoid(x) k = Greater(s, c) i = NonZero(k) y = Gather(x, i)",
        {"c": 0.5},
    ),
    "suppression": (
        "float[1, 8, 4] boxes, float[1, 1, 8] scores, float[1] c, float[1] d",
        "i = NonMaxSuppression(boxes, scores, i64, c, d) y = Cast<to = 1>(i)",
        {"c": 0.5, "d": 0.5},
    ),
    "branch": ("float c", f"k = Greater(c, one) y = If(k) {BRANCHES}", {"c": 1}),
    "trips": (
        "float c",
        f"""{COUNT} y = Loop(n, yes, x) <body = b (int64 i, bool go, float[64] v)
            => (bool more, float[64] u) {{ more = Identity(go) u = Tanh(v) }}>""",
        {"c": 1},
    ),
    "in a body": (
        "float[1] c, bool k",
        f"""y = If(k) <then_branch = a () => (float[?] p) {{ {COUNT} p = Tile(x, n) }},
                       else_branch = b () => (float[?] q) {{ q = Tile(x, i2) }}>""",
        {"c": 1},
    ),
    "settings": (
        "float[3] c",
        """noise = Gather(c, first) pace = Slice(c, i1, i2) h = MatMul(x, w) e = Exp(h)
           d = Mul(e, pace) r = Ceil(d) n = ReduceSum<keepdims = 0>(r) t = Range(zero, n, one)
           y = Mul(t, noise)""",
        {"c": 1},
    ),
    "durations": (
        "float[1, 64] c",
        "r = Round(c) n = ReduceSum<keepdims = 0>(r) y = Range(zero, n, one)",
        {"c": 1},
    ),
    "gain": ("float c", "y = Mul(x, c)", {}),
    "data that selects": ("", "k = Greater(x, zero) i = NonZero(k) y = Cast<to = 1>(i)", {}),
    "data that branches": (
        "float[4] c",
        f"s = ReduceSum<keepdims = 0>(c) k = Greater(s, zero) y = If(k) {BRANCHES}",
        {},
    ),
    "a layer's input": (
        "float c",
        "t = Add(x, c) h = MatMul(t, w) n = ReduceSum<keepdims = 0>(h) y = Range(zero, n, one)",
        {},
    ),
    "only its shape": ("float[1] c", "s = Shape(c) y = Tile(x, s)", {}),
}


def save(inputs, nodes):
    inputs = ", ".join(filter(None, ["float[64] x", inputs]))
    used = {name: np.asarray(value) for name, value in CONSTANTS.items() if name in nodes}
    return small_models.save("m.onnx", f"m ({inputs}) => (float[] y) {{ {nodes} }}", **used)


def guesses(planned):
    case = planned.cases[0]
    tensors = case.samples[0].tensors()
    assert len(np.unique(tensors["x"])) == 64
    values = {name: tensors[name].ravel().tolist() for name in case.guessed_inputs}
    return {name: own if len(set(own)) > 1 else own[0] for name, own in values.items()}


@pytest.mark.parametrize("name", MODELS)
def test_a_control_gets_a_neutral_value_and_data_does_not(plan, name):
    inputs, nodes, expected = MODELS[name]
    ov.save_model(ov.Core().read_model(save(inputs, nodes)), "m.xml")
    assert guesses(plan("model = 'm.onnx'\nprecisions = 'fp32'")) == expected
    assert guesses(plan("model = 'm.xml'\nprecisions = 'fp32'")) == expected


def test_each_call_of_a_function_is_followed_apart(plan):
    nodes = "m = own.Double(c) n = Cast<to = 7>(m) t = Tile(x, n) g = own.Double(d) y = Mul(t, g)"
    model = onnx.load(save("float[1] c, float[1] d", nodes))
    body = [helper.make_node("Add", ["x", "x"], ["n"])]
    model.functions.append(
        helper.make_function("own", "Double", ["x"], ["n"], body, model.opset_import)
    )
    model.opset_import.append(helper.make_opsetid("own", 1))
    onnx.save(model, "m.onnx")
    assert guesses(plan("model = 'm.onnx'\nprecisions = 'fp32'")) == {"c": 1}


def test_a_given_fill_is_no_guess(plan):
    save(*MODELS["range"][:2])
    case = plan("model = 'm.onnx'\ninputs.c.fill = 4").cases[0]
    assert (case.guessed_inputs, case.samples[0].tensors()["c"]) == ([], 4)


def test_a_run_names_its_guesses(measure, cli, caplog):
    save("float c, float d", "n = Div(hundred, c) y = Range(d, n, one)")
    model = onnx.load("m.onnx")
    model.graph.input[1].name = model.graph.node[0].input[1] = "rate.1"
    onnx.save(model, "m.onnx")
    (row,) = measure("m.onnx")
    assert (row.guessed_inputs, row.guessed_values) == ("rate.1, d", "rate.1=1, d=0")
    assert 'filled with ones; if that is wrong, set `inputs."rate.1".fill`' in caplog.text
    with np.load(row.outputs_file) as saved:
        assert saved["y"].tolist() == list(range(100))
    assert "# fill = 0  # the default, and a guess" in cli("init", "m.onnx").stdout
