"""Finds what int8 would quantize in a graph, and the range of each such tensor."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper

from backbench.models import weights
from backbench.models.convert import editing
from backbench_runners.protocol import Tensors, UnsupportedError

PER_CHANNEL_OPSET = 13

Range = NDArray[np.float32]
"""Row 0 is the minimum and row 1 the maximum: per channel before a MatMul, else one column."""


@dataclass(frozen=True)
class Layer:
    """A convolution or matrix product with fp32 weights."""

    node: onnx.NodeProto
    weight: TensorProto
    result: str
    """Its output, or that of the ReLU or Clip that alone reads it, which runtimes fuse."""

    @property
    def writes_integers(self) -> bool:
        """The CPU runtimes have fast convolutions, and fuse a ReLU, only into an 8-bit result."""
        return self.node.op_type == "Conv" or self.result != self.node.output[0]


def layers(graph: onnx.GraphProto) -> list[Layer]:
    stored = {tensor.name: tensor for tensor in graph.initializer}
    readers, outputs = editing.readers(graph), {value.name for value in graph.output}
    found = []
    for node in graph.node:
        if node.op_type not in editing.MATRIX_OPS or node.input[0] in stored:
            continue
        weight = stored.get(node.input[1])
        if weight is None or weight.data_type != TensorProto.FLOAT:
            continue
        if node.op_type == "Conv" or len(weight.dims) == 2:
            result, following = node.output[0], readers[node.output[0]]
            if [n.op_type for n in following] in (["Relu"], ["Clip"]) and result not in outputs:
                result = following[0].output[0]
            found.append(Layer(node, weight, result))
    return found


def needs_folding(model: onnx.ModelProto) -> bool:
    """Whether some weights are only known once constants and batch norms are folded."""
    stored = {tensor.name for tensor in model.graph.initializer}
    derived: set[str] = set()
    for node in model.graph.node:
        if node.op_type == "BatchNormalization":
            return True
        if node.op_type in editing.MATRIX_OPS and derived.intersection(node.input[1:]):
            return True
        if all(name in stored or name in derived for name in node.input if name):
            derived.update(node.output)
    return bool(model.functions)


def fold(model: onnx.ModelProto, folder: Path, destination: Path) -> None:
    import onnxruntime as ort

    options = _options(folder)
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(destination)
    options.add_session_config_entry(
        "session.optimized_model_external_initializers_file_name", weights.WEIGHTS_FILE
    )
    ort.InferenceSession(
        model.SerializeToString(),
        options,
        providers=["CPUExecutionProvider"],
        disabled_optimizers=["MatMulAddFusion"],
    )


def measure_ranges(
    model: onnx.ModelProto, folder: Path, samples: Iterable[Tensors], threads: int
) -> dict[str, Range]:
    """Run the samples through the model, which is consumed, with a probe on each tensor."""
    import onnxruntime as ort

    channels: dict[str, int] = {}
    for layer in layers(model.graph):
        if layer.node.op_type == "MatMul":
            channels[layer.node.input[0]] = layer.weight.dims[0]
        else:
            channels.setdefault(layer.node.input[0], 1)
        if layer.writes_integers:
            channels.setdefault(layer.result, 1)
    if not channels:
        raise UnsupportedError("the model has no convolution or matrix weights to quantize")
    _add_probes(model, channels)

    options = _options(folder)
    options.intra_op_num_threads = threads
    # In graph order each probe runs at once. By default they can all wait, holding their tensors.
    options.execution_order = ort.ExecutionOrder.PRIORITY_BASED
    options.enable_mem_pattern = False
    options.add_session_config_entry("session.disable_prepacking", "1")
    session = ort.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    ranges = {name: np.zeros((2, size), np.float32) for name, size in channels.items()}
    for sample in samples:
        probes = session.run([f"{name}/{end}" for name in ranges for end in ("min", "max")], sample)
        for (name, bounds), low, high in zip(
            ranges.items(), probes[::2], probes[1::2], strict=True
        ):
            np.minimum(bounds[0], low.ravel(), out=bounds[0])
            np.maximum(bounds[1], high.ravel(), out=bounds[1])
            if not np.isfinite(bounds).all():
                raise ValueError(f"calibration gave NaN or infinity in {name!r}; check the inputs")
    return ranges


def _options(folder: Path) -> Any:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.log_severity_level = 3
    options.add_session_config_entry(
        "session.model_external_initializers_file_folder_path", str(folder)
    )
    return options


def _add_probes(model: onnx.ModelProto, channels: dict[str, int]) -> None:
    graph = model.graph
    graph.initializer.append(helper.make_tensor("probe/rows", TensorProto.INT64, [1], [0]))
    axes_as_input = editing.opset(model) >= 18

    def probe(name: str) -> list[onnx.NodeProto]:
        shape = helper.make_tensor(f"{name}/shape", TensorProto.INT64, [2], [-1, channels[name]])
        graph.initializer.append(shape)
        nodes = [helper.make_node("Reshape", [name, shape.name], [f"{name}/rows"])]
        for op, end in ("ReduceMin", "min"), ("ReduceMax", "max"):
            node = helper.make_node(op, [f"{name}/rows"], [f"{name}/{end}"])
            if channels[name] > 1 and axes_as_input:
                node.input.append("probe/rows")
            elif channels[name] > 1:
                node.attribute.append(helper.make_attribute("axes", [0]))
            nodes.append(node)
            graph.output.append(
                helper.make_tensor_value_info(node.output[0], TensorProto.FLOAT, None)
            )
        return nodes

    nodes = [node for value in graph.input if value.name in channels for node in probe(value.name)]
    for node in graph.node:
        nodes += [node, *(p for name in node.output if name in channels for p in probe(name))]
    editing.replace(graph.node, nodes)
