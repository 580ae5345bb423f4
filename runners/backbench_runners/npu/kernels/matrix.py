"""Matrix products and convolutions, summed exactly in 64-bit integers."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from backbench_runners.npu.kernels import jit, numbers
from backbench_runners.npu.kernels.numbers import Array, Bounds, Format, Tensor, flat, rounded
from backbench_runners.npu.kernels.simd import BLOCK_STRIDE, COLUMNS, ROWS, tile
from backbench_runners.npu.kernels.windows import Axis, taps

MAX_DEPTH = 2**21
"""With more terms than this, a sum and its bias could pass numbers.EXACT_BITS."""
_BLOCK_ROWS, _BLOCK_COLUMNS = 64, 256
Product = tuple[Tensor, int]
"""A result, and the bits that its largest sum needed, with bias and sign, before saturation."""


@dataclass(frozen=True)
class Packed:
    """An operand whose terms lie in pairs, as 32-bit words."""

    words: Array
    shape: tuple[int, ...]
    format: Format


@dataclass(frozen=True)
class Epilogue:
    """What becomes of the sums. Scales and biases are per output channel, or single."""

    scales: Array
    bias: Array
    to: Format
    accumulator_bits: int | None = None


def pack_columns(b: Tensor) -> Packed:
    """Pack [..., terms, columns] into panels that the loop reads straight through."""
    *batch, terms, columns = b.values.shape
    pairs, panels = -(-terms // 2), -(-columns // COLUMNS)
    values = _padded(_padded(b.values, -2, 2), -1, COLUMNS)
    source = values.reshape(math.prod(batch), pairs, 2, panels, COLUMNS)
    packed = np.empty((len(source), panels, pairs, COLUMNS, 2), np.int16)
    for half in 0, 1:
        packed[..., half] = source[:, :, half].swapaxes(1, 2)
    return Packed(_words(packed), b.values.shape, b.format)


def pack_filters(weights: Tensor) -> Packed:
    """Pack [outputs, inputs per group, *kernel] with the input channels in pairs."""
    values = _padded(weights.values, 1, 2)
    paired = values.reshape(len(values), values.shape[1] // 2, 2, -1)
    packed = np.stack([paired[:, :, 0], paired[:, :, 1]], axis=-1)
    return Packed(_words(packed), weights.values.shape, weights.format)


def matmul(a: Tensor, b: Packed, epilogue: Epilogue, channels_are_rows: bool = False) -> Product:
    """Multiply [..., rows, terms] by [..., terms, columns]. Channels are columns by default."""
    *a_batch, rows, terms = a.values.shape
    *b_batch, b_terms, columns = b.shape
    if terms != b_terms:
        raise ValueError(f"can't multiply shapes {a.values.shape} and {b.shape}")
    shape = (*np.broadcast_shapes(tuple(a_batch), tuple(b_batch)), rows, columns)
    if not b_batch and not channels_are_rows:
        a_batch, rows = [], math.prod(a_batch) * rows
    pairs = -(-terms // 2)
    a_starts, b_starts = np.broadcast_arrays(
        np.arange(math.prod(a_batch)).reshape(a_batch) * rows * pairs,
        np.arange(math.prod(b_batch)).reshape(b_batch) * pairs * -(-columns // COLUMNS) * COLUMNS,
    )
    out, bits = _multiply(
        _Side(_words(_padded(a.values, -1, 2)), a_starts.flatten(), rows, a.format),
        _Side(b.words, b_starts.flatten(), columns, b.format),
        np.arange(pairs) * COLUMNS,
        pairs * COLUMNS,
        epilogue,
        np.ones(columns) if channels_are_rows else None,
    )
    return Tensor(out.reshape(shape), epilogue.to), bits


def convolve(x: Tensor, filters: Packed, axes: list[Axis], epilogue: Epilogue) -> Product:
    """Convolve an input of shape [batch, channels, *space].

    The padded input is laid out once, with a plane per phase of the stride. Every term of the
    sum is then a fixed distance from its output, so that no patches need be gathered. That
    gives some outputs in the margins too, which are dropped.
    """
    (batch, channels, *space), (outputs, per_group) = x.values.shape, filters.shape[:2]
    groups, pairs = channels // per_group, -(-per_group // 2)
    grid = [a.outputs + (a.size - 1) * a.dilation // a.stride for a in axes]
    steps, phases = np.divmod(np.array(taps(axes)), [a.stride for a in axes])
    used, planes = np.unique(phases, axis=0, return_inverse=True)
    shifts, plane = np.ravel_multi_index(tuple(steps.T), grid), math.prod(grid)

    size = batch * groups * pairs * len(used) * plane
    buffer = np.zeros(2 * (size + plane + COLUMNS), np.int16)  # the last tile reads past the end
    laid = buffer[: 2 * size].reshape(batch * groups, pairs, len(used), *grid, 2)
    source = x.values.reshape(batch * groups, per_group, *space)
    for index, phase in enumerate(used):
        inside, read = zip(*map(Axis.overlap, axes, phase, space, grid), strict=True)
        for half in 0, 1:
            part = source[(slice(None), slice(half, None, 2), *read)]
            laid[(slice(None), slice(part.shape[1]), index, *inside, half)] = part

    offsets = (np.arange(pairs)[:, None] * len(used) + planes.reshape(-1)) * plane + shifts
    wanted: Any = tuple(slice(a.outputs) for a in axes)
    kept = np.zeros((axes[0].outputs, *grid[1:]))
    kept[wanted] = 1
    rows, each = outputs // groups, np.arange(batch * groups)
    out, bits = _multiply(
        _Side(filters.words, each % groups * rows * offsets.size, rows, filters.format),
        _Side(_words(buffer), each * pairs * len(used) * plane, kept.size, x.format),
        offsets.reshape(-1),
        COLUMNS,
        epilogue,
        kept.reshape(-1),
    )
    values = np.ascontiguousarray(out.reshape(batch, outputs, *kept.shape)[(..., *wanted)])
    return Tensor(values, epilogue.to), bits


def _padded(values: Array, axis: int, multiple: int) -> Array:
    widths = [(0, 0)] * values.ndim
    widths[axis] = (0, -values.shape[axis] % multiple)
    return np.pad(values, widths) if widths[axis][1] else values


def _words(values: Array) -> Array:
    return flat(values).view(np.int32)


@dataclass(frozen=True)
class _Side:
    words: Array
    starts: Array
    """Where each product of the batch starts."""
    lines: int
    format: Format


def _multiply(
    a: _Side, b: _Side, offsets: Array, panel_step: int, epilogue: Epilogue, kept: Array | None
) -> tuple[Array, int]:
    """Run the product. With `kept`, channels are rows, and only columns where it is 1 count."""
    if 2 * offsets.size > MAX_DEPTH:
        raise ValueError(f"a sum has {2 * offsets.size} terms; the emulator takes {MAX_DEPTH}")
    factors, bias = np.broadcast_arrays(
        numbers.multipliers(epilogue.scales, epilogue.to),
        numbers.quantize_bias(epilogue.bias, epilogue.scales),
    )
    factors, bias = factors.flatten(), bias.flatten()
    if kept is None:
        channels = (np.ones(1), np.zeros(1), np.full(b.lines, factors), np.full(b.lines, bias))
    else:
        channels = (factors, bias, kept, np.zeros(b.lines))
    out = np.empty((a.starts.size, a.lines, b.lines), epilogue.to.dtype)
    tasks = len(out) * -(-a.lines // _BLOCK_ROWS) * -(-b.lines // _BLOCK_COLUMNS)
    wide = min(a.format.bits, b.format.bits) > 8
    limit = 2.0 ** ((epilogue.accumulator_bits or 64) - 1)
    operands = (a.words, a.starts, b.words, b.starts, offsets, panel_step, wide)
    result = (*channels, limit, epilogue.to.bounds, out)
    peaks = jit.spread(
        _multiply_loop, tasks, out.size * (1 + offsets.size // 16), *operands, *result
    )
    return out, int(max(peaks, default=0)).bit_length() + 1


@jit.loop
def _multiply_loop(
    first: int,
    last: int,
    a: Array,
    a_starts: Array,
    b: Array,
    b_starts: Array,
    offsets: Array,
    panel_step: int,
    wide: bool,
    row_factors: Array,
    row_biases: Array,
    column_factors: Array,
    column_biases: Array,
    limit: float,
    bounds: Bounds,
    out: Array,
) -> float:
    """Compute a block of sums per task, tile by tile, then round it in rows that vectorize."""
    _, height, width = out.shape
    strips, blocks = -(-width // _BLOCK_COLUMNS), -(-height // _BLOCK_ROWS)
    sums, rows = np.empty(_BLOCK_ROWS * BLOCK_STRIDE, np.int64), np.empty(ROWS, np.int64)
    peaks, pairs = np.zeros(_BLOCK_COLUMNS), offsets.size
    for task in range(first, last):
        batch, strip, block = task // blocks // strips, task // blocks % strips, task % blocks
        top, left = block * _BLOCK_ROWS, strip * _BLOCK_COLUMNS
        factors, biases = column_factors[left : left + _BLOCK_COLUMNS], column_biases[left:]
        count = min(_BLOCK_ROWS, height - top)
        for column in range(0, factors.size, COLUMNS):
            start = b_starts[batch] + (left + column) // COLUMNS * panel_step
            for row in range(0, count, ROWS):
                for i in range(ROWS):
                    rows[i] = a_starts[batch] + (top + min(row + i, count - 1)) * pairs
                tile(sums, a, rows, b, offsets, (row * BLOCK_STRIDE + column, start, pairs), wide)
        for row in range(count):
            channel = (batch * height + top + row) % row_factors.size
            factor, bias = row_factors[channel], row_biases[channel]
            source, target = sums[row * BLOCK_STRIDE :], out[batch, top + row, left:]
            for j in range(factors.size):
                total = source[j] + bias + biases[j]
                peak = (total if total >= 0 else -total - 1) if factors[j] else 0.0
                peaks[j] = peak if peak > peaks[j] else peaks[j]
                total = numbers.clipped(total, -limit, limit - 1)
                target[j] = rounded(total, factor * factors[j], bounds)
    largest = 0.0
    for j in range(_BLOCK_COLUMNS):
        largest = max(largest, peaks[j])
    return largest
