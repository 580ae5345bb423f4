"""Watches every float tensor over the calibration samples, and turns what it saw into ranges."""

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from backbench.backends.npu.config import Activation
from backbench_runners.npu.graph import FoldedGraph
from backbench_runners.npu.kernels import jit
from backbench_runners.npu.kernels.numbers import FLOAT, Array, flat
from backbench_runners.npu.program import channel_axis
from backbench_runners.npu.spec import Range
from backbench_runners.protocol import Tensors

DROPPED_BITS = 13
"""A bin is a float32's leading bits. So it is 0.1% wide at any scale, and one pass fills it."""
_BINS = 2 ** (31 - DROPPED_BITS)
_LARGEST_BIN = 0x7F7FFFFF >> DROPPED_BITS
_LEVELS = 128


@dataclass(frozen=True)
class Observed:
    """What the samples have shown of one tensor."""

    bounds: Array
    """Its low, its high and the first sample's peak, in the tensor's own type."""
    channels: Array | None = None
    """Each channel's low and high."""
    histogram: Array | None = None
    """The histogram of its magnitudes, in two rows: the bins in use, and their counts."""


Observations = dict[str, Observed]


@dataclass(frozen=True)
class Method:
    """One candidate way to calibrate."""

    percentile: float = 1.0
    bins: tuple[int, int] | None = None
    """The config's num_bin and max_num_bin, if the method is KL."""
    per_channel: bool = False
    asymmetric: bool = False

    def __str__(self) -> str:
        method = f"percentile {self.percentile}" if self.percentile < 1 else "max"
        method = f"KL on {self.bins[0]} bins" if self.bins else method
        method = f"{method}, per channel" if self.per_channel else method
        return f"{method}, asymmetric" if self.asymmetric else method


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


def observe(graph: FoldedGraph, samples: Iterable[Tensors], histograms: bool) -> Observations:
    observed: Observations = {}
    axes = {name: channel_axis(graph, name) for name in graph.data}

    def note(name: str, values: object) -> None:
        if name in axes and isinstance(values, np.ndarray) and values.dtype.kind == "f":
            kept = graph.as_kept(name, values)
            observed[name] = _updated(observed.get(name), kept, axes[name], histograms)
            if np.isnan(observed[name].bounds).any():
                raise ValueError(f"calibration gave NaN in {name!r}; check the inputs")

    for sample in samples:
        for name, values in sample.items():
            note(name, values)
        for node, alive in graph.trace(sample):
            for name in node.outputs:
                note(name, alive.get(name))
    return observed


def _updated(earlier: Observed | None, values: Array, axis: int | None, counted: bool) -> Observed:
    channels, histogram = None, earlier.histogram if earlier else None
    if axis is not None:
        others = tuple(n for n in range(values.ndim) if n != axis % values.ndim)
        lows, highs = earlier.channels if earlier and earlier.channels is not None else (0, 0)
        values_low, values_high = values.min(others, initial=0), values.max(others, initial=0)
        channels = np.stack([np.minimum(lows, values_low), np.maximum(highs, values_high)])
    extremes = values if channels is None else channels
    low, high = extremes.min(initial=0), extremes.max(initial=0)
    first = earlier.bounds if earlier else (low, high, max(-low, high))
    bounds = [np.minimum(first[0], low), np.maximum(first[1], high), first[2]]
    if counted and values.size:
        bits = flat(values.astype(np.float32, copy=False)).view(np.uint32)
        counts = np.sum(jit.spread(_count_loop, bits.size, bits.size, bits), axis=0)
        if histogram is not None:
            counts[histogram[0]] += histogram[1]
        used = np.flatnonzero(counts)
        histogram = np.stack([used, counts[used]])
    return Observed(np.array(bounds, values.dtype), channels, histogram)


@jit.loop
def _count_loop(first: int, last: int, bits: Array) -> Array:
    counts = np.zeros(_BINS, np.int64)
    for word in bits[first:last]:
        counts[min((word & 0x7FFFFFFF) >> DROPPED_BITS, _LARGEST_BIN)] += 1
    return counts


def ranges(observed: Observations, method: Method) -> dict[str, Range]:
    return {name: _range(tensor, method) for name, tensor in observed.items()}


def _range(observed: Observed, method: Method) -> Range:
    limit = FLOAT.bounds.high  # an infinity, as in a mask, counts as the largest float32
    low, high, first_peak = observed.bounds.astype(np.float64).clip(-limit, limit)
    if (peak := max(-low, high)) and observed.histogram is not None:
        if method.bins:
            # The first sample sets the bins' width, and later ones add bins, up to the most.
            bins = math.ceil(min(method.bins[0] * peak / (first_peak or peak), max(method.bins)))
            limit = least_divergent(observed.histogram, peak, bins)
        elif method.percentile < 1:
            limit = min(limit, _percentile(observed.histogram, method.percentile))
    channels = observed.channels if method.per_channel else None
    return Range(
        dtype=observed.bounds.dtype.name,
        low=float(max(low, -limit)),
        high=float(min(high, limit)),
        asymmetric=method.asymmetric,
        channels=None if channels is None else channels.clip(-limit, limit).tolist(),
    )


def cumulative(histogram: Array) -> tuple[Array, Array]:
    """Return each bin's two edges, and the count below each edge."""
    bins, counts = histogram
    bits = np.stack([bins, bins + 1], axis=1).astype(np.uint32) << DROPPED_BITS
    edges = bits.reshape(-1).view(np.float32).clip(max=np.finfo(np.float32).max)
    totals = np.cumsum(counts)
    return edges.astype(np.float64), np.stack([totals - counts, totals], 1).reshape(-1)


def _percentile(histogram: Array, share: float) -> float:
    """Return a percentile, or infinity if it is zero, so that a sparse tensor is not clipped."""
    edges, below = cumulative(histogram)
    index = np.searchsorted(below, share * below[-1]) | 1
    return float(edges[index]) if histogram[0, index // 2] else np.inf


def least_divergent(histogram: Array, peak: float, bins: int) -> float:
    """Find the threshold at which 128 levels keep the distribution best, by KL divergence."""
    edges, below = cumulative(histogram)
    grid = np.linspace(0, peak, bins + 1)
    totals = np.interp(grid, edges, below)
    totals[-1] = below[-1]
    counts = np.diff(totals)
    # Zeros are exact on any scale, and after a ReLU they would outweigh all other values.
    counts[0] = counts[1]
    if not counts.any():
        return peak
    mass = counts / counts.sum()
    below_mass, used, entropy = (
        np.concatenate([[0], np.cumsum(terms)]) for terms in (mass, mass > 0, _x_log(mass, mass))
    )
    ends = np.arange(_LEVELS, bins + 1, max(1, bins // 4096))
    cuts = ends[:, None] * np.arange(_LEVELS + 1) // _LEVELS
    level_mass, level_bins = np.diff(below_mass[cuts]), np.diff(used[cuts])
    kept, last = below_mass[ends], mass[ends - 1]
    clipped = (1 - kept).clip(0)
    # P has the clipped mass in its last bin. Q spreads each level over its bins that are in use.
    level_bins[:, -1] += (last == 0) & (clipped > 0)
    q = level_mass / level_bins.clip(1) / kept.clip(1e-300)[:, None]
    p_log_p = entropy[ends - 1] + _x_log(last + clipped, last + clipped)
    p_log_q = _x_log(level_mass, q).sum(axis=1) + _x_log(clipped, q[:, -1])
    # With next to nothing left, P and Q are both one spike, and alike.
    divergence = np.where(kept >= 0.5, p_log_p - p_log_q, np.inf)
    return float(grid[ends[np.argmin(divergence)]])


def _x_log(x: Array, y: Array) -> Array:
    return np.asarray(x * np.log(y.clip(1e-12)))
