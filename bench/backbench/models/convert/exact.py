"""Rewrites an ONNX model so that ONNX Runtime computes it without narrowing or saturating."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, inliner, numpy_helper

from backbench.models import weights
from backbench.models.convert import editing, unsigned

_HALVES = (TensorProto.FLOAT16, TensorProto.BFLOAT16)
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "precision", "softmax_precision", "stash_type")
_FP32_ACCURACY = 1


class ExactService:
    def write(self, source: Path, destination: Path) -> None:
        """Write the model with the same weights and inputs, and fp32 in place of 16-bit floats."""
        model = editing.load(source)
        if model.functions:
            model = inliner.inline_local_functions(model)
        unsigned.shift_signed_operands(model)
        for tensor in weights.tensors(model):
            if tensor.data_type in _HALVES:
                wide = weights.read(tensor, source.parent).astype(np.float32)
                tensor.CopyFrom(numpy_helper.from_array(wide, tensor.name))
        for index, graph in enumerate(weights.graphs(model.graph)):
            inputs = graph.input if index else ()
            for value in (*inputs, *graph.output, *graph.value_info):
                _widen(value.type)
            for node in graph.node:
                _widen_attributes(node)
        _cast_inputs(model.graph)
        weights.ModelWriter(destination).save(model, source.parent)


def _widen(kind: onnx.TypeProto) -> None:
    if kind.HasField("sequence_type"):
        _widen(kind.sequence_type.elem_type)
    elif kind.HasField("optional_type"):
        _widen(kind.optional_type.elem_type)
    elif kind.tensor_type.elem_type in _HALVES:
        kind.tensor_type.elem_type = TensorProto.FLOAT


def _widen_attributes(node: onnx.NodeProto) -> None:
    for attribute in node.attribute:
        if attribute.name in _TYPE_ATTRIBUTES and attribute.i in _HALVES:
            attribute.i = TensorProto.FLOAT
        elif attribute.name == "accuracy_level":
            attribute.i = _FP32_ACCURACY
        elif attribute.HasField("tp"):
            _widen(attribute.tp)


def _cast_inputs(graph: onnx.GraphProto) -> None:
    """Keep the 16-bit inputs, which the samples are made for, and widen each as it comes in."""
    narrow = [value.name for value in graph.input if value.type.tensor_type.elem_type in _HALVES]
    wide = {name: f"{name}/fp32" for name in narrow}
    for node in weights.nodes(graph):
        editing.replace(node.input, [wide.get(name, name) for name in node.input])
    for value in (*graph.output, *graph.value_info):
        if value.name in wide:  # an input that is passed on as it is
            value.type.CopyFrom(next(one.type for one in graph.input if one.name == value.name))
    for name, widened in wide.items():
        graph.node.insert(0, helper.make_node("Cast", [name], [widened], to=TensorProto.FLOAT))
