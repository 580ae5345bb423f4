"""What `inspect` shows of a Core ML model."""

import re
from collections import Counter

from backbench.backends.coreml.interface import commonest_precision
from backbench.backends.coreml.mil_program import CoreMlModel, Feature, Operation, Program, Value
from backbench.records.inspection import Inspection, Tensor, giga
from backbench.wording import listing, tally
from backbench_runners.macs import count_macs, total_macs

_WEIGHT_TYPE = re.compile(r"b?float|int[48]|uint[1-8]$|palettized")
_NO_PROGRAM = "It is no ML program, but a neural network or a pipeline, whose layers are not read."
_NO_TYPES = "It has lost its types, as when pasted from a web page, and its shapes with them."


def inspect(model: CoreMlModel) -> Inspection:
    found = Inspection(
        format="coreml",
        is_model=True,
        inputs=list(map(_tensor, model.inputs)),
        outputs=list(map(_tensor, model.outputs)),
    )
    if not (program := model.program):
        return found.replace(complete=False, ops=model.layer_counts, notes=[_NO_PROGRAM])
    untyped = any(value.dtype == "tensor" for value in program.values.values())
    notes = [_NO_TYPES] if untyped else []
    if program.cut_off:
        notes.append(f"It is cut off after {len(program.operations)} whole operations.")
    first, *others = program.functions
    if others:
        notes.append(f"This is its function {first}; it also has {listing(others)}.")
    complete = not (untyped or program.cut_off)
    stored = None if untyped else _weights(program)
    macs = [_macs(op, program.values) for op in program.operations]
    loops = any(op.has_blocks for op in program.operations) and any(macs)
    return found.replace(
        complete=complete,
        outputs=list(map(_tensor, CoreMlModel.of(program).outputs)),  # with their dynamic axes
        ops=tally(op.type for op in program.operations),
        parameters=sum(stored.values()) if stored is not None and complete else None,
        precision=commonest_precision(program) if complete else None,
        weight_precisions=stored,
        gmacs=giga(total_macs(macs)) if complete and not loops else None,
        details={"functions": program.functions, "opset": program.opset},
        notes=notes,
    )


def _tensor(feature: Feature) -> Tensor:
    name, dtype, shape, _ = feature.value
    dtype = None if dtype == "tensor" else dtype
    tensor = Tensor(name=name, dtype=dtype, shape=shape, opt=feature.default)
    if feature.ranges:
        low, high = zip(*feature.ranges, strict=True)
        return tensor.within(low, [size if size >= 0 else None for size in high])
    return tensor.among(feature.choices, feature.default) if feature.choices else tensor


def _macs(op: Operation, values: dict[str, Value]) -> int | None:
    """Count an operation's multiply-adds. Return None if a shape is unknown."""
    data = op.operands.get("x") or op.operands.get("query", "")
    weights = (name for key, name in op.operands.items() if key.startswith(("weight", "key")))
    operands = [values[name].static_shape if name in values else None for name in (data, *weights)]
    return count_macs(op.type, operands, op.results[0].static_shape if op.results else None)


def _weights(program: Program) -> dict[str, int]:
    """Count the weights by type. A compressed one counts in full, as its largest part's type."""
    constants, values = [op for op in program.operations if op.is_constant], program.values
    parts = {name for op in constants if op.type != "const" for name in op.operands.values()}
    storage: dict[str, str | None] = {}
    stored = Counter[str]()
    for op in constants:
        sources = [values[name] for name in op.operands.values() if name in values] + op.inline
        for value in op.results:
            dtype = value.dtype
            if op.type != "const" and sources:
                largest = max(sources, key=lambda source: source.size)
                dtype = storage.get(largest.name) or largest.dtype
            storage[value.name] = dtype = "palettized" if "lut" in op.type else dtype
            if dtype and _WEIGHT_TYPE.match(dtype) and value.shape and value.name not in parts:
                stored[dtype] += value.size
    return dict(stored.most_common())
