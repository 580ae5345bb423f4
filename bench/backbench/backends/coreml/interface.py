"""Reads what planning and the runner need of a Core ML model: its tensors and its precision."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from backbench.backends.coreml import compression, reader
from backbench.backends.coreml.mil_program import CoreMlModel, Feature, Program
from backbench.errors import BackbenchError, CaseError
from backbench_runners.protocol import Interface, Port

_UNBOUNDED = 2**31 - 1
_NO_PROGRAM = Program(functions=[], opset=None, inputs=[])
_MATRIX_OPS = {
    *("conv", "conv_transpose", "linear", "matmul", "einsum", "scaled_dot_product_attention"),
    *("lstm", "gru", "rnn"),
}


def describe(path: Path) -> Interface:
    """Read a model's inputs, outputs and commonest precision, or raise CaseError."""
    return _interface(_read(path))


def facts(path: Path) -> dict[str, Any]:
    """Read the fields of the runner's `Description`, whose package imports coremltools."""
    model = _read(path)
    program = model.program or _NO_PROGRAM
    ops = program.producers
    palettes = {name: compression.palette(op, program) for name, op in ops.items()}
    return asdict(_interface(model)) | {
        "images": [each.value.name for each in model.inputs if each.value.dtype == "image"],
        "onnx_tensors": model.onnx_tensors,
        "function": model.function,
        "has_state": model.has_state,
        "precisions": {name: compression.precision(op, program) for name, op in ops.items()},
        "deciding": deciding(program),
        "reads": {name: list(op.operands.values()) for name, op in ops.items()},
        "palettes": {name: width for name, width in palettes.items() if width},
    }


def stored_weights(path: Path) -> str | None:
    return compression.stored_weights(_read(path).program or _NO_PROGRAM)


def _read(path: Path) -> CoreMlModel:
    try:
        return reader.read(path, to_run=True)
    except BackbenchError as error:
        raise CaseError("error", str(error).removeprefix(f"{path}: ")) from error


def _interface(model: CoreMlModel) -> Interface:
    required = (each for each in model.inputs if not (each.is_optional or each.value.is_state))
    return Interface(
        inputs=list(map(_port, required)),
        outputs=[output.value.name for output in model.outputs],
        precision=commonest_precision(model.program or _NO_PROGRAM),
    )


def _port(feature: Feature) -> Port:
    (name, dtype, declared, _), choices = feature.value, feature.choices
    if kind := feature.other_type:
        reason = f"input {name!r} is of type {kind}; expected an array or an image"
        raise CaseError("unsupported", reason)
    dtype = "uint8" if dtype == "image" else str(dtype)
    if dtype not in np.sctypeDict or (None in (declared or ()) and not feature.default):
        raise CaseError("error", f"its input {name!r} has no type or no default shape")
    shape = feature.default or [size or 0 for size in declared or ()]
    ranges = feature.ranges or [(min(axis), max(axis)) for axis in zip(shape, *choices)]  # noqa: B905
    low = [least for least, _ in ranges]
    return Port(
        name=name,
        dtype=dtype,
        shape=shape or (choices[0] if choices else low),
        low=low,
        high=[most if most >= 0 else _UNBOUNDED for _, most in ranges],
        choices=choices,
    )


def commonest_precision(program: Program) -> str | None:
    found = list(deciding(program).values())
    return max(dict.fromkeys(found), key=found.count, default=None)


def deciding(program: Program) -> dict[str, str | None]:
    """Give the precisions of the operations that a program's precision is judged by.

    These are the matrix operations. Where weights are compressed, only those that have weights.
    """
    ops, floats = program.producers, compression.FLOATS
    products = {name: op for name, op in ops.items() if op.type in _MATRIX_OPS}
    found = {name: compression.precision(op, program) for name, op in products.items()}
    if set(found.values()) - {*floats.values(), None}:
        return {name: found[name] for name in found if compression.has_weights(ops[name], program)}
    return found or {
        name: floats[op.results[0].dtype]
        for name, op in ops.items()
        if op.results[0].dtype in floats and op.type != "cast" and not op.is_constant
    }
