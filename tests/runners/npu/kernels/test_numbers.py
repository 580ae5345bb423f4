"""Rounding into a format, against exact fractions."""

from fractions import Fraction

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from backbench_runners.npu.kernels import numbers
from npu_oracle import (
    COMPILES_KERNELS,
    SCALES,
    assert_same,
    formats,
    land,
    output_for,
    requantized,
    tensors,
    whole,
)

pytestmark = COMPILES_KERNELS


@given(
    hnp.arrays(np.float32, 20, elements=st.floats(width=32, allow_nan=False)), formats((8, 16, 32))
)
def test_quantizing_rounds_to_even_and_saturates(values, to):
    values[:8] = (np.arange(-4, 4) + 0.5) * to.scale
    expected = [land(min(max(float(x) / to.scale, -1e18), 1e18), to) for x in values]
    assert numbers.quantize(values, to).values.tolist() == expected


def test_ties_go_to_the_even_integer_and_the_range_is_the_full_one():
    values = np.array([0.5, 1.5, 2.5, -0.5, -1.5, 127.5, -128.4, -500], np.float32)
    result = numbers.quantize(values, numbers.symmetric(8, 127.0))
    assert result.values.tolist() == [0, 2, 2, 0, -2, 127, -128, -128]


@given(st.integers(2**30, 2**31 - 1), st.integers(-(2**15), 2**15), st.integers(40, 66))
def test_requantize_is_exact_beside_a_tie(factor, result, shift):
    tie = (2 * result + 1) * 2 ** (shift - 1) // factor
    sums, to = np.arange(tie - 2, tie + 3), numbers.on_scale(32, 1.0)
    expected = [round(Fraction(int(total) * factor, 2**shift)) for total in sums]
    assert numbers.requantize(sums, factor / 2**shift, to).values.tolist() == expected


def test_requantize_sees_bits_that_a_float64_product_drops():
    factor = 2**31 - 1
    total = (2**46 - 1) * pow(factor, -1, 2**47) % 2**47  # its product is a tie, less 2**-47
    exact = Fraction(total * factor, 2**47)
    result = numbers.requantize(np.array([total, -total]), factor / 2**47, numbers.on_scale(32, 1))
    assert round(float(exact)) != round(exact)
    assert result.values.tolist() == [round(exact), -round(exact)]


@given(st.data(), hnp.array_shapes(max_dims=3))
def test_each_channel_is_requantized_with_its_own_scale(data, shape):
    x, axis = data.draw(tensors(shape, (8, 16, 32))), data.draw(st.integers(-1, len(shape) - 1))
    scales = np.array(data.draw(st.lists(SCALES, min_size=shape[axis], max_size=shape[axis])))
    to = output_for(data.draw, np.abs(whole(x.values)).max() * scales.max())
    expected = requantized(whole(x.values).swapaxes(axis, -1), scales, to).swapaxes(axis, -1)
    assert_same(numbers.requantize(x.values, scales, to, axis), expected)
