"""Operators that work element by element."""

from collections.abc import Callable

import numpy as np

from backbench_runners.npu.graph import FoldedGraph
from backbench_runners.npu.kernels import elementwise, numbers, tables
from backbench_runners.npu.kernels.numbers import FLOAT, Array, Tensor
from backbench_runners.npu.nodes import Node
from backbench_runners.npu.operators.call import Call, Operator, rest_known

_TABLES = (
    *("Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Celu", "Cos", "Cosh", "Elu", "Erf"),
    *("Exp", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Log", "Mish", "Reciprocal", "Selu"),
    *("Sigmoid", "Sin", "Sinh", "Softplus", "Softsign", "Sqrt", "Swish", "Tan", "Tanh"),
)
_FLOAT_HEADROOM = 256


def _add(call: Call) -> Tensor:
    sign = -1 if call.node.op == "Sub" else 1
    return elementwise.add(call.operand(0), call.operand(1), call.to, sign)


def _multiply(call: Call) -> Tensor:
    return elementwise.multiply(call.operand(0), call.operand(1), call.to)


def _divide(call: Call) -> Tensor:
    if 1 in call.formats:
        inverse = tables.reciprocal(call.operand(1))
    else:
        with np.errstate(divide="ignore", over="ignore"):
            inverse = call.constant(1, lambda: 1 / call.plain(1))
    return elementwise.multiply(call.operand(0), inverse, call.to)


def _table(call: Call) -> Tensor:
    x = call.operand(0)
    if call.node.op == "Pow" and call.plain(1) == 2:
        return elementwise.multiply(x, x, call.to)
    to = numbers.symmetric(32, _FLOAT_HEADROOM * call.peak) if call.to is FLOAT else call.to

    def function(grid: Array) -> Array:
        return call.on_cpu(grid)[0].reshape(-1)

    table = call.keep(
        "table", (x.format.key, to.key), lambda: tables.of_function(function, x.format, to)
    )
    return tables.look_up(x, table, to)


def _has_a_scalar_exponent(graph: FoldedGraph, node: Node) -> bool:
    return graph.is_constant(node.inputs[1]) and graph.value(node.inputs[1]).shape in ((), (1,))


def _clip(call: Call) -> Tensor:
    bounds = call.graph.clip_bounds(call.node)
    assert bounds
    result = numbers.convert(call.operand(0), call.to)
    low, high = numbers.convert(Tensor(np.array(bounds, np.float32), FLOAT), call.to).values
    return Tensor(np.asarray(result.values.clip(low, high)), call.to)


def _signs(function: Callable[[Array], Array]) -> Operator:
    def run(call: Call) -> Tensor:
        x = call.operand(0)
        return numbers.requantize(np.asarray(function(_wide(x))), x.format.scale, call.to)

    return Operator(run, max_bits=32)


def _choice(function: Callable[..., Array], operands: slice) -> Operator:
    """Make an operator that picks among its inputs. Rounding keeps order, so it rounds first."""

    def run(call: Call) -> Tensor:
        values = [numbers.convert(call.operand(index), call.to).values for index in call.bits]
        return Tensor(np.asarray(function(call, values)), call.to)

    return Operator(run, operands, max_bits=32)


def _prelu(call: Call) -> Tensor:
    x, slope = call.operand(0), call.operand(1)
    above, below = numbers.convert(x, call.to), elementwise.multiply(x, slope, call.to)
    return Tensor(np.where(x.values < 0, below.values, above.values), call.to)


def _batch_norm(call: Call) -> Tensor:
    x, terms = call.operand(0), call.graph.batch_norm_terms(call.node)
    assert terms
    gain = call.constant(1, lambda: terms[0], axis=0)
    scales = x.format.scale * gain.format.scales
    channels = (-1, *[1] * (x.values.ndim - 2))
    shift = numbers.quantize_bias(terms[1], scales).astype(np.int64).reshape(channels)
    return numbers.requantize(_wide(x) * gain.values.reshape(channels) + shift, scales, call.to, 1)


def _wide(x: Tensor) -> Array:
    return x.values.astype(np.int64)


_BOTH, _ALL = slice(2), slice(None)
OPERATORS = dict.fromkeys(_TABLES, Operator(_table)) | {
    "Add": Operator(_add, _BOTH, max_bits=32),
    "Sub": Operator(_add, _BOTH, max_bits=32),
    "Sum": Operator(_add, _BOTH, max_bits=32, takes=lambda _, node: len(node.inputs) == 2),
    "Mul": Operator(_multiply, _BOTH),
    "Div": Operator(_divide, _BOTH),
    "Pow": Operator(_table, takes=_has_a_scalar_exponent),
    "Relu": Operator(_clip, max_bits=32),
    "Clip": Operator(_clip, max_bits=32, takes=lambda graph, node: bool(graph.clip_bounds(node))),
    "PRelu": Operator(_prelu, _BOTH, takes=rest_known(1)),
    "Abs": _signs(np.abs),
    "Neg": _signs(np.negative),
    "Max": _choice(lambda _, values: np.max(np.broadcast_arrays(*values), axis=0), _ALL),
    "Min": _choice(lambda _, values: np.min(np.broadcast_arrays(*values), axis=0), _ALL),
    "Where": _choice(
        lambda call, values: np.where(call.plain(0), values[0], values[1]), slice(1, 3)
    ),
    "Concat": _choice(
        lambda call, values: np.concatenate(values, call.node.attribute("axis")), _ALL
    ),
    "BatchNormalization": Operator(
        _batch_norm, _BOTH, takes=lambda graph, node: bool(graph.batch_norm_terms(node))
    ),
}
