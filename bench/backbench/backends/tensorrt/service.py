"""Writes the graph from which TensorRT builds an engine with int4 weights, in a worker.

TensorRT takes signed int4 without a zero point, behind a DequantizeLinear whose blocks lie along
the axis that the product sums over. NVIDIA's own quantizer needs torch.
"""

import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from backbench.models import weights
from backbench.models.convert import editing, half, int8_layers
from backbench.models.convert.float_layers import follow_names
from backbench_runners.protocol import UnsupportedError

_BLOCK_OPSET = 21
_MOST = 7


class TensorRtService:
    def to_int4_weights(
        self, source: Path, destination: Path, block_size: int, float_layers: list[str]
    ) -> None:
        """Convert to fp16, with int4 weights in the matrix products other than `float_layers`."""
        model, folder = editing.inlined(editing.load(source, _BLOCK_OPSET)), source.parent
        named = model.graph
        with tempfile.TemporaryDirectory(dir=destination.parent) as scratch:
            if _computes_weights(model.graph):
                editing.fold(model, folder, folded := Path(scratch, "folded.onnx"))
                model, folder = editing.load(folded), folded.parent
            kept = follow_names(float_layers, named, model.graph)
            _quantize_weights(model.graph, folder, block_size, kept)
            weights.ModelWriter(destination).save(half.to_fp16(model, folder), folder)


def _computes_weights(graph: onnx.GraphProto) -> bool:
    """Say whether a product's weights come from other nodes, as a transposed table does."""
    stored, derived = {tensor.name for tensor in graph.initializer}, set[str]()
    for node in graph.node:
        if node.op_type in ("MatMul", "Gemm") and node.input[1] in derived:
            return True
        if all(name in stored or name in derived for name in node.input if name):
            derived.update(node.output)
    return False


def _quantize_weights(
    graph: onnx.GraphProto, folder: Path, block_size: int, float_layers: Collection[str]
) -> None:
    added: dict[str, onnx.NodeProto] = {}
    for layer in int8_layers.layers(graph):
        node, weight = layer.node, layer.weight
        axis = int(any(one.name == "transB" and one.i for one in node.attribute))
        if node.op_type == "Conv" or node.output[0] in float_layers:
            continue
        if weight.dims[axis] % block_size:
            continue
        node.input[1] = name = f"{weight.name}/blocks_{axis}"
        if name not in added:
            integers, scales = quantize_blocks(weights.read(weight, folder), axis, block_size)
            parts = {f"{name}/integers": integers, f"{name}/scales": scales}
            graph.initializer.extend(numpy_helper.from_array(v, key) for key, v in parts.items())
            added[name] = helper.make_node(
                "DequantizeLinear", list(parts), [name], name, axis=axis, block_size=block_size
            )
    if not added:
        raise UnsupportedError(
            f"TensorRT has int4 weights only for matrix products that sum over a multiple of "
            f"{block_size} values, and the model has none"
        )
    editing.replace(graph.node, [*added.values(), *graph.node])
    editing.drop_unused_weights(graph)


def quantize_blocks(
    values: NDArray[np.float32], axis: int, block_size: int
) -> tuple[NDArray[Any], NDArray[np.float32]]:
    """Round a matrix to int4, with one scale for each block. fp16 holds the scales exactly."""
    rows = np.moveaxis(values, axis, 0)
    blocks = rows.reshape(-1, block_size, rows.shape[1])
    limits = np.finfo(np.float16)
    steps = (np.abs(blocks).max(axis=1) / _MOST).clip(limits.smallest_subnormal, limits.max)
    scales = steps.astype(np.float16).astype(np.float32)
    integers = np.rint(blocks / scales[:, None]).clip(-_MOST - 1, _MOST).astype(np.int8)
    int4 = helper.tensor_dtype_to_np_dtype(TensorProto.INT4)
    whole = np.moveaxis(integers.reshape(rows.shape), 0, axis)
    return np.ascontiguousarray(whole).astype(int4), np.moveaxis(scales, 0, axis)
