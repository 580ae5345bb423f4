"""A Core ML program, whether from its text or its protobuf, and what it adds up to."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from backbench.errors import listing
from backbench.inspection.records import Inspection, Tensor, tally, total_gmacs

_WEIGHT_TYPES = ("float", "bfloat", "int4", "int8", *(f"uint{bits}" for bits in (1, 2, 3, 4, 6, 8)))
_MATRIX_OPS = {
    *("conv", "conv_quantized", "conv_transpose", "linear", "matmul", "einsum"),
    *("scaled_dot_product_attention", "lstm", "gru", "rnn"),
}


class Value(NamedTuple):
    name: str
    dtype: str | None
    shape: tuple[int | None, ...] | None

    @property
    def size(self) -> int | None:
        known = self.shape is not None and None not in self.shape
        return math.prod(size or 0 for size in self.shape or ()) if known else None

    def tensor(self) -> Tensor:
        shape = None if self.shape is None else list[int | str | None](self.shape)
        return Tensor(name=self.name, dtype=self.dtype, shape=shape)


class Operation(NamedTuple):
    type: str
    results: list[Value]
    operands: dict[str, str]
    """The names that it reads, by parameter."""
    inline: list[Value]
    """The tensors that are written within it."""
    has_blocks: bool


@dataclass
class Program:
    functions: list[str] = field(default_factory=list)
    """Their names. The rest is of the first."""
    opset: str | None = None
    inputs: list[Tensor] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    operations: list[Operation] = field(default_factory=list)
    cut_off: bool = False


def inspect(program: Program, format_name: str) -> Inspection:
    operations = program.operations
    values = {one.name: Value(one.name, one.dtype, _sizes(one)) for one in program.inputs}
    values |= {value.name: value for op in operations for value in op.results}
    untyped = any(value.dtype == "tensor" for value in values.values())
    notes = ["It has lost its types, as when pasted from a web page, and its shapes with them."]
    notes *= untyped
    if program.cut_off:
        notes.append(f"It is cut off after {len(operations)} whole operations.")
    if program.functions[1:]:
        first, *others = program.functions
        notes.append(f"This is its function {first}; it also has {listing(others)}.")
    complete = not (untyped or program.cut_off)
    stored = None if untyped else _weights(operations, values)
    macs = [_macs(op, values) for op in operations]
    loops = any(op.has_blocks for op in operations) and any(macs)

    def typed(tensor: Tensor) -> Tensor:
        return tensor.model_copy(update={"dtype": None}) if tensor.dtype == "tensor" else tensor

    return Inspection(
        format=format_name,
        complete=complete,
        inputs=list(map(typed, program.inputs)),
        outputs=[typed(values.get(n, Value(n, None, None)).tensor()) for n in program.outputs],
        ops=tally(op.type for op in operations),
        parameters=sum(stored.values()) if stored is not None and complete else None,
        weight_precisions=stored,
        gmacs=total_gmacs(macs) if complete and not loops else None,
        details={"functions": program.functions, "opset": program.opset},
        notes=notes,
    )


def _sizes(tensor: Tensor) -> tuple[int | None, ...] | None:
    if tensor.shape is None:
        return None
    return tuple(size if isinstance(size, int) else None for size in tensor.shape)


def _weights(operations: list[Operation], values: dict[str, Value]) -> dict[str, int]:
    """A compressed weight counts at its full size, under the type of its largest part."""
    unpacking = [op for op in operations if op.type.startswith("constexpr")]
    parts = {name for op in unpacking for name in op.operands.values()}
    storage: dict[str, str | None] = {}
    stored = Counter[str]()
    for op in (op for op in operations if op.type.startswith("const")):
        sources = [values[name] for name in op.operands.values() if name in values] + op.inline
        for value in op.results:
            dtype = value.dtype
            if op.type != "const" and sources:
                largest = max(sources, key=lambda source: source.size or 0)
                dtype = storage.get(largest.name) or largest.dtype
            storage[value.name] = dtype = "palettized" if "lut" in op.type else dtype
            is_weight = dtype and dtype.startswith((*_WEIGHT_TYPES, "palettized"))
            is_weight = is_weight and dtype not in ("uint16", "uint32", "uint64")
            if dtype and is_weight and value.shape and value.name not in parts:
                stored[dtype] += value.size or 0
    return dict(stored.most_common())


def _macs(op: Operation, values: dict[str, Value]) -> int | None:
    if op.type not in _MATRIX_OPS:
        return 0

    def shape(value: Value) -> list[int]:
        if value.size is None:
            raise KeyError(value.name)
        return [size or 0 for size in value.shape or ()]

    def operand(parameter: str) -> list[int]:
        return shape(values[op.operands[parameter]])

    try:
        output = shape(op.results[0])
        if op.type == "matmul":  # whichever way x is transposed, its rows are the output's
            x, y = operand("x"), operand("y")
            inner = math.prod(x[-2:]) // output[-2] if x[1:] and y[1:] else (y if x[1:] else x)[0]
            return math.prod(output) * inner
        if op.type == "scaled_dot_product_attention":
            key = operand("key")
            return math.prod(output[:-1]) * key[-2] * (key[-1] + output[-1])
        if op.type in ("lstm", "gru", "rnn"):
            matrices = (operand(name) for name in op.operands if name.startswith("weight_"))
            return math.prod(operand("x")[:2]) * sum(map(math.prod, matrices))
        each = math.prod(operand("weight")[1:])
        return math.prod(operand("x") if op.type == "conv_transpose" else output) * each
    except (IndexError, KeyError, ZeroDivisionError):
        return None
