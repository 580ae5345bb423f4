"""The geometry of a sliding window, and sums over it."""

import itertools
from dataclasses import dataclass

import numpy as np

from backbench_runners.npu.kernels.numbers import Array


@dataclass(frozen=True)
class Axis:
    """Output i reads the inputs i x stride + k x dilation - pad, for each k below `size`."""

    size: int
    stride: int
    dilation: int
    pad: int
    outputs: int

    def overlap(self, offset: int, inputs: int, count: int) -> tuple[slice, slice]:
        """Find which of `count` outputs read inside the input at an offset, and their inputs."""
        origin = offset - self.pad
        first = max(0, -(origin // self.stride))
        end = max(first, min(count, (inputs - 1 - origin) // self.stride + 1))
        start = first * self.stride + origin
        return slice(first, end), slice(start, start + (end - first) * self.stride, self.stride)


def taps(axes: list[Axis]) -> list[tuple[int, ...]]:
    """List each window position's offsets, in the order of a kernel's elements."""
    return list(itertools.product(*(range(0, a.size * a.dilation, a.dilation) for a in axes)))


def window_sums(values: Array, axes: list[Axis]) -> Array:
    """Sum a window over the last axes, one axis at a time."""
    for index, axis in enumerate(axes, start=values.ndim - len(axes)):
        source = np.moveaxis(values, index, -1)
        sums = np.zeros((*source.shape[:-1], axis.outputs), np.int64)
        for (offset,) in taps([axis]):
            inside, read = axis.overlap(offset, source.shape[-1], axis.outputs)
            sums[..., inside] += source[..., read]
        values = np.moveaxis(sums, -1, index)
    return values
