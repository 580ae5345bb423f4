"""Calibrates a graph, and quantizes it to int8 in ONNX's QuantizeLinear/DequantizeLinear form.

Only layers with weights are quantized: masks, softmax and the residual stream stay in float.
docs/backends.md says why this is not `onnxruntime.quantization`.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper

from backbench.grouping import group_by
from backbench.models import weights
from backbench.models.convert import editing
from backbench_runners.protocol import Tensors, UnsupportedError

PER_CHANNEL_OPSET = 13
_MATRIX_OPS = ("Conv", "Gemm", "MatMul")
_OUTLIER_RATIO = 4.0
_JOINS_INTEGER_CHAIN = ("Add", "AveragePool", "Concat", "GlobalAveragePool")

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
    readers = {name: node for node in graph.node for name in node.input}
    uses = Counter(name for node in graph.node for name in node.input)
    uses.update(value.name for value in graph.output)
    found = []
    for node in graph.node:
        if node.op_type not in _MATRIX_OPS or node.input[0] in stored:
            continue
        weight = stored.get(node.input[1])
        if weight is None or weight.data_type != TensorProto.FLOAT:
            continue
        if node.op_type == "Conv" or len(weight.dims) == 2:
            result, reader = node.output[0], readers.get(node.output[0])
            if reader and reader.op_type in ("Relu", "Clip") and uses[result] == 1:
                result = reader.output[0]
            found.append(Layer(node, weight, result))
    return found


def needs_folding(model: onnx.ModelProto) -> bool:
    """Say whether some weights are only known once constants and batch norms are folded."""
    stored = {tensor.name for tensor in model.graph.initializer}
    derived: set[str] = set()
    for node in model.graph.node:
        if node.op_type == "BatchNormalization":
            return True
        if node.op_type in _MATRIX_OPS and derived.intersection(node.input[1:]):
            return True
        if all(name in stored or name in derived for name in node.input if name):
            derived.update(node.output)
    return bool(model.functions)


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
        reason = "the model has no convolution or matrix weights to quantize"
        if any(map(weights.bodies, model.graph.node)):
            reason += ", outside its loops and branches, which stay in float"
        raise UnsupportedError(reason)
    _add_probes(model, channels)

    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    # In graph order each probe runs at once. By default they can all wait, holding their tensors.
    options.execution_order = ort.ExecutionOrder.PRIORITY_BASED
    options.enable_mem_pattern = False
    options.add_session_config_entry("session.disable_prepacking", "1")
    # Its rewrites of DequantizeLinear round activations, and can clip a signed one at zero.
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    session = editing.open_session(model, folder, options)
    ranges = {name: np.zeros((2, size), np.float32) for name, size in channels.items()}
    for sample in samples:
        probes = session.run([f"{name}/range" for name in ranges], sample)
        for (name, bounds), (low, high) in zip(ranges.items(), probes, strict=True):
            bounds[:] = np.minimum(bounds[0], low), np.maximum(bounds[1], high)
            if not np.isfinite(bounds).all():
                raise ValueError(f"calibration gave NaN or infinity in {name!r}; check the inputs")
    return ranges


def _add_probes(model: onnx.ModelProto, channels: dict[str, int]) -> None:
    graph = model.graph
    graph.initializer.append(helper.make_tensor("probe/rows", TensorProto.INT64, [1], [0]))
    axes_as_input = editing.opset(model) >= 18

    def probe(name: str) -> Iterator[onnx.NodeProto]:
        shape = helper.make_tensor(f"{name}/shape", TensorProto.INT64, [2], [-1, channels[name]])
        graph.initializer.append(shape)
        graph.output.add(name=f"{name}/range")
        yield helper.make_node("Reshape", [name, shape.name], [f"{name}/rows"])
        for op, end in ("ReduceMin", "min"), ("ReduceMax", "max"):
            node = helper.make_node(op, [f"{name}/rows"], [f"{name}/{end}"])
            if channels[name] > 1 and axes_as_input:
                node.input.append("probe/rows")
            elif channels[name] > 1:
                node.attribute.append(helper.make_attribute("axes", [0]))
            yield node
        yield helper.make_node("Concat", [f"{name}/min", f"{name}/max"], [f"{name}/range"], axis=0)

    nodes = [node for value in graph.input if value.name in channels for node in probe(value.name)]
    for node in graph.node:
        nodes += [node, *(p for name in node.output if name in channels for p in probe(name))]
    editing.replace(graph.node, nodes)


def activation_parameters(bounds: Range, symmetric: bool) -> tuple[np.float32, np.integer[Any]]:
    """Choose a scale and a zero point that cover the range and hold zero exactly."""
    low, high = min(float(bounds[0].min()), 0.0), max(float(bounds[1].max()), 0.0)
    step = max(-low, high) / 127 if symmetric else (high - low) / 255
    scale = np.float32(step if step > np.finfo(np.float32).tiny else 1.0)
    return scale, np.int8(0) if symmetric else np.uint8(min(round(-low / float(scale)), 255))


def quantize_weight(
    values: NDArray[np.float32], axis: int, bits: int, least_scale: NDArray[Any] | float = 0.0
) -> tuple[NDArray[np.int8], NDArray[np.float32]]:
    """Quantize symmetrically, with one scale per output channel."""
    others = tuple(index for index in range(values.ndim) if index != axis)
    peak = np.maximum(values.max(others), -values.min(others))
    scale = np.maximum(peak / (2 ** (bits - 1) - 1), least_scale).astype(np.float32)
    scale[scale < np.finfo(np.float32).tiny] = 1
    scaled = values / np.expand_dims(scale, others)
    return np.rint(scaled, out=scaled).astype(np.int8), scale


@dataclass
class Quantizer:
    graph: onnx.GraphProto
    folder: Path
    ranges: dict[str, Range]
    writer: weights.ModelWriter
    symmetric: bool
    """Activations are int8 around zero, as NVIDIA needs, rather than uint8 with a zero point."""
    weight_bits: int
    float_layers: Collection[str] = ()

    def __post_init__(self) -> None:
        every = layers(self.graph)
        found = [layer for layer in every if layer.node.output[0] not in self.float_layers]
        self._float = {
            la.node.output[0]: la for la in every if la.node.output[0] in self.float_layers
        }
        self._stored = {tensor.name: tensor for tensor in self.graph.initializer}
        self._layers = {layer.node.output[0]: layer for layer in found}
        self._nodes: list[onnx.NodeProto] = []
        self._quantized: dict[str, tuple[str, np.float32]] = {}
        chained = [] if self.symmetric else found
        self._conv_inputs = {la.node.input[0] for la in chained if la.node.op_type == "Conv"}
        self._integer_results = {layer.result for layer in chained if layer.writes_integers}
        fed = group_by(found, lambda layer: layer.node.input[0])
        self._smoothing = {name: self._smoothing_for(name, fed[name]) for name in fed}

    def apply(self) -> None:
        for node in self.graph.node:
            if layer := self._layers.get(node.output[0]):
                self._quantize_layer(layer)
            elif (layer := self._float.get(node.output[0])) and node.op_type != "MatMul":
                self._keep_in_float(layer)
            elif node.op_type in _JOINS_INTEGER_CHAIN:
                for index, name in enumerate(node.input):
                    if name in self._conv_inputs:
                        node.input[index] = self._activation(name)[0]
            self._nodes.append(node)
            if (name := node.output[0]) in self._integer_results:
                node.output[0] = f"{name}/float"
                self._quantized[name] = self._round_trip(node.output[0], name, self.ranges[name])
        editing.replace(self.graph.node, self._nodes)
        editing.drop_unused_weights(self.graph)

    def _keep_in_float(self, layer: Layer) -> None:
        """ONNX Runtime would quantize a float layer right after a DequantizeLinear by itself."""
        node, stem = layer.node, layer.node.output[0]
        self._emit("Mul", [node.input[0], self._store(f"{stem}/two", np.float32(2))], f"{stem}/in")
        halved = weights.read(layer.weight, self.folder) / 2
        node.input[:2] = f"{stem}/in", self._store(f"{stem}/weight", halved)

    def _smoothing_for(self, name: str, fed: list[Layer]) -> NDArray[np.float32] | None:
        """Find per-channel divisors that move an activation's outliers into the weights.

        This is SmoothQuant (Xiao et al., 2022) with alpha 0.5. It costs a multiplication, so it is
        kept for activations where one scale would waste two bits or more on most channels.
        """
        if name in self._integer_results or any(layer.node.op_type != "MatMul" for layer in fed):
            return None
        peaks = np.abs(self.ranges[name]).max(axis=0)
        if peaks.max() <= _OUTLIER_RATIO * np.median(peaks):
            return None
        rows = np.max([np.abs(weights.read(la.weight, self.folder)).max(axis=1) for la in fed], 0)
        if not rows.any():
            return None
        floored = [np.maximum(sizes, sizes.max() * 1e-4) for sizes in (peaks, rows)]
        return np.asarray(np.sqrt(floored[0] / floored[1]), np.float32)

    def _activation(self, name: str) -> tuple[str, np.float32]:
        """Return the tensor after a round trip through 8 bits, and its scale."""
        if name not in self._quantized:
            source, bounds = name, self.ranges[name]
            if (divisors := self._smoothing.get(name)) is not None:
                source, bounds = f"{name}/smoothed", bounds / divisors
                self._emit("Mul", [name, self._store(f"{name}/smoothing", 1 / divisors)], source)
            self._quantized[name] = self._round_trip(source, f"{name}/dequantized", bounds)
        return self._quantized[name]

    def _round_trip(self, source: str, result: str, bounds: Range) -> tuple[str, np.float32]:
        scale, zero = activation_parameters(bounds, self.symmetric)
        parameters = [self._store(f"{result}/scale", scale), self._store(f"{result}/zero", zero)]
        self._emit("QuantizeLinear", [source, *parameters], f"{result}/quantized")
        self._emit("DequantizeLinear", [f"{result}/quantized", *parameters], result)
        return result, scale

    def _quantize_layer(self, layer: Layer) -> None:
        node, stem = layer.node, layer.node.output[0]
        values = weights.read(layer.weight, self.folder)
        if (divisors := self._smoothing[node.input[0]]) is not None:
            values = values * divisors[:, None]
        node.input[0], input_scale = self._activation(node.input[0])
        transposed = any(a.name == "transB" and a.i for a in node.attribute)
        axis = 0 if node.op_type == "Conv" or transposed else 1

        shift = self._stored.get(node.input[2]) if len(node.input) > 2 else None
        if shift is None or list(shift.dims) != [values.shape[axis]] or self.symmetric:
            integers, scale = quantize_weight(values, axis, self.weight_bits)
        else:
            # A channel with tiny weights would overflow its int32 bias, so its scale has a floor.
            bias = weights.read(shift, self.folder).astype(np.float64)
            floor = np.abs(bias) / float(input_scale) / 2**30
            integers, scale = quantize_weight(values, axis, self.weight_bits, floor)
            bias_scale = scale * input_scale
            sums = np.rint(bias / bias_scale).astype(np.int32)
            node.input[2] = self._dequantize(f"{stem}/bias", sums, bias_scale, 0)
        node.input[1] = self._dequantize(f"{stem}/weight", integers, scale, axis)

    def _dequantize(self, name: str, integers: NDArray[Any], scale: NDArray[Any], axis: int) -> str:
        parts = {"integers": integers, "scale": scale, "zero": np.zeros(len(scale), integers.dtype)}
        inputs = [self._store(f"{name}/{part}", values) for part, values in parts.items()]
        self._emit("DequantizeLinear", inputs, name, axis=axis)
        return name

    def _store(self, name: str, values: Any) -> str:
        self.graph.initializer.append(self.writer.tensor(name, np.asarray(values)))
        return name

    def _emit(self, op: str, inputs: list[str], output: str, **attributes: Any) -> None:
        self._nodes.append(helper.make_node(op, inputs, [output], f"{output}/{op}", **attributes))
