"""Reads an ONNX model without its external weights, to run it or to inspect it."""

import dataclasses
import functools
import hashlib
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto, helper

from backbench.errors import BackbenchError
from backbench.files import check_file, content_key
from backbench.models import builtin, onnx_storage, weights
from backbench.models.controls import described, with_controls
from backbench.models.model import Model, ModelFile, unusable_input
from backbench.models.onnx_analysis import graph_at, random_outputs, table_size
from backbench.models.onnx_flow import flow_of
from backbench.records.inspection import Inspection, Tensor, dtype_name
from backbench.tensors import Axis, ModelInput, axis_name
from backbench.wording import listing, tally

# A built-in graph's bytes don't show how its weights are drawn. Raise this when that changes.
_BUILTIN_REVISION = 1
_MAX_FILE_BYTES = 2**31  # protobuf's limit
_PLACEHOLDER_DIMS = ("", "?", "-1", "None")
_NOT_WEIGHTS = (TensorProto.INT64, TensorProto.BOOL, TensorProto.STRING)  # shapes, axes and masks


def read(file: ModelFile) -> Model:
    path, role = file.path, f"the external data of {file.path.name}"
    proto = parse(path)
    external = external_files(proto, path).items()
    files = [path, *(file.sibling(name, role, least_bytes) for name, least_bytes in external)]
    try:
        return _with_contents(file.blank_model(files), proto)
    except (IndexError, KeyError, ValueError) as error:
        raise BackbenchError(f"{path}: the model is corrupt ({error!r})") from error


def read_builtin(source: str) -> Model:
    outline = builtin.build(source).outline()
    graph_hash = hashlib.sha256(outline.SerializeToString(deterministic=True)).hexdigest()
    size_bytes = sum(map(weights.byte_size, outline.graph.initializer))
    digest = content_key(graph_hash, _BUILTIN_REVISION)
    blank = Model(source=source, format="onnx", path=None, digest=digest, size_bytes=size_bytes)
    return _with_contents(blank, outline)


def _with_contents(blank: Model, proto: onnx.ModelProto) -> Model:
    graph = proto.graph
    _check_wiring(graph, blank.source)
    storage = onnx_storage.find(proto)
    outline = without_large_tensors(proto, blank.path)
    inputs = [_input(value, graph, blank.source) for value in real_inputs(graph)]
    return dataclasses.replace(
        blank,
        parameters=_count_weights(outline.graph).total(),
        stored_precision=storage.precision,
        storage=storage,
        inputs=with_controls(inputs, functools.partial(flow_of, outline)),
        outputs=tuple(value.name for value in graph.output),
        random_outputs=random_outputs(proto),
        has_unnamed_dims=name_dims(outline.graph),
        outline=outline,
        graph=functools.partial(graph_at, outline),
    )


def inspect_file(path: Path) -> Inspection:
    """Describe a model. Unlike `read`, this accepts missing weights and inputs of any type."""
    check_file(path, "the model", 1)
    proto = parse(path)
    _check_wiring(proto.graph, str(path))
    missing = [
        name
        for name, size in external_files(proto, path).items()
        if not (path.parent / name).is_file() or (path.parent / name).stat().st_size < size
    ]
    precision = onnx_storage.find(proto).label  # while the values still tell masks from weights
    found = inspect(without_large_tensors(proto, None if missing else path), missing)
    return found.replace(precision=precision)


def inspect(outline: onnx.ModelProto, missing_weights: Sequence[str] = ()) -> Inspection:
    graph = outline.graph
    counts, inputs = _count_weights(graph), list(map(_tensor, real_inputs(graph)))
    tables = {tensor.name: table_size(tensor.name, graph) for tensor in inputs}
    found = Inspection(
        format="onnx",
        is_model=True,
        inputs=inputs,
        outputs=list(map(_tensor, graph.output)),
        ops=tally(node.op_type for node in weights.nodes(graph)),
        parameters=counts.total(),
        precision=onnx_storage.find(outline).label,
        weight_precisions=dict(counts.most_common()),
        count_macs=lambda shapes: graph_at(outline, shapes).macs,
        details={
            "opsets": {opset.domain or "ai.onnx": opset.version for opset in outline.opset_import},
            "producer": f"{outline.producer_name} {outline.producer_version}".strip() or None,
            "table_rows": {name: rows for name, rows in tables.items() if rows} or None,
            "controls": described(inputs, functools.partial(flow_of, outline)) or None,
            "missing_weights": missing_weights or None,
        },
    )
    if not missing_weights:
        return found
    note = f"Its weights are missing or cut off: {listing(missing_weights)}."
    return found.replace(notes=[note], why_not_runnable="the model, with its weights beside it")


def parse(path: Path) -> onnx.ModelProto:
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise BackbenchError(f"{path}: an ONNX file holds at most 2 GiB; use external data")
    try:
        model = onnx.load_model(path, format="protobuf", load_external_data=False)
    except DecodeError as error:
        if "MaxDepth" in str(error):
            limit = "protobuf's limit is 100 levels of messages, or about 30 of subgraphs"
            raise BackbenchError(f"{path}: nested too deeply; {limit}") from error
        raise BackbenchError(f"{path}: not an ONNX model, or a corrupt or cut-off one") from error
    if not model.graph.output or not model.opset_import:
        raise BackbenchError(f"{path}: not a whole ONNX model: it has no outputs or no opset")
    return model


def external_files(model: onnx.ModelProto, path: Path) -> dict[str, int]:
    """Name the files that hold the weights, each with the least size that it must have."""
    sizes: dict[str, int] = defaultdict(int)
    for tensor in filter(weights.is_external, weights.tensors(model)):
        try:
            location, offset, length = weights.extent(tensor)
        except (KeyError, ValueError) as error:
            raise BackbenchError(f"{path}: tensor {tensor.name!r} is corrupt") from error
        parsed = PureWindowsPath(location)  # which splits at both kinds of slash
        if parsed.anchor or ".." in parsed.parts:
            problem = f"external data {location!r} is outside the model's folder"
            raise BackbenchError(f"{path}: {problem}")
        sizes[location] = max(sizes[location], offset + length)
    return sizes


def real_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """List the inputs without the weights, which old exporters put among them."""
    initializers = {tensor.name for tensor in graph.initializer}
    return [value for value in graph.input if value.name not in initializers]


def name_dims(graph: onnx.GraphProto) -> bool:
    """Name the inputs' anonymous dynamic axes, and say whether there were any."""
    changed = False
    for value in real_inputs(graph):
        for dim, axis in zip(value.type.tensor_type.shape.dim, _axes(value) or (), strict=True):
            if isinstance(axis, str) and axis != dim.dim_param:
                dim.dim_param, changed = axis, True
    return changed


def _axes(value: onnx.ValueInfoProto) -> tuple[Axis, ...] | None:
    def axis(index: int, dim: onnx.TensorShapeProto.Dimension) -> Axis:
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            return int(dim.dim_value)
        return axis_name(value.name, index) if dim.dim_param in _PLACEHOLDER_DIMS else dim.dim_param

    tensor = value.type.tensor_type
    axes = tuple(axis(index, dim) for index, dim in enumerate(tensor.shape.dim))
    return axes if tensor.HasField("shape") else None


def _input(value: onnx.ValueInfoProto, graph: onnx.GraphProto, source: str) -> ModelInput:
    tensor = value.type.tensor_type
    dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type) if tensor.elem_type else None
    if dtype is None or dtype.kind not in "biuf" or dtype.isbuiltin != 1:
        kind = TensorProto.DataType.Name(tensor.elem_type).lower() if dtype else "not a tensor"
        raise unusable_input(source, value.name, kind)
    rows = table_size(value.name, graph) if dtype.kind != "b" else None
    return ModelInput(value.name, dtype, _axes(value), rows)


def _tensor(value: onnx.ValueInfoProto) -> Tensor:
    return Tensor.of_axes(value.name, _dtype(value.type.tensor_type.elem_type), _axes(value))


def _dtype(element: int) -> str | None:
    known = element and element in TensorProto.DataType.values()
    return dtype_name(TensorProto.DataType.Name(element)) if known else None


def _count_weights(graph: onnx.GraphProto) -> Counter[str]:
    # Some exporters write weights as Constant nodes, where the small ones are mere arguments.
    constants = (attribute.t for node in weights.nodes(graph) for attribute in node.attribute)
    large = [tensor for tensor in constants if math.prod(tensor.dims) > weights.SMALL_ELEMENTS]
    counts, packed = Counter[str](), onnx_storage.packed_weights(weights.nodes(graph))
    for tensor in (*(t for part in weights.graphs(graph) for t in part.initializer), *large):
        if tensor.name in packed and tensor.data_type == TensorProto.UINT8:
            kind, bits = packed[tensor.name]
            counts[kind] += math.prod(tensor.dims) * 8 // bits
        elif tensor.data_type not in _NOT_WEIGHTS:
            counts[_dtype(tensor.data_type) or "unknown"] += math.prod(tensor.dims)
    return counts


def _check_wiring(graph: onnx.GraphProto, source: str) -> None:
    known = {"", *(value.name for value in graph.input), *(t.name for t in graph.initializer)}
    known |= {sparse.values.name for sparse in graph.sparse_initializer}
    known |= {name for node in graph.node for name in node.output}
    operands = [name for node in graph.node for name in node.input]
    for name in operands + [value.name for value in graph.output]:
        if name not in known:
            raise BackbenchError(f"{source}: the model is corrupt: nothing produces {name!r}")


def without_large_tensors(model: onnx.ModelProto, path: Path | None) -> onnx.ModelProto:
    for tensor in weights.tensors(model):
        if math.prod(tensor.dims) > weights.SMALL_ELEMENTS:
            weights.refer(tensor, 0, 0)
        elif path:
            weights.embed(tensor, path.parent)
    # Parsed anew, because protobuf frees cleared fields only with the whole message.
    return onnx.ModelProto.FromString(model.SerializeToString())
