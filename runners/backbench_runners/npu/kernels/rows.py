"""Softmax and normalization, which work along the last axis."""

import math

import numpy as np

from backbench_runners.npu.kernels import jit, numbers, tables
from backbench_runners.npu.kernels.numbers import Array, Format, Rails, Tensor, flat, rounded
from backbench_runners.npu.kernels.tables import bit_length, rsqrt_address

NORMAL = numbers.on_scale(32, 2.0**-16)
"""A normalized value, before its gain and bias."""
EXP_ADDRESS = numbers.on_scale(17, 2.0**-12)
"""Where 32-bit differences go before the exp table. It ends at 16, where the entries are 0."""
_MAX_EPSILON = 2**61


def exp_table(source: Format) -> Array:
    if source.bits > 16:
        return tables.of_exp(EXP_ADDRESS.scale, 16)
    return tables.of_exp(source.scale, source.bits)


def softmax(x: Tensor, exps: Array, to: Format) -> Tensor:
    """Max, subtract, exp table, sum, reciprocal table, multiply."""
    out, width = np.empty(x.values.shape, to.dtype), x.values.shape[-1]
    narrowing = numbers.multiplier(x.format.scale, EXP_ADDRESS) if x.format.bits > 16 else 1.0
    factor = numbers.multiplier(2.0**-tables.RECIPROCAL_BITS, to)
    how = (width, narrowing, exps, tables.of_reciprocal()[2**15 :], factor, to.rails)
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
    rails: Rails,
    out: Array,
) -> None:
    addresses = Rails(0.0, exps.size - 2.0, True)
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
            target[i] = rounded(target[i] * reciprocal, shifted, rails)


def normalize(
    x: Tensor, gain: Tensor, bias: Array, epsilon: float, centres: bool, to: Format
) -> Tensor:
    """Normalize each row of x, then apply a gain and a bias of shape [groups, channels].

    Rows take the groups in turn, and each row is cut evenly into the channels.
    """
    out, width = np.empty(x.values.shape, to.dtype), x.values.shape[-1]
    boost = 128 if x.format.bits == 8 else 1  # so that the integer mean is as fine as at 16 bits
    floor = min(round(epsilon * width * (boost / x.format.scale) ** 2), _MAX_EPSILON)
    to_normal = numbers.multiplier(math.sqrt(width) * 2.0**-tables.RSQRT_BITS, NORMAL)
    scale = NORMAL.scale * gain.format.scale
    statistics = (width, boost, centres, floor, tables.of_rsqrt(), to_normal, NORMAL.rails)
    affine = (gain.values.astype(np.float64), numbers.quantize_bias(bias, scale))
    result = (numbers.multiplier(scale, to), to.rails, out.reshape(-1))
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
    normal: Rails,
    gains: Array,
    biases: Array,
    factor: float,
    rails: Rails,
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
                target[i] = rounded(value * gain[i] + bias[i], factor, rails)
            continue
        for channel in range(channels):
            part, result = source[channel * run :], target[channel * run :]
            own_gain, own_bias = gain[channel], bias[channel]
            for i in range(run):
                value = rounded(part[i] * slope - centre, shifted, normal)
                result[i] = rounded(value * own_gain + own_bias, factor, rails)
