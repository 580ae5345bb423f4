"""Sums and products of two tensors, with broadcasting."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from backbench_runners.npu.kernels import jit, numbers
from backbench_runners.npu.kernels.numbers import Array, Format, Rails, Tensor, flat, rounded


def aligned(a: Format, b: Format) -> tuple[int, int, float]:
    """Integer multipliers that put two formats on one scale, and that scale."""
    bits = min(numbers.MULTIPLIER_BITS, numbers.EXACT_BITS - 1 - max(a.bits, b.bits))
    scale = max(a.scale, b.scale) / 2**bits
    return round(a.scale / scale), round(b.scale / scale), scale


def add(a: Tensor, b: Tensor, to: Format, sign: int = 1) -> Tensor:
    left, right, scale = aligned(a.format, b.format)
    return _combine(a.values, b.values, (left, sign * right, 0), scale, to)


def multiply(a: Tensor, b: Tensor, to: Format) -> Tensor:
    return _combine(a.values, b.values, (0, 0, 1), a.format.scale * b.format.scale, to)


@dataclass(frozen=True)
class _Layout:
    """The result as rows, along which each operand either advances or stays."""

    shape: tuple[int, ...]
    run: int
    starts: tuple[Array, ...]
    advances: tuple[bool, ...]


@functools.lru_cache(maxsize=128)
def _layout(*shapes: tuple[int, ...]) -> _Layout:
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

    return _Layout(shape, math.prod(shape[split:]), tuple(map(starts, padded)), advances)


def _combine(a: Array, b: Array, weights: tuple[int, int, int], scale: float, to: Format) -> Tensor:
    layout = _layout(a.shape, b.shape)
    if not layout.advances[0]:
        return _combine(b, a, (weights[1], weights[0], weights[2]), scale, to)
    out = np.empty(layout.shape, to.dtype)
    rows = (layout.run, *layout.starts, layout.advances[1])
    how = (tuple(map(float, weights)), numbers.multiplier(scale, to), to.rails)
    jit.spread(_combine_loop, out.size, out.size, flat(a), flat(b), *rows, *how, out.reshape(-1))
    return Tensor(out, to)


@jit.loop
def _combine_loop(
    first: int,
    last: int,
    a: Array,
    b: Array,
    run: int,
    a_starts: Array,
    b_starts: Array,
    b_advances: bool,
    weights: tuple[float, float, float],
    factor: float,
    rails: Rails,
    out: Array,
) -> None:
    """The weights are those of a, of b and of their product."""
    of_a, of_b, of_both = weights
    while first < last:
        row, column = divmod(first, run)
        end = min(last, first + run - column)
        left, target = a[a_starts[row] + column :], out[first:end]
        if b_advances:
            right = b[b_starts[row] + column :]
            for i in range(target.size):
                total = left[i] * (of_a + of_both * right[i]) + of_b * right[i]
                target[i] = rounded(total, factor, rails)
        else:
            gain, shift = of_a + of_both * b[b_starts[row]], of_b * b[b_starts[row]]
            for i in range(target.size):
                target[i] = rounded(left[i] * gain + shift, factor, rails)
        first = end
