"""Finds out whether OpenVINO quantizes the activations of a product while it runs.

It may do so where the weights are integers and `DYNAMIC_QUANTIZATION_GROUP_SIZE` is set. Whether
it does depends on the instructions, the version, the weights' layout and the group size. The CPU's
runtime graph is the same either way, so the product is compiled alone and its outputs are watched.
"""

import platform
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import openvino as ov
import openvino.opset13 as ops

from backbench_runners.openvino import work
from backbench_runners.protocol import UnsupportedError

GROUP_SIZE = "DYNAMIC_QUANTIZATION_GROUP_SIZE"
INTEGER_WEIGHTS = ("u8", "i8", "u4", "i4", "u2")
_WHOLE_ROW = 2**64 - 1
_SMALLEST_GROUP = 16
_NEGLIGIBLE = 2**-10
"""Beside a 1 it rounds to zero in 8 bits, and many of it still change a sum in 16-bit floats."""
_DECOMPRESSES = ("Convert", "Subtract", "Multiply", "Reshape", "Transpose")
_TRIAL_SHAPE = [1, 128, 256]  # a GPU leaves a product of few rows in float

Compile = Callable[[Any], Any]


def default_group_size(device: str) -> str:
    """Give the number of activations that share a scale. Arm's kernels take only whole rows."""
    return str(_WHOLE_ROW if device == "cpu" and _is_arm() else 32)


def recipe(device: str, compile_model: Compile) -> str:
    """Name the most accurate int8 weights with which a device quantizes its activations."""
    # Arm's kernels need symmetric weights, as some versions' kernels for AVX-VNNI do.
    for symmetry in ("asymmetric", "symmetric"):
        weights = _int8_weights(_TRIAL_SHAPE[-1], symmetry == "symmetric")
        if _rounds_activations(_TRIAL_SHAPE, weights, True, compile_model):
            return f"int8-dynamic-{symmetry}"
    reason = f"OpenVINO leaves the activations in float on this {device}"
    if device == "cpu":
        needed = "dot-product instructions" if _is_arm() else "AVX-VNNI or AVX-512 VNNI"
        reason += f"; it needs {needed} to quantize them"
    raise UnsupportedError(reason)


class ProductTrials:
    """Tries a model's products, of which those with the same shapes and types are tried once."""

    def __init__(self, compile_model: Compile) -> None:
        self._compile = compile_model
        self._known: dict[Hashable, bool] = {}

    def quantizes(self, op: Any) -> bool:
        """Say whether an operation of the source model would get its activations quantized."""
        if op.get_type_name() != "MatMul" or not _is_compressed(weights := op.input_value(1)):
            return False
        if len(matrix := work.static_shape(weights) or []) < 2:
            return False
        is_transposed = op.get_attributes()["transpose_b"]
        rows = (work.static_shape(op.output(0)) or _TRIAL_SHAPE)[:-1]
        shape = [*rows, matrix[-1 if is_transposed else -2]]
        if (key := (*shape, is_transposed, _layout(weights))) not in self._known:
            self._known[key] = _rounds_activations(shape, weights, is_transposed, self._compile)
        return self._known[key]


def _rounds_activations(
    shape: list[int], weights: Any, is_transposed: bool, compile_model: Compile
) -> bool:
    """Say whether a product ignores tiny activations that share a group with a large one."""
    activations = ops.parameter(shape, weights.get_element_type())
    product = ops.matmul(activations, weights, False, is_transposed)
    compiled = compile_model(ov.Model([product], [activations]).clone())

    def outputs(beside_ones: float) -> Any:
        values = np.full(shape, beside_ones, np.float32)
        values[..., ::_SMALLEST_GROUP] = 1
        return compiled([values])[0]

    alone = outputs(0)
    # Weights that are all zero would ignore large activations too.
    return np.array_equal(alone, outputs(_NEGLIGIBLE)) and not np.array_equal(alone, outputs(0.5))


def _int8_weights(size: int, is_symmetric: bool) -> Any:
    """Make a square matrix with a scale for each row, in the form that NNCF writes."""
    generator = np.random.default_rng(0)
    stored = generator.integers(-127, 128, (size, size))
    if is_symmetric:
        values = ops.convert(ops.constant(stored.astype(np.int8)), np.float16)
    else:
        zeros = generator.integers(120, 136, (size, 1), np.uint8)
        values = ops.subtract(
            ops.convert(ops.constant((stored + 128).astype(np.uint8)), np.float16),
            ops.convert(ops.constant(zeros), np.float16),
        )
    scales = generator.uniform(0.001, 0.002, (size, 1)).astype(np.float16)
    return ops.convert(ops.multiply(values, ops.constant(scales)), np.float32).output(0)


def _is_compressed(port: Any) -> bool:
    """Say whether a port gives integer weights that are scaled by constants."""
    node = port.get_node()
    while node.get_type_name() in _DECOMPRESSES:
        node = node.input_value(0).get_node()
    is_integer = node.get_output_element_type(0).get_type_name() in INTEGER_WEIGHTS
    return is_integer and _is_constant(port)


def _is_constant(port: Any) -> bool:
    kind = (node := port.get_node()).get_type_name()
    return kind == "Constant" or (
        kind in _DECOMPRESSES and all(map(_is_constant, node.input_values()))
    )


def _layout(port: Any) -> Hashable:
    """Describe how weights are decompressed, without their values."""
    node, kind = port.get_node(), port.get_element_type().get_type_name()
    sources = map(_layout, node.input_values())
    return (node.get_type_name(), kind, str(port.get_partial_shape()), *sources)


def _is_arm() -> bool:
    return platform.machine().casefold() in ("aarch64", "arm64")
