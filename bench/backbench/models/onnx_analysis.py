"""Finds the shapes, the work and the flow of values in an ONNX graph, without running it.

ONNX's whole-model inference gives up on the shape arithmetic that exporters emit, so this goes
node by node and evaluates the small constant tensors on the way.
"""

import contextlib
import math
import re

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, TypeProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from backbench.models import weights
from backbench.models.model import Graph, Node
from backbench_runners.macs import count_macs
from backbench_runners.protocol import Shapes

Shape = tuple[int, ...]
Opsets = dict[str, int]

_RANDOM_OPS = ("Random", "Bernoulli", "Multinomial")
_KEEPS_VALUES = {
    *("Cast", "Concat", "Expand", "Flatten", "Identity", "Reshape", "Slice", "Split"),
    *("Squeeze", "Tile", "Transpose", "Unsqueeze"),
}
_SHAPE_ARITHMETIC = {
    *("Abs", "Add", "And", "Cast", "CastLike", "Ceil", "Clip", "Concat", "Constant"),
    *("ConstantOfShape", "Div", "Equal", "Expand", "Floor", "Gather", "Greater", "Identity"),
    *("Less", "Max", "Min", "Mod", "Mul", "Neg", "Not", "Or", "Pow", "Range", "Reciprocal"),
    *("ReduceMax", "ReduceMin", "ReduceProd", "ReduceSum", "Reshape", "Round", "ScatterND"),
    *("Slice", "Split", "Sqrt", "Squeeze", "Sub", "Tile", "Transpose", "Unsqueeze", "Where"),
}


def graph_at(model: onnx.ModelProto, inputs: Shapes) -> Graph:
    types = infer_types(model, inputs)
    shapes = {name: shape for name, t in types.items() if (shape := static_shape(t)) is not None}
    nodes = [
        Node(
            name=node.name or f"node_of_{_first_output(node)}",  # as TensorRT names a nameless one
            op_type=node.op_type,
            inputs=[name for part in _with_nested(node) for name in part.input],
            outputs=list(node.output),
            macs=node_macs(node, shapes),
            scope=_scope(node),
        )
        for node in model.graph.node
    ]
    floats = (name for name, t in types.items() if t.tensor_type.elem_type == TensorProto.FLOAT)
    elements = {name: math.prod(shape) for name, shape in shapes.items()}
    fixed_outputs = frozenset(value.name for value in model.graph.output if value.name in shapes)
    return Graph(nodes, frozenset(inputs), elements, frozenset(floats), fixed_outputs)


def _scope(node: NodeProto) -> str | None:
    """Turn PyTorch 2's note `['', 'h.0', 'h.0.attn', 'add_3']` into `/h.0/attn`."""
    notes = (p.value for p in node.metadata_props if p.key == "pkg.torch.onnx.name_scopes")
    scopes = next(notes, "").split("'")[1::2]
    return "/" + re.sub(r"\.(?!\d)", "/", scopes[-2]) if scopes[1:] else None


def _first_output(node: NodeProto) -> str:
    return next(iter(node.output), "")


def _with_nested(node: NodeProto) -> list[NodeProto]:
    """List a node, and every node in the bodies of its loops and branches."""
    return [node, *(inner for body in weights.bodies(node) for inner in weights.nodes(body))]


def node_macs(node: NodeProto, shapes: dict[str, Shape]) -> int | None:
    """Count a node's multiply-accumulates. Return None if it may have some that are unknown."""
    nested = (inner for body in weights.bodies(node) for inner in body.node)
    if node.domain not in ("", "ai.onnx") or any(node_macs(inner, {}) != 0 for inner in nested):
        return None
    equations = (a.s.decode(errors="replace") for a in node.attribute if a.name == "equation")
    output = shapes.get(_first_output(node))
    return count_macs(node.op_type, list(map(shapes.get, node.input)), output, next(equations, ""))


def table_size(name: str, graph: onnx.GraphProto) -> int | None:
    """Count the rows of the smallest table that an input indexes."""
    tables = {tensor.name: tensor.dims for tensor in graph.initializer}
    carriers, sizes = {name}, []
    for node in graph.node:
        attributes = {attribute.name: attribute for attribute in node.attribute}
        data = node.input if node.op_type == "Concat" else node.input[:1]
        if node.op_type == "Constant" and "value" in attributes:
            tables[node.output[0]] = attributes["value"].t.dims
        elif node.op_type in ("Cast", "Identity", "DequantizeLinear") and node.input[0] in tables:
            tables[node.output[0]] = tables[node.input[0]]
        elif node.op_type in _KEEPS_VALUES and carriers.intersection(data):
            carriers.update(node.output)
        elif node.op_type == "Gather" and node.input[1] in carriers and node.input[0] in tables:
            sizes.append(tables[node.input[0]][attributes["axis"].i if "axis" in attributes else 0])
        elif node.op_type == "EmbedLayerNormalization":
            pairs = zip(node.input[:2], (node.input[2], node.input[4]), strict=True)
            indexed = (table for ids, table in pairs if ids in carriers)
            sizes += [tables[table][0] for table in indexed if table in tables]
    return min(sizes, default=None)


def random_outputs(model: onnx.ModelProto) -> frozenset[str]:
    """Name the outputs that depend on a random number."""
    random_functions: set[str] = set()

    def draws(node: NodeProto) -> bool:
        return any(
            part.op_type.startswith(_RANDOM_OPS) or part.op_type in random_functions
            for part in _with_nested(node)
        )

    while found := {f.name for f in model.functions if any(map(draws, f.node))} - random_functions:
        random_functions |= found
    random: set[str] = set()
    for node in model.graph.node:
        if draws(node) or any(random.intersection(part.input) for part in _with_nested(node)):
            random.update(filter(None, node.output))
    return frozenset(value.name for value in model.graph.output if value.name in random)


def static_shape(kind: TypeProto) -> Shape | None:
    tensor = kind.tensor_type
    if tensor.HasField("shape") and all(dim.HasField("dim_value") for dim in tensor.shape.dim):
        return tuple(dim.dim_value for dim in tensor.shape.dim)
    return None


def infer_types(model: onnx.ModelProto, inputs: Shapes) -> dict[str, TypeProto]:
    """Give each tensor's type and shape, as far as they follow from the inputs' shapes."""
    opsets = {opset.domain: opset.version for opset in model.opset_import}
    stored = model.graph.initializer
    values = {t.name: t for t in stored if not weights.is_external(t)}
    types = {t.name: helper.make_tensor_type_proto(t.data_type, t.dims) for t in stored}
    for value in model.graph.input:
        if value.name in inputs:
            element = value.type.tensor_type.elem_type
            types[value.name] = helper.make_tensor_type_proto(element, inputs[value.name])
    for node in model.graph.node:
        # What onnx can't infer or evaluate, for whatever reason, stays unknown.
        with contextlib.suppress(Exception):
            types |= onnx.shape_inference.infer_node_outputs(
                onnx.defs.get_schema(node.op_type, opsets[node.domain], node.domain),
                node,
                {name: types[name] for name in node.input if name},
                {name: values[name] for name in node.input if name in values},
                opset_imports=list(model.opset_import),
                ir_version=model.ir_version,
            )
            _evaluate(node, types, values, opsets)
    return types


def _evaluate(
    node: NodeProto, types: dict[str, TypeProto], values: dict[str, TensorProto], opsets: Opsets
) -> None:
    """Add the node's outputs to `values`, if they are small and known before any data arrives."""
    names = [name for name in node.input if name]
    shapes = [static_shape(types[name]) for name in node.output]
    if any(shape is None or math.prod(shape) > weights.SMALL_ELEMENTS for shape in shapes):
        return
    if node.op_type == "Constant" and node.attribute[0].name == "value":
        values[node.output[0]] = node.attribute[0].t
        return
    if node.op_type in ("Shape", "Size") and (shape := static_shape(types[names[0]])):
        feeds = {names[0]: np.broadcast_to(np.float32(0), shape)}
    elif node.op_type in _SHAPE_ARITHMETIC and all(name in values for name in names):
        feeds = {name: numpy_helper.to_array(values[name]) for name in names}
    else:
        return
    # As a graph, because the evaluator takes a bare node to be of the newest opset.
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output]
    evaluator = ReferenceEvaluator(helper.make_graph([node], "node", [], outputs), opsets)
    with np.errstate(all="ignore"):
        for name, result in zip(node.output, evaluator.run(None, feeds), strict=True):
            values[name] = numpy_helper.from_array(np.asarray(result))
