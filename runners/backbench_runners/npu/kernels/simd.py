"""The vector instructions that Numba's own code generation doesn't reach, as LLVM IR."""

import functools
from typing import Any

import numba
from llvmlite import binding, ir
from numba.core import cgutils
from numba.extending import intrinsic

FEATURES = (
    binding.get_host_cpu_features().flatten()
    if numba.config.CPU_FEATURES is None
    else numba.config.CPU_FEATURES
).split(",")
if "+avx512bw" in FEATURES:
    _PAIRWISE, _LANES, ROWS = "llvm.x86.avx512.pmaddw.d.512", 16, 8
elif "+avx2" in FEATURES:
    _PAIRWISE, _LANES, ROWS = "llvm.x86.avx2.pmadd.wd", 8, 4
else:
    _PAIRWISE, _LANES, ROWS = "", 4, 4
COLUMNS = 2 * _LANES
BLOCK_STRIDE = 264
"""The distance between rows of sums: room for 256, but no power of two, which crowds the cache."""
_PAIRS_PER_PASS = 128
"""256 products of a 16-bit and a 9-bit value are the most that can't overflow 32 bits."""

_I16, _I32, _I64 = (ir.IntType(bits) for bits in (16, 32, 64))
_HALVES, _WORDS = ir.VectorType(_I16, 2 * _LANES), ir.VectorType(_I32, _LANES)
_SUMS = ir.VectorType(_I64, _LANES)


def _fused_multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fma(*arguments)

    return numba.float64(numba.float64, numba.float64, numba.float64), emit


def _tile(_: Any, sums: Any, a: Any, rows: Any, b: Any, offsets: Any, where: Any, wide: Any) -> Any:
    """Compute ROWS x COLUMNS sums of products, in 64 bits.

    `a` and `b` hold pairs of int16 as 32-bit words. With `where = (corner, start, pairs)`,
    sums[corner + i x BLOCK_STRIDE + j] becomes the sum, for k below `pairs`, of
    a[rows[i] + k] . b[start + offsets[k] + j]. If both sides are `wide`, b's high and low bytes
    get a pass each.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        sums, *arrays = (
            context.make_array(kind)(context, builder, value).data
            for kind, value in zip(signature.args[:5], arguments, strict=False)
        )
        corner, start, pairs = cgutils.unpack_tuple(builder, arguments[5])
        places = (row * BLOCK_STRIDE + half * _LANES for row in range(ROWS) for half in (0, 1))
        totals = [_at(builder, sums, builder.add(corner, _I64(n)), _SUMS) for n in places]
        for total in totals:
            builder.store(_SUMS(None), total, align=8)
        with cgutils.for_range_slice(builder, _I64(0), pairs, _I64(_PAIRS_PER_PASS)) as (first, _):
            end = builder.add(first, _I64(_PAIRS_PER_PASS))
            last = builder.select(builder.icmp_signed("<", end, pairs), end, pairs)
            bounds = [start, first, last]
            with builder.if_else(arguments[6]) as (in_bytes, whole):
                with in_bytes:
                    _emit_pass(builder, totals, arrays, bounds, "high")
                    _emit_pass(builder, totals, arrays, bounds, "low")
                with whole:
                    _emit_pass(builder, totals, arrays, bounds, "whole")

    return numba.void(sums, a, rows, b, offsets, where, numba.boolean), emit


def _at(builder: Any, array: Any, index: Any, kind: Any = None) -> Any:
    pointer = builder.gep(array, [_I64(index) if isinstance(index, int) else index])
    return builder.bitcast(pointer, kind.as_pointer()) if kind else pointer


def _emit_pass(
    builder: Any, totals: list[Any], arrays: list[Any], bounds: list[Any], limb: str
) -> None:
    (a, rows, b, offsets), (start, first, last) = arrays, bounds
    at = functools.partial(_at, builder)
    a_rows = [at(a, builder.load(at(rows, row))) for row in range(ROWS)]
    partial = [cgutils.alloca_once(builder, _WORDS) for _ in range(2 * ROWS)]
    for slot in partial:
        builder.store(_WORDS(None), slot)
    with cgutils.for_range_slice(builder, first, last, _I64(1)) as (k, _):
        b_row = at(b, builder.add(start, builder.load(at(offsets, k))))
        columns = [builder.load(at(b_row, half * _LANES, _HALVES), align=4) for half in (0, 1)]
        if limb == "high":
            columns = [builder.ashr(column, _HALVES(8)) for column in columns]
        elif limb == "low":
            columns = [builder.and_(column, _HALVES(255)) for column in columns]
        for row, a_row in enumerate(a_rows):
            pair = builder.insert_element(_WORDS(None), builder.load(at(a_row, k)), _I32(0))
            pairs = builder.bitcast(builder.shuffle_vector(pair, pair, _WORDS(None)), _HALVES)
            for slot, column in zip(partial[2 * row :], columns, strict=False):
                products = _pairwise(builder, pairs, column)
                builder.store(builder.add(builder.load(slot), products), slot)
    shift = _SUMS(8 if limb == "high" else 0)
    for total, slot in zip(totals, partial, strict=True):
        gain = builder.shl(builder.sext(builder.load(slot), _SUMS), shift)
        builder.store(builder.add(builder.load(total, align=8), gain), total, align=8)


def _pairwise(builder: Any, left: Any, right: Any) -> Any:
    """In each 32-bit lane, multiply the two halves and add the products."""
    if _PAIRWISE:
        kind = ir.FunctionType(_WORDS, [_HALVES, _HALVES])
        function = cgutils.get_or_insert_function(builder.module, kind, _PAIRWISE)
        return builder.call(function, [left, right])

    def widened(vector: Any, parity: int) -> Any:
        lanes = _WORDS(list(range(parity, 2 * _LANES, 2)))
        return builder.sext(builder.shuffle_vector(vector, vector, lanes), _WORDS)

    return builder.add(*(builder.mul(widened(left, odd), widened(right, odd)) for odd in (0, 1)))


fused_multiply_add: Any = intrinsic(_fused_multiply_add)
tile: Any = intrinsic(_tile)
