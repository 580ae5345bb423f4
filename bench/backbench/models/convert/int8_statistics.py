"""What calibration learns of an activation, and the 8-bit range that follows from it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backbench.models.convert.int8_settings import PERCENTILE
from backbench_runners.tensor_files import read_tensors, write_tensors

Range = NDArray[np.float32]
"""Row 0 is the minimum and row 1 the maximum: per channel before a MatMul, else one column."""

# A histogram's bin is a float's leading bits, so it needs no range in advance and is under 2% wide.
_DROPPED_BITS = 17
BINS = 1 << (32 - _DROPPED_BITS)
_FILES = {part: f"{part}.npz" for part in ("ranges", "histograms", "moments", "shapes")}


@dataclass(frozen=True)
class Statistics:
    """Each part is by the tensor's name. The default recipe has only the ranges."""

    ranges: dict[str, Range]
    histograms: dict[str, NDArray[Any]]
    moments: dict[str, NDArray[Any]]
    """Of a layer's input, per channel: the mean in row 0, and before a MatMul the mean square."""
    shapes: dict[str, NDArray[Any]] = field(default_factory=dict)
    """Of the tensors that only TensorRT's graph quantizes: the largest size of each axis."""

    def save(self, folder: Path) -> None:
        for part, file in _FILES.items():
            if tensors := getattr(self, part):
                write_tensors(folder / file, tensors)

    @classmethod
    def load(cls, folder: Path) -> "Statistics":
        paths = {part: folder / file for part, file in _FILES.items()}
        return cls(**{part: read_tensors(p) if p.exists() else {} for part, p in paths.items()})

    def clipped(self, name: str, method: str, symmetric: bool) -> Range:
        """Choose a tensor's range by a calibration method."""
        bounds = self.ranges[name]
        if method == "minmax" or not self.histograms[name].any():
            return bounds
        low, high = min(float(bounds[0].min()), 0.0), max(float(bounds[1].max()), 0.0)
        values, counts = _occupied(self.histograms[name], low, high)
        if method == "percentile":
            return _percentiles(values, counts)
        return _least_error(values, counts, low, high, symmetric)


def histogram(values: NDArray[np.float32]) -> NDArray[np.int64]:
    return np.bincount(values.reshape(-1).view(np.uint32) >> _DROPPED_BITS, minlength=BINS)


def activation_parameters(bounds: Range, symmetric: bool) -> tuple[np.float32, np.integer[Any]]:
    """Choose a scale and a zero point that cover the range and hold zero exactly."""
    low, high = min(float(bounds[0].min()), 0.0), max(float(bounds[1].max()), 0.0)
    step = max(-low, high) / 127 if symmetric else (high - low) / 255
    scale = np.float32(step if step > np.finfo(np.float32).tiny else 1.0)
    return scale, np.int8(0) if symmetric else np.uint8(min(round(-low / float(scale)), 255))


def _occupied(counts: NDArray[Any], low: float, high: float) -> tuple[NDArray[Any], NDArray[Any]]:
    """Give the middles of the bins that hold anything, in rising order, and their counts."""
    bins = np.flatnonzero(counts).astype(np.uint32)
    middles = (bins << _DROPPED_BITS | 1 << (_DROPPED_BITS - 1)).view(np.float32)
    order = np.argsort(middles)
    return np.clip(middles[order].astype(np.float64), low, high), counts[bins][order]


def _percentiles(values: NDArray[Any], counts: NDArray[Any]) -> Range:
    below = np.cumsum(counts) / counts.sum()
    ends = np.searchsorted(below, [1 - PERCENTILE / 100, PERCENTILE / 100])
    return values[ends].astype(np.float32)[:, None]


def _least_error(
    values: NDArray[Any], counts: NDArray[Any], low: float, high: float, symmetric: bool
) -> Range:
    """Weigh the error of clipping each end against that of rounding, which zeros don't have."""
    shares = np.geomspace(1, 1 / 64, 73)[:, None]
    lows, highs = low * shares, high * shares
    cut_below = np.minimum(values - lows, 0) ** 2 @ counts
    cut_above = np.maximum(values - highs, 0) ** 2 @ counts
    steps = np.maximum(-lows, highs.T) / 127 if symmetric else (highs.T - lows) / 255
    rounded = counts[np.abs(values) >= np.finfo(np.float32).tiny].sum()
    errors = cut_below[:, None] + cut_above + rounded * steps**2 / 12
    at_low, at_high = np.unravel_index(errors.argmin(), errors.shape)
    return np.array([lows[at_low], highs[at_high]], np.float32)
