"""Models whose arithmetic is in loops, branches and functions, or that have next to none."""

from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from small_models import normal

PRODUCT = 8 * 32 * 32
"""The multiply-accumulates of one product of `x` and a weight."""
_WEIGHTS = {
    "w": normal(32, 32, seed=1, scale=0.18),
    "v": normal(32, 32, seed=2, scale=0.18),
    "table": normal(50, 32, seed=3),
    "recurrent": normal(1, 128, 32, seed=4, scale=0.1),
    "half": np.float32(0.5),
    "yes": np.bool_(True),
    "zero": np.int64(0),
    "one": np.int64(1),
    "five": np.int64(5),
    "axes": np.int64([1]),
}
_X_TO_Y = "(float[8, 32] x) => (float[8, 32] y)"
_STEP = """body = step (int64 i, bool go, float[8, 32] h) => (bool again, float[8, 32] next) {
    again = Identity(go)
    product = MatMul(h, v)
    next = Tanh(product)
}"""
_BRANCHES = """then_branch = a () => (float[8, 32] once) { once = MatMul(z, v) },
    else_branch = b () => (float[8, 32] thrice) {
        p = MatMul(z, v)
        q = MatMul(p, v)
        thrice = MatMul(q, v)
    }"""

NESTED = {
    "loop": (f"{_X_TO_Y} {{ z = MatMul(x, w) y = Loop<{_STEP}>(five, yes, z) }}", 6),
    "loop over an axis": (
        f"""{_X_TO_Y} {{
            z = MatMul(x, w)
            sizes = Shape(x)
            rows = Gather(sizes, zero)
            y = Loop<{_STEP}>(rows, yes, z)
        }}""",
        9,
    ),
    "loop with a counter": (
        f"""{_X_TO_Y} {{
            z = MatMul(x, w)
            most = Constant<value = int64 {{9223372036854775807}}>()
            total, y = Loop<body = step (int64 i, bool go, int64 n, float[8, 32] h)
                    => (bool again, int64 m, float[8, 32] next) {{
                m = Add(n, one)
                again = Less(m, five)
                next = MatMul(h, v)
            }}>(most, yes, zero, z)
        }}""",
        6,
    ),
    "loop in a loop": (
        f"""{_X_TO_Y} {{
            z = MatMul(x, w)
            y = Loop<body = outer (int64 j, bool on, float[8, 32] g)
                    => (bool more, float[8, 32] k) {{
                more = Identity(on)
                k = Loop<{_STEP}>(five, yes, g)
            }}>(five, yes, z)
        }}""",
        26,
    ),
    "loop that collects": (
        """(float[8, 32] x) => (float[5, 8, 32] y) {
            last, every = Loop<body = step (int64 i, bool go, float[8, 32] h)
                    => (bool again, float[8, 32] next, float[8, 32] kept) {
                again = Identity(go)
                next = MatMul(h, v)
                kept = Relu(next)
            }>(five, yes, x)
            y = MatMul(every, w)
        }""",
        10,
    ),
    "scan": (
        f"""{_X_TO_Y} {{
            z = MatMul(x, w)
            y = Scan<num_scan_inputs = 1, body = step (float[8, 32] h, float[32] row)
                    => (float[8, 32] next) {{
                product = MatMul(h, v)
                next = Add(product, row)
            }}>(z, x)
        }}""",
        9,
    ),
    "constant branch": (
        f"{_X_TO_Y} {{ z = MatMul(x, w) no = Not(yes) y = If<{_BRANCHES}>(no) }}",
        4,
    ),
    "function": (
        f"""{_X_TO_Y} {{ z = local.Dense<slope = 0.1>(x, w) y = local.Dense<slope = 0.2>(z, v) }}
        <domain: "local", opset_import: ["": 17]>
        Dense<slope>(a, weight) => (b) {{
            gain = Constant<value = float {{1.5}}>()
            product = MatMul(a, weight)
            scaled = Mul(product, gain)
            b = LeakyRelu<alpha: float = @slope>(scaled)
        }}""",
        2,
    ),
}
"""Each model's text, and the number of products that it computes in a call."""

STEERED = {
    "branch": f"""{_X_TO_Y} {{
        z = MatMul(x, w)
        peak = ReduceMax<keepdims = 0>(x)
        is_low = Less(peak, half)
        y = If<{_BRANCHES}>(is_low)
    }}""",
    "loop": f"""{_X_TO_Y} {{
        z = MatMul(x, w)
        y = Loop<body = step (int64 i, bool go, float[8, 32] h)
                => (bool again, float[8, 32] next) {{
            product = MatMul(h, v)
            next = Mul(product, half)
            peak = ReduceMax<keepdims = 0>(next)
            again = Greater(peak, half)
        }}>(five, yes, z)
    }}""",
}
"""Models in which the data decides how much work there is."""

LIGHT = {
    "branches": """(float[8, 32] x, bool flag) => (float[8, 32] y) {
        y = If<then_branch = a () => (float[8, 32] p) { p = MatMul(x, w) },
               else_branch = b () => (float[8, 32] q) { q = MatMul(x, v) }>(flag)
    }""",
    "masks": """(float[8, 32] x, bool[8, 32] a, bool[8, 32] b) => (float[8, 32] y) {
        c = Not(a)
        d = Xor(c, b)
        y = Where(d, x, half)
    }""",
    "image": """(uint8[8, 32] image) => (float[32, 4] y) {
        turned = Transpose(image)
        left, right = Split<axis = 1>(turned)
        x = Cast<to = 1>(left)
        y = Mul(x, half)
    }""",
    "embedding": "(int64[8] ids) => (float[8, 32] y) { y = Gather(table, ids) }",
    "integers": "(int64[8] a) => (bool[8] y) { b = Add(a, five) y = Less(one, b) }",
    "argmax": "(float[8, 32] x) => (int64[8, 1] y) { y = ArgMax<axis = 1>(x) }",
    "einsum": f'{_X_TO_Y} {{ y = Einsum<equation = "...i,ij->...j">(x, w) }}',
    "lstm": """(float[8, 32] x) => (float[8, 1, 1, 32] y) {
        steps = Unsqueeze(x, axes)
        y = LSTM<hidden_size = 32>(steps, recurrent, recurrent)
    }""",
}
"""fp32 models in which bytes, flags or indices stand out, or which are one fused operator."""


def save(text, path="nested.onnx"):
    header = '<ir_version: 8, opset_import: ["": 17, "local": 1, "ai.onnx.ml": 3]>'
    model = onnx.parser.parse_model(f"{header}\nm {text}")
    words = set("".join(c if c.isalnum() else " " for c in text).split())
    used = {name: values for name, values in _WEIGHTS.items() if name in words}
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(values), name) for name, values in used.items()
    )
    for node in model.graph.node:
        node.name = f"/{node.output[0]}"
    onnx.save(model, path)
    return Path(path)


def sample(path):
    """Make inputs for a model: normal floats, and ones of any other type."""
    found = {}
    for value in onnx.load(path).graph.input:
        tensor = value.type.tensor_type
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        shape = [dim.dim_value for dim in tensor.shape.dim]
        found[value.name] = normal(*shape) if dtype.kind == "f" else np.ones(shape, dtype)
    return found
