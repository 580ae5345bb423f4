"""Conv, ConvTranspose, MatMul and Gemm."""

from collections.abc import Callable

import numpy as np

from backbench_runners.npu.graph import FoldedGraph
from backbench_runners.npu.kernels import matrix, numbers
from backbench_runners.npu.kernels.numbers import Array, Format, Tensor
from backbench_runners.npu.nodes import Node
from backbench_runners.npu.operators import geometry
from backbench_runners.npu.operators.call import Call, Operator, rest_known


def weight_index(graph: FoldedGraph, node: Node) -> int:
    """Return the index of the operand that `int16` leaves at 8 bits."""
    constant_first = graph.is_constant(node.inputs[0]) and node.op in ("Gemm", "MatMul")
    return 0 if constant_first else 1


def input_channel_axis(graph: FoldedGraph, node: Node, name: str) -> int | None:
    """Return the axis of a tensor whose scales this node's weights can absorb, if there is one."""
    if node.op not in OPERATORS or node.inputs[0] != name or not graph.is_constant(node.inputs[1]):
        return None
    if node.op in ("Conv", "ConvTranspose"):
        return 1
    return 0 if node.attribute("transA") else -1


def output_channel_axis(graph: FoldedGraph, node: Node) -> int | None:
    """Return the axis of the output along which a node with weights has a bias."""
    if node.op not in OPERATORS or not graph.is_constant(node.inputs[1]):
        return None
    if node.op in ("Conv", "ConvTranspose"):
        return 1
    return -1 if graph.value(node.inputs[1]).ndim > 1 else None


def _weights(
    call: Call,
    x: Format,
    arrange: Callable[[Array], Array],
    absorb: Callable[[Array], Array],
    axis: int,
    pack: Callable[[Tensor], matrix.Packed],
) -> matrix.Packed:
    """Pack the second operand. Constants get a threshold per output channel, along `axis`."""
    if not call.is_constant(1):
        operand = call.operand(1)
        return pack(Tensor(arrange(operand.values), operand.format))

    def build() -> matrix.Packed:
        values = arrange(call.plain(1))
        values = values if x.axis is None else absorb(values)
        return pack(numbers.quantize_constant(values, call.bits[1], axis))

    packed = call.keep("weights", None if x.axis is None else x.key, build)
    call.used[1] = packed.format
    return packed


def _relative(x: Format) -> Array:
    """Give each channel's scale as a share of the largest, which is the one that the sums keep."""
    return np.asarray(x.scales / x.scales.max(), np.float32)


def _epilogue(call: Call, scales: Array, bias: Array) -> matrix.Epilogue:
    bias = np.asarray(bias, np.float64).reshape(-1)
    bias = bias if call.correction is None else bias + call.correction
    return matrix.Epilogue(scales, bias, call.to, call.accumulator_limit)


def _matmul(call: Call) -> Tensor:
    node = call.node
    is_vector = [getattr(v, "values", v).ndim == 1 for v in (call.plain(0), call.plain(1))]

    def left(values: Array) -> Array:
        return np.atleast_2d(values.T if node.attribute("transA") else values)

    def right(values: Array) -> Array:
        return values.T if node.attribute("transB") else values[:, None] if is_vector[1] else values

    by_rows = call.is_constant(0) and not node.input(2)
    a = call.constant(0, lambda: left(call.plain(0)), -2) if by_rows else call.operand(0)
    a = a if by_rows else Tensor(left(a.values), a.format)
    b = _weights(
        call, a.format, right, lambda w: w * _relative(a.format)[:, None], -1, matrix.pack_columns
    )
    scales = (a.format.scales if by_rows else a.format.scales.max()) * b.format.scales
    bias = call.plain(2, np.zeros(1)) * node.attribute("beta", 1.0)
    epilogue = _epilogue(call, scales * node.attribute("alpha", 1.0), bias)
    product, call.accumulator_bits = matrix.matmul(a, b, epilogue, by_rows)
    added = tuple(axis for axis in (-2, -1) if is_vector[axis])
    return Tensor(product.values.squeeze(added), call.to)


def _gemm_takes(graph: FoldedGraph, node: Node) -> bool:
    """Accept a Gemm whose bias is a constant row and whose alpha is not zero."""
    bias = node.input(2)
    is_row = not bias or (graph.is_constant(bias) and graph.value(bias).shape[:-1] in ((), (1,)))
    return is_row and node.attribute("alpha") != 0


def _convolve(call: Call) -> Tensor:
    node, x, groups = call.node, call.operand(0), call.node.attribute("group", 1)

    def arrange(weights: Array) -> Array:
        if node.op == "Conv":
            return weights
        grouped = weights.reshape(groups, -1, *weights.shape[1:]).swapaxes(1, 2)
        swapped = grouped.reshape(-1, *grouped.shape[2:])
        return np.flip(swapped, tuple(range(2, swapped.ndim)))

    def absorb(weights: Array) -> Array:
        grouped = weights.reshape(groups, len(weights) // groups, weights.shape[1], -1)
        scaled = grouped * _relative(x.format).reshape(groups, 1, -1, 1)
        return np.asarray(scaled.reshape(weights.shape))

    filters = _weights(call, x.format, arrange, absorb, 0, matrix.pack_filters)
    space, kernel = x.values.shape[2:], filters.shape[2:]
    if x.values.shape[1] != groups * filters.shape[1]:
        raise ValueError(f"the input has {x.values.shape[1]} channels, unlike the weights")
    if node.op == "Conv":
        axes = geometry.window(node, space, kernel)
    else:
        axes = geometry.transposed_window(node, space, kernel)
        x = Tensor(_spread_out(x.values, node.attribute("strides", [1] * len(space))), x.format)
    scales, bias = x.format.scales.max() * filters.format.scales, call.plain(2, np.zeros(1))
    y, call.accumulator_bits = matrix.convolve(x, filters, axes, _epilogue(call, scales, bias))
    return y


def _spread_out(values: Array, strides: list[int]) -> Array:
    """Put zeros between the elements, which makes a transposed convolution a plain one."""
    space = [(size - 1) * step + 1 for size, step in zip(values.shape[2:], strides, strict=True)]
    spread = np.zeros((*values.shape[:2], *space), values.dtype)
    spread[tuple(slice(None, None, step) for step in (1, 1, *strides))] = values
    return spread


OPERATORS = {
    "Conv": Operator(_convolve, slice(2), takes=rest_known(2)),
    "ConvTranspose": Operator(_convolve, slice(2), takes=rest_known(2)),
    "MatMul": Operator(_matmul, slice(2)),
    "Gemm": Operator(_matmul, slice(2), takes=_gemm_takes),
}
