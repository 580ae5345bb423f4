"""Reads an OpenVINO IR's interface, through OpenVINO."""

import functools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from backbench.errors import BackbenchError
from backbench.models.model import Analysis, Model, ModelInput, axis_name
from backbench.models.nodes import Graph, Node
from backbench_runners.protocol import Shapes

_KEEPS_VALUES = ("Convert", "Reshape", "Squeeze", "Unsqueeze", "Transpose", "StridedSlice", "Slice")


def describe(path: Path, source: str, digest: str, size_bytes: int) -> Model:
    model = _read(path)
    ops = model.get_ordered_ops()
    outputs = [_name(port, port.get_node().input_value(0)) for port in model.outputs]
    tainted: set[str] = set()
    for op in ops:
        drawn = op.get_type_name() in ("RandomUniform", "Multinomial")
        if drawn or any(value.get_node().get_name() in tainted for value in op.input_values()):
            tainted.add(op.get_name())
    constants = [op for op in ops if op.get_type_name() == "Constant"]
    quantized = any(op.get_type_name() == "FakeQuantize" for op in ops)
    return Model(
        source=source,
        format="openvino",
        path=path,
        digest=digest,
        size_bytes=size_bytes,
        parameters=sum(math.prod(op.get_output_shape(0)) for op in constants),
        # Weights compressed to fp16 are the IR's default, and still run in any precision.
        stored_precision="int8" if quantized else "fp32",
        inputs=tuple(_input(port, source) for port in model.inputs),
        outputs=tuple(outputs),
        random_outputs=frozenset(
            name
            for name, port in zip(outputs, model.outputs, strict=True)
            if port.get_node().get_name() in tainted
        ),
        analyse=functools.partial(_analyse, path, outputs),
        graph=functools.partial(_graph, path),
    )


def _read(path: Path) -> Any:
    try:
        import openvino as ov
    except ImportError as error:
        raise BackbenchError(f"{path}: reading an IR needs `pip install openvino`") from error
    try:
        return ov.Core().read_model(path)
    except RuntimeError as error:
        lines = [line for line in str(error).splitlines() if line.strip()]
        cause = " ".join(
            line for line in lines if not line.startswith(("Exception from", "Check "))
        )
        if not path.with_suffix(".bin").exists():
            cause = f"its weights, {path.with_suffix('.bin').name}, are missing ({cause})"
        raise BackbenchError(f"{path}: not a readable OpenVINO IR: {cause}") from error


def _name(port: Any, producer: Any) -> str:
    return str(port.get_any_name() if port.get_names() else producer.get_node().get_friendly_name())


def _input(port: Any, source: str) -> ModelInput:
    name, element, shape = _name(port, port), port.get_element_type(), port.get_partial_shape()
    if element.get_type_name() in ("bf16", "string", "dynamic"):
        raise BackbenchError(
            f"{source}: input {name!r} is {element.get_type_name()}; "
            "expected a float, integer or bool tensor"
        )
    axes = None
    if shape.rank.is_static:
        axes = tuple(
            dim.get_length() if dim.is_static else axis_name(name, index)
            for index, dim in enumerate(shape)
        )
    table_size = min(_table_sizes(port), default=None)
    return ModelInput(name, np.dtype(element.to_dtype()), axes, table_size)


def _table_sizes(port: Any) -> Iterator[int]:
    for reader in port.get_target_inputs():
        op = reader.get_node()
        if op.get_type_name() == "Gather" and reader.get_index() == 1:
            axis = op.input_value(2).get_node()
            if axis.get_type_name() == "Constant" and op.input(0).get_partial_shape().is_static:
                yield list(op.input(0).get_shape())[axis.get_data().item()]
        elif op.get_type_name() in _KEEPS_VALUES and reader.get_index() == 0:
            yield from _table_sizes(op.output(0))


def _graph(path: Path, shapes: Shapes) -> Graph:
    from backbench_runners.openvino_kernels import macs, reshape

    def tensor(port: Any) -> str:
        return f"{port.get_node().get_name()}:{port.get_index()}"

    reshape(model := _read(path), shapes, shapes)
    ops = model.get_ordered_ops()
    nodes = [
        Node(
            name=op.get_friendly_name(),
            op_type=op.get_type_name(),
            inputs=list(map(tensor, op.input_values())),
            outputs=list(map(tensor, op.outputs())),
            macs=macs(op),
        )
        for op in ops
        if op.get_type_name() not in ("Constant", "Parameter", "Result")
    ]
    static = (port for op in ops for port in op.outputs() if port.get_partial_shape().is_static)
    elements = {tensor(port): math.prod(port.get_shape()) for port in static}
    return Graph(nodes, frozenset(map(tensor, model.inputs)), elements)


def _analyse(path: Path, outputs: list[str], shapes: Shapes) -> Analysis:
    from backbench_runners.openvino_kernels import macs, reshape

    model = _read(path)
    try:
        reshape(model, shapes, shapes)
    except RuntimeError:  # the case itself will fail, with OpenVINO's reason
        return Analysis(None, frozenset())
    counts = [macs(op) for op in model.get_ordered_ops()]
    ports = zip(outputs, model.outputs, strict=True)
    return Analysis(
        macs=None if None in counts else sum(filter(None, counts)),
        fixed_outputs=frozenset(name for name, port in ports if port.get_partial_shape().is_static),
    )
