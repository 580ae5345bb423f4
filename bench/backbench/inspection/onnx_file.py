"""ONNX, without its external weights."""

import math
from collections import Counter
from pathlib import Path

import onnx
from onnx import TensorProto

from backbench.errors import BackbenchError, listing, suggest
from backbench.inspection.records import Inspection, Tensor, dtype_name, tally
from backbench.models import hub, onnx_analysis, onnx_reader, sources, weights, workloads
from backbench.models.cache import Cache
from backbench.models.model import axis_name
from backbench.scenario.selection import Selection
from backbench_runners.protocol import Shapes

_NOT_WEIGHTS = (TensorProto.INT64, TensorProto.BOOL, TensorProto.STRING)  # shapes, axes and masks


def read(source: str, selection: Selection) -> Inspection:
    model, absent = _open(source)
    notes = [f"Its weights are missing or cut off: {listing(absent)}."] * bool(absent)
    graph, stored = model.graph, Counter[str]()
    parts = list(weights.graphs(graph))
    # Some exporters write weights as Constant nodes, where the small ones are mere arguments.
    written = (one.t for part in parts for node in part.node for one in node.attribute)
    large = [tensor for tensor in written if math.prod(tensor.dims) > weights.SMALL_ELEMENTS]
    for tensor in (*(tensor for part in parts for tensor in part.initializer), *large):
        if tensor.data_type not in _NOT_WEIGHTS:
            stored[_dtype(tensor.data_type) or "unknown"] += math.prod(tensor.dims)
    inputs = [_tensor(value) for value in onnx_reader.real_inputs(graph)]
    shapes, unbound = _shapes(inputs, selection)
    macs = None if unbound else onnx_analysis.analyse(model, shapes).macs
    if unbound:
        notes.append(f"GMAC needs the size of {listing(unbound)}; give --dim or --shape.")
    tables = {one.name: onnx_reader.table_size(one.name, graph) for one in inputs}
    return Inspection(
        format="onnx",
        inputs=inputs,
        outputs=list(map(_tensor, graph.output)),
        ops=tally(node.op_type for part in parts for node in part.node),
        parameters=stored.total(),
        weight_precisions=dict(stored.most_common()),
        gmacs=None if macs is None else macs / 1e9,
        details={
            "opsets": {opset.domain or "ai.onnx": opset.version for opset in model.opset_import},
            "producer": f"{model.producer_name} {model.producer_version}".strip() or None,
            "table_rows": {name: rows for name, rows in tables.items() if rows} or None,
            "missing_weights": absent or None,
        },
        notes=notes,
    )


def _open(source: str) -> tuple[onnx.ModelProto, list[str]]:
    """Also returns the files of weights that are not whole."""
    if sources.is_builtin(source):
        return workloads.build(source).outline(), []
    if sources.is_on_hub(source):
        return onnx_reader.without_large_tensors(
            onnx_reader.parse(hub.fetch(source, Cache())), None
        ), []
    sources.check_file(path := Path(source).expanduser(), "the model", 1)
    model = onnx_reader.parse(path)
    onnx_reader.check_wiring(model.graph, source)
    absent = [
        name
        for name, size in onnx_reader.external_files(model, path).items()
        if not (path.parent / name).is_file() or (path.parent / name).stat().st_size < size
    ]
    return onnx_reader.without_large_tensors(model, None if absent else path), absent


def _dtype(element: int) -> str | None:
    known = element and element in TensorProto.DataType.values()
    return dtype_name(TensorProto.DataType.Name(element)) if known else None


def _tensor(value: onnx.ValueInfoProto) -> Tensor:
    tensor = value.type.tensor_type
    axes = [onnx_reader.axis(value.name, at, dim) for at, dim in enumerate(tensor.shape.dim)]
    shape = [None if axis == axis_name(value.name, at) else axis for at, axis in enumerate(axes)]
    return Tensor(
        name=value.name,
        dtype=_dtype(tensor.elem_type),
        shape=shape if tensor.HasField("shape") else None,
    )


def _shapes(inputs: list[Tensor], selection: Selection) -> tuple[Shapes, list[str]]:
    """Also returns what nothing binds."""
    axes = {
        one.name: [
            axis_name(one.name, at) if a is None else a for at, a in enumerate(one.shape or ())
        ]
        for one in inputs
    }
    dims = [axis for some in axes.values() for axis in some if isinstance(axis, str)]
    for flag, given, known in ("--dim", selection.dims, dims), ("--shape", selection.shapes, axes):
        for name, values in given.items():
            if name not in known:
                raise BackbenchError(f"{flag}: there is no {name!r}; {suggest(name, known)}")
            if len(values) > 1:
                raise BackbenchError(f"{flag}: found {len(values)} values for {name}; expected one")
    sizes: dict[int | str, int] = {dim: size for dim, (size,) in selection.dims.items()}
    shapes = {name: shape for name, (shape,) in selection.shapes.items()}
    for one in (one for one in inputs if one.name in shapes and one.shape is not None):
        pairs = list(zip(axes[one.name], shapes[one.name], strict=False))
        fits = all(sizes.setdefault(a, b if isinstance(a, str) else a) == b for a, b in pairs)
        if not fits or len(axes[one.name]) != len(shapes[one.name]):
            raise BackbenchError(f"--shape: {one.name} is {shapes[one.name]}; expected {one.shape}")
    unbound = [dim for dim in dims if dim not in sizes]
    unbound += [one.name for one in inputs if one.shape is None and one.name not in shapes]
    if unbound:
        return {}, unbound
    bound = {
        name: [sizes[a] if isinstance(a, str) else a for a in some] for name, some in axes.items()
    }
    return bound | shapes, []
