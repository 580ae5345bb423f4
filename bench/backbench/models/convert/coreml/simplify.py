"""Brings an ONNX model to what onnx2coreml can lower: fixed shapes, and Core ML's kind of ends."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, inliner, numpy_helper

from backbench.models import weights
from backbench.models.convert import calibration, editing
from backbench.models.convert.coreml import lowering
from backbench_runners.compiling import identifier
from backbench_runners.protocol import Shapes

_LEAST_OPSET = 13
_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE)
# Words that MIL keeps for itself.
_RESERVED = {
    *("any", "bool", "program", "func", "tensor", "list", "dict", "tuple", "true", "false"),
    *("string", "state", "bf16", "fp16", "fp32", "fp64", "int8", "int16", "int32", "int64"),
    *("uint8", "uint16", "uint32", "uint64"),
}

Tensors = dict[str, tuple[str, int]]
"""Each input's and output's new name, and its rank before."""


def for_shapes(source: Path, shapes: Shapes, folder: Path) -> tuple[onnx.ModelProto, Tensors]:
    """The model's large tensors are left in a file in `folder`."""
    model = editing.load(source, _LEAST_OPSET)
    del model.graph.value_info[:]
    for value in model.graph.input:
        kind = helper.make_tensor_type_proto(value.type.tensor_type.elem_type, shapes[value.name])
        value.type.CopyFrom(kind)
    for value in model.graph.output:
        value.type.tensor_type.ClearField("shape")
    if unknown := lowering.lacking(model):
        model.graph.value_info.extend(
            helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
            for tensor in model.graph.initializer
        )
        model = inliner.inline_selected_functions(
            onnx.shape_inference.infer_shapes(model), unknown, inline_schema_functions=True
        )
    calibration.fold(model, source.parent, folded := folder / "folded.onnx")
    model = editing.load(folded)
    for tensor in weights.tensors(model):
        if weights.byte_size(tensor) <= 8 * weights.SMALL_ELEMENTS:
            weights.embed(tensor, folder)
    return model, _adapt_ends(model.graph)


def _adapt_ends(graph: onnx.GraphProto) -> Tensors:
    """Core ML's inputs and outputs are fp32 or int32 arrays, never scalars, with plain names."""
    old_names = {value.name for value in (*graph.input, *graph.output)}
    inner = {name: f"{name}/inner" for name in old_names}
    for node in graph.node:
        node.name = node.name or node.output[0]
        node.input[:] = [inner.get(name, name) for name in node.input]
        node.output[:] = [inner.get(name, name) for name in node.output]
    for tensor in graph.initializer:
        tensor.name = inner.get(tensor.name, tensor.name)
    del graph.value_info[:]
    taken = _RESERVED | {name for node in graph.node for name in node.output}
    taken |= {tensor.name for tensor in graph.initializer}
    tensors: Tensors = {}
    before: list[onnx.NodeProto] = []
    after: list[onnx.NodeProto] = []
    for values, nodes in (graph.input, before), (graph.output, after):
        for value in values:
            kind, name = value.type.tensor_type, identifier(value.name)
            while name in taken:
                name += "_"
            taken.add(name)
            rank = len(kind.shape.dim) if kind.HasField("shape") else 1
            tensors[value.name], own_type = (name, rank), kind.elem_type
            kind.elem_type = TensorProto.FLOAT if own_type in _FLOATS else TensorProto.INT32
            is_input = nodes is before
            start, end = (name, inner[value.name]) if is_input else (inner[value.name], name)
            if not rank:
                kind.shape.dim.add(dim_value=1)
                axes = numpy_helper.from_array(np.array([0]), f"{name}/axes")
                graph.initializer.append(axes)
                op = "Squeeze" if is_input else "Unsqueeze"
                nodes.append(helper.make_node(op, [start, axes.name], [start := f"{name}/ranked"]))
            cast_to = own_type if is_input else kind.elem_type
            nodes.append(helper.make_node("Cast", [start], [end], to=cast_to))
            value.name = name
    editing.replace(graph.node, [*before, *graph.node, *after])
    return tensors
