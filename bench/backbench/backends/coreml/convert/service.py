"""Converts an ONNX model to a Core ML package, in a worker. It works on any OS but Windows."""

import functools
import json
import logging
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import backbench_runners.coreml  # noqa: F401  # isort: skip - it imports coremltools lightly

import coremltools as ct
import numpy as np
import onnx
import onnx2coreml
from coremltools.converters.mil import Builder as mb
from onnx import TensorProto, helper, inliner, numpy_helper

from backbench.backends.coreml import ONNX_TENSORS
from backbench.backends.coreml.convert.operators import REPLACEMENTS, Attributes
from backbench.models import weights
from backbench.models.convert import editing
from backbench_runners.compiling import identifier
from backbench_runners.protocol import Shapes

_TARGET = ct.target.iOS17  # macOS 14, from which a model's placement can be read
_BLOCKS_TARGET = ct.target.iOS18  # macOS 15, the first with int4, blocks and groups of channels
_LEAST_OPSET = 13
_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE)
# Words that MIL keeps for itself.
_RESERVED = {
    *("any", "bool", "program", "func", "tensor", "list", "dict", "tuple", "true", "false"),
    *("string", "state", "bf16", "fp16", "fp32", "fp64", "int8", "int16", "int32", "int64"),
    *("uint8", "uint16", "uint32", "uint64"),
}
_WEIGHT = "backbench::Weight"
# The attributes that onnx2coreml silently ignores, each with the one value that it gets right.
_IGNORED_ATTRIBUTES: dict[str, Attributes] = {
    "MaxPool": {"dilations": 1},
    "AveragePool": {"dilations": 1},
    "SpaceToDepth": {"mode": "DCR"},
    "ArgMax": {"select_last_index": 0},
    "ArgMin": {"select_last_index": 0},
    "BatchNormalization": {"training_mode": 0},
    "ConvTranspose": {"auto_pad": "NOTSET", "output_shape": None},
}
# onnx2coreml takes all inputs but the first for constants, in operators whose names start so.
_CONSTANT_INPUTS = ("Reduce", "Squeeze", "Slice", "Split", "Pad", "Resize", "Trilu", "CumSum")

NewNames = dict[str, tuple[str, int]]
"""Each input's and output's new name, and its rank before."""


class CoreMlService:
    def convert(
        self,
        source: Path,
        destination: Path,
        shapes: Shapes,
        precision: str,
        bits: int,
        block_size: int,
    ) -> None:
        """Write a package. The last three arguments are the fields of a `Package`."""
        logging.getLogger("coremltools").setLevel(logging.ERROR)
        target = _BLOCKS_TARGET if block_size or precision == "int4-weights" else _TARGET
        compute = ct.precision.FLOAT32 if precision == "fp32" else ct.precision.FLOAT16
        # coremltools writes the weights to temporary folders, and /tmp may be small or in memory.
        with tempfile.TemporaryDirectory(dir=destination.parent) as scratch:
            tempfile.tempdir = scratch
            try:
                model, tensors = _simplify(source, shapes, Path(scratch))
                package = ct.convert(
                    _to_mil(model, Path(scratch), compute, target),
                    convert_to="mlprogram",
                    minimum_deployment_target=target,
                    compute_precision=compute,
                    skip_model_load=True,
                )
                if bits:
                    from backbench.backends.coreml.convert.weight_compression import compress

                    package = compress(package, precision, bits, block_size)
                package.user_defined_metadata[ONNX_TENSORS] = json.dumps(tensors)
                package.save(str(destination))
            finally:
                tempfile.tempdir = None


def _simplify(source: Path, shapes: Shapes, folder: Path) -> tuple[onnx.ModelProto, NewNames]:
    """Fix a model's shapes and fold it. Its large tensors are left in a file in `folder`."""
    model = editing.load(source, _LEAST_OPSET)
    del model.graph.value_info[:]
    for value in model.graph.input:
        kind = helper.make_tensor_type_proto(value.type.tensor_type.elem_type, shapes[value.name])
        value.type.CopyFrom(kind)
    for value in model.graph.output:
        value.type.tensor_type.ClearField("shape")
    if unknown := _operators_to_inline(model):
        model.graph.value_info.extend(
            helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
            for tensor in model.graph.initializer
        )
        model = inliner.inline_selected_functions(
            onnx.shape_inference.infer_shapes(model), unknown, inline_schema_functions=True
        )
    editing.fold(model, source.parent, folded := folder / "folded.onnx")
    model = editing.load(folded)
    for tensor in weights.tensors(model):
        if weights.byte_size(tensor) <= 8 * weights.SMALL_ELEMENTS:
            weights.embed(tensor, folder)
    return model, _adapt_inputs_and_outputs(model.graph)


def _adapt_inputs_and_outputs(graph: onnx.GraphProto) -> NewNames:
    """Make the inputs and outputs fp32 or int32 arrays, never scalars, with plain names."""
    old_names = {value.name for value in (*graph.input, *graph.output)}
    inner = {name: f"{name}/inner" for name in old_names}
    for node in graph.node:
        node.name = node.name or node.output[0]
        node.input[:] = [inner.get(name, name) for name in node.input]
        node.output[:] = [inner.get(name, name) for name in node.output]
    for tensor in graph.initializer:
        tensor.name = inner.get(tensor.name, tensor.name)
    del graph.value_info[:]
    taken = _RESERVED | {name for node in graph.node for name in node.output}
    taken |= {tensor.name for tensor in graph.initializer}
    names: NewNames = {}
    before: list[onnx.NodeProto] = []
    after: list[onnx.NodeProto] = []
    for values, nodes in (graph.input, before), (graph.output, after):
        for value in values:
            kind, name = value.type.tensor_type, identifier(value.name)
            while name in taken:
                name += "_"
            taken.add(name)
            rank = len(kind.shape.dim) if kind.HasField("shape") else 1
            names[value.name], own_type = (name, rank), kind.elem_type
            kind.elem_type = TensorProto.FLOAT if own_type in _FLOATS else TensorProto.INT32
            is_input = nodes is before
            start, end = (name, inner[value.name]) if is_input else (inner[value.name], name)
            if not rank:
                kind.shape.dim.add(dim_value=1)
                axes = numpy_helper.from_array(np.array([0]), f"{name}/axes")
                graph.initializer.append(axes)
                op = "Squeeze" if is_input else "Unsqueeze"
                nodes.append(helper.make_node(op, [start, axes.name], [start := f"{name}/ranked"]))
            cast_to = own_type if is_input else kind.elem_type
            nodes.append(helper.make_node("Cast", [start], [end], to=cast_to))
            value.name = name
    editing.replace(graph.node, [*before, *graph.node, *after])
    return names


def _operators_to_inline(model: onnx.ModelProto) -> list[tuple[str, str]]:
    """List the operators without a lowering that ONNX defines in terms of others."""
    known, opset = onnx2coreml.supported_ops() | REPLACEMENTS.keys(), editing.opset(model)
    schemas: Iterator[Any] = (
        onnx.defs.get_schema(op, opset)
        for op in {node.op_type for node in model.graph.node if not node.domain} - known
        if onnx.defs.has(op) and op != "Range"  # whose definition is a loop
    )
    return [("", s.name) for s in schemas if s.has_function or s.has_context_dependent_function]


def _to_mil(model: onnx.ModelProto, folder: Path, precision: Any, target: Any) -> Any:
    """Run onnx2coreml, and replace or refuse the operators that it lacks or lowers wrongly."""
    converter, graph = onnx2coreml.Converter(), model.graph
    _refuse_mistranslations(graph)
    for op_type, lower in REPLACEMENTS.items():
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
    """Narrow 64-bit types, which Core ML lacks, and keep a mask's huge constant finite in fp16."""
    if values.dtype.kind == "f":
        values = values.astype(np.float32) if values.itemsize > 4 else values
        most = float(np.finfo(np.float16).max)
        return values.clip(-most, most, out=values) if precision == ct.precision.FLOAT16 else values
    if values.dtype.kind == "b":
        return values
    return values.astype(np.int64).clip(-(2**31), 2**31 - 1).astype(np.int32)


def _attributes(node: onnx.NodeProto) -> Attributes:
    values = {entry.name: helper.get_attribute_value(entry) for entry in node.attribute}
    return {name: v.decode() if isinstance(v, bytes) else v for name, v in values.items()}


def _apply(lower: Callable[..., Any], context: Any, node: onnx.NodeProto) -> Any:
    attributes = _attributes(node) | {"name": node.output[0], "outputs": len(node.output)}
    return lower(attributes, *(context.values_map.get(name) for name in node.input))


def _refuse_mistranslations(graph: onnx.GraphProto) -> None:
    constants = {tensor.name for tensor in graph.initializer}
    for node in graph.node:
        where = f"Core ML has no lowering for {node.op_type} (node {node.name!r})"
        attributes = _attributes(node)
        for name, usual in _IGNORED_ATTRIBUTES.get(node.op_type, {}).items():
            if name in attributes and np.any(np.array(attributes[name]) != usual):
                raise ValueError(f"{where} with {name} {attributes[name]}")
        if node.op_type.startswith(_CONSTANT_INPUTS) and {*node.input[1:]} - constants - {""}:
            raise ValueError(f"{where} with parameters that depend on the data")
