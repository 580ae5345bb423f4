"""Quantizes a calibrated graph to int8, in ONNX's QuantizeLinear/DequantizeLinear form.

Layers with weights are quantized: masks, softmax and a transformer's residual stream stay in float.
docs/concepts/precisions.md says why this is not `onnxruntime.quantization`.
"""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper

from backbench.grouping import group_by
from backbench.models import weights
from backbench.models.convert import editing, int8_layers, int8_smoothing
from backbench.models.convert.int8_layers import Layer, layers
from backbench.models.convert.int8_settings import Int8Settings
from backbench.models.convert.int8_statistics import Range, Statistics, activation_parameters

PER_CHANNEL_OPSET = 13
_JOINS_INTEGER_CHAIN = ("Add", "AveragePool", "Concat", "GlobalAveragePool")
# ONNX Runtime moves a DequantizeLinear past these, or removes them.
_KEEPS_INTEGERS = (
    *("Cast", "DepthToSpace", "Dropout", "Expand", "Flatten", "Identity", "MaxPool", "Pad"),
    *("Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"),
)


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


def mean_error(layer: Layer, error: NDArray[Any], means: NDArray[Any]) -> NDArray[Any]:
    """Find how far an error in the weights moves each output channel, given the input's means."""
    if layer.node.op_type != "Conv":
        moved = error @ means if layer.output_axis == 0 else means @ error
        return np.asarray(moved * layer.attribute("alpha", 1))
    groups = int(layer.attribute("group", 1))
    summed = error.reshape(groups, len(error) // groups, error.shape[1], -1).sum(axis=3)
    return np.asarray(np.einsum("goi,gi->go", summed, means.reshape(groups, -1))).reshape(-1)


@dataclass(kw_only=True)
class Quantizer:
    graph: onnx.GraphProto
    folder: Path
    statistics: Statistics
    writer: weights.ModelWriter
    symmetric: bool
    """Activations are int8 around zero, as NVIDIA needs, rather than uint8 with a zero point."""
    weight_bits: int
    settings: Int8Settings
    float_layers: Collection[str]

    def __post_init__(self) -> None:
        found = [la for la in layers(self.graph) if not self._is_float(la.node)]
        chained = [] if self.symmetric else found
        self._conv_inputs = {la.node.input[0] for la in chained if la.node.op_type == "Conv"}
        self._integer_results = {layer.result for layer in chained if layer.writes_integers}
        self._joining: Collection[str] = _JOINS_INTEGER_CHAIN
        if self.settings.integer_chains:
            self._joining = int8_layers.CHAIN_OPS
            self._integer_results |= int8_layers.chain_results(self.graph, chained)
        self._divisors: dict[str, NDArray[np.float32]] = {}
        self._divided: set[str] = set()
        self._smooth(found)
        self._stored = {tensor.name: tensor for tensor in self.graph.initializer}
        self._readers = int8_layers.sole_readers(self.graph)
        self._nodes: list[onnx.NodeProto] = []
        self._quantized: dict[str, tuple[str, np.float32]] = {}

    def apply(self) -> None:
        by_output = {layer.node.output[0]: layer for layer in layers(self.graph)}
        dequantized = set(self._integer_results)
        for node in self.graph.node:
            layer = by_output.get(node.output[0])
            if layer and not self._is_float(node):
                self._quantize_layer(layer)
            elif layer and node.op_type != "MatMul" and node.input[0] in dequantized:
                self._keep_in_float(layer)
            elif node.op_type in _KEEPS_INTEGERS and node.input[0] in dequantized:
                dequantized.add(node.output[0])
            for index in self._inputs_to_quantize(node):
                node.input[index] = self._activation(node.input[index])[0]
            self._nodes.append(node)
            if (name := node.output[0]) in self._integer_results:
                node.output[0] = f"{name}/float"
                self._quantized[name] = self._round_trip(node.output[0], name, self._range(name))
        editing.replace(self.graph.node, self._nodes)
        editing.drop_unused_weights(self.graph)

    def _inputs_to_quantize(self, node: onnx.NodeProto) -> list[int]:
        """List the inputs that a node without weights takes in 8 bits."""
        if node.op_type not in self._joining:
            return []
        return [index for index, name in enumerate(node.input) if name in self._conv_inputs]

    def _fixed_tensors(self) -> set[str]:
        """Name the tensors whose values smoothing must not change."""
        return self._integer_results

    def _activation_parameters(self, bounds: Range) -> tuple[Any, Any]:
        return activation_parameters(bounds, self.symmetric)

    def _quantize_weight(
        self, values: NDArray[np.float32], axis: int, least_scale: NDArray[Any] | float
    ) -> tuple[NDArray[Any], NDArray[np.float32]]:
        return quantize_weight(values, axis, self.weight_bits, least_scale)

    def _is_float(self, node: onnx.NodeProto) -> bool:
        return node.output[0] in self.float_layers

    def _smooth(self, quantized: list[Layer]) -> None:
        """Choose each activation's divisors, and fold them into earlier nodes where it is free."""
        ranges, moments = self.statistics.ranges, self.statistics.moments
        folding = int8_smoothing.Folding(self.graph, self.folder, self._fixed_tensors())
        for name, fed in group_by(quantized, lambda layer: layer.node.input[0]).items():
            if name in self._integer_results or any(la.node.op_type != "MatMul" for la in fed):
                continue
            divisors = int8_smoothing.choose_divisors(
                self.settings.smoothing,
                ranges[name],
                moments.get(name),
                fed,
                self.folder,
                self.weight_bits,
            )
            if divisors is not None:
                self._divisors[name] = divisors
                if not self.settings.is_default and folding.divide(name, divisors, len(fed)):
                    self._divided.add(name)

    def _keep_in_float(self, layer: Layer) -> None:
        """Part a float layer from the DequantizeLinear before it, by doubling its input.

        ONNX Runtime would otherwise quantize its weights by itself, with one scale for them all.
        """
        node, stem = layer.node, layer.node.output[0]
        doubled = f"{stem}/doubled"
        self._emit("Mul", [node.input[0], self._store(f"{stem}/two", np.float32(2))], doubled)
        halved = weights.read(layer.weight, self.folder) / 2
        node.input[:2] = doubled, self._store(f"{stem}/weight", halved)

    def _range(self, name: str) -> Range:
        if name in self._divisors:  # smoothing has tamed its outliers, and outdated its histogram
            return self.statistics.ranges[name] / self._divisors[name]
        reader = self._readers.get(name)
        if not self.settings.is_default and reader and reader.op_type == "MaxPool":
            # Pooling stays in integers only with one scale on both sides.
            name = reader.output[0] if reader.output[0] in self.statistics.ranges else name
        return self.statistics.clipped(name, self.settings.calibration, self.symmetric)

    def _activation(self, name: str) -> tuple[str, np.float32]:
        """Return the tensor after a round trip through 8 bits, and its scale."""
        if name not in self._quantized:
            source = name
            if name in self._divisors and name not in self._divided:
                source = f"{name}/smoothed"
                factors = self._store(f"{name}/smoothing", 1 / self._divisors[name])
                self._emit("Mul", [name, factors], source)
            result = f"{name}/dequantized"
            self._quantized[name] = self._round_trip(source, result, self._range(name))
        return self._quantized[name]

    def _round_trip(self, source: str, result: str, bounds: Range) -> tuple[str, np.float32]:
        scale, zero = self._activation_parameters(bounds)
        parameters = [self._store(f"{result}/scale", scale), self._store(f"{result}/zero", zero)]
        self._emit("QuantizeLinear", [source, *parameters], f"{result}/quantized")
        self._emit("DequantizeLinear", [f"{result}/quantized", *parameters], result)
        return result, scale

    def _quantize_layer(self, layer: Layer) -> None:
        node, stem, axis = layer.node, layer.node.output[0], layer.output_axis
        source, values = node.input[0], weights.read(layer.weight, self.folder)
        if source in self._divisors:
            values = values * self._divisors[source][:, None]
        node.input[0], input_scale = self._activation(source)

        place = self._bias_of(layer, values.shape[axis])
        owner, at = place or (node, 0)
        bias = np.zeros(values.shape[axis])
        if place:
            bias += weights.read(self._stored[owner.input[at]], self.folder)
        has_integer_bias = bool(place) and owner is node and not self.symmetric
        # A channel with tiny weights would overflow its int32 bias, so its scale has a floor.
        floor = np.abs(bias) / float(input_scale) / 2**30 if has_integer_bias else 0.0
        integers, scale = self._quantize_weight(values, axis, floor)

        means = self._means_to_correct(layer, source) if place else None
        if means is not None:
            others = tuple(index for index in range(values.ndim) if index != axis)
            bias -= mean_error(layer, integers * np.expand_dims(scale, others) - values, means)
        if has_integer_bias:
            bias_scale = scale * input_scale
            sums = np.rint(bias / bias_scale).astype(np.int32)
            node.input[2] = self._dequantize(f"{stem}/bias", sums, bias_scale, 0)
        elif means is not None:
            owner.input[at] = self._store(f"{stem}/bias", bias.astype(np.float32))
        node.input[1] = self._dequantize(f"{stem}/weight", integers, scale, axis)

    def _means_to_correct(self, layer: Layer, source: str) -> NDArray[np.float32] | None:
        """Give the means of a layer's input channels, if its bias is to be corrected."""
        moments = self.statistics.moments.get(source)
        if not self.settings.bias_correction or moments is None or layer.attribute("beta", 1) != 1:
            return None
        return np.asarray(moments[0] / self._divisors.get(source, 1), np.float32)

    def _bias_of(self, layer: Layer, channels: int) -> tuple[onnx.NodeProto, int] | None:
        """Find the node and the input that hold a layer's bias. A MatMul's is in the next Add."""
        node, places = layer.node, [2]
        if node.op_type == "MatMul":
            reader = self._readers.get(node.output[0])
            node, places = (reader, [0, 1]) if reader and reader.op_type == "Add" else (node, [])
        for at in places:
            tensor = self._stored.get(node.input[at]) if at < len(node.input) else None
            if tensor is not None and list(tensor.dims) == [channels]:
                return node, at
        return None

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
