"""Watches every float tensor over the calibration samples, and turns what it saw into ranges."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from backbench.npu import thresholds
from backbench.npu.config import Activation
from backbench_runners.npu.blueprint import Range
from backbench_runners.npu.graph import Graph
from backbench_runners.npu.kernels import jit
from backbench_runners.npu.kernels.numbers import FLOAT, Array, flat
from backbench_runners.npu.steps import channel_axis
from backbench_runners.protocol import Tensors

Seen = dict[str, Tensors]
"""By tensor: `bounds` (low, high and the first sample's peak, in the tensor's own type), and
where they are wanted `channels` (lows and highs) and `histogram` (bins and counts)."""


@dataclass(frozen=True)
class Method:
    """One candidate way to calibrate."""

    percentile: float = 1.0
    bins: tuple[int, int] | None = None
    """For KL: num_bin and max_num_bin."""
    per_channel: bool = False
    asymmetric: bool = False

    def __str__(self) -> str:
        method = f"percentile {self.percentile}" if self.percentile < 1 else "max"
        method = f"KL on {self.bins[0]} bins" if self.bins else method
        return method + ", per channel" * self.per_channel + ", asymmetric" * self.asymmetric


def methods(activation: Activation) -> list[Method]:
    pairs = list(itertools.product(activation.num_bin, activation.max_num_bin))
    ways: dict[str, list[tuple[float, tuple[int, int] | None]]] = {
        "max": [(share, None) for share in activation.max_percentile],
        "kl": [(1.0, pair) for pair in pairs],
    }
    return [
        Method(*way, per_channel, asymmetric)
        for kind in activation.calibration_type
        for way in ways[kind]
        for per_channel in activation.per_channel
        for asymmetric in activation.asymmetric
    ]


def observe(graph: Graph, samples: Iterable[Tensors], histograms: bool) -> Seen:
    seen: Seen = defaultdict(dict)
    axes = {name: channel_axis(graph, name) for name in graph.data}

    def note(name: str, values: object) -> None:
        if name in axes and isinstance(values, np.ndarray) and values.dtype.kind == "f":
            _note(seen[name], graph.as_kept(name, values), axes[name], histograms)
            if np.isnan(seen[name]["bounds"]).any():
                raise ValueError(f"calibration gave NaN in {name!r}; check the inputs")

    for sample in samples:
        for name, values in sample.items():
            note(name, values)
        for node, alive in graph.trace(sample):
            for name in node.outputs:
                note(name, alive.get(name))
    return seen


def _note(seen: Tensors, values: Array, axis: int | None, histogram: bool) -> None:
    if axis is not None:
        others = tuple(n for n in range(values.ndim) if n != axis % values.ndim)
        lows, highs = seen.get("channels", (0, 0))
        values_low, values_high = values.min(others, initial=0), values.max(others, initial=0)
        seen["channels"] = np.stack([np.minimum(lows, values_low), np.maximum(highs, values_high)])
    extremes = seen.get("channels", values)
    low, high = extremes.min(initial=0), extremes.max(initial=0)
    earlier = seen.get("bounds", (low, high, max(-low, high)))
    bounds = [np.minimum(earlier[0], low), np.maximum(earlier[1], high), earlier[2]]
    seen["bounds"] = np.array(bounds, values.dtype)
    if histogram and values.size:
        bits = flat(values.astype(np.float32, copy=False)).view(np.uint32)
        counts = np.sum(jit.spread(_count_loop, bits.size, bits.size, bits), axis=0)
        if "histogram" in seen:
            counts[seen["histogram"][0]] += seen["histogram"][1]
        used = np.flatnonzero(counts)
        seen["histogram"] = np.stack([used, counts[used]])


_BINS = 2 ** (31 - thresholds.DROPPED_BITS)
_LARGEST_BIN = 0x7F7FFFFF >> thresholds.DROPPED_BITS


@jit.loop
def _count_loop(first: int, last: int, bits: Array) -> Array:
    counts = np.zeros(_BINS, np.int64)
    for word in bits[first:last]:
        counts[min((word & 0x7FFFFFFF) >> thresholds.DROPPED_BITS, _LARGEST_BIN)] += 1
    return counts


def ranges(seen: Seen, method: Method) -> dict[str, Range]:
    return {name: _range(own, method) for name, own in seen.items()}


def _range(seen: Tensors, method: Method) -> Range:
    limit = FLOAT.rails.high  # an infinity, as in a mask, counts as the largest float32
    low, high, first_peak = seen["bounds"].astype(np.float64).clip(-limit, limit)
    if (peak := max(-low, high)) and "histogram" in seen:
        histogram = thresholds.Histogram(*seen["histogram"])
        if method.bins:
            # The first sample sets the bins' width, and later ones add bins, up to the most.
            bins = math.ceil(min(method.bins[0] * peak / (first_peak or peak), max(method.bins)))
            limit = thresholds.least_divergent(histogram, peak, bins)
        elif method.percentile < 1:
            limit = min(limit, thresholds.percentile(histogram, method.percentile))
    channels = seen.get("channels") if method.per_channel else None
    return Range(
        dtype=seen["bounds"].dtype.name,
        low=float(max(low, -limit)),
        high=float(min(high, limit)),
        asymmetric=method.asymmetric,
        channels=None if channels is None else channels.clip(-limit, limit).tolist(),
    )
