"""Puts a model's variables back to their initial values, and pins the precision of its cache."""

import contextlib
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
import openvino as ov

from backbench_runners.protocol import StatefulCall

CACHE_PROPERTIES = ("KV_CACHE_PRECISION", "KEY_CACHE_PRECISION", "VALUE_CACHE_PRECISION")


def cache_precisions(
    element_type: str, supported: Collection[str], options: Mapping[str, str]
) -> dict[str, str]:
    """Pin the key/value cache, which is otherwise in 8 bits or in what the IR asks for."""
    chosen = options.get(CACHE_PROPERTIES[0], element_type)
    return {name: chosen for name in CACHE_PROPERTIES if name in supported}


def readers(model: Any) -> dict[str, str]:
    """Name the operation that reads each variable. A compiled graph shows only that name."""
    reads = (op for op in model.get_ops() if op.get_type_name() == "ReadValue")
    return {op.get_variable_id(): op.get_friendly_name() for op in reads}


def initial_values(model: Any) -> dict[str, Any]:
    """Compute the initial tensor of each variable for which the inputs' shapes decide it."""
    found = {}
    for op in model.get_ops():
        if op.get_type_name() == "ReadValue" and op.inputs():
            tensor = _evaluate(op.input_value(0))
            if tensor is not None and tensor.size:
                found[op.get_variable_id()] = _without_memory_for_zeros(tensor)
    return found


def size_for_first_step(model: Any) -> None:
    """Let each variable of open size be read as its initial value, so that the work can be counted.

    This is for a model that is looked at and not run.
    """
    reads = [op for op in model.get_ordered_ops() if op.get_type_name() == "ReadValue"]
    if growing := [op for op in reads if op.inputs() and op.get_output_partial_shape(0).is_dynamic]:
        for op in growing:
            for reader in op.output(0).get_target_inputs():
                reader.replace_source_output(op.input_value(0))
        # Where the shapes then disagree, the call itself fails, with OpenVINO's reason.
        with contextlib.suppress(RuntimeError):
            model.validate_nodes_and_infer_types()


def with_reset(
    call: Callable[[], Any], request: Any, initial: Mapping[str, Any]
) -> Callable[[], Any]:
    """Pair a request's call with the reset of its variables, if it has any."""
    if not (variables := request.query_state()):
        return call

    def reset() -> None:
        for variable in variables:
            # `reset` only marks a variable, and the next call would copy the initial value in.
            if variable.name in initial:
                variable.state = initial[variable.name]
            else:
                variable.reset()

    return StatefulCall(call, reset)


def _evaluate(port: Any) -> Any:
    """Return the tensor at an output port, or None if it depends on an input's values."""
    node = port.get_node()
    kind = node.get_type_name()
    if kind in ("Parameter", "ReadValue", "RandomUniform") or len(node.outputs()) > 1:
        return None
    if not port.get_partial_shape().is_static:
        return None
    if kind == "ShapeOf":
        if not (shape := node.get_input_partial_shape(0)).is_static:
            return None
        return ov.Tensor(np.array(list(shape.to_shape()), port.get_element_type().to_dtype()))
    operands = []
    for source in node.input_values():
        if (operand := _evaluate(source)) is None:
            return None
        operands.append(operand)
    result = ov.Tensor(port.get_element_type(), port.get_shape())
    return result if node.evaluate([result], operands) else None


def _without_memory_for_zeros(tensor: Any) -> Any:
    """Keep a large cache of zeros out of the memory figure. Unwritten pages take no memory."""
    if tensor.data.any():
        return tensor
    return ov.Tensor(np.zeros(tensor.byte_size, np.uint8), tensor.shape, tensor.element_type)
