"""Finds the operations in an OpenVINO model that run in a call, how often, and their work."""

from collections.abc import Callable, Iterator
from typing import Any

from backbench_runners.macs import count_elements, count_macs, may_multiply, times, total_macs

HAS_BODY = ("Loop", "TensorIterator", "If")
_KEEPS_A_SCALAR = ("Convert", "Identity", "Reshape", "Squeeze", "Unsqueeze")
_VARIES = ("Parameter", "ReadValue", "RandomUniform", "Multinomial")

Evaluate = Callable[[Any], Any]
"""Gives the scalar at a port, or None if it is unknown."""


def static_shape(port: Any) -> list[int] | None:
    return list(port.get_shape()) if port.get_partial_shape().is_static else None


def macs(op: Any) -> int | None:
    """Count an operation's multiply-accumulates, with those in its loop or branch."""
    kind = op.get_type_name()
    if kind not in HAS_BODY:
        if not may_multiply(kind):
            return 0
        output = static_shape(op.output(0)) if op.outputs() else None
        equation = op.get_attributes()["equation"] if kind == "Einsum" else ""
        return count_macs(kind, list(map(static_shape, op.input_values())), output, equation)
    found = bodies(op, constant)
    counts = [total_macs(map(macs, body.get_ordered_ops())) for body, _ in found]
    if kind == "If" and len(set(counts)) == 1:
        return counts[0]
    return total_macs(times(count, runs) for count, (_, runs) in zip(counts, found, strict=True))


def elements(op: Any) -> int:
    """Count the arithmetic of an operation without matrix work."""
    ports = (*op.input_values(), *op.outputs())
    return count_elements(op.get_type_name(), map(static_shape, ports))


def live(model: Any) -> Iterator[Any]:
    """Yield the operations that depend on the inputs' values. The others are computed once."""
    flowing: set[str] = set()
    for op in model.get_ordered_ops():
        kind, sources = op.get_type_name(), (v.get_node().get_name() for v in op.input_values())
        if kind in _VARIES or (kind != "ShapeOf" and not flowing.isdisjoint(sources)):
            flowing.add(op.get_name())
            yield op


def bodies(op: Any, evaluate: Evaluate) -> list[tuple[Any, int | None]]:
    """List the bodies of a loop or a branch that may run, each with how often, if that is known."""
    if op.get_type_name() == "If":
        if (is_true := evaluate(op.input_value(0))) is None:
            return [(op.get_then_body(), None), (op.get_else_body(), None)]
        return [(op.get_then_body() if is_true else op.get_else_body(), 1)]
    body, trips = op.get_function(), op.get_num_iterations()
    if op.get_type_name() == "Loop":
        trips = _trips(op, evaluate)
    return [(body, trips if trips >= 0 else None)]


def constant(port: Any) -> Any:
    """Give the scalar at a port, if it is a constant."""
    node = _origin(port)
    is_scalar = node.get_type_name() == "Constant" and node.get_data().size == 1
    return node.get_data().item() if is_scalar else None


def _origin(port: Any) -> Any:
    node = port.get_node()
    while node.get_type_name() in _KEEPS_A_SCALAR:
        node = node.input_value(0).get_node()
    return node


def _trips(loop: Any, evaluate: Evaluate) -> int:
    """Count the trips of a loop that its body can't end early. Return -1 for any other."""
    body, ends_at = loop.get_function(), loop.get_special_body_ports()[1]
    again = body.get_results()[ends_at].input_value(0)
    if not (constant(again) or _is_passed_through(loop, _origin(again), ends_at, evaluate)):
        return -1
    starts, count = evaluate(loop.input_value(1)), evaluate(loop.input_value(0))
    if starts is None or count is None:
        return -1
    return int(count) if starts else 0


def _is_passed_through(loop: Any, origin: Any, ends_at: int, evaluate: Evaluate) -> bool:
    """Say whether the body's condition is one of its inputs, which is true and never changes."""
    parameters = loop.get_function().get_parameters()
    return any(
        parameters[given.body_parameter_index].get_name() == origin.get_name()
        and getattr(given, "body_value_index", ends_at) == ends_at
        and evaluate(loop.input_value(given.input_index))
        for given in loop.get_input_descriptions()
    )
