"""Shapes and multiply-accumulates of an ONNX graph, without running it.

ONNX's whole-model inference gives up on the shape arithmetic that exporters emit, so this goes
node by node and evaluates the small constant tensors on the way.
"""

import contextlib
import math
import re
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from backbench.models import weights
from backbench.models.model import Analysis
from backbench.models.nodes import Graph, Node
from backbench_runners.protocol import Shapes

Shape = tuple[int, ...]

_WEIGHT_INPUT = {"Conv": 1, "ConvInteger": 1, "QLinearConv": 3}
_MATRIX_OPS = ("MatMul", "MatMulInteger", "QLinearMatMul", "Gemm")
_UNCOUNTED = ("Attention", "DeformConv")
_SHAPE_ARITHMETIC = {
    *("Abs", "Add", "And", "Cast", "CastLike", "Ceil", "Clip", "Concat", "Constant"),
    *("ConstantOfShape", "Div", "Equal", "Expand", "Floor", "Gather", "Greater", "Identity"),
    *("Less", "Max", "Min", "Mod", "Mul", "Neg", "Not", "Or", "Pow", "Range", "Reciprocal"),
    *("ReduceMax", "ReduceMin", "ReduceProd", "ReduceSum", "Reshape", "Round", "ScatterND"),
    *("Slice", "Split", "Sqrt", "Squeeze", "Sub", "Tile", "Transpose", "Unsqueeze", "Where"),
}


def analyse(model: onnx.ModelProto, inputs: Shapes) -> Analysis:
    shapes = infer_shapes(model, inputs)
    counts = [node_macs(node, shapes) for node in model.graph.node]
    return Analysis(
        macs=None if None in counts else sum(filter(None, counts)),
        fixed_outputs=frozenset(value.name for value in model.graph.output if value.name in shapes),
        node_macs={
            _name(node): count
            for node, count in zip(model.graph.node, counts, strict=True)
            if count
        },
    )


def graph_at(model: onnx.ModelProto, inputs: Shapes) -> Graph:
    types = _infer_types(model, inputs)
    shapes = _shapes(types)
    nodes = [
        Node(
            name=_name(node),
            op_type=node.op_type,
            inputs=[*node.input, *_captured(node)],
            outputs=list(node.output),
            macs=node_macs(node, shapes),
            scope=_scope(node),
        )
        for node in model.graph.node
    ]
    floats = (
        name for name, t in types.items() if t.tensor_type.elem_type == onnx.TensorProto.FLOAT
    )
    elements = {name: math.prod(shape) for name, shape in shapes.items()}
    return Graph(nodes, frozenset(inputs), elements, frozenset(floats))


def _scope(node: onnx.NodeProto) -> str | None:
    """PyTorch 2 notes `['', 'h.0', 'h.0.attn', 'add_3']`, which gives `/h.0/attn`."""
    notes = (one.value for one in node.metadata_props if one.key == "pkg.torch.onnx.name_scopes")
    scopes = next(notes, "").split("'")[1::2]
    return "/" + re.sub(r"\.(?!\d)", "/", scopes[-2]) if scopes[1:] else None


def _name(node: onnx.NodeProto) -> str:
    return str(node.name or f"node_of_{node.output[0]}")  # as TensorRT names a nameless one


def _captured(node: onnx.NodeProto) -> list[str]:
    parts = [part for body in weights.bodies(node) for part in weights.graphs(body)]
    return [name for part in parts for inner in part.node for name in inner.input]


def infer_shapes(model: onnx.ModelProto, inputs: Shapes) -> dict[str, Shape]:
    """Every tensor whose shape follows from the inputs' shapes."""
    return _shapes(_infer_types(model, inputs))


def _shapes(types: dict[str, onnx.TypeProto]) -> dict[str, Shape]:
    return {name: shape for name, t in types.items() if (shape := _static(t)) is not None}


def _infer_types(model: onnx.ModelProto, inputs: Shapes) -> dict[str, onnx.TypeProto]:
    walk = _Walk(model, inputs)
    for node in model.graph.node:
        # What onnx can't infer or evaluate, for whatever reason, stays unknown.
        with contextlib.suppress(Exception):
            walk.infer(node)
            walk.evaluate(node)
    return walk.types


def node_macs(node: onnx.NodeProto, shapes: dict[str, Shape]) -> int | None:
    """None where the node does, or may do, matrix work that can't be counted."""
    op = node.op_type
    if node.domain not in ("", "ai.onnx") or op in _UNCOUNTED:
        return None
    for body in weights.bodies(node):
        if any(node_macs(inner, {}) != 0 for inner in body.node):
            return None
    try:
        if op in _WEIGHT_INPUT:
            kernel = shapes[node.input[_WEIGHT_INPUT[op]]]
            return math.prod(shapes[node.output[0]]) * math.prod(kernel[1:])
        if op == "ConvTranspose":
            return math.prod(shapes[node.input[0]]) * math.prod(shapes[node.input[1]][1:])
        if op in _MATRIX_OPS:
            transposed = any(a.name == "transA" and a.i for a in node.attribute)
            inner_size = shapes[node.input[0]][0 if transposed else -1]
            return math.prod(shapes[node.output[0]]) * inner_size
        if op in ("LSTM", "GRU", "RNN"):
            steps = math.prod(shapes[node.input[0]][:2])
            return steps * sum(math.prod(shapes[name]) for name in node.input[1:3])
        if op == "Einsum":
            return _einsum_macs(node, [shapes[name] for name in node.input])
    except (KeyError, IndexError):
        return None
    return 0


def _einsum_macs(node: onnx.NodeProto, operands: list[Shape]) -> int | None:
    terms = node.attribute[0].s.decode().replace(" ", "").partition("->")[0].split(",")
    if len(terms) == 1:
        return 0
    if len(terms) > 2 or "." in "".join(terms):
        return None
    sizes: dict[str, int] = {}
    for term, shape in zip(terms, operands, strict=False):
        sizes |= zip(term, shape, strict=False)
    return math.prod(sizes.values())


def _static(kind: onnx.TypeProto) -> Shape | None:
    tensor = kind.tensor_type
    if tensor.HasField("shape") and all(dim.HasField("dim_value") for dim in tensor.shape.dim):
        return tuple(dim.dim_value for dim in tensor.shape.dim)
    return None


class _Walk:
    def __init__(self, model: onnx.ModelProto, inputs: Shapes) -> None:
        self._model = model
        self._opsets = {opset.domain: opset.version for opset in model.opset_import}
        stored = model.graph.initializer
        self._values = {t.name: t for t in stored if not weights.is_external(t)}
        self.types = {t.name: helper.make_tensor_type_proto(t.data_type, t.dims) for t in stored}
        for value in model.graph.input:
            if value.name in inputs:
                element = value.type.tensor_type.elem_type
                self.types[value.name] = helper.make_tensor_type_proto(element, inputs[value.name])

    def infer(self, node: onnx.NodeProto) -> None:
        self.types |= onnx.shape_inference.infer_node_outputs(
            onnx.defs.get_schema(node.op_type, self._opsets[node.domain], node.domain),
            node,
            {name: self.types[name] for name in node.input if name},
            {name: self._values[name] for name in node.input if name in self._values},
            opset_imports=list(self._model.opset_import),
            ir_version=self._model.ir_version,
        )

    def evaluate(self, node: onnx.NodeProto) -> None:
        """Record the node's outputs, where they are small and known before any data arrives."""
        names = [name for name in node.input if name]
        shapes = [_static(self.types[name]) for name in node.output]
        if any(shape is None or math.prod(shape) > weights.SMALL_ELEMENTS for shape in shapes):
            return
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            self._values[node.output[0]] = node.attribute[0].t
            return
        feeds: dict[str, Any]
        if node.op_type in ("Shape", "Size") and (shape := _static(self.types[names[0]])):
            feeds = {names[0]: np.broadcast_to(np.float32(0), shape)}
        elif node.op_type in _SHAPE_ARITHMETIC and all(name in self._values for name in names):
            feeds = {name: numpy_helper.to_array(self._values[name]) for name in names}
        else:
            return
        # As a graph, because the evaluator takes a bare node to be of the newest opset.
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output]
        evaluator = ReferenceEvaluator(helper.make_graph([node], "node", [], outputs), self._opsets)
        with np.errstate(all="ignore"):
            for name, result in zip(node.output, evaluator.run(None, feeds), strict=True):
                self._values[name] = numpy_helper.from_array(np.asarray(result))
