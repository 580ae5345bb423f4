"""Nonlinear functions as tables: 256 entries at 8 bits, and interpolated segments at 16."""

import functools
import heapq
from collections.abc import Callable

import numpy as np

from backbench_runners.npu.kernels import jit, numbers
from backbench_runners.npu.kernels.numbers import Array, Format, Tensor, flat

SEGMENTS = 64
ENTRIES = 64
RECIPROCAL_BITS = 30
RSQRT_BITS = 23
EXP_ONE = 32767
_WIDE = 2**16


def segments(exact: Array, relative: bool = False) -> list[tuple[int, int]]:
    """Each segment's start and width. The one with the largest error is halved, until 64."""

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
    """What the table gives at every address, from a function's rounded values at each of them.

    `exact` has one value more than there are addresses: the last segment's end point.
    """
    if exact.size <= _WIDE:
        return exact.astype(np.int32)
    exact = exact.astype(np.float64)
    pieces = [_interpolate(exact, *segment) for segment in segments(exact, relative)]
    return np.concatenate([*pieces, exact[-1:]]).astype(np.int32)


def of_function(function: Callable[[Array], Array], source: Format, to: Format) -> Array:
    """Where the function is undefined, as a root is below zero, the entry is 0."""
    grid = np.arange(source.rails.low, source.rails.high + 2).astype(np.int32)
    values = function(numbers.requantize(grid, source.scale, numbers.FLOAT).values)
    exact = numbers.quantize(np.where(np.isnan(values), 0, values), to).values
    return tabulate(exact).astype(to.dtype)


def of_exp(step: float, bits: int) -> Array:
    """EXP_ONE x exp(-address x step)."""
    return tabulate(np.rint(EXP_ONE * np.exp(-step * np.arange(2**bits + 1))))


@functools.cache
def of_reciprocal(low: int = -_WIDE // 2, size: int = _WIDE) -> Array:
    """2**30 / x, from x = low. Zero gives the largest entry."""
    x = np.arange(low, low + size + 1)
    exact = np.where(x, np.rint(2.0**RECIPROCAL_BITS / np.where(x, x, 1)), 2**31 - 1)
    return tabulate(exact, relative=True)


@functools.cache
def of_rsqrt() -> Array:
    """2**23 / sqrt(x), for the mantissas that `rsqrt_address` gives."""
    return tabulate(np.rint(2.0**RSQRT_BITS / np.sqrt(np.arange(_WIDE + 1).clip(_WIDE // 4))))


@jit.helper
def bit_length(value: int) -> int:
    length = 0
    while value >> length:
        length += 1
    return length


@jit.helper
def rsqrt_address(value: int) -> tuple[int, int]:
    """A mantissa from 2**14 to below 2**16, and the power of four that it stands on."""
    exponent = (bit_length(value) - 15) // 2
    return (value >> 2 * exponent if exponent > 0 else value << -2 * exponent), exponent


def look_up(x: Tensor, table: Array, to: Format) -> Tensor:
    out = np.empty(x.values.shape, table.dtype)
    arguments = (flat(x.values), int(x.format.rails.low), table, out.reshape(-1))
    jit.spread(_look_up_loop, out.size, out.size, *arguments)
    return Tensor(out, to)


def reciprocal(x: Tensor) -> Tensor:
    table = of_reciprocal(int(x.format.rails.low), 2**x.format.bits)
    scale = 2.0**-RECIPROCAL_BITS / x.format.scale
    return look_up(x, table, numbers.on_scale(32, scale))


def square_root(sums: Array, scale: float, to: Format) -> Tensor:
    """Of sums whose root is on `scale`: the mantissa times its reciprocal root."""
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
