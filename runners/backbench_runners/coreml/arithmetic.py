"""The precision of an ML program's operations, from the program's own types."""

from backbench_runners.coreml.description import Step

_MATRIX_OPS = {
    *("conv", "conv_transpose", "linear", "matmul", "einsum", "scaled_dot_product_attention"),
    *("lstm", "gru", "rnn"),
}
_LINEAR_COMPRESSION = ("constexpr_affine_dequantize", "constexpr_blockwise_shift_scale")


def precision(step: Step, steps: dict[str, Step]) -> str | None:
    sources = [steps[name] for name in step.operands.values() if name in steps]
    if any(_is_int8(source, steps) for source in sources):
        quantized = any(source.op_type == "dequantize" for source in sources)
        return "int8" if quantized else "int8-weights"
    return step.dtype if step.dtype.startswith("fp") else None


def deciding(steps: dict[str, Step]) -> dict[str, str | None]:
    """The operations that a program's precision is judged by, with theirs.

    These are the matrix operations. Where weights are compressed, only those that have weights.
    """
    found = {n: precision(step, steps) for n, step in steps.items() if step.op_type in _MATRIX_OPS}
    if "int8-weights" in found.values() or "int8" in found.values():
        return {name: kind for name, kind in found.items() if _has_weights(steps[name], steps)}
    return found or {
        name: step.dtype
        for name, step in steps.items()
        if step.dtype.startswith("fp") and step.op_type != "cast" and not is_constant(step.op_type)
    }


def is_constant(op_type: str) -> bool:
    return op_type.startswith("const")


def _has_weights(step: Step, steps: dict[str, Step]) -> bool:
    names = (name for key, name in step.operands.items() if key.startswith(("x", "y", "weight")))
    return any(name in steps and is_constant(steps[name].op_type) for name in names)


def _is_int8(step: Step, steps: dict[str, Step]) -> bool:
    if step.op_type not in _LINEAR_COMPRESSION:
        return False
    named = {steps[name].dtype for name in step.operands.values() if name in steps}
    return not {"int8", "uint8"}.isdisjoint(step.stored_types | named)
