"""Nonlinear functions as tables, against exact fractions."""

import itertools
import math
from fractions import Fraction

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from backbench_runners.npu.kernels import numbers, tables
from backbench_runners.npu.kernels.numbers import Tensor
from npu_oracle import (
    COMPILES_KERNELS,
    assert_same,
    each,
    fixed_point,
    land,
    mantissa_and_exponent,
    output_for,
    requantized,
    tensors,
    whole,
)

pytestmark = COMPILES_KERNELS
pytestmark = COMPILES_KERNELS


@settings(max_examples=12)
@given(st.data(), st.sampled_from([np.tanh, np.exp, np.sin, np.cbrt]))
def test_a_table_interpolates_within_its_segments(data, function):
    x = data.draw(tensors((300,)))
    x = Tensor(
        x.values,
        numbers.Format(
            x.format.bits, np.array([4 / 2**x.format.bits]), x.format.lows, x.format.highs
        ),
    )
    to, low = output_for(data.draw, 1.5), int(x.format.bounds.low)
    grid = np.float32((low + np.arange(2**x.format.bits + 1)) * x.format.scale)
    exact = [land(float(value) / to.scale, to) for value in function(grid)]
    segments = tables.segments(np.array(exact, float)) if x.format.bits == 16 else []

    def looked_up(value):
        address = value - low
        if not segments:
            return exact[address]
        step = next(width for start, width in segments if address < start + width) // 64
        entry, rest = address - address % step, address % step
        return exact[entry] + round(Fraction((exact[entry + step] - exact[entry]) * rest, step))

    table = tables.of_function(function, x.format, to)
    assert_same(tables.look_up(x, table, to), each(looked_up, whole(x.values)))
    assert len(segments) <= 64
    assert all(a + width == b for (a, width), (b, _) in itertools.pairwise(segments))


def test_the_fixed_tables_hold_their_functions():
    x = np.arange(-(2**15), 2**15 + 1)
    assert np.abs(tables.of_reciprocal() * (x / 2**30) - 1)[x != 0].max() < 2**-14
    mantissas = np.arange(2**14, 2**16)
    assert np.abs(tables.of_rsqrt()[mantissas] - 2**23 / np.sqrt(mantissas)).max() < 1.1
    assert (
        np.abs(
            tables.of_exp(numbers.on_scale(16, 0.01)) - 32767 * np.exp(-0.01 * np.arange(2**16 + 1))
        ).max()
        < 1.5
    )


@given(st.data())
def test_an_8_bit_reciprocal_is_exact(data):
    x = data.draw(tensors((20,), (8,)))
    expected = each(lambda n: round(Fraction(2**30, n)) if n else 2**31 - 1, whole(x.values))
    assert_same(tables.reciprocal(x), expected)


@given(st.data(), st.lists(st.integers(0, 2**58) | st.integers(0, 99), min_size=1, max_size=9))
def test_a_square_root_follows_the_reciprocal_root_table(data, sums):
    def root(value):
        mantissa, exponent = mantissa_and_exponent(value)
        return math.floor(mantissa * int(tables.of_rsqrt()[mantissa]) * Fraction(2) ** exponent)

    to = output_for(data.draw, math.sqrt(max(sums)))
    expected = requantized(each(root, whole(sums)), 2.0**-23, to)
    assert_same(tables.square_root(np.array(sums), 1.0, to), expected)


@settings(max_examples=30)
@given(st.data(), st.sampled_from([1, 2, 37, 700]))
def test_a_softmax_follows_its_tables_exactly(data, width):
    x, to = data.draw(tensors((3, width), (8, 16, 32))), output_for(data.draw, 1.0)
    exps = tables.of_exp(x.format)
    narrowing = fixed_point(x.format.scale * 2**12) if x.format.bits == 32 else 1
    expected = []
    for row in x.values.tolist():
        top = max(row)
        terms = [int(exps[min(round((top - n) * narrowing), 65535)]) for n in row]
        shift = sum(terms).bit_length() - 15
        mantissa = math.floor(Fraction(sum(terms), 2**shift) + Fraction(1, 2))
        inverse = int(tables.of_reciprocal()[2**15 + mantissa])
        factor = fixed_point(2.0**-30 / to.scale) / 2**shift
        expected.append([land(term * inverse * factor, to) for term in terms])
    assert tables.softmax(x, exps, to).values.tolist() == expected


@given(
    st.data(),
    st.sampled_from([(1, 1, 1), (1, 37, 1), (2, 3, 21), (4, 1, 300)]),
    st.sampled_from([0, 1e-12, 1e-5]),
    st.booleans(),
)
def test_a_normalization_follows_its_table_exactly(data, layout, epsilon, centres):
    groups, channels, run = layout
    width = channels * run
    x, gain = data.draw(tensors((4, width))), data.draw(tensors((groups, channels)))
    scale = 2.0**-16 * gain.format.scale
    bias = np.arange(groups * channels).reshape(groups, channels) * 70_001 - 10**6
    to = output_for(data.draw, 3 * gain.format.threshold)
    boost = 128 if x.format.bits == 8 else 1
    expected = []
    for index, row in enumerate((whole(x.values) * boost).tolist()):
        mean = math.floor(Fraction(sum(row), width) + Fraction(1, 2)) * centres
        floor = min(round(epsilon * width * (boost / x.format.scale) ** 2), 2**61)
        mantissa, exponent = mantissa_and_exponent(sum((n - mean) ** 2 for n in row) + floor)
        factor = fixed_point(math.sqrt(width) * 2.0**-7) / Fraction(2) ** exponent
        inverse = int(tables.of_rsqrt()[mantissa])
        normal = whole([land((n - mean) * inverse * factor, tables.NORMAL) for n in row])
        own_gain, own_bias = (whole(a[index % groups].repeat(run)) for a in (gain.values, bias))
        expected.append(requantized(normal * own_gain + own_bias, scale, to).tolist())
    assert tables.normalize(x, gain, bias * scale, epsilon, centres, to).values.tolist() == expected
