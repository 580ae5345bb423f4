"""Makes the signed operand of an integer product unsigned, which leaves its result as it is.

On x86 without VNNI, ONNX Runtime adds pairs of uint8 by int8 products in 16 bits, which saturate.
Its own remedy, `session.x64quantprecision`, misses newer opsets and operands that are computed.
"""

from collections.abc import Iterator

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper

from backbench.models import weights
from backbench.models.convert import editing

_OFFSET = 128
# The positions of the first operand's zero point, of the second operand, and of its zero point.
_OPERANDS = {
    "MatMulInteger": (2, 1, 3),
    "ConvInteger": (2, 1, 3),
    "QLinearMatMul": (2, 3, 5),
    "QLinearConv": (2, 3, 5),
    "QGemm": (2, 3, 5),
}


def shift_signed_operands(model: onnx.ModelProto) -> None:
    if not any(node.op_type in _OPERANDS for node in weights.nodes(model.graph)):
        return
    types = _element_types(model)
    # Inner graphs come first, since replacing a graph's nodes copies the graphs within them.
    for graph in reversed(list(weights.graphs(model.graph))):
        editing.replace(graph.node, [new for node in graph.node for new in _shifted(node, types)])


def _element_types(model: onnx.ModelProto) -> dict[str, int]:
    types: dict[str, int] = {}
    for graph in weights.graphs(onnx.shape_inference.infer_shapes(model).graph):
        types |= {v.name: v.type.tensor_type.elem_type for v in (*graph.input, *graph.value_info)}
        types |= {tensor.name: tensor.data_type for tensor in graph.initializer}
        for node in graph.node:  # inference stops at the first operator of another domain
            if node.op_type == "DynamicQuantizeLinear":
                types[node.output[0]] = TensorProto.UINT8
    return types


def _shifted(node: NodeProto, types: dict[str, int]) -> Iterator[NodeProto]:
    """Yield the node, after the nodes that shift its second operand if that is needed."""
    if node.op_type in _OPERANDS:
        first_zero, second, second_zero = _OPERANDS[node.op_type]
        names = [*node.input, *[""] * (second_zero + 1 - len(node.input))]
        is_mixed = TensorProto.UINT8 in (types.get(names[0]), types.get(names[first_zero])) and (
            TensorProto.INT8 in (types.get(names[second]), types.get(names[second_zero]))
        )
        if is_mixed:
            for at in second, second_zero:
                shifted = f"{node.output[0]}/unsigned_{at}"
                yield from _to_unsigned(names[at], shifted)
                names[at] = shifted
            editing.replace(node.input, names)
    yield node


def _to_unsigned(name: str, result: str) -> Iterator[NodeProto]:
    offset, wide, total = (f"{result}/{part}" for part in ("offset", "wide", "total"))
    value = numpy_helper.from_array(np.array(_OFFSET, np.int32))
    yield helper.make_node("Constant", [], [offset], value=value)
    if name:  # an absent zero point is 0
        yield helper.make_node("Cast", [name], [wide], to=TensorProto.INT32)
        yield helper.make_node("Add", [wide, offset], [total])
    yield helper.make_node("Cast", [total if name else offset], [result], to=TensorProto.UINT8)
