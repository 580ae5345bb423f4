"""Finds the shapes, the work and the flow of values in an ONNX graph, without running it."""

import math
import re

import onnx
from onnx import NodeProto, TensorProto

from backbench.models import weights
from backbench.models.model import Graph, Node
from backbench.models.onnx_inference import infer, static_shape
from backbench.models.onnx_work import node_name
from backbench_runners.protocol import Shapes

_RANDOM_OPS = ("Random", "Bernoulli", "Multinomial")
_KEEPS_VALUES = {
    *("Cast", "Concat", "Expand", "Flatten", "Identity", "Reshape", "Slice", "Split"),
    *("Squeeze", "Tile", "Transpose", "Unsqueeze"),
}


def graph_at(model: onnx.ModelProto, inputs: Shapes) -> Graph:
    types, work = infer(model, inputs)
    functions = {(function.domain, function.name) for function in model.functions}
    shapes = {name: shape for name, t in types.items() if (shape := static_shape(t)) is not None}
    nodes = [
        Node(
            name=node_name(node),
            op_type=node.op_type,
            inputs=[name for part in _with_nested(node) for name in part.input],
            outputs=list(node.output),
            macs=own.macs,
            scope=_scope(node),
            nested_macs=own.by_node
            if weights.bodies(node) or (node.domain, node.op_type) in functions
            else None,
        )
        for node, own in zip(model.graph.node, work, strict=True)
    ]
    floats = (name for name, t in types.items() if t.tensor_type.elem_type == TensorProto.FLOAT)
    elements = {name: math.prod(shape) for name, shape in shapes.items()}
    fixed = {value.name: shapes[value.name] for value in model.graph.output if value.name in shapes}
    return Graph(nodes, frozenset(inputs), elements, frozenset(floats), frozenset(fixed), fixed)


def _scope(node: NodeProto) -> str | None:
    """Turn PyTorch 2's note `['', 'h.0', 'h.0.attn', 'add_3']` into `/h.0/attn`."""
    notes = (p.value for p in node.metadata_props if p.key == "pkg.torch.onnx.name_scopes")
    scopes = next(notes, "").split("'")[1::2]
    return "/" + re.sub(r"\.(?!\d)", "/", scopes[-2]) if scopes[1:] else None


def _with_nested(node: NodeProto) -> list[NodeProto]:
    """List a node, and every node in the bodies of its loops and branches."""
    return [node, *(inner for body in weights.bodies(node) for inner in weights.nodes(body))]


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
    return random_tensors(model).intersection(value.name for value in model.graph.output)


def random_tensors(model: onnx.ModelProto) -> frozenset[str]:
    """Name the tensors of the main graph that depend on a random number."""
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
    return frozenset(random)
