"""Finds the parts of a graph that static int8 quantizes."""

from collections import Counter
from dataclasses import dataclass

import onnx
from onnx import TensorProto

MATRIX_OPS = ("Conv", "Gemm", "MatMul")
CHAIN_OPS = (
    "Add",
    "AveragePool",
    "Concat",
    "GlobalAveragePool",
    "LeakyRelu",
    "MaxPool",
    "Mul",
    "Sigmoid",
)


@dataclass(frozen=True)
class Layer:
    """A convolution or matrix product with fp32 weights."""

    node: onnx.NodeProto
    weight: TensorProto
    result: str
    """Its output, or that of the ReLU or Clip that alone reads it, which runtimes fuse."""

    def attribute(self, name: str, default: float) -> float:
        given = (one for one in self.node.attribute if one.name == name)
        return next((one.i or one.f for one in given), default)

    @property
    def output_axis(self) -> int:
        """The weight's axis that runs over the output channels."""
        return 0 if self.node.op_type == "Conv" or self.attribute("transB", 0) else 1

    @property
    def writes_integers(self) -> bool:
        """The CPU runtimes have fast convolutions, and fuse a ReLU, only into an 8-bit result."""
        return self.node.op_type == "Conv" or self.result != self.node.output[0]


def layers(graph: onnx.GraphProto) -> list[Layer]:
    stored = {tensor.name: tensor for tensor in graph.initializer}
    readers, found = sole_readers(graph), []
    for node in graph.node:
        if node.op_type not in MATRIX_OPS or node.input[0] in stored:
            continue
        weight = stored.get(node.input[1])
        if weight is None or weight.data_type != TensorProto.FLOAT:
            continue
        if node.op_type == "Conv" or len(weight.dims) == 2:
            found.append(Layer(node, weight, _result(node, readers)))
    return found


def sole_readers(graph: onnx.GraphProto) -> dict[str, onnx.NodeProto]:
    """Give the node that reads each tensor which is used exactly once."""
    uses = Counter(name for node in graph.node for name in node.input)
    uses.update(value.name for value in graph.output)
    return {name: node for node in graph.node for name in node.input if uses[name] == 1}


def _result(node: onnx.NodeProto, readers: dict[str, onnx.NodeProto]) -> str:
    reader = readers.get(node.output[0])
    return (reader if reader and reader.op_type in ("Relu", "Clip") else node).output[0]


def chain_results(graph: onnx.GraphProto, quantized: list[Layer]) -> set[str]:
    """Name the results of the other nodes that have 8-bit kernels, and only 8-bit inputs."""
    integers = {layer.result for layer in quantized if layer.writes_integers}
    integers.update(layer.node.input[0] for layer in quantized if layer.node.op_type == "Conv")
    readers, outputs, found = sole_readers(graph), {value.name for value in graph.output}, set()
    for node in graph.node:
        is_joined = node.op_type in CHAIN_OPS and integers.issuperset(node.input)
        if is_joined and (result := _result(node, readers)) not in outputs:
            integers.add(result)
            found.add(result)
    return found


def needs_folding(model: onnx.ModelProto) -> bool:
    """Say whether some weights are only known once constants and batch norms are folded."""
    stored = {tensor.name for tensor in model.graph.initializer}
    derived: set[str] = set()
    for node in model.graph.node:
        if node.op_type == "BatchNormalization":
            return True
        if node.op_type in MATRIX_OPS and derived.intersection(node.input[1:]):
            return True
        if all(name in stored or name in derived for name in node.input if name):
            derived.update(node.output)
    return bool(model.functions)
