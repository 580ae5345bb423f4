"""Runs onnx2coreml, with the operators that it lacks or lowers wrongly mended or refused."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx2coreml
from coremltools import precision as precisions
from coremltools.converters.mil import Builder as mb
from onnx import helper

from backbench.models import weights
from backbench.models.convert import editing
from backbench.models.convert.coreml.operators import (
    CONSTANT_PARAMETERS,
    IGNORED_ATTRIBUTES,
    MENDED,
    Attributes,
)

_WEIGHT = "backbench::Weight"


def lacking(model: onnx.ModelProto) -> list[tuple[str, str]]:
    """The operators without a lowering that ONNX defines in terms of others."""
    known, opset = onnx2coreml.supported_ops() | MENDED.keys(), editing.opset(model)
    schemas: Iterator[Any] = (
        onnx.defs.get_schema(op, opset)
        for op in {node.op_type for node in model.graph.node if not node.domain} - known
        if onnx.defs.has(op) and op != "Range"  # whose definition is a loop
    )
    return [("", s.name) for s in schemas if s.has_function or s.has_context_dependent_function]


def to_mil(model: onnx.ModelProto, folder: Path, target: Any, precision: Any) -> Any:
    converter, graph = onnx2coreml.Converter(), model.graph
    _refuse_mistranslations(graph)
    for op_type, lower in MENDED.items():
        converter.register(op_type)(functools.partial(_apply, lower))

    # The converter copies the whole model in each pass, and fails past 2 GiB. So each large
    # tensor becomes a node, which reads it only when it is lowered.
    large = {tensor.name: tensor for tensor in graph.initializer if weights.is_external(tensor)}
    domain, _, op_type = _WEIGHT.partition("::")
    loads = [helper.make_node(op_type, [], [name], domain=domain) for name in large]
    editing.replace(graph.initializer, [t for t in graph.initializer if t.name not in large])
    editing.replace(graph.node, [*loads, *graph.node])
    model.opset_import.append(helper.make_opsetid(domain, 1))

    def load(context: Any, node: onnx.NodeProto) -> Any:
        values = weights.read(large[node.output[0]], folder)
        return mb.const(val=_narrowed(values, precision), name=node.output[0])

    converter.register(_WEIGHT)(load)
    try:
        return converter.to_mil(model, target=target, precision=precision, fuse=False)
    except onnx2coreml.UnsupportedOpError as error:
        nodes = (f"{op} (node {names[0]!r})" for op, names in sorted(error.missing.items()))
        raise ValueError(f"Core ML has no lowering for {', '.join(nodes)}") from error


def _narrowed(values: Any, precision: Any) -> Any:
    """Core ML has no 64-bit types. A mask's huge constant must not become infinite in fp16."""
    if values.dtype.kind == "f":
        values = values.astype(np.float32) if values.itemsize > 4 else values
        most = float(np.finfo(np.float16).max)
        return values.clip(-most, most, out=values) if precision == precisions.FLOAT16 else values
    if values.dtype.kind == "b":
        return values
    return values.astype(np.int64).clip(-(2**31), 2**31 - 1).astype(np.int32)


def _attributes(node: onnx.NodeProto) -> Attributes:
    values = {one.name: helper.get_attribute_value(one) for one in node.attribute}
    return {name: v.decode() if isinstance(v, bytes) else v for name, v in values.items()}


def _apply(lower: Callable[..., Any], context: Any, node: onnx.NodeProto) -> Any:
    attributes = _attributes(node) | {"name": node.output[0], "outputs": len(node.output)}
    return lower(attributes, *(context.values_map.get(name) for name in node.input))


def _refuse_mistranslations(graph: onnx.GraphProto) -> None:
    constants = {tensor.name for tensor in graph.initializer}
    for node in graph.node:
        where = f"Core ML has no lowering for {node.op_type} (node {node.name!r})"
        attributes = _attributes(node)
        for name, usual in IGNORED_ATTRIBUTES.get(node.op_type, {}).items():
            if name in attributes and np.any(np.array(attributes[name]) != usual):
                raise ValueError(f"{where} with {name} {attributes[name]}")
        if node.op_type.startswith(CONSTANT_PARAMETERS) and {*node.input[1:]} - constants - {""}:
            raise ValueError(f"{where} with parameters that depend on the data")
