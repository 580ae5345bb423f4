"""Finds the axes in an ONNX graph that run over the same items, such as the tokens of a text.

Equal sizes prove nothing, so two axes are joined only where an operator pairs their elements. An
operator that is not listed here joins none.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import onnx
from onnx import NodeProto, helper
from scipy.cluster.hierarchy import DisjointSet

from backbench.models.onnx_inference import Shape, infer, static_shape
from backbench_runners.protocol import Shapes

_Pairs = Iterator[tuple[int, int]]
_BROADCASTS = {
    *("Add", "And", "Div", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Max"),
    *("Mean", "Min", "Mul", "Or", "Pow", "Sub", "Sum", "Where", "Xor"),
}
_KEEPS_AXES = {
    *("Abs", "BatchNormalization", "Cast", "CastLike", "Clip", "Cos", "CumSum", "DequantizeLinear"),
    *("Dropout", "DynamicQuantizeLinear", "Elu", "Erf", "Exp", "Expand", "Gelu", "HardSigmoid"),
    *("HardSwish", "Identity", "IsNaN", "LayerNormalization", "LeakyRelu", "Log", "LogSoftmax"),
    *("LpNormalization", "Mish", "Neg", "Not", "PRelu", "QuantizeLinear", "RMSNormalization"),
    *("Reciprocal", "Relu", "Sigmoid", "Sin", "Slice", "Softmax", "Softplus", "Split", "Sqrt"),
    *("Tanh", "Tile", "Trilu"),
}
"""Each axis of the first operand that keeps its size keeps its meaning."""
_RESHAPES = ("Flatten", "Reshape", "Squeeze", "Unsqueeze")
_PRODUCTS = ("Gemm", "MatMul", "MatMulInteger")


class SharedAxes:
    def __init__(self, model: onnx.ModelProto, inputs: Shapes) -> None:
        shapes = {name: static_shape(kind) for name, kind in infer(model, inputs)[0].items()}
        self._shapes = {name: shape for name, shape in shapes.items() if shape is not None}
        self._groups = DisjointSet()
        # Two sequences may share a constant, such as a table of positions, so those join nothing.
        self._live = set(inputs)
        for node in model.graph.node:
            if node.op_type not in ("Shape", "Size") and self._live.intersection(node.input):
                self._live.update(node.output)
                if node.domain in ("", "ai.onnx"):
                    self._visit(node)

    def like(self, tensor: str, axis: int) -> dict[str, list[int]]:
        """List, by their tensors, the axes that run over the same items as this one."""
        self._groups.add((tensor, axis))
        found = defaultdict(list)
        for name, index in sorted(self._groups.subset((tensor, axis))):
            found[name].append(index)
        return dict(found)

    def _visit(self, node: NodeProto) -> None:
        if any(name not in self._shapes for name in node.input[:1]):
            return
        for result in (name for name in node.output if name in self._shapes):
            for index, operand in enumerate(node.input):
                if operand in self._shapes:
                    self._join(operand, result, self._kept_axes(node, index, self._shapes[result]))
        if node.op_type in _PRODUCTS and all(name in self._shapes for name in node.input[:2]):
            left, right = (_matrix_axes(node, i, len(self._shapes[node.input[i]])) for i in (0, 1))
            self._join(node.input[0], node.input[1], iter([(left[1], right[0])]))

    def _join(self, first: str, second: str, pairs: _Pairs) -> None:
        if not self._live.issuperset((first, second)):
            return
        for one, other in pairs:
            size = self._shapes[first][one : one + 1]
            if min(one, other) >= 0 and size == self._shapes[second][other : other + 1] > (1,):
                self._groups.add((first, one))
                self._groups.add((second, other))
                self._groups.merge((first, one), (second, other))

    def _kept_axes(self, node: NodeProto, index: int, result: Shape) -> _Pairs:
        """Pair the axes of an operand with those that they become in the result."""
        kind, shape = node.op_type, self._shapes[node.input[index]]
        rank, grown = len(shape), len(result) - len(shape)
        if kind in _BROADCASTS or kind == "Concat" or (kind in _KEEPS_AXES and index == 0):
            yield from ((axis, axis + grown) for axis in range(rank))
        elif kind in _PRODUCTS and index < 2:
            if min(len(self._shapes.get(name, ())) for name in node.input[:2]) >= 2:
                yield from ((axis, axis + grown) for axis in range(rank - 2))
                yield _matrix_axes(node, index, rank)[index], len(result) - 2 + index
        elif kind == "Gather":
            at = _attribute(node, "axis", 0) % len(self._shapes[node.input[0]])
            if index:
                yield from ((axis, at + axis) for axis in range(rank))
            else:
                yield from ((a, a if a < at else a + grown) for a in range(rank) if a != at)
        elif index == 0 and kind == "Transpose":
            order = _attribute(node, "perm", range(rank)[::-1])
            yield from ((axis, to) for to, axis in enumerate(order))
        elif index == 0 and kind in _RESHAPES:
            starts = {start: axis for axis, start in _starts(result)}
            yield from ((axis, starts[start]) for axis, start in _starts(shape) if start in starts)
        elif index == 0 and kind.startswith(("Reduce", "ArgM")):
            yield from _unreduced(node, shape, result)


def _attribute(node: NodeProto, name: str, default: Any) -> Any:
    values = (helper.get_attribute_value(one) for one in node.attribute if one.name == name)
    return next(values, default)


def _matrix_axes(node: NodeProto, index: int, rank: int) -> tuple[int, int]:
    """Give the axes of the rows and of the columns in an operand of a product."""
    is_transposed = _attribute(node, ("transA", "transB")[index], 0)
    return (rank - 1, rank - 2) if is_transposed else (rank - 2, rank - 1)


def _starts(shape: Sequence[int]) -> Iterator[tuple[int, int]]:
    """Give each axis above size 1, with the product of the sizes before it."""
    return ((axis, math.prod(shape[:axis])) for axis, size in enumerate(shape) if size > 1)


def _unreduced(node: NodeProto, shape: Shape, result: Shape) -> _Pairs:
    if len(shape) == len(result):
        yield from ((axis, axis) for axis in range(len(shape)))
        return
    rank = len(shape)
    stated = (
        [_attribute(node, "axis", 0)]
        if node.op_type.startswith("Arg")
        else _attribute(node, "axes", [])
    )
    # Newer opsets give the axes as an operand. One axis shows in the sizes, unless two are equal.
    possible = [axis for axis in range(rank) if shape[:axis] + shape[axis + 1 :] == result]
    if stated or len(possible) == 1:
        reduced = {axis % rank for axis in stated or possible}
        kept = (axis for axis in range(rank) if axis not in reduced)
        yield from ((axis, to) for to, axis in enumerate(kept))
