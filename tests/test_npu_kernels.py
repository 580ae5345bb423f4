"""Every integer kernel against an oracle in Python's unbounded integers and fractions."""

import itertools
import math
import os
import subprocess
import sys
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from backbench_runners.npu.kernels import elementwise, jit, matrix, numbers, rows, simd, tables
from backbench_runners.npu.kernels.numbers import FLOAT, Tensor
from backbench_runners.npu.kernels.windows import Axis, window_sums

SCALES = st.sampled_from([1.0, 0.5, 2.0**-9, 1 / 3]) | st.floats(1e-6, 1e3)


@pytest.fixture(autouse=True, scope="module")
def split_even_the_smallest_work():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jit, "_WORTH_A_THREAD", 1)
        jit.use_threads(3)
        yield
    jit.use_threads(1)


@st.composite
def formats(draw, bits=(8, 16), scales=SCALES):
    own = numbers.on_scale(draw(st.sampled_from(bits)), draw(scales))
    zero_point = draw(st.sampled_from([0, -128, 127, 5])) if own.bits == 8 else 0
    return numbers.Format(own.bits, own.scales, own.lows - zero_point, own.highs - zero_point)


@st.composite
def tensors(draw, shape, bits=(8, 16)):
    """Random, all at one rail, or a mix of the two rails."""
    own, generator = draw(formats(bits)), np.random.default_rng(draw(st.integers(0, 99)))
    low, high = int(own.rails.low), int(own.rails.high)
    pool = draw(st.sampled_from([None, None, [low], [high], [low, high], [0, 1]]))
    values = (
        generator.integers(low, high + 1, shape)
        if pool is None
        else generator.choice(pool, shape).clip(low, high)
    )
    return Tensor(np.asarray(values, own.dtype), own)


def output_for(draw, largest, bits=(8, 16, 32)):
    """A format in which `largest` saturates, just fits, or is small."""
    own = draw(formats(bits))
    scale = float(largest or 1) / 2 ** (own.bits - 1) * draw(st.sampled_from([0.4, 1.0, 1.7]))
    return numbers.Format(own.bits, np.array([scale]), own.lows, own.highs)


def whole(values):
    return np.array(np.asarray(values).tolist(), object)


def each(function, *arrays):
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), object)


def fixed_point(ratio):
    """The nearest 31-bit multiplier and its shift, as one fraction."""
    shift = 31 - math.frexp(ratio)[1]
    return round(Fraction(ratio) * Fraction(2) ** shift) / Fraction(2) ** shift


def land(value, to):
    return min(max(round(value), int(to.rails.low)), int(to.rails.high))


def requantized(sums, scales, to):
    return each(lambda total, scale: land(total * fixed_point(scale / to.scale), to), sums, scales)


def assert_same(tensor, expected):
    assert tensor.values.shape == expected.shape
    assert tensor.values.tolist() == expected.tolist()


@given(
    hnp.arrays(np.float32, 20, elements=st.floats(width=32, allow_nan=False)), formats((8, 16, 32))
)
def test_quantize(values, to):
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
def test_requantize_per_channel(data, shape):
    x, axis = data.draw(tensors(shape, (8, 16, 32))), data.draw(st.integers(-1, len(shape) - 1))
    scales = np.array(data.draw(st.lists(SCALES, min_size=shape[axis], max_size=shape[axis])))
    to = output_for(data.draw, np.abs(whole(x.values)).max() * scales.max())
    expected = requantized(whole(x.values).swapaxes(axis, -1), scales, to).swapaxes(axis, -1)
    assert_same(numbers.requantize(x.values, scales, to, axis), expected)


BROADCASTS = hnp.mutually_broadcastable_shapes(num_shapes=2, max_dims=4, max_side=5)


@given(st.data(), BROADCASTS, st.sampled_from([1, -1]))
def test_add(data, shapes, sign):
    a, b = (data.draw(tensors(shape, (8, 16, 32))) for shape in shapes.input_shapes)
    bits = 20 if 32 in (a.format.bits, b.format.bits) else 31
    unit = max(a.format.scale, b.format.scale) / 2**bits
    left, right = (whole(one.values) * round(one.format.scale / unit) for one in (a, b))
    sums = whole(left + sign * right)
    to = output_for(data.draw, np.abs(sums).max(initial=0) * unit if sums.ndim else 1)
    assert_same(elementwise.add(a, b, to, sign), requantized(sums, unit, to))


@given(st.data(), BROADCASTS)
def test_multiply(data, shapes):
    a = data.draw(tensors(shapes.input_shapes[0]))
    b = data.draw(tensors(shapes.input_shapes[1], (8, 16, 32)))
    products, scale = whole(whole(a.values) * whole(b.values)), a.format.scale * b.format.scale
    to = output_for(data.draw, max(map(abs, products.flat)) * scale)
    assert_same(elementwise.multiply(a, b, to), requantized(products, scale, to))


def finished(data, sums, channels_shape):
    """How some sums are to be finished, the result, and the bits that they need."""
    count = math.prod(channels_shape)
    scales = 2.0 ** np.array(
        data.draw(st.lists(st.integers(-2, 2), min_size=count, max_size=count))
    )
    scales *= data.draw(SCALES)
    bias = np.arange(count) * 1001 - 3000
    sums = sums + whole(bias).reshape(channels_shape)
    needed = max(max(total, -total - 1) for total in sums.flat).bit_length() + 1
    width = data.draw(st.sampled_from([None, None, 20, 32]))
    if width:
        sums = each(lambda n: min(max(n, -(2 ** (width - 1))), 2 ** (width - 1) - 1), sums)
    to = output_for(data.draw, np.abs(sums).max() * scales.max())
    expected = requantized(sums, scales.reshape(channels_shape), to)
    return matrix.Finish(scales, bias * scales, to, width), expected, needed


@given(
    st.data(),
    hnp.mutually_broadcastable_shapes(num_shapes=2, max_dims=2, max_side=2),
    st.sampled_from([(1, 1, 1), (9, 7, 33), (3, 256, 5), (2, 513, 3), (1, 4099, 2), (259, 2, 2)]),
    st.booleans(),
)
def test_matmul(data, batches, sizes, by_rows):
    height, depth, width = sizes
    a = data.draw(tensors((*batches.input_shapes[0], height, depth)))
    b = data.draw(tensors((*batches.input_shapes[1], depth, width)))
    sums = whole(a.values) @ whole(b.values)
    finish, expected, bits = finished(data, sums, (height, 1) if by_rows else (width,))
    product = matrix.matmul(a, matrix.pack_columns(b), finish, by_rows)
    assert_same(product.tensor, expected)
    assert product.accumulator_bits == bits


@pytest.mark.parametrize("right", [-32768, 32767, 255, -1])
def test_matmul_of_extremes_reaches_float_straight_from_the_sum(right):
    own = numbers.on_scale(16, 1.0)
    a = Tensor(np.full((1, 70_000), -32768, np.int16), own)
    b = matrix.pack_columns(Tensor(np.full((70_000, 1), right, np.int16), own))
    total = -32768 * right * 70_000
    product = matrix.matmul(a, b, matrix.Finish(np.ones(1), np.array([7.0 - total]), FLOAT))
    assert product.tensor.values.tolist() == [[7.0]]


@pytest.mark.parametrize("features", ["", "+avx,+avx2,+fma"], ids=["portable", "avx2"])
def test_matmul_on_other_instruction_sets(features):
    if not all(feature in simd.FEATURES for feature in filter(None, features.split(","))):
        pytest.skip("this CPU lacks them")
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": features}
    test = f"{__file__}::test_matmul_of_extremes_reaches_float_straight_from_the_sum"
    command = [sys.executable, "-m", "pytest", "-q", test, f"{__file__}::test_convolve"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@st.composite
def windows(draw):
    small = st.integers(1, 3)
    axes = st.builds(Axis, small, small, st.integers(1, 2), st.integers(-1, 3), st.integers(1, 4))
    return draw(st.lists(st.tuples(axes, st.integers(1, 7)), min_size=1, max_size=2))


def patches(values, axes):
    """[..., *outputs, *kernel], with zeros where the window is outside."""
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


@given(
    st.data(), windows(), st.integers(1, 3), st.sampled_from([1, 2, 35]), st.sampled_from([1, 9])
)
def test_convolve(data, window, groups, inputs, outputs):
    axes, space = map(list, zip(*window, strict=True))
    x = data.draw(tensors((2, groups * inputs, *space)))
    filters = data.draw(tensors((groups * outputs, inputs, *(a.size for a in axes))))
    seen, taps = patches(x.values, axes), list(range(-len(axes), 0))
    sums = np.stack(
        [
            np.tensordot(
                seen[:, n // outputs * inputs :][:, :inputs], one, ([1, *taps], [0, *taps])
            )
            for n, one in enumerate(whole(filters.values))
        ],
        axis=1,
    )
    finish, expected, bits = finished(data, sums, (groups * outputs, *[1] * len(axes)))
    product = matrix.convolve(x, matrix.pack_filters(filters), axes, finish)
    assert_same(product.tensor, expected)
    assert product.accumulator_bits == bits


@given(st.data(), windows())
def test_window_sums(data, window):
    axes, space = map(list, zip(*window, strict=True))
    x = data.draw(tensors((2, *space), (8, 16, 32)))
    expected = patches(x.values, axes).sum(tuple(range(-len(axes), 0)))
    assert window_sums(x.values, axes).tolist() == expected.tolist()


@settings(max_examples=12)
@given(st.data(), st.sampled_from([np.tanh, np.exp, np.sin, np.cbrt]))
def test_tables(data, function):
    x = data.draw(tensors((300,)))
    x = Tensor(
        x.values,
        numbers.Format(
            x.format.bits, np.array([4 / 2**x.format.bits]), x.format.lows, x.format.highs
        ),
    )
    to, low = output_for(data.draw, 1.5), int(x.format.rails.low)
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
        np.abs(tables.of_exp(0.01, 16) - 32767 * np.exp(-0.01 * np.arange(2**16 + 1))).max() < 1.5
    )


@given(st.data())
def test_reciprocal(data):
    x = data.draw(tensors((20,), (8,)))
    expected = each(lambda n: round(Fraction(2**30, n)) if n else 2**31 - 1, whole(x.values))
    assert_same(tables.reciprocal(x), expected)


def mantissa_and_exponent(value):
    exponent = next((e for e in range(-8, 40) if value < 2**16 * Fraction(4) ** e), 0)
    return math.floor(value / Fraction(4) ** exponent), exponent


@given(st.data(), st.lists(st.integers(0, 2**58) | st.integers(0, 99), min_size=1, max_size=9))
def test_square_root(data, sums):
    def root(value):
        mantissa, exponent = mantissa_and_exponent(value)
        return math.floor(mantissa * int(tables.of_rsqrt()[mantissa]) * Fraction(2) ** exponent)

    to = output_for(data.draw, math.sqrt(max(sums)))
    expected = requantized(each(root, whole(sums)), 2.0**-23, to)
    assert_same(tables.square_root(np.array(sums), 1.0, to), expected)


@settings(max_examples=30)
@given(st.data(), st.sampled_from([1, 2, 37, 700]))
def test_softmax(data, width):
    x, to = data.draw(tensors((3, width), (8, 16, 32))), output_for(data.draw, 1.0)
    exps = rows.exp_table(x.format)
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
    assert rows.softmax(x, exps, to).values.tolist() == expected


@given(
    st.data(),
    st.sampled_from([(1, 1, 1), (1, 37, 1), (2, 3, 21), (4, 1, 300)]),
    st.sampled_from([0, 1e-12, 1e-5]),
    st.booleans(),
)
def test_normalize(data, layout, epsilon, centres):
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
        normal = whole([land((n - mean) * inverse * factor, rows.NORMAL) for n in row])
        own_gain, own_bias = (whole(one[index % groups].repeat(run)) for one in (gain.values, bias))
        expected.append(requantized(normal * own_gain + own_bias, scale, to).tolist())
    assert rows.normalize(x, gain, bias * scale, epsilon, centres, to).values.tolist() == expected
