"""Finds the type and the shape of each of a model's outputs, without running the model."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from backbench.models.model import Model
from backbench_runners.protocol import Shapes

if TYPE_CHECKING:
    import onnx

Holds = Literal["floats", "integers", "text", "maps", "other"]

_KEEPS_VALUES = {
    *("Cast", "DequantizeLinear", "Flatten", "Identity", "QuantizeLinear", "Reshape", "Squeeze"),
    *("Transpose", "Unsqueeze", "ZipMap"),
}
_MAKES_PROBABILITIES = ("Sigmoid", "Softmax", "QLinearSigmoid", "QLinearSoftmax")
_MAKES_LOGITS = ("Add", "Conv", "Gemm", "LogSoftmax", "MatMul", "QGemm", "QLinearMatMul")


@dataclass(frozen=True)
class OutputType:
    """What is known of an output. None stands for what the model's file doesn't show."""

    name: str
    holds: Holds | None = None
    shape: tuple[int | None, ...] | None = None
    is_probability: bool | None = None
    classes: tuple[int | str, ...] = ()
    """The labels that it chooses among, if a classifier of the domain ai.onnx.ml makes it."""

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    @property
    def item_size(self) -> int | None:
        """The number of values in one row of its first axis."""
        if self.shape is None or None in self.shape[1:]:
            return None
        return math.prod(size or 0 for size in self.shape[1:])

    @property
    def description(self) -> str:
        sizes = ", ".join("?" if size is None else str(size) for size in self.shape or ())
        shape = "" if self.shape is None else f" [{sizes}]"
        return f"{self.name!r} ({'not a tensor' if self.holds == 'other' else self.holds}{shape})"


def output_types(model: Model, shapes: Shapes) -> list[OutputType]:
    if model.assembly and (last := model.assembly.last_part):
        return output_types(last.model, model.assembly.uses(shapes)[last.name].shapes)
    if model.outline is None:
        return [OutputType(name) for name in model.outputs]
    from backbench.models.onnx_inference import infer

    graph = model.outline.graph
    shapes_of = {value.name: _shape(value.type) for value in graph.output}
    if any(shape is None or None in shape[-1:] for shape in shapes_of.values()):
        inferred, _ = infer(model.outline, shapes)
        for name in shapes_of.keys() & inferred.keys():
            if (shape := _shape(inferred[name])) is not None and None not in shape:
                shapes_of[name] = shape
    makers = {name: node for node in graph.node for name in node.output}
    found = []
    for value in graph.output:
        maker = _origin(value.name, makers)
        is_probability = None
        if maker and maker.op_type in _MAKES_PROBABILITIES + _MAKES_LOGITS:
            is_probability = maker.op_type in _MAKES_PROBABILITIES
        holds = _holds(value.type)
        classes = _classes(maker) if maker and holds != "floats" else ()
        found.append(OutputType(value.name, holds, shapes_of[value.name], is_probability, classes))
    return found


def _shape(kind: "onnx.TypeProto") -> tuple[int | None, ...] | None:
    if not kind.tensor_type.HasField("shape"):
        return None
    return tuple(d.dim_value if d.dim_value > 0 else None for d in kind.tensor_type.shape.dim)


def _holds(kind: "onnx.TypeProto") -> Holds:
    from onnx import TensorProto

    if kind.sequence_type.elem_type.HasField("map_type"):
        return "maps"
    name = TensorProto.DataType.Name(kind.tensor_type.elem_type)
    if "FLOAT" in name or name == "DOUBLE":
        return "floats"
    if "INT" in name or name == "BOOL":
        return "integers"
    return "text" if name == "STRING" else "other"


def _origin(name: str, makers: "dict[str, onnx.NodeProto]") -> "onnx.NodeProto | None":
    """Find the node that computes a tensor's values, behind those that only pass them on."""
    for _ in makers:
        node = makers.get(name)
        if not node or node.op_type not in _KEEPS_VALUES or not node.input:
            return node
        name = node.input[0]
    return None


def _classes(node: "onnx.NodeProto") -> tuple[int | str, ...]:
    for attribute in node.attribute:
        if attribute.name.startswith("classlabels_") and (attribute.ints or attribute.strings):
            texts = (text.decode(errors="backslashreplace") for text in attribute.strings)
            return (*attribute.ints, *texts)
    return ()
