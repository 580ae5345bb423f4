"""Sums and products of two tensors, with broadcasting."""

import functools
import math
from typing import NamedTuple

import numpy as np

from backbench_runners.npu.kernels import jit, numbers
from backbench_runners.npu.kernels.numbers import Array, Bounds, Format, Tensor, flat, rounded


def aligned(a: Format, b: Format) -> tuple[int, int, float]:
    """Return the integer multipliers that put two formats on one scale, and that scale."""
    bits = min(numbers.MULTIPLIER_BITS, numbers.EXACT_BITS - 1 - max(a.bits, b.bits))
    scale = max(a.scale, b.scale) / 2**bits
    return round(a.scale / scale), round(b.scale / scale), scale


def add(a: Tensor, b: Tensor, to: Format, sign: int = 1) -> Tensor:
    left, right, scale = aligned(a.format, b.format)
    return _combine(a.values, b.values, (left, sign * right, 0), scale, to)


def multiply(a: Tensor, b: Tensor, to: Format) -> Tensor:
    return _combine(a.values, b.values, (0, 0, 1), a.format.scale * b.format.scale, to)


class _Layout(NamedTuple):
    """The result as rows of `run` values, along which each operand either advances or stays."""

    run: int
    starts: tuple[Array, ...]
    advances: tuple[bool, ...]


@functools.lru_cache(maxsize=128)
def _layout(*shapes: tuple[int, ...]) -> tuple[tuple[int, ...], _Layout]:
    shape = np.broadcast_shapes(*shapes)
    padded = [(1,) * (len(shape) - len(own)) + own for own in shapes]
    patterns = [
        (axis, tuple(own[axis] != 1 for own in padded))
        for axis, size in enumerate(shape)
        if size != 1
    ]
    advances = patterns[-1][1] if patterns else (True, True)
    split = max((axis + 1 for axis, pattern in patterns if pattern != advances), default=0)

    def starts(own: tuple[int, ...]) -> Array:
        rows = np.arange(math.prod(own[:split])).reshape(own[:split]) * math.prod(own[split:])
        return np.broadcast_to(rows, shape[:split]).flatten()

    return shape, _Layout(math.prod(shape[split:]), tuple(map(starts, padded)), advances)


def _combine(a: Array, b: Array, weights: tuple[int, int, int], scale: float, to: Format) -> Tensor:
    shape, layout = _layout(a.shape, b.shape)
    if not layout.advances[0]:
        return _combine(b, a, (weights[1], weights[0], weights[2]), scale, to)
    out = np.empty(shape, to.dtype)
    how = (tuple(map(float, weights)), numbers.multiplier(scale, to), to.bounds)
    jit.spread(_combine_loop, out.size, out.size, flat(a), flat(b), layout, *how, out.reshape(-1))
    return Tensor(out, to)


@jit.loop
def _combine_loop(
    first: int,
    last: int,
    a: Array,
    b: Array,
    layout: _Layout,
    weights: tuple[float, float, float],
    factor: float,
    bounds: Bounds,
    out: Array,
) -> None:
    """Compute a weighted sum of a, of b and of their product."""
    run, (a_starts, b_starts), (_, b_advances) = layout
    of_a, of_b, of_both = weights
    while first < last:
        row, column = divmod(first, run)
        end = min(last, first + run - column)
        left, target = a[a_starts[row] + column :], out[first:end]
        if b_advances:
            right = b[b_starts[row] + column :]
            for i in range(target.size):
                total = left[i] * (of_a + of_both * right[i]) + of_b * right[i]
                target[i] = rounded(total, factor, bounds)
        else:
            gain, shift = of_a + of_both * b[b_starts[row]], of_b * b[b_starts[row]]
            for i in range(target.size):
                target[i] = rounded(left[i] * gain + shift, factor, bounds)
        first = end
