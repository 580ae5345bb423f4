"""Reads an ONNX file's interface without its external weights."""

import functools
import math
from collections import defaultdict
from pathlib import Path, PurePosixPath, PureWindowsPath

import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto, helper

from backbench.errors import BackbenchError
from backbench.models import weights
from backbench.models.model import Axis, Model, ModelInput, axis_name
from backbench.models.onnx_analysis import analyse, graph_at

_MAX_FILE_BYTES = 2**31  # protobuf's limit
_RANDOM_OPS = ("Random", "Bernoulli", "Multinomial")
_INTEGER_OPS = ("QLinear", "QGemm", "QAttention", "MatMulInteger", "ConvInteger", "DynamicQuantize")
_KEEPS_VALUES = {
    *("Cast", "Concat", "Expand", "Flatten", "Identity", "Reshape", "Slice", "Split"),
    *("Squeeze", "Tile", "Transpose", "Unsqueeze"),
}
_PLACEHOLDER_DIMS = ("", "?", "-1", "None")
_FLOATS = {TensorProto.FLOAT: "fp32", TensorProto.FLOAT16: "fp16", TensorProto.BFLOAT16: "bf16"}


def parse(path: Path) -> onnx.ModelProto:
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise BackbenchError(f"{path}: an ONNX file holds at most 2 GiB; use external data")
    try:
        model = onnx.load_model(path, format="protobuf", load_external_data=False)
    except DecodeError as error:
        raise BackbenchError(f"{path}: not an ONNX model, or a corrupt or cut-off one") from error
    if not model.graph.output or not model.opset_import:
        raise BackbenchError(f"{path}: not a whole ONNX model: it has no outputs or no opset")
    return model


def external_files(model: onnx.ModelProto, path: Path) -> dict[str, int]:
    """The files that hold the weights, each with the least size that it must have."""
    sizes: dict[str, int] = defaultdict(int)
    for tensor in filter(weights.is_external, weights.tensors(model)):
        try:
            location, offset, length = weights.extent(tensor)
        except (KeyError, ValueError) as error:
            raise BackbenchError(f"{path}: tensor {tensor.name!r} is corrupt") from error
        if any(
            p.anchor or ".." in p.parts
            for p in (PurePosixPath(location), PureWindowsPath(location))
        ):
            raise BackbenchError(
                f"{path}: external data {location!r} is outside the model's folder"
            )
        sizes[location] = max(sizes[location], offset + length)
    return sizes


def describe(
    model: onnx.ModelProto, source: str, path: Path | None, digest: str, size_bytes: int
) -> Model:
    graph = model.graph
    check_wiring(graph, source)
    outline = without_large_tensors(model, path)
    return Model(
        source=source,
        format="onnx",
        path=path,
        digest=digest,
        size_bytes=size_bytes,
        parameters=sum(
            math.prod(tensor.dims) for g in weights.graphs(graph) for tensor in g.initializer
        ),
        stored_precision=_stored_precision(model),
        inputs=tuple(_input(value, graph, source) for value in real_inputs(graph)),
        outputs=tuple(value.name for value in graph.output),
        random_outputs=_random_outputs(model),
        has_unnamed_dims=name_dims(outline.graph),
        outline=outline,
        analyse=functools.partial(analyse, outline),
        graph=functools.partial(graph_at, outline),
    )


def real_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """Old exporters list the weights among the inputs."""
    initializers = {tensor.name for tensor in graph.initializer}
    return [value for value in graph.input if value.name not in initializers]


def name_dims(graph: onnx.GraphProto) -> bool:
    """Name the inputs' anonymous dynamic axes, and say whether there were any."""
    changed = False
    for value in real_inputs(graph):
        for index, dim in enumerate(value.type.tensor_type.shape.dim):
            name = axis(value.name, index, dim)
            if isinstance(name, str) and name != dim.dim_param:
                dim.dim_param, changed = name, True
    return changed


def axis(input_name: str, index: int, dim: onnx.TensorShapeProto.Dimension) -> Axis:
    if dim.HasField("dim_value") and dim.dim_value >= 0:
        return int(dim.dim_value)
    return axis_name(input_name, index) if dim.dim_param in _PLACEHOLDER_DIMS else dim.dim_param


def _input(value: onnx.ValueInfoProto, graph: onnx.GraphProto, source: str) -> ModelInput:
    tensor = value.type.tensor_type
    dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type) if tensor.elem_type else None
    if dtype is None or dtype.kind not in "biuf" or dtype.isbuiltin != 1:
        kind = TensorProto.DataType.Name(tensor.elem_type).lower() if dtype else "not a tensor"
        raise BackbenchError(
            f"{source}: input {value.name!r} is {kind}; expected a float, integer or bool tensor"
        )
    axes = tuple(axis(value.name, index, dim) for index, dim in enumerate(tensor.shape.dim))
    rows = table_size(value.name, graph) if dtype.kind != "b" else None
    return ModelInput(value.name, dtype, axes if tensor.HasField("shape") else None, rows)


def table_size(name: str, graph: onnx.GraphProto) -> int | None:
    tables = {tensor.name: tensor.dims for tensor in graph.initializer}
    carriers, sizes = {name}, []
    for node in graph.node:
        attributes = {attribute.name: attribute for attribute in node.attribute}
        if node.op_type == "Constant" and "value" in attributes:
            tables[node.output[0]] = attributes["value"].t.dims
        elif node.op_type in ("Cast", "Identity", "DequantizeLinear") and node.input[0] in tables:
            tables[node.output[0]] = tables[node.input[0]]
        elif node.op_type in _KEEPS_VALUES and carriers.intersection(
            node.input[: None if node.op_type == "Concat" else 1]
        ):
            carriers.update(node.output)
        elif node.op_type == "Gather" and node.input[1] in carriers and node.input[0] in tables:
            sizes.append(tables[node.input[0]][attributes["axis"].i if "axis" in attributes else 0])
        elif node.op_type == "EmbedLayerNormalization":
            pairs = zip(node.input[:2], (node.input[2], node.input[4]), strict=True)
            sizes += [
                tables[table][0] for ids, table in pairs if ids in carriers and table in tables
            ]
    return min(sizes, default=None)


def check_wiring(graph: onnx.GraphProto, source: str) -> None:
    known = {"", *(value.name for value in graph.input), *(t.name for t in graph.initializer)}
    known |= {sparse.values.name for sparse in graph.sparse_initializer}
    known |= {name for node in graph.node for name in node.output}
    wanted = [
        *(name for node in graph.node for name in node.input),
        *(v.name for v in graph.output),
    ]
    for name in wanted:
        if name not in known:
            raise BackbenchError(f"{source}: the model is corrupt: nothing produces {name!r}")


def _stored_precision(model: onnx.ModelProto) -> str:
    nodes = [node for graph in weights.graphs(model.graph) for node in graph.node]
    if any(n.op_type.startswith(_INTEGER_OPS) or n.op_type == "QuantizeLinear" for n in nodes):
        return "int8"
    counts = dict.fromkeys(_FLOATS.values(), 0)
    for tensor in weights.tensors(model):
        if tensor.data_type in _FLOATS:
            counts[_FLOATS[tensor.data_type]] += math.prod(tensor.dims)  # type: ignore[index]
    return max(counts, key=lambda name: counts[name])


def _random_outputs(model: onnx.ModelProto) -> frozenset[str]:
    random_functions: set[str] = set()

    def parts(node: onnx.NodeProto) -> list[onnx.NodeProto]:
        inner = (n for body in weights.bodies(node) for g in weights.graphs(body) for n in g.node)
        return [node, *inner]

    def draws(node: onnx.NodeProto) -> bool:
        return any(
            part.op_type.startswith(_RANDOM_OPS) or part.op_type in random_functions
            for part in parts(node)
        )

    while found := {f.name for f in model.functions if any(map(draws, f.node))} - random_functions:
        random_functions |= found
    tainted: set[str] = set()
    for node in model.graph.node:
        if draws(node) or any(tainted.intersection(part.input) for part in parts(node)):
            tainted.update(filter(None, node.output))
    return frozenset(value.name for value in model.graph.output if value.name in tainted)


def without_large_tensors(model: onnx.ModelProto, path: Path | None) -> onnx.ModelProto:
    for tensor in weights.tensors(model):
        if math.prod(tensor.dims) > weights.SMALL_ELEMENTS:
            weights.refer(tensor, 0, 0)
        elif path:
            weights.embed(tensor, path.parent)
    # Parsed anew, because protobuf frees cleared fields only with the whole message.
    return onnx.ModelProto.FromString(model.SerializeToString())
