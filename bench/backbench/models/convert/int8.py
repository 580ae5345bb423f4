"""Writes a calibrated int8 graph in ONNX's QuantizeLinear/DequantizeLinear form.

Only layers with weights are quantized: masks, softmax and the residual stream stay in float.
docs/backends.md says why this is not `onnxruntime.quantization`.
"""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper

from backbench.models import weights
from backbench.models.convert import editing
from backbench.models.convert.calibration import Layer, Range, layers

_OUTLIER_RATIO = 4.0
_JOINS_INTEGER_CHAIN = ("Add", "AveragePool", "Concat", "GlobalAveragePool")


@dataclass(frozen=True)
class Scheme:
    symmetric: bool
    """Activations are int8 around zero, as NVIDIA needs, rather than uint8 with a zero point."""
    weight_bits: int = 8


def quantize(
    model: onnx.ModelProto,
    folder: Path,
    ranges: dict[str, Range],
    scheme: Scheme,
    destination: Path,
) -> None:
    writer = weights.ModelWriter(destination)
    _Rewrite(model.graph, folder, ranges, scheme, writer).apply()
    editing.drop_unused_weights(model.graph)
    writer.save(model, folder)


def activation_parameters(bounds: Range, symmetric: bool) -> tuple[np.float32, np.integer[Any]]:
    """A scale and zero point that cover the range and hold zero exactly."""
    low, high = min(float(bounds[0].min()), 0.0), max(float(bounds[1].max()), 0.0)
    step = max(-low, high) / 127 if symmetric else (high - low) / 255
    scale = np.float32(step if step > np.finfo(np.float32).tiny else 1.0)
    return scale, np.int8(0) if symmetric else np.uint8(min(round(-low / float(scale)), 255))


def quantize_weight(
    values: NDArray[np.float32], axis: int, bits: int, least_scale: NDArray[Any] | float = 0.0
) -> tuple[NDArray[np.int8], NDArray[np.float32]]:
    """Symmetric, with one scale per output channel."""
    others = tuple(index for index in range(values.ndim) if index != axis)
    peak = np.maximum(values.max(others), -values.min(others))
    scale = np.maximum(peak / (2 ** (bits - 1) - 1), least_scale).astype(np.float32)
    scale[scale < np.finfo(np.float32).tiny] = 1
    scaled = values / np.expand_dims(scale, others)
    return np.rint(scaled, out=scaled).astype(np.int8), scale


class _Rewrite:
    def __init__(
        self,
        graph: onnx.GraphProto,
        folder: Path,
        ranges: dict[str, Range],
        scheme: Scheme,
        writer: weights.ModelWriter,
    ) -> None:
        self._graph, self._folder, self._ranges = graph, folder, ranges
        self._scheme, self._writer = scheme, writer
        self._stored = {tensor.name: tensor for tensor in graph.initializer}
        self._layers = {layer.node.output[0]: layer for layer in layers(graph)}
        self._nodes: list[onnx.NodeProto] = []
        self._quantized: dict[str, tuple[str, np.float32]] = {}
        self._conv_inputs: set[str] = set()
        self._integer_results: set[str] = set()
        self._fed: dict[str, list[Layer]] = defaultdict(list)
        for layer in self._layers.values():
            self._fed[layer.node.input[0]].append(layer)
            if layer.node.op_type == "Conv" and not scheme.symmetric:
                self._conv_inputs.add(layer.node.input[0])
            if layer.writes_integers and not scheme.symmetric:
                self._integer_results.add(layer.result)
        self._smoothing = {name: self._smoothing_for(name) for name in self._fed}

    def apply(self) -> None:
        for node in self._graph.node:
            if layer := self._layers.get(node.output[0]):
                self._quantize_layer(layer)
            elif node.op_type in _JOINS_INTEGER_CHAIN:
                for index, name in enumerate(node.input):
                    if name in self._conv_inputs:
                        node.input[index] = self._activation(name)[0]
            self._nodes.append(node)
            if (name := node.output[0]) in self._integer_results:
                node.output[0] = f"{name}/float"
                self._quantized[name] = (
                    name,
                    self._round_trip(node.output[0], name, self._ranges[name]),
                )
        editing.replace(self._graph.node, self._nodes)

    def _smoothing_for(self, name: str) -> NDArray[np.float32] | None:
        """Per-channel divisors that move an activation's outliers into the weights.

        This is SmoothQuant (Xiao et al., 2022) with alpha 0.5. It costs a multiplication, so it is
        kept for activations where one scale would waste two bits or more on most channels.
        """
        fed = self._fed[name]
        if name in self._integer_results or any(layer.node.op_type != "MatMul" for layer in fed):
            return None
        peaks = np.abs(self._ranges[name]).max(axis=0)
        if peaks.max() <= _OUTLIER_RATIO * np.median(peaks):
            return None
        rows = np.max([np.abs(weights.read(la.weight, self._folder)).max(axis=1) for la in fed], 0)
        if not rows.any():
            return None
        floored = [np.maximum(sizes, sizes.max() * 1e-4) for sizes in (peaks, rows)]
        return np.asarray(np.sqrt(floored[0] / floored[1]), np.float32)

    def _activation(self, name: str) -> tuple[str, np.float32]:
        """The tensor after a round trip through 8 bits, and its scale."""
        if name not in self._quantized:
            source, bounds = name, self._ranges[name]
            if (divisors := self._smoothing.get(name)) is not None:
                source, bounds = f"{name}/smoothed", bounds / divisors
                self._emit("Mul", [name, self._store(f"{name}/smoothing", 1 / divisors)], source)
            result = f"{name}/dequantized"
            self._quantized[name] = result, self._round_trip(source, result, bounds)
        return self._quantized[name]

    def _round_trip(self, source: str, result: str, bounds: Range) -> np.float32:
        scale, zero = activation_parameters(bounds, self._scheme.symmetric)
        parameters = [self._store(f"{result}/scale", scale), self._store(f"{result}/zero", zero)]
        self._emit("QuantizeLinear", [source, *parameters], f"{result}/quantized")
        self._emit("DequantizeLinear", [f"{result}/quantized", *parameters], result)
        return scale

    def _quantize_layer(self, layer: Layer) -> None:
        node, stem = layer.node, layer.node.output[0]
        values = weights.read(layer.weight, self._folder)
        if (divisors := self._smoothing[node.input[0]]) is not None:
            values = values * divisors[:, None]
        node.input[0], input_scale = self._activation(node.input[0])
        transposed = any(a.name == "transB" and a.i for a in node.attribute)
        axis = 0 if node.op_type == "Conv" or transposed else 1

        shift = self._stored.get(node.input[2]) if len(node.input) > 2 else None
        if shift is None or list(shift.dims) != [values.shape[axis]] or self._scheme.symmetric:
            integers, scale = quantize_weight(values, axis, self._scheme.weight_bits)
        else:
            # A channel with tiny weights would overflow its int32 bias, so its scale has a floor.
            bias = weights.read(shift, self._folder).astype(np.float64)
            floor = np.abs(bias) / float(input_scale) / 2**30
            integers, scale = quantize_weight(values, axis, self._scheme.weight_bits, floor)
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
        self._graph.initializer.append(self._writer.tensor(name, np.asarray(values)))
        return name

    def _emit(self, op: str, inputs: list[str], output: str, **attributes: Any) -> None:
        self._nodes.append(helper.make_node(op, inputs, [output], f"{output}/{op}", **attributes))
