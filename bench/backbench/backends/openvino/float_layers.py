"""Finds the operations that a conversion must leave in float, and checks that it did."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import openvino.opset13 as ops

_WEIGHTED = ("MatMul", "Convolution", "Gather", "Embedding")
_DEQUANTIZES = ("Convert", "Subtract", "Multiply", "Reshape", "Transpose")


def name_uniquely(model: Any) -> None:
    """Rename operations that share a name, since NNCF's ignored scope goes by names."""
    taken: set[str] = set()
    # The weights come last, so that an operation keeps its name if a constant has it too.
    for op in sorted(model.get_ordered_ops(), key=lambda op: op.get_type_name() == "Constant"):
        name = op.get_friendly_name()
        while name in taken:
            name += "_"
        op.set_friendly_name(name)
        taken.add(name)


def find(model: Any, layers: Sequence[str], is_onnx: bool) -> list[Any]:
    """List the operations of some layers: ONNX nodes by their outputs, or an IR's by name."""
    operations = model.get_ordered_ops()
    if is_onnx:
        # A Result repeats the name of the output that it is given.
        makers = (op for op in operations if op.get_type_name() != "Result")
        by_name = {name: op for op in makers for name in _tensor_names(op)}
    else:
        by_name = {op.get_friendly_name(): op for op in operations}
    if unknown := [name for name in layers if name not in by_name]:
        raise ValueError(f"OpenVINO finds no layer {unknown[0]!r} to leave in float")
    found = []
    for last in (by_name[name] for name in layers):
        found += list(filter(_is_weighted, _parts(last) if is_onnx else [last])) or [last]
    return found


def tables(model: Any) -> list[Any]:
    """List the operations that look up rows of float weights."""
    gathers = (op for op in model.get_ordered_ops() if op.get_type_name() == "Gather")
    return [op for op in gathers if float_constant(op.input_value(0))]


def float_constant(port: Any) -> Any:
    """Return the constant whose floats a port gives, perhaps widened, or else None."""
    node = port.get_node()
    if node.get_type_name() == "Convert":
        node = node.input_value(0).get_node()
    is_float = node.get_output_element_type(0).is_real() and port.get_element_type().is_real()
    return node if is_float and node.get_type_name() == "Constant" else None


def separate_weights(operations: Iterable[Any]) -> None:
    """Give these operations copies of the weights that others read too, and may get quantized."""
    for op in operations:
        for reader in op.inputs()[:2]:
            source = reader.get_source_output()
            if not (stored := float_constant(source)):
                continue
            if any(len(port.get_target_inputs()) > 1 for port in (source, stored.output(0))):
                copy = ops.constant(stored.get_data(dtype=np.float32), source.get_element_type())
                reader.replace_source_output(copy.output(0))


def require_float(model: Any, names: Sequence[str]) -> None:
    """Raise an error if a converted model has quantized an operand of any of these operations."""
    by_name = {op.get_friendly_name(): op for op in model.get_ordered_ops()}
    for name in names:
        if _is_weighted(op := by_name[name]) and any(map(_is_quantized, op.input_values()[:2])):
            raise RuntimeError(f"NNCF has quantized {name!r}, which was to stay in float")


def _is_quantized(port: Any) -> bool:
    """Say whether a port gives floats from integer weights, or from weights that are rounded."""
    if not port.get_element_type().is_real():  # a table's indices
        return False
    node, is_rounded = port.get_node(), False
    while (kind := node.get_type_name()) in (*_DEQUANTIZES, "FakeQuantize"):
        node, is_rounded = node.input_value(0).get_node(), is_rounded or kind == "FakeQuantize"
    return kind == "Constant" and (is_rounded or not node.get_output_element_type(0).is_real())


def _parts(last: Any) -> Iterator[Any]:
    """Yield the operations that one ONNX node became. Only the last one's tensor has a name."""
    yield last
    for source in (port.get_node() for port in last.input_values()):
        if not _tensor_names(source) and source.get_type_name() != "ShapeOf":
            yield from _parts(source)


def _tensor_names(op: Any) -> list[str]:
    return [name for port in op.outputs() for name in port.get_names()]


def _is_weighted(op: Any) -> bool:
    return any(kind in op.get_type_name() for kind in _WEIGHTED)
