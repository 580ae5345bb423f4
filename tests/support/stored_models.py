"""Small models that are already quantized or in 16 bits, each with its meaning in float64."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from small_models import normal

ROWS, SIZE, BLOCK = 8, 64, 32
_RNG = np.random.default_rng(5)
INT8 = _RNG.integers(-127, 128, (SIZE, SIZE), dtype=np.int8)
INT4 = _RNG.integers(-8, 8, (SIZE, SIZE), dtype=np.int8)
SCALES = _RNG.uniform(1e-3, 2e-3, SIZE).astype(np.float32)
BLOCK_SCALES = _RNG.uniform(0.01, 0.02, (SIZE // BLOCK, SIZE)).astype(np.float32)
FLOAT = normal(SIZE, SIZE, seed=6, scale=0.125)
HALF = FLOAT.astype(np.float16)
STEP = np.float32(2**-5)
FROM_INT8 = INT8 * SCALES.astype(np.float64)
FROM_INT4 = INT4 * np.repeat(BLOCK_SCALES.astype(np.float64), BLOCK, axis=0)
_DEQUANTIZE = "w = DequantizeLinear<axis = 1>(q, s)"
_PRODUCT = "y = MatMul(x, w)"


@dataclass(frozen=True)
class Stored:
    label: str
    weights: str
    body: str
    tensors: dict
    truth: Callable[[np.ndarray], np.ndarray] | None = None
    element: str = "float"
    functions: str = ""

    def proto(self):
        opsets = '["": 21, "com.microsoft": 1, "local": 1]'
        kind = f"{self.element}[{ROWS}, {SIZE}]"
        functions = self.functions and f'<domain: "local", opset_import: ["": 21]>{self.functions}'
        model = onnx.parser.parse_model(
            f"<ir_version: 10, opset_import: {opsets}>\n"
            f"m ({kind} x) => ({kind} y) {{ {self.body} }}\n{functions}"
        )
        tensors = {k: numpy_helper.from_array(np.asarray(v), k) for k, v in self.tensors.items()}
        for node in model.graph.node:
            if node.op_type == "Constant" and node.output[0] in tensors:
                node.attribute[0].t.CopyFrom(tensors.pop(node.output[0]))
        model.graph.initializer.extend(tensors.values())
        return model

    def save(self, path="stored.onnx"):
        onnx.save(self.proto(), path)
        return Path(path)


def typed(values, element):
    return values.astype(helper.tensor_dtype_to_np_dtype(element))


def times(matrix):
    return lambda x: x.astype(np.float64) @ matrix.astype(np.float64)


def _int8(body, functions="", **tensors):
    tensors = {"q": INT8, "s": SCALES} | tensors
    return Stored("int8-weights", "int8", body, tensors, times(FROM_INT8), functions=functions)


def _n_bits(level):
    nibbles = (INT4.T + 8).astype(np.uint8).reshape(SIZE, -1, BLOCK)
    tensors = {"q": nibbles[..., ::2] | nibbles[..., 1::2] << 4, "s": BLOCK_SCALES.T.ravel()}
    sizes = f"K = {SIZE}, N = {SIZE}, bits = 4, block_size = {BLOCK}, accuracy_level = {level}"
    body = f"y = com.microsoft.MatMulNBits<{sizes}>(x, q, s)"
    return Stored("int4-weights", "int4", body, tensors, times(FROM_INT4))


def _dynamically(x):
    low, high = min(x.min(), 0), max(x.max(), 0)
    scale = (high - low) / np.float32(255)
    zero = np.rint(-low / scale)
    return (np.clip(np.rint(x / scale) + zero, 0, 255) - zero) * np.float64(scale) @ FROM_INT8


def _rounded(values):
    return np.clip(np.rint(values / np.float64(STEP)), -128, 127) * np.float64(STEP)


_BRANCH = f"g () => (float[{ROWS}, {SIZE}] r) {{ {_DEQUANTIZE}\n r = MatMul(x, w) }}"
_BF16, _FP8 = typed(FLOAT, TensorProto.BFLOAT16), typed(FLOAT * 64, TensorProto.FLOAT8E4M3FN)
_STATIC = {"q": INT8, "s": SCALES, "step": STEP, "mid": np.uint8(128), "z": np.zeros(SIZE, "i1")}
_MASK = np.tril(np.ones((SIZE, SIZE), np.uint8))

MODELS = {
    "per-axis": _int8(f"{_DEQUANTIZE}\n{_PRODUCT}"),
    "uint8": _int8(
        f"w = DequantizeLinear<axis = 1>(q, s, z)\n{_PRODUCT}",
        q=(INT8.astype(int) + 128).astype(np.uint8),
        z=np.full(SIZE, 128, np.uint8),
    ),
    "constant-node": _int8(f"q = Constant<value = int8 {{0}}>()\n{_DEQUANTIZE}\n{_PRODUCT}"),
    "transposed": _int8(
        f"t = DequantizeLinear<axis = 0>(q, s)\nw = Transpose(t)\n{_PRODUCT}", q=INT8.T
    ),
    "branch": _int8(f"y = If<then_branch = {_BRANCH}, else_branch = {_BRANCH}>(on)", on=True),
    "function": _int8(
        "y = local.Linear(x, q, s)", f"Linear (x, q, s) => (y) {{ {_DEQUANTIZE}\n{_PRODUCT} }}"
    ),
    "cast-mul": _int8(f"f = Cast<to = 1>(q)\nw = Mul(f, s)\n{_PRODUCT}"),
    "scaled-after": _int8("f = Cast<to = 1>(q)\np = MatMul(x, f)\ny = Mul(p, s)"),
    "rounded-in-the-graph": _int8(
        f"r = QuantizeLinear(f, s, z)\nw = DequantizeLinear(r, s, z)\n{_PRODUCT}",
        f=FROM_INT8.astype(np.float32),
        z=np.zeros(SIZE, np.int8),
    ),
    "int4-blocks": Stored(
        "int4-weights",
        "int4",
        f"w = DequantizeLinear<axis = 0, block_size = {BLOCK}>(q, s)\n{_PRODUCT}",
        {"q": typed(INT4, TensorProto.INT4), "s": BLOCK_SCALES},
        times(FROM_INT4),
    ),
    "n-bits": _n_bits(0),
    "n-bits-in-int8": _n_bits(4),
    "int16": Stored(
        "compressed-weights",
        "int16",
        f"{_DEQUANTIZE}\n{_PRODUCT}",
        {"q": INT8.astype(np.int16), "s": SCALES},
        times(FROM_INT8),
    ),
    "fp8": Stored(
        "compressed-weights",
        "fp8",
        f"{_DEQUANTIZE}\n{_PRODUCT}",
        {"q": _FP8, "s": SCALES},
        times(_FP8.astype(np.float64) * SCALES),
    ),
    "dynamic": Stored(
        "int8-dynamic",
        "int8",
        "a, scale, zero = DynamicQuantizeLinear(x)\np = MatMulInteger(a, q, zero)\n"
        "f = Cast<to = 1>(p)\nboth = Mul(scale, s)\ny = Mul(f, both)",
        {"q": INT8, "s": SCALES},
        _dynamically,
    ),
    "dynamic-convolution": Stored(
        "int8-dynamic",
        "int8",
        "i = Unsqueeze(x, axes)\na, scale, zero = DynamicQuantizeLinear(i)\n"
        "o = ConvInteger(a, q, zero)\np = Squeeze(o, axes)\n"
        "f = Cast<to = 1>(p)\nboth = Mul(scale, s)\ny = Mul(f, both)",
        {"q": INT8.T[..., None, None], "s": SCALES, "axes": np.array([2, 3])},
        _dynamically,
    ),
    "dynamic-fused": Stored(
        "int8-dynamic",
        "int8",
        "y = com.microsoft.DynamicQuantizeMatMul(x, q, s)",
        {"q": INT8, "s": SCALES},
        _dynamically,
    ),
    "qdq": Stored(
        "int8",
        "int8",
        "a = QuantizeLinear(x, step, mid)\nb = DequantizeLinear(a, step, mid)\n"
        "w = DequantizeLinear<axis = 1>(q, s, z)\ny = MatMul(b, w)",
        _STATIC,
        lambda x: _rounded(x) @ FROM_INT8,
    ),
    "q-operator": Stored(
        "int8",
        "int8",
        "a = QuantizeLinear(x, step, mid)\np = QLinearMatMul(a, step, mid, q, s, z, step, mid)\n"
        "y = DequantizeLinear(p, step, mid)",
        _STATIC,
        lambda x: _rounded(_rounded(x) @ FROM_INT8),
    ),
    "q-operator-signed": Stored(
        "int8",
        "int8",
        "a = QuantizeLinear(x, step, mid)\np = QLinearMatMul(a, step, mid, q, s, z, step, mid)\n"
        "y = DequantizeLinear(p, step, mid)",
        _STATIC | {"mid": np.int8(0)},
        lambda x: _rounded(_rounded(x) @ FROM_INT8),
    ),
    "q-operator-convolution": Stored(
        "int8",
        "int8",
        "i = Unsqueeze(x, axes)\na = QuantizeLinear(i, step, mid)\n"
        "p = QLinearConv(a, step, mid, q, s, z, step, mid)\n"
        "o = DequantizeLinear(p, step, mid)\ny = Squeeze(o, axes)",
        _STATIC | {"q": INT8.T[..., None, None], "axes": np.array([2, 3])},
        lambda x: _rounded(_rounded(x) @ FROM_INT8),
    ),
    "fp16-behind-a-cast": Stored(
        "fp16-weights", "fp16", f"w = Cast<to = 1>(h)\n{_PRODUCT}", {"h": HALF}, times(HALF)
    ),
    "fp16-graph": Stored("fp16", "fp16", _PRODUCT, {"w": HALF}, times(HALF), element="float16"),
    "bf16-graph": Stored(
        "bf16",
        "bf16",
        "h = Cast<to = 16>(x)\np = MatMul(h, w)\ny = Cast<to = 1>(p)",
        {"w": _BF16},
        times(_BF16),
    ),
    "mask": Stored(
        "fp32",
        "fp32",
        "m = Cast<to = 1>(mask)\np = MatMul(x, m)\ny = MatMul(p, w)",
        {"mask": _MASK, "w": FLOAT},
    ),
    "index-table": Stored(
        "fp32",
        "fp32",
        "at = ArgMax<axis = 1, keepdims = 0>(x)\nsmall = Gather(table, at)\n"
        "i = Cast<to = 7>(small)\np = MatMul(x, w)\ny = GatherElements<axis = 1>(p, i)",
        {"table": np.abs(INT8) // 2, "w": FLOAT},
    ),
    "quantized-bias": Stored(
        "fp32",
        "fp32",
        "b = DequantizeLinear(q, step)\np = MatMul(x, w)\ny = Add(p, b)",
        {"q": INT8[0], "step": STEP, "w": FLOAT},
    ),
}
