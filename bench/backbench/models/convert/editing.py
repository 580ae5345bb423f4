"""Graph edits that the conversions share."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import onnx
from onnx import version_converter

from backbench.models import onnx_reader, weights

MATRIX_OPS = ("Conv", "Gemm", "MatMul")


def load(path: Path, least_opset: int = 1) -> onnx.ModelProto:
    """The model with its dynamic axes named and its weights constant, at the opset or later."""
    model = onnx_reader.parse(path)
    replace(model.graph.input, onnx_reader.real_inputs(model.graph))
    model.ir_version = max(model.ir_version, 4)  # from which weights need not be inputs
    onnx_reader.name_dims(model.graph)
    if opset(model) >= least_opset:
        return model
    for tensor in weights.tensors(model):
        if weights.byte_size(tensor) <= 8 * weights.SMALL_ELEMENTS:
            weights.embed(tensor, path.parent)
    model = version_converter.convert_version(model, least_opset)
    needed = onnx.helper.find_min_ir_version_for(list(model.opset_import), ignore_unknown=True)
    model.ir_version = max(model.ir_version, needed)
    return model


def opset(model: onnx.ModelProto) -> int:
    return max((o.version for o in model.opset_import if o.domain in ("", "ai.onnx")), default=1)


def readers(graph: onnx.GraphProto) -> dict[str, list[onnx.NodeProto]]:
    found = defaultdict(list)
    for node in graph.node:
        for name in node.input:
            found[name].append(node)
    return found


def replace(field: object, items: Iterable[object]) -> None:
    """Set a repeated protobuf field from items that may belong to it."""
    kept = list(items)
    del field[:]  # type: ignore[attr-defined]
    field.extend(kept)  # type: ignore[attr-defined]


def drop_unused_weights(graph: onnx.GraphProto) -> None:
    used = {name for g in weights.graphs(graph) for node in g.node for name in node.input}
    used |= {value.name for g in weights.graphs(graph) for value in g.output}
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in used:
            del graph.initializer[index]
