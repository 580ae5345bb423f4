"""Finds what NVIDIA quantizes besides the inputs of layers with weights.

TensorRT runs a group of nodes in 8 bits only if every tensor that enters it is quantized, and none
within it. The rules follow TensorRT's guide to explicit quantization and NVIDIA's Model Optimizer;
docs/concepts/tensorrt-quantization.md lists them.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import onnx
from numpy.typing import NDArray

from backbench.models.convert.int8_layers import Layer, layers, sole_readers

_COPIES = ("Dropout", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze")
_AROUND_SOFTMAX = (*_COPIES, "Add", "Cast", "Div", "Mul", "Where")
_AVERAGES = ("AveragePool", "GlobalAveragePool")
# The limits of TensorRT's fused attention, and of its fp8 convolutions.
_INT8_MOST_KEYS = 512
_FP8_HEAD_SIZES = range(9, 257)
_FP8_FEWEST_CHANNELS, _FP8_LARGEST_FILTER = 17, 32


@dataclass(frozen=True)
class Site:
    """Activations that are quantized together, or not at all."""

    kind: str
    """`residual`, `pooling` or `attention`."""
    inputs: list[tuple[onnx.NodeProto, int]]
    beside: set[str]
    """The first outputs of the layers that it serves. It stays in float if any of them does."""

    @property
    def tensors(self) -> list[str]:
        return [node.input[at] for node, at in self.inputs]

    def has_kernel(self, precision: str, shapes: Mapping[str, NDArray[Any]]) -> bool:
        """Say whether TensorRT gains from it, given the largest shapes that calibration saw."""
        if self.kind != "attention":
            return self.kind == "residual" or precision == "int8"
        queries, keys = (shapes[name] for name in self.tensors[:2])
        if min(len(queries), len(keys)) < 2 or queries[-2] == 1:
            return False
        if precision == "int8":
            return bool(keys[-1] <= _INT8_MOST_KEYS)
        return int(keys[-2]) in _FP8_HEAD_SIZES


def has_fp8_kernel(layer: Layer) -> bool:
    if layer.node.op_type != "Conv":
        return True
    channels, window = layer.weight.dims[:2], layer.weight.dims[2:]
    return min(channels) >= _FP8_FEWEST_CHANNELS and math.prod(window) <= _FP8_LARGEST_FILTER


def sites(graph: onnx.GraphProto) -> list[Site]:
    paths = _Paths(graph)
    finders = {"Add": paths.residual, "Softmax": paths.attention}
    finders |= dict.fromkeys(_AVERAGES, paths.pooling)
    found = (finders[node.op_type](node) for node in graph.node if node.op_type in finders)
    return [site for site in found if site]


class _Paths:
    def __init__(self, graph: onnx.GraphProto) -> None:
        self._sources = {name: node for node in graph.node for name in node.output}
        self._readers = sole_readers(graph)
        self._layers = {layer.node.output[0] for layer in layers(graph)}
        # For each tensor that depends on an input: the longest path from one.
        self._depths = {value.name: 0 for value in graph.input}
        for node in graph.node:
            if before := [self._depths[name] for name in node.input if name in self._depths]:
                self._depths |= dict.fromkeys(node.output, max(before) + 1)

    def residual(self, add: onnx.NodeProto) -> Site | None:
        """An Add fuses into the convolution before it, so only its other input is quantized."""
        if not all(name in self._depths for name in add.input):
            return None
        fusing = {at: conv for at in (0, 1) if (conv := self._convolution(add.input[at]))}
        if not fusing:
            return None
        main = max(fusing, key=lambda at: self._depths[add.input[at]])
        return Site("residual", [(add, 1 - main)], {fusing[main]})

    def pooling(self, pool: onnx.NodeProto) -> Site | None:
        """An average needs a quantized input. TensorRT moves a quantizer past MaxPool itself."""
        after = self._reader_past(pool.output[0], _COPIES)
        if after and after.output[0] in self._layers:
            return Site("pooling", [(pool, 0)], {after.output[0]})
        before = self._convolution(pool.input[0])
        return Site("pooling", [(pool, 0)], {before}) if before else None

    def attention(self, softmax: onnx.NodeProto) -> Site | None:
        """Both inputs of both products are quantized, and nothing from the first to the softmax."""
        first = self._scores(softmax.input[0])
        second = self._reader_past(softmax.output[0], (*_COPIES, "Cast"))
        if not (first and second and self._multiplies_activations(second)):
            return None
        inputs = [(node, at) for node in (first, second) for at in (0, 1)]
        projections = (self._projection(node.input[at]) for node, at in inputs)
        return Site("attention", inputs, set(filter(None, projections)))

    def _convolution(self, name: str) -> str | None:
        """Find the convolution that writes a tensor, past the bias and ReLU that fuse into it."""
        while name in self._readers and (node := self._sources.get(name)):
            if node.op_type == "Conv":
                return name if name in self._layers else None
            varying = [one for one in node.input if one in self._depths]
            if node.op_type not in ("Add", "Clip", "Mul", "Relu") or len(varying) != 1:
                break
            name = varying[0]
        return None

    def _scores(self, name: str) -> onnx.NodeProto | None:
        node = self._sources.get(name)
        if not node or name not in self._readers:
            return None
        if self._multiplies_activations(node):
            return node
        earlier = node.input if node.op_type in _AROUND_SOFTMAX else ()
        return next(filter(None, map(self._scores, earlier)), None)

    def _projection(self, name: str) -> str | None:
        """Find the layer from which queries, keys or values come, along the longest path."""
        while name not in self._layers:
            node = self._sources.get(name)
            if not node or name not in self._depths or node.op_type == "Softmax":
                return None
            is_copy = node.op_type in (*_COPIES, "Expand", "Slice", "Split")
            earlier = node.input[:1] if is_copy else node.input
            name = max(earlier, key=lambda one: self._depths.get(one, -1))
        return name

    def _multiplies_activations(self, node: onnx.NodeProto) -> bool:
        return node.op_type == "MatMul" and all(name in self._depths for name in node.input)

    def _reader_past(self, name: str, passed: Collection[str]) -> onnx.NodeProto | None:
        while (node := self._readers.get(name)) and node.op_type in passed:
            name = node.output[0]
        return node
