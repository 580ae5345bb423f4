"""The vector instructions that Numba's own code generation doesn't reach, as LLVM IR."""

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
PAIRS_PER_PASS = 128
"""256 products of a 16-bit and a 9-bit value are the most that can't overflow 32 bits."""

_I16, _I32, _I64 = (ir.IntType(bits) for bits in (16, 32, 64))
_HALVES, _WORDS = ir.VectorType(_I16, 2 * _LANES), ir.VectorType(_I32, _LANES)
_SUMS = ir.VectorType(_I64, _LANES)


def _fused_multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fma(*arguments)

    return numba.float64(numba.float64, numba.float64, numba.float64), emit


def _add_tile(
    _: Any, sums: Any, a: Any, rows: Any, b: Any, offsets: Any, where: Any, wide: Any
) -> Any:
    """Add up to PAIRS_PER_PASS pairs of products to each of ROWS x COLUMNS 64-bit sums.

    `a` and `b` hold pairs of int16 as 32-bit words. With `where = (start, first, last)`,
    sums[i, j] gains a[rows[i] + k] . b[start + offsets[k] + j] for k from first to below last.
    If both sides are `wide`, b is split into its high and low bytes, which get a pass each.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        arrays = [
            context.make_array(kind)(context, builder, value).data
            for kind, value in zip(signature.args[:5], arguments, strict=False)
        ]
        bounds = cgutils.unpack_tuple(builder, arguments[5])
        with builder.if_else(arguments[6]) as (in_bytes, whole):
            with in_bytes:
                _emit_pass(builder, arrays, bounds, "high")
                _emit_pass(builder, arrays, bounds, "low")
            with whole:
                _emit_pass(builder, arrays, bounds, "whole")

    return numba.void(sums, a, rows, b, offsets, where, numba.boolean), emit


def _emit_pass(builder: Any, arrays: list[Any], bounds: list[Any], limb: str) -> None:
    (sums, a, rows, b, offsets), (start, first, last) = arrays, bounds

    def at(array: Any, index: Any, kind: Any = None) -> Any:
        pointer = builder.gep(array, [_I64(index) if isinstance(index, int) else index])
        return builder.bitcast(pointer, kind.as_pointer()) if kind else pointer

    a_rows = [at(a, builder.load(at(rows, row))) for row in range(ROWS)]
    partial = [cgutils.alloca_once(builder, _WORDS) for _ in range(2 * ROWS)]
    for slot in partial:
        builder.store(_WORDS(None), slot)
    with cgutils.for_range_slice(builder, first, last, _I64(1)) as (k, _):
        b_row = at(b, builder.add(start, builder.load(at(offsets, k))))
        columns = [builder.load(at(b_row, half * _LANES, _HALVES), align=4) for half in (0, 1)]
        if limb == "high":
            columns = [builder.ashr(column, _filled(_HALVES, 8)) for column in columns]
        elif limb == "low":
            columns = [builder.and_(column, _filled(_HALVES, 255)) for column in columns]
        for row, a_row in enumerate(a_rows):
            pair = builder.insert_element(_WORDS(None), builder.load(at(a_row, k)), _I32(0))
            pairs = builder.bitcast(builder.shuffle_vector(pair, pair, _WORDS(None)), _HALVES)
            for slot, column in zip(partial[2 * row :], columns, strict=False):
                products = _pairwise(builder, pairs, column)
                builder.store(builder.add(builder.load(slot), products), slot)
    for index, slot in enumerate(partial):
        total = at(sums, index * _LANES, _SUMS)
        gain = builder.shl(
            builder.sext(builder.load(slot), _SUMS), _filled(_SUMS, 8 * (limb == "high"))
        )
        builder.store(builder.add(builder.load(total, align=8), gain), total, align=8)


def _pairwise(builder: Any, left: Any, right: Any) -> Any:
    """In each 32-bit lane, the sum of the products of its two halves."""
    if _PAIRWISE:
        kind = ir.FunctionType(_WORDS, [_HALVES, _HALVES])
        function = cgutils.get_or_insert_function(builder.module, kind, _PAIRWISE)
        return builder.call(function, [left, right])

    def widened(vector: Any, parity: int) -> Any:
        lanes = _WORDS(list(range(parity, 2 * _LANES, 2)))
        return builder.sext(builder.shuffle_vector(vector, vector, lanes), _WORDS)

    return builder.add(*(builder.mul(widened(left, odd), widened(right, odd)) for odd in (0, 1)))


def _filled(kind: Any, value: int) -> Any:
    return kind([value] * kind.count)


fused_multiply_add: Any = intrinsic(_fused_multiply_add)
add_tile: Any = intrinsic(_add_tile)
