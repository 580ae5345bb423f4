"""Converts a whole graph to fp16 or bf16, for a runtime that obeys the graph's types.

The 16 bits start at the layers with weights, and spread to whatever reads their results. So the
arithmetic on shapes, positions and masks stays in fp32, as do inputs, outputs, loops and branches.
"""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from backbench.grouping import group_by
from backbench.models import weights
from backbench.models.convert import editing

_PRODUCTS = ("Attention", "Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul")
_QUANTIZERS = ("QuantizeLinear", "DequantizeLinear")
# These add up many values, take coordinates, or state their own type.
_NEED_FP32 = (
    *("CumSum", "GridSample", "NonMaxSuppression", "Range", "RoiAlign", "TopK"),
    *("ReduceL1", "ReduceL2", "ReduceProd", "ReduceSum", "ReduceSumSquare"),
    *("Bernoulli", "CastLike", "EyeLike", "RandomNormalLike", "RandomUniformLike"),
)
_WITHIN_NORM = ("Add", "Cast", "Clip", "Expand", "Max", "Pow", "Reciprocal", "Sqrt")
_FP16_MAX = float(np.finfo(np.float16).max)
_MASKED = -30_000.0
"""What stands for a mask's huge negative number. Two of them and a score add up within fp16."""


def narrow(
    model: onnx.ModelProto,
    folder: Path,
    writer: weights.ModelWriter,
    to: int,
    float_layers: Collection[str] = (),
) -> None:
    """Convert the model to the type `to`, but for the nodes that write `float_layers`."""
    graph = model.graph
    if unknown := set(float_layers) - {node.output[0] for node in graph.node}:
        raise ValueError(f"no node writes {min(unknown)!r}, which was to stay in float")
    _soften_masks(graph, folder, _MASKED if to == TensorProto.FLOAT16 else -1e30)
    _Narrower(model, folder, writer, to).apply({*float_layers, *_norm_steps(graph)})


def _soften_masks(graph: onnx.GraphProto, folder: Path, least: float) -> None:
    """Raise the constants that would round to -inf, which makes NaN of a fully masked row."""
    limiting = (node for node in graph.node if node.op_type in ("Clip", "Max", "Min"))
    bounds = {name for node in limiting for name in node.input}
    constants = [(tensor.name, tensor) for tensor in graph.initializer]
    for node in graph.node:
        constants += [(node.output[0], one.t) for one in node.attribute if one.HasField("t")]
    for name, tensor in constants:
        is_weight = len(tensor.dims) > 1 and weights.byte_size(tensor) > 2**22
        if tensor.data_type != TensorProto.FLOAT or name in bounds or is_weight:
            continue
        values = weights.read(tensor, folder)
        is_huge = np.isfinite(values) & (values < min(least, -_FP16_MAX))
        if is_huge.any():
            softened = np.where(is_huge, np.float32(least), values)
            tensor.CopyFrom(numpy_helper.from_array(softened, tensor.name))


def _norm_steps(graph: onnx.GraphProto) -> set[str]:
    """Find the steps of each spelled-out normalisation, from the square to the division.

    The square of 256 is already beyond fp16, and the usual epsilons are too small for it.
    """
    reads = [(name, node) for node in graph.node for name in node.input]
    readers = group_by(reads, lambda read: read[0])
    sources = {node.output[0]: node for node in graph.node}
    found, waiting = set(), []
    for node in graph.node:
        source = sources.get(node.input[0]) if node.input else None
        if node.op_type in ("ReduceL2", "ReduceSumSquare"):
            waiting.append(node)
        elif node.op_type in ("ReduceMean", "ReduceSum") and source and _is_square(source):
            found.add(source.output[0])
            waiting.append(node)
    while waiting:
        found.add(name := waiting.pop().output[0])
        for _, reader in readers.get(name, ()):
            is_reciprocal = reader.op_type == "Div" and _is_constant(reader.input[0], sources)
            if reader.output[0] not in found and (reader.op_type in _WITHIN_NORM or is_reciprocal):
                waiting.append(reader)
            elif reader.op_type in ("Div", "Mul"):
                found.add(reader.output[0])
    return found


def _is_square(node: onnx.NodeProto) -> bool:
    return node.op_type == "Pow" or (node.op_type == "Mul" and node.input[0] == node.input[1])


def _is_constant(name: str, sources: dict[str, onnx.NodeProto]) -> bool:
    return name not in sources or sources[name].op_type == "Constant"


class _Narrower:
    def __init__(
        self, model: onnx.ModelProto, folder: Path, writer: weights.ModelWriter, to: int
    ) -> None:
        self._graph, self._folder, self._writer, self._to = model.graph, folder, writer, to
        self._opset = editing.opset(model)
        self._stored = {tensor.name: tensor for tensor in model.graph.initializer}
        for node in model.graph.node:
            if node.op_type == "Constant" and node.attribute[0].HasField("t"):
                self._stored[node.output[0]] = node.attribute[0].t
        del model.graph.value_info[:]
        typed = onnx.shape_inference.infer_shapes(model).graph
        values = (*typed.input, *typed.value_info, *typed.output)
        self._types = {value.name: value.type.tensor_type.elem_type for value in values}
        self._types |= {name: tensor.data_type for name, tensor in self._stored.items()}
        self._nodes: list[onnx.NodeProto] = []
        self._in_16_bits: dict[str, str] = {}
        self._in_fp32: dict[str, str] = {}
        self._written_narrow: set[str] = set()

    def apply(self, kept: set[str]) -> None:
        graph = self._graph
        # Outputs, and what a loop or a branch reads from outside, must keep both name and type.
        inner = [part for node in graph.node for part in weights.bodies(node)]
        fixed = {name for part in inner for node in weights.nodes(part) for name in node.input}
        fixed |= {value.name for part in weights.graphs(graph) for value in part.output}
        from_data = {value.name for value in graph.input if self._is_fp32(value.name)}
        from_layers: set[str] = set()
        for node in graph.node:
            results = list(filter(self._is_fp32, node.output))
            if from_data.intersection(node.input):
                from_data.update(results)
            follows = bool(from_layers.intersection(node.input)) or self._starts(node, from_data)
            if follows:
                from_layers.update(results)
            if follows and node.output[0] not in kept and (places := self._narrow_inputs(node)):
                self._convert(node, places, fixed)
            else:
                editing.replace(node.input, [self._wide(name) for name in node.input])
                self._nodes.append(node)
        used = fixed | {name for node in self._nodes for name in node.input}
        needed = (one for one in self._nodes if one.op_type != "Constant" or one.output[0] in used)
        editing.replace(graph.node, needed)
        editing.drop_unused_weights(graph)

    def _is_fp32(self, name: str) -> bool:
        return self._types.get(name) == TensorProto.FLOAT

    def _starts(self, node: onnx.NodeProto, from_data: set[str]) -> bool:
        """Say whether a node is one at which the 16 bits begin."""
        if node.op_type == "Gather":  # of an embedding table
            return node.input[0] in self._stored and len(self._stored[node.input[0]].dims) > 1
        if node.op_type in _PRODUCTS:
            has_weights = any(name in self._stored for name in node.input[1:])
            return has_weights or bool(from_data.intersection(node.input))
        return node.op_type in _QUANTIZERS

    def _narrow_inputs(self, node: onnx.NodeProto) -> list[int]:
        """List the inputs to convert. There are none if the node can't run in 16 bits."""
        is_known = node.domain in ("", "ai.onnx") and onnx.defs.has(node.op_type, self._opset)
        is_typed = all(self._types.get(name) for name in (*node.input, *node.output) if name)
        if not (is_known and is_typed) or node.op_type in _NEED_FP32 or weights.bodies(node):
            return []
        schema = onnx.defs.get_schema(node.op_type, self._opset)
        wanted = f"tensor({TensorProto.DataType.Name(self._to).lower()})"

        def allows(formals: Sequence[Any], at: int) -> bool:
            return wanted in formals[min(at, len(formals) - 1)].types

        results = [at for at, name in enumerate(node.output) if self._is_fp32(name)]
        has_statistics = node.op_type.endswith("Normalization") and len(results) > 1
        if has_statistics or not all(allows(schema.outputs, at) for at in results):
            return []
        floats = [at for at, name in enumerate(node.input) if self._is_fp32(name)]
        if node.op_type == "Resize":  # its other inputs are coordinates
            return floats[:1] if floats[:1] == [0] else []
        return floats if all(allows(schema.inputs, at) for at in floats) else []

    def _convert(self, node: onnx.NodeProto, places: list[int], fixed: set[str]) -> None:
        for at, name in enumerate(node.input):
            node.input[at] = self._narrow(name) if at in places else self._wide(name)
        for one in node.attribute:
            if one.name in ("to", "output_dtype") and one.i == TensorProto.FLOAT:
                one.i = self._to
        self._nodes.append(node)
        for at, name in enumerate(node.output):
            if self._is_fp32(name) and name in fixed:
                node.output[at] = self._in_16_bits[name] = f"{name}/narrow"
                self._cast(node.output[at], name, TensorProto.FLOAT)
            elif self._is_fp32(name):
                self._in_16_bits[name] = name
                self._written_narrow.add(name)

    def _narrow(self, name: str) -> str:
        if name not in self._in_16_bits:
            self._in_16_bits[name] = result = f"{name}/narrow"
            if name in self._stored:
                values = self._rounded(weights.read(self._stored[name], self._folder))
                self._graph.initializer.append(self._writer.tensor(result, values))
            else:
                self._cast(name, result, self._to)
        return self._in_16_bits[name]

    def _wide(self, name: str) -> str:
        if name in self._written_narrow and name not in self._in_fp32:
            self._in_fp32[name] = f"{name}/wide"
            self._cast(name, self._in_fp32[name], TensorProto.FLOAT)
        return self._in_fp32.get(name, name)

    def _rounded(self, values: NDArray[Any]) -> NDArray[Any]:
        if self._to == TensorProto.FLOAT16:  # a finite number stays finite, and an epsilon above 0
            least = float(np.finfo(np.float16).smallest_subnormal)
            limited = np.sign(values) * np.abs(values).clip(least, _FP16_MAX)
            values = np.where(np.isinf(values), values, limited)
        return np.asarray(values).astype(helper.tensor_dtype_to_np_dtype(self._to))

    def _cast(self, source: str, result: str, to: int) -> None:
        self._nodes.append(helper.make_node("Cast", [source], [result], f"{result}/Cast", to=to))
