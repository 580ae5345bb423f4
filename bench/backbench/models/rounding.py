"""How a recipe rounds a layer's weights and activations, closely enough to rank the layers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from backbench.models import smoothquant

Floats = NDArray[np.float32]


@dataclass(frozen=True, kw_only=True)
class Rounding:
    activations: Literal["float", "static", "dynamic", "fp16", "bf16"]
    """Whether they stay in fp32, get 8 bits over a calibrated range or over each call's own, or
    get a 16-bit type, which the weights then have too."""
    activation_group: int | None = None
    """How many values of a row share a dynamic range. None gives the whole tensor one."""
    weight_bits: int = 8
    weight_group: int | None = None
    """How many weights share a scale. None gives each output channel one."""
    smoothing: float | None = None
    """SmoothQuant's alpha. A static range is smoothed only if its channels differ much in size."""
    op_types: Sequence[str] | None = ("MatMul", "Gemm")
    """The ONNX operators that it converts. Only a 16-bit type takes None, for all of them."""

    @property
    def is_half(self) -> bool:
        """Whether it is a 16-bit type. The others convert only layers that have weights."""
        return self.activations in ("fp16", "bf16")


PRODUCTS = "MatMul", "Gemm", "Conv"
BY_PRECISION = {
    "fp16": Rounding(activations="fp16", weight_bits=16, op_types=None),
    "bf16": Rounding(activations="bf16", weight_bits=16, op_types=PRODUCTS),
    "int8": Rounding(activations="static", smoothing=0.5, op_types=PRODUCTS),
    "int8-dynamic": Rounding(activations="dynamic"),
    "int8-weights": Rounding(activations="float"),
    "int4-weights": Rounding(activations="float", weight_bits=4, weight_group=32),
}
"""What is assumed of a recipe that doesn't describe itself."""


def rounded_weights(values: Floats, channel_axis: int, bits: int, group: int | None) -> Floats:
    """Round weights symmetrically. A group that doesn't divide a channel gives way to it."""
    moved = np.moveaxis(values, channel_axis, 0)
    size = moved.size // len(moved)
    rows = moved.reshape(-1, group if group and size % group == 0 else size)
    step = np.abs(rows).max(axis=1, keepdims=True) / np.float32(2 ** (bits - 1) - 1)
    step[step < np.finfo(np.float32).tiny] = 1
    rounded = (np.rint(rows / step) * step).reshape(moved.shape)
    return np.ascontiguousarray(np.moveaxis(rounded, 0, channel_axis))


def smoothing_divisors(bounds: Floats, weight_peaks: Floats, rounding: Rounding) -> Floats | None:
    """Find the divisors that move an activation's outlying channels into the weights, if any."""
    peaks, alpha = np.abs(bounds).max(axis=0), rounding.smoothing
    is_even = rounding.activations == "static" and smoothquant.is_even(peaks)
    if alpha is None or is_even or not (peaks.any() and weight_peaks.any()):
        return None
    return smoothquant.divisors(peaks, weight_peaks, alpha)


def static_grid(bounds: Floats, divisors: Floats | None = None) -> Floats:
    """Give the step, the least and the greatest value of 8 bits over a range, as three rows.

    `bounds` has each channel's minimum in row 0, and its maximum in row 1.
    """
    factors = np.ones(1, np.float32) if divisors is None else divisors
    low, high = min((bounds / factors).min(), 0), max((bounds / factors).max(), 0)
    step = max((high - low) / 255, np.finfo(np.float32).tiny)
    return np.outer([step, low, high], factors).astype(np.float32)
