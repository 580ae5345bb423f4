"""Inputs for the integer kernels, and exact arithmetic to check their results against."""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import strategies as st

from backbench_runners.npu.kernels import numbers
from backbench_runners.npu.kernels.numbers import Tensor
from backbench_runners.npu.kernels.windows import Axis

COMPILES_KERNELS = [pytest.mark.runtime, pytest.mark.xdist_group("numba")]
"""The marks of tests that run Numba. In one process, they compile each kernel only once."""
SCALES = st.sampled_from([1.0, 0.5, 2.0**-9, 1 / 3]) | st.floats(1e-6, 1e3)


@st.composite
def formats(draw, bits=(8, 16), scales=SCALES):
    own = numbers.on_scale(draw(st.sampled_from(bits)), draw(scales))
    zero_point = draw(st.sampled_from([0, -128, 127, 5])) if own.bits == 8 else 0
    return numbers.Format(own.bits, own.scales, own.lows - zero_point, own.highs - zero_point)


@st.composite
def tensors(draw, shape, bits=(8, 16)):
    """Draw values that are random, all at one bound, or a mix of the two bounds."""
    own, generator = draw(formats(bits)), np.random.default_rng(draw(st.integers(0, 99)))
    low, high = int(own.bounds.low), int(own.bounds.high)
    pool = draw(st.sampled_from([None, None, [low], [high], [low, high], [0, 1]]))
    values = (
        generator.integers(low, high + 1, shape)
        if pool is None
        else generator.choice(pool, shape).clip(low, high)
    )
    return Tensor(np.asarray(values, own.dtype), own)


def output_for(draw, largest, bits=(8, 16, 32)):
    """Draw a format in which `largest` saturates, just fits, or is small."""
    own = draw(formats(bits))
    scale = float(largest or 1) / 2 ** (own.bits - 1) * draw(st.sampled_from([0.4, 1.0, 1.7]))
    return numbers.Format(own.bits, np.array([scale]), own.lows, own.highs)


def whole(values):
    return np.array(np.asarray(values).tolist(), object)


def each(function, *arrays):
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), object)


def fixed_point(ratio):
    """Return the nearest 31-bit multiplier and its shift, as one fraction."""
    shift = 31 - math.frexp(ratio)[1]
    return round(Fraction(ratio) * Fraction(2) ** shift) / Fraction(2) ** shift


def land(value, to):
    return min(max(round(value), int(to.bounds.low)), int(to.bounds.high))


def requantized(sums, scales, to):
    return each(lambda total, scale: land(total * fixed_point(scale / to.scale), to), sums, scales)


def assert_same(tensor, expected):
    assert tensor.values.shape == expected.shape
    assert tensor.values.tolist() == expected.tolist()


@st.composite
def windows(draw):
    small = st.integers(1, 3)
    axes = st.builds(Axis, small, small, st.integers(1, 2), st.integers(-1, 3), st.integers(1, 4))
    return draw(st.lists(st.tuples(axes, st.integers(1, 7)), min_size=1, max_size=2))


def patches(values, axes):
    """Gather [..., *outputs, *kernel], with zeros where the window is outside."""
    lead, space = values.shape[: -len(axes)], values.shape[-len(axes) :]
    result = np.zeros((*lead, *(a.outputs for a in axes), *(a.size for a in axes)), object)
    for place in np.ndindex(*(a.outputs for a in axes)):
        for tap in np.ndindex(*(a.size for a in axes)):
            at = [
                i * a.stride + k * a.dilation - a.pad
                for a, i, k in zip(axes, place, tap, strict=True)
            ]
            if all(0 <= i < size for i, size in zip(at, space, strict=True)):
                result[..., *place, *tap] = whole(values[..., *at])
    return result


def mantissa_and_exponent(value):
    exponent = next((e for e in range(-8, 40) if value < 2**16 * Fraction(4) ** e), 0)
    return math.floor(value / Fraction(4) ** exponent), exponent
