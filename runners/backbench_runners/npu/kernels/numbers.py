"""Number formats, and the one rounding that leads from an exact sum into any of them."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from backbench_runners.npu.kernels import jit
from backbench_runners.npu.kernels.simd import fused_multiply_add

Array = NDArray[Any]
MULTIPLIER_BITS = 31
EXACT_BITS = 53
"""Sums travel to the rounding in float64 lanes, which hold integers of this many bits exactly."""
_FLOAT32_MAX = float(np.finfo(np.float32).max)
_DEAD_CHANNEL = 2.0**-20


class Bounds(NamedTuple):
    """What a loop needs to know of the format that it writes."""

    low: float
    high: float
    rounds: bool


@dataclass(frozen=True, eq=False)
class Format:
    """A value stands for integer x scale. The arrays have an entry per channel, or just one.

    Integers are kept less their zero point, so an asymmetric format only has lopsided bounds.
    """

    bits: int
    scales: Array
    lows: Array
    highs: Array
    axis: int | None = None

    @property
    def scale(self) -> float:
        assert self.axis is None
        return float(self.scales[0])

    @property
    def bounds(self) -> Bounds:
        return Bounds(float(self.lows[0]), float(self.highs[0]), self is not FLOAT)

    @property
    def dtype(self) -> Any:
        return np.float32 if self is FLOAT else np.int32 if self.bits > 16 else np.int16

    @property
    def threshold(self) -> float:
        return float((self.scales * np.maximum(self.highs, -self.lows - 1)).max())

    @property
    def key(self) -> tuple[object, ...]:
        return self.bits, self is FLOAT, self.scales.tobytes(), self.lows.tobytes()


FLOAT = Format(32, np.ones(1), np.array([-_FLOAT32_MAX]), np.array([_FLOAT32_MAX]))


@dataclass(frozen=True)
class Tensor:
    values: Array
    format: Format


def on_scale(bits: int, scale: ArrayLike, axis: int | None = None) -> Format:
    scales = np.array(scale, np.float64, ndmin=1)
    lows = np.full(scales.size, -(2.0 ** (bits - 1)))
    return Format(bits, scales, lows, -lows - 1, axis)


def symmetric(bits: int, thresholds: ArrayLike, axis: int | None = None) -> Format:
    return on_scale(bits, _usable(thresholds) / (2 ** (bits - 1) - 1), axis)


def asymmetric(bits: int, lows: ArrayLike, highs: ArrayLike, axis: int | None = None) -> Format:
    steps, least = 2.0**bits - 1, np.minimum(lows, 0.0, dtype=np.float64)
    scales = _usable(np.maximum(highs, 0.0, dtype=np.float64) - least) / steps
    bottom = np.rint(least / scales)
    return Format(bits, scales, bottom, bottom + steps, axis)


def _usable(spans: ArrayLike) -> Array:
    """Raise any span that is zero, or so far below the others that a bias on it would overflow."""
    values = np.array(spans, np.float64, ndmin=1)
    return np.asarray(np.maximum(values, _DEAD_CHANNEL * values.max(initial=0) or 1.0))


def multipliers(scales: ArrayLike, to: Format) -> Array:
    """Return the factors from sums on these scales to a format: a 31-bit integer and a shift."""
    ratios = np.array(scales, np.float64, ndmin=1) / to.scales
    if to is FLOAT:
        return ratios
    fractions, exponents = np.frexp(ratios)
    mantissas = np.rint(fractions * 2.0**MULTIPLIER_BITS)
    return np.asarray(np.ldexp(mantissas, exponents - MULTIPLIER_BITS))


def multiplier(scale: float, to: Format) -> float:
    return float(multipliers(scale, to)[0])


@jit.helper
def rounded(total: float, factor: float, bounds: Bounds) -> float:
    """Compute clip(round-half-even(total x factor)), as if the product had all its bits.

    Rounding the product to float64 can move it onto a tie, but never across one. The fused
    multiply-add recovers what was dropped, whose sign settles such a tie.
    """
    product = total * factor
    nearest = np.rint(product)
    gap, dropped = product - nearest, fused_multiply_add(total, factor, -product)
    nearest += 2 * gap if (abs(gap) == 0.5) & (gap * dropped > 0) else 0.0
    return clipped(nearest if bounds.rounds else product, bounds.low, bounds.high)


@jit.helper
def clipped(value: float, low: float, high: float) -> float:
    value = value if value > low else low
    return value if value < high else high


def quantize(values: Array, to: Format) -> Tensor:
    """Compute clip(round-half-even(x / scale)). NaN becomes the lowest value."""
    source = np.asarray(values, np.float32)
    return _convert(source, to.scales, to.axis, to, divides=True)


def quantize_constant(values: Array, bits: int, axis: int | None = None) -> Tensor:
    """Quantize with the largest magnitude as the threshold, per channel if there is an axis."""
    others = tuple(n for n in range(values.ndim) if axis is None or n != axis % values.ndim)
    peaks = np.maximum(values.max(others, initial=0), -values.min(others, initial=0))
    return quantize(values, symmetric(bits, np.minimum(peaks, _FLOAT32_MAX), axis))


def quantize_bias(values: ArrayLike, scales: ArrayLike) -> Array:
    """Round a bias to integers on the scale of the sums that it joins, and keep them as float64."""
    limit = 2.0 ** (EXACT_BITS - 2)
    return np.asarray(np.rint(np.divide(values, scales, dtype=np.float64)).clip(-limit, limit))


def requantize(sums: Array, scales: ArrayLike, to: Format, axis: int | None = None) -> Tensor:
    """Convert integers that have one scale, or one for each index of an axis."""
    axis = to.axis if axis is None else axis
    return _convert(sums, multipliers(scales, to), axis, to, divides=False)


def convert(tensor: Tensor, to: Format) -> Tensor:
    if tensor.format.key == to.key:
        return tensor
    if tensor.format is FLOAT:
        return quantize(tensor.values, to)
    return requantize(tensor.values, tensor.format.scales, to, tensor.format.axis)


def flat(values: Array) -> Array:
    """Flatten an array for the loops. A read-only one would have them compiled once more."""
    return np.require(values, requirements=["C", "W", "E"]).reshape(-1)


def _convert(values: Array, factors: Array, axis: int | None, to: Format, divides: bool) -> Tensor:
    out = np.empty(values.shape, to.dtype)
    run = values.size if axis is None else math.prod(values.shape[axis:][1:])
    lows, highs = (np.full(factors.size, bound) for bound in (to.lows, to.highs))
    how = (run, factors, lows, highs, to is not FLOAT, divides)
    jit.spread(_convert_loop, out.size, out.size, flat(values), *how, out.reshape(-1))
    return Tensor(out, to)


@jit.helper
def _converted(value: float, factor: float, bounds: Bounds, divides: bool) -> float:
    if divides:
        return clipped(np.rint(value / factor), bounds.low, bounds.high)
    return rounded(value, factor, bounds)


@jit.loop
def _convert_loop(
    first: int,
    last: int,
    values: Array,
    run: int,
    factors: Array,
    lows: Array,
    highs: Array,
    rounds: bool,
    divides: bool,
    out: Array,
) -> None:
    """Convert values of which `run` consecutive ones share a channel."""
    while first < last:
        channel = first // run % factors.size
        end = min(last, first + (factors.size - channel if run == 1 else run - first % run))
        source, target = values[first:end], out[first:end]
        if run == 1:
            own, low, high = factors[channel:], lows[channel:], highs[channel:]
            for i in range(source.size):
                bounds = Bounds(low[i], high[i], rounds)
                target[i] = _converted(np.float64(source[i]), own[i], bounds, divides)
        else:
            factor, bounds = factors[channel], Bounds(lows[channel], highs[channel], rounds)
            for i in range(source.size):
                target[i] = _converted(np.float64(source[i]), factor, bounds, divides)
        first = end
