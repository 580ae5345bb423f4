"""Compresses the weights of a converted package with coremltools, to integers or to palettes."""

import functools
from typing import Any

import numpy as np
from coremltools.models.neural_network import quantization_utils
from coremltools.optimize import coreml
from numpy.typing import NDArray

from backbench.backends.coreml.packages import PALETTE, has_palettes

_WEIGHTED_OPS = ("conv", "conv_transpose", "linear", "matmul", "gather")
_MOST_UNCOMPRESSED = 2048
_MOST_UNCLUSTERED = 10_000  # in `compressed-weights`


def compress(package: Any, precision: str, bits: int, block_size: int) -> Any:
    if not has_palettes(precision):
        return _with_integers(package, bits, block_size)
    threshold = _MOST_UNCLUSTERED if precision == PALETTE else _MOST_UNCOMPRESSED
    if block_size:
        groups = {"granularity": "per_grouped_channel", "group_size": block_size}
        package = _with_palettes(package, bits, weight_threshold=threshold, **groups)
    # A tensor whose channels don't divide into groups is still in fp16, and now gets one palette.
    return _with_palettes(package, bits, weight_threshold=threshold)


def _with_integers(package: Any, bits: int, block_size: int) -> Any:
    """Quantize the weights. Those that don't divide into whole blocks stay in fp16."""
    scales = {"granularity": "per_block", "block_size": block_size} if block_size else {}
    scheme = coreml.OpLinearQuantizerConfig(mode="linear_symmetric", dtype=f"int{bits}", **scales)
    config = coreml.OptimizationConfig(op_type_configs=dict.fromkeys(_WEIGHTED_OPS, scheme))
    return coreml.linear_quantize_weights(package, config)


def _with_palettes(package: Any, bits: int, **settings: Any) -> Any:
    cluster = functools.partial(_cluster, bits)
    scheme = coreml.OpPalettizerConfig(mode="custom", lut_function=cluster, **settings)
    config = coreml.OptimizationConfig(
        op_type_configs=dict.fromkeys(_WEIGHTED_OPS, scheme),
        op_name_configs=dict.fromkeys(_vectors(package)),
    )
    return coreml.palettize_weights(package, config)


def _cluster(bits: int, weights: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.uint8]]:
    """Run coremltools' exact k-means. Its own mode needs scikit-learn below 10,000 weights."""
    table, indices = quantization_utils._get_kmeans_lookup_table_and_weight(
        bits, weights, force_kmeans1d=True
    )
    return table.astype(weights.dtype), indices.astype(np.uint8)


def _vectors(package: Any) -> list[str]:
    """Name the constants with one axis, such as biases, which are too few to be worth the error."""
    main = package.get_spec().mlProgram.functions["main"]
    return [
        op.attributes["name"].immediateValue.tensor.strings.values[0]
        for op in main.block_specializations[main.opset].operations
        if op.type == "const" and op.outputs[0].type.tensorType.rank == 1
    ]
