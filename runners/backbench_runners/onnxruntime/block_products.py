"""Finds the type that ONNX Runtime's MatMulNBits computes in, which its profile doesn't show.

The operator takes floats. At accuracy level 4 it quantizes them to int8 inside, and that is the
level of the nodes that ONNX Runtime itself fuses from DequantizeLinear and MatMul.
"""

import platform
from collections.abc import Mapping
from typing import Any

from backbench_runners.protocol import LoadSpec

COMPUTED_IN = "computed_in"
"""The key that is added to an event's `args`. Its value is a precision, or None if unknown."""
_FUSED_LEVEL = "session.qdq_matmulnbits_accuracy_level"
_INT8_LEVEL = 4
_MOST_BLOCK_ELEMENTS = 256  # for a larger block, the CPU provider unpacks the weights to float
_LEAST_BITS = 4  # with fewer, only some block sizes have an int8 kernel
_WITHOUT_FP16 = ("x86_64", "amd64")  # there the kernel widens fp16 to fp32
_UNKNOWN = "unknown"


def show_compute_types(events: list[dict[str, Any]], spec: LoadSpec) -> None:
    """Note the precision of each MatMulNBits event, where it may differ from its input's type."""
    levels: Mapping[str, int | None] = spec.model_facts.get("accuracy_levels", {})
    fused = int(spec.options.get(_FUSED_LEVEL, _INT8_LEVEL))
    for event in events:
        details = event.get("args", {})
        if details.get("op_name") != "MatMulNBits" or not details.get("input_type_shape"):
            continue
        level = levels.get(event["name"].removesuffix("_kernel_time"), levels.get("", fused))
        shapes = [next(iter(tensor.values())) for tensor in details["input_type_shape"]]
        if kind := _compute_type(details.get("provider", ""), level, shapes):
            details[COMPUTED_IN] = None if kind == _UNKNOWN else kind


def _compute_type(provider: str, level: int | None, shapes: list[list[int]]) -> str | None:
    """Return the type that the kernel converts its input to, or None if it leaves it as it is."""
    on_cpu = provider == "CPUExecutionProvider"
    in_float = "fp32" if on_cpu and platform.machine().lower() in _WITHOUT_FP16 else None
    if provider == "CUDAExecutionProvider" or level not in (_INT8_LEVEL, None):
        return in_float
    if not on_cpu or level is None:
        return _UNKNOWN
    if len(shapes) > 1 and len(shapes[1]) == 3:  # the weights: columns, blocks and a block's bytes
        _, blocks, block_bytes = shapes[1]
        elements = -(-shapes[0][-1] // blocks)
        if elements > _MOST_BLOCK_ELEMENTS and block_bytes > _MOST_BLOCK_ELEMENTS // 2:
            return in_float
        if 8 * block_bytes < _LEAST_BITS * elements:
            return _UNKNOWN
    return "int8"
