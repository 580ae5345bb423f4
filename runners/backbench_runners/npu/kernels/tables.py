"""Nonlinear functions, softmax and normalization, all computed from tables.

A table has 256 entries at 8 bits, and interpolated segments at 16.
"""

import functools
import heapq
import math
from collections.abc import Callable

import numpy as np

from backbench_runners.npu.kernels import jit, numbers
from backbench_runners.npu.kernels.numbers import Array, Bounds, Format, Tensor, flat, rounded

SEGMENTS = 64
ENTRIES = 64
RECIPROCAL_BITS = 30
RSQRT_BITS = 23
EXP_ONE = 32767
_WIDE = 2**16
NORMAL = numbers.on_scale(32, 2.0**-16)
"""A normalized value, before its gain and bias."""
EXP_ADDRESS = numbers.on_scale(17, 2.0**-12)
"""The format in which 32-bit differences address the exp table. From 16 on, the entries are 0."""
_MAX_EPSILON = 2**61


def segments(exact: Array, relative: bool = False) -> list[tuple[int, int]]:
    """List each segment's start and width. The worst segment is halved until there are 64."""

    def rated(start: int, width: int) -> tuple[float, int, int]:
        wanted = exact[start : start + width]
        misses = _interpolate(exact, start, width) - wanted
        if relative:
            misses /= np.maximum(np.abs(wanted), 1)
        return -float(misses @ misses), start, width

    heap = [rated(0, _WIDE)]
    while len(heap) < SEGMENTS and heap[0][0]:
        _, start, width = heapq.heappop(heap)
        for half in start, start + width // 2:
            heapq.heappush(heap, rated(half, width // 2))
    return sorted((start, width) for _, start, width in heap)


def _interpolate(exact: Array, start: int, width: int) -> Array:
    step = width // ENTRIES  # a power of two, so this is all exact
    entries = exact[start : start + width + 1 : step]
    rises = np.rint(np.diff(entries)[:, None] * (np.arange(step) / step))
    return np.asarray(entries[:-1, None] + rises).reshape(-1)


def tabulate(exact: Array, relative: bool = False) -> Array:
    """Compute what a table gives at every address, from a function's rounded values there.

    `exact` has one value more than there are addresses: the last segment's end point.
    """
    if exact.size <= _WIDE:
        return exact.astype(np.int32)
    exact = exact.astype(np.float64)
    pieces = [_interpolate(exact, *segment) for segment in segments(exact, relative)]
    return np.concatenate([*pieces, exact[-1:]]).astype(np.int32)


def of_function(function: Callable[[Array], Array], source: Format, to: Format) -> Array:
    """Tabulate a function. Where it is undefined, as a root is below zero, the entry is 0."""
    grid = np.arange(source.bounds.low, source.bounds.high + 2).astype(np.int32)
    values = function(numbers.requantize(grid, source.scale, numbers.FLOAT).values)
    exact = numbers.quantize(np.where(np.isnan(values), 0, values), to).values
    return tabulate(exact).astype(to.dtype)


def of_exp(source: Format) -> Array:
    """Tabulate EXP_ONE x exp(-difference), for the differences between values of a format."""
    step, bits = (EXP_ADDRESS.scale, 16) if source.bits > 16 else (source.scale, source.bits)
    return tabulate(np.rint(EXP_ONE * np.exp(-step * np.arange(2**bits + 1))))


@functools.cache
def of_reciprocal(low: int = -_WIDE // 2, size: int = _WIDE) -> Array:
    """Tabulate 2**30 / x, from x = low. Zero gives the largest entry."""
    x = np.arange(low, low + size + 1)
    exact = np.where(x, np.rint(2.0**RECIPROCAL_BITS / np.where(x, x, 1)), 2**31 - 1)
    return tabulate(exact, relative=True)


@functools.cache
def of_rsqrt() -> Array:
    """Tabulate 2**23 / sqrt(x), for the mantissas that `rsqrt_address` gives."""
    return tabulate(np.rint(2.0**RSQRT_BITS / np.sqrt(np.arange(_WIDE + 1).clip(_WIDE // 4))))


@jit.helper
def bit_length(value: int) -> int:
    length = 0
    while value >> length:
        length += 1
    return length


@jit.helper
def rsqrt_address(value: int) -> tuple[int, int]:
    """Split a value into a mantissa from 2**14 to below 2**16 and an exponent of four."""
    exponent = (bit_length(value) - 15) // 2
    return (value >> 2 * exponent if exponent > 0 else value << -2 * exponent), exponent


def look_up(x: Tensor, table: Array, to: Format) -> Tensor:
    out = np.empty(x.values.shape, table.dtype)
    arguments = (flat(x.values), int(x.format.bounds.low), table, out.reshape(-1))
    jit.spread(_look_up_loop, out.size, out.size, *arguments)
    return Tensor(out, to)


def reciprocal(x: Tensor) -> Tensor:
    table = of_reciprocal(int(x.format.bounds.low), 2**x.format.bits)
    scale = 2.0**-RECIPROCAL_BITS / x.format.scale
    return look_up(x, table, numbers.on_scale(32, scale))


def square_root(sums: Array, scale: float, to: Format) -> Tensor:
    """Take roots, which are on `scale`, as each sum's mantissa times its reciprocal root."""
    roots = np.empty(sums.shape, np.int64)
    jit.spread(_square_root_loop, sums.size, sums.size, flat(sums), of_rsqrt(), roots.reshape(-1))
    return numbers.requantize(roots, scale * 2.0**-RSQRT_BITS, to)


@jit.loop
def _look_up_loop(first: int, last: int, x: Array, low: int, table: Array, out: Array) -> None:
    source, target = x[first:last], out[first:last]
    for i in range(source.size):
        target[i] = table[np.uint32(source[i] - low)]


@jit.loop
def _square_root_loop(first: int, last: int, sums: Array, table: Array, out: Array) -> None:
    for i in range(first, last):
        mantissa, exponent = rsqrt_address(sums[i])
        root = mantissa * table[mantissa]
        out[i] = root << exponent if exponent > 0 else root >> -exponent


def softmax(x: Tensor, exps: Array, to: Format) -> Tensor:
    """Subtract each row's maximum, look up the exponentials, and divide by their sum by table."""
    out, width = np.empty(x.values.shape, to.dtype), x.values.shape[-1]
    narrowing = numbers.multiplier(x.format.scale, EXP_ADDRESS) if x.format.bits > 16 else 1.0
    factor = numbers.multiplier(2.0**-RECIPROCAL_BITS, to)
    how = (width, narrowing, exps, of_reciprocal()[2**15 :], factor, to.bounds)
    rows = out.size // max(width, 1)
    jit.spread(_softmax_loop, rows, 2 * out.size, flat(x.values), *how, out.reshape(-1))
    return Tensor(out, to)


@jit.loop
def _softmax_loop(
    first: int,
    last: int,
    x: Array,
    width: int,
    narrowing: float,
    exps: Array,
    reciprocals: Array,
    factor: float,
    bounds: Bounds,
    out: Array,
) -> None:
    addresses = Bounds(0.0, exps.size - 2.0, True)
    for row in range(first, last):
        source, target = x[row * width :], out[row * width :]
        top, total = source[0], 0
        for i in range(width):
            top = max(top, source[i])
        for i in range(width):
            entry = exps[np.int32(rounded(np.float64(top) - source[i], narrowing, addresses))]
            target[i] = entry
            total += entry
        shift = bit_length(total) - 15
        reciprocal = np.float64(reciprocals[(total + (1 << shift >> 1)) >> shift])
        shifted = factor / (1 << shift)
        for i in range(width):
            target[i] = rounded(target[i] * reciprocal, shifted, bounds)


def normalize(
    x: Tensor, gain: Tensor, bias: Array, epsilon: float, centres: bool, to: Format
) -> Tensor:
    """Normalize each row of x, then apply a gain and a bias of shape [groups, channels].

    Rows take the groups in turn, and each row is cut evenly into the channels.
    """
    out, width = np.empty(x.values.shape, to.dtype), x.values.shape[-1]
    boost = 128 if x.format.bits == 8 else 1  # so that the integer mean is as fine as at 16 bits
    floor = min(round(epsilon * width * (boost / x.format.scale) ** 2), _MAX_EPSILON)
    to_normal = numbers.multiplier(math.sqrt(width) * 2.0**-RSQRT_BITS, NORMAL)
    scale = NORMAL.scale * gain.format.scale
    statistics = (width, boost, centres, floor, of_rsqrt(), to_normal, NORMAL.bounds)
    affine = (gain.values.astype(np.float64), numbers.quantize_bias(bias, scale))
    result = (numbers.multiplier(scale, to), to.bounds, out.reshape(-1))
    rows = out.size // max(width, 1)
    jit.spread(_normalize_loop, rows, 2 * out.size, flat(x.values), *statistics, *affine, *result)
    return Tensor(out, to)


@jit.loop
def _normalize_loop(
    first: int,
    last: int,
    x: Array,
    width: int,
    boost: int,
    centres: bool,
    floor: int,
    rsqrts: Array,
    to_normal: float,
    normal: Bounds,
    gains: Array,
    biases: Array,
    factor: float,
    bounds: Bounds,
    out: Array,
) -> None:
    groups, channels = gains.shape
    run = width // channels
    for row in range(first, last):
        source, target = x[row * width :], out[row * width :]
        total = squares = 0
        for i in range(width):
            total += source[i]
            squares += source[i] * source[i]
        total, squares = total * boost, squares * boost * boost
        mean = (2 * total + width) // (2 * width) if centres else 0
        mantissa, exponent = rsqrt_address(squares - mean * (2 * total - width * mean) + floor)
        slope, centre = np.float64(rsqrts[mantissa] * boost), np.float64(rsqrts[mantissa] * mean)
        shifted = math.ldexp(to_normal, -exponent)
        gain, bias = gains[row % groups], biases[row % groups]
        if run == 1:
            for i in range(width):
                value = rounded(source[i] * slope - centre, shifted, normal)
                target[i] = rounded(value * gain[i] + bias[i], factor, bounds)
            continue
        for channel in range(channels):
            part, result = source[channel * run :], target[channel * run :]
            own_gain, own_bias = gain[channel], bias[channel]
            for i in range(run):
                value = rounded(part[i] * slope - centre, shifted, normal)
                result[i] = rounded(value * own_gain + own_bias, factor, bounds)
