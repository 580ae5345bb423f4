"""Moves the outliers of a MatMul's input into its weights: SmoothQuant (Xiao et al., 2022).

Each input channel is divided by a number, and the weight's matching row is multiplied by it.
"""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, numpy_helper

from backbench.models import smoothquant, weights
from backbench.models.convert.int8_layers import Layer
from backbench.models.convert.int8_statistics import Range

Divisors = NDArray[np.float32]
_ALPHAS = (0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
_LEAST_GAIN = 0.9
"""Smoothing may cost a multiplication, so it must cut the expected error to this share."""


def choose_divisors(
    smoothing: str | float,
    bounds: Range,
    moments: NDArray[Any] | None,
    fed: list[Layer],
    folder: Path,
    weight_bits: int,
) -> Divisors | None:
    """Find the divisors of an activation that feeds these MatMuls, or None to leave it as it is."""
    peaks = np.abs(bounds).max(axis=0)
    is_even = smoothing == "outliers" and smoothquant.is_even(peaks)
    if smoothing == "off" or is_even or not peaks.any():
        return None
    sizes = [np.abs(weights.read(layer.weight, folder)) for layer in fed]
    rows = np.max([one.max(axis=1) for one in sizes], axis=0)
    if not rows.any():
        return None
    if smoothing == "outliers":
        return smoothquant.halfway_divisors(peaks, rows)
    alphas = _ALPHAS if isinstance(smoothing, str) else [smoothing]
    options = [smoothquant.divisors(peaks, rows, alpha) for alpha in alphas]
    if smoothing != "auto":
        return options[0]
    if moments is None:
        return None
    tried = [np.ones_like(peaks), *options]
    plain, *errors = _expected_errors(tried, bounds, moments[1], sizes, weight_bits)
    return options[int(np.argmin(errors))] if min(errors) < _LEAST_GAIN * plain else None


def _expected_errors(
    tried: list[Divisors],
    bounds: Range,
    mean_squares: NDArray[Any],
    sizes: list[NDArray[np.float32]],
    weight_bits: int,
) -> list[float]:
    """Estimate the squared error of the products, taking each rounding for uniform noise."""
    row_energy = sum(np.einsum("ij,ij->i", one, one).astype(np.float64) for one in sizes)
    errors = []
    for divisors in tried:
        low, high = bounds / divisors
        input_step = float(high.max() - low.min()) / 255
        peaks = np.concatenate([(one * divisors[:, None]).max(axis=0) for one in sizes])
        weight_steps = peaks.astype(np.float64) / (2 ** (weight_bits - 1) - 1)
        from_input = input_step**2 * np.sum(row_energy * divisors**2)
        from_weights = np.sum(weight_steps**2) * np.sum(mean_squares / divisors**2)
        errors.append(float(from_input + from_weights) / 12)
    return errors


class Folding:
    """Divides a tensor at no cost, by changing the constants of the nodes that compute it."""

    def __init__(self, graph: onnx.GraphProto, folder: Path, fixed: set[str]) -> None:
        """`fixed` names the tensors that must keep their values."""
        self._graph, self._folder, self._fixed = graph, folder, fixed
        self._stored = {t.name: t for t in graph.initializer if t.data_type == TensorProto.FLOAT}
        self._sources = {name: node for node in graph.node for name in node.output}
        readers = (node for node in weights.nodes(graph) if node.op_type != "Shape")
        self._uses = Counter(name for node in readers for name in node.input)
        self._uses.update(value.name for part in weights.graphs(graph) for value in part.output)

    def divide(self, name: str, divisors: Divisors, readers: int) -> bool:
        """Divide a tensor's last axis, if that is free and it has no more readers than these."""
        places = self._constants(name, len(divisors), readers)
        for node, index in places:
            values = weights.read(self._stored[node.input[index]], self._folder) / divisors
            node.input[index] = own = f"{node.output[0]}/smoothed_{index}"
            self._graph.initializer.append(numpy_helper.from_array(values, own))
            self._stored[own] = self._graph.initializer[-1]
        return bool(places)

    def _constants(
        self, name: str, channels: int, readers: int = 1
    ) -> list[tuple[onnx.NodeProto, int]]:
        """Find the constant inputs whose division divides the tensor, if there are any."""
        node = self._sources.get(name)
        if not node or node.output[0] != name or name in self._fixed or self._uses[name] != readers:
            return []
        inputs = [one for one in node.input if one]
        own = [
            (node, index)
            for index, one in enumerate(inputs)
            if one in self._stored and self._stored[one].dims[-1:] == [channels]
        ]
        at = [index for _, index in own]
        if node.op_type in ("LayerNormalization", "RMSNormalization"):
            return own if at == list(range(1, len(inputs))) else []
        if node.op_type == "MatMul":
            return own if at == [1] and len(self._stored[inputs[1]].dims) == 2 else []
        if node.op_type == "Mul":
            earlier = (self._constants(one, channels) for one in inputs)
            return own[:1] or next(filter(None, earlier), [])
        if node.op_type == "Add" and len(own) == 1:
            before = self._constants(inputs[1 - at[0]], channels)
            return [*before, *own] if before else []
        return self._constants(inputs[0], channels) if node.op_type == "Relu" else []
