"""Unrolls the loops and branches that constants decide, as an NPU's compiler does."""

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

MOST_NODES = 2000
"""A loop that would unroll to more nodes stays a loop."""
Named = tuple[str, NodeProto]
Read = Callable[[TensorProto], Any]
_Names = dict[str, str]
"""The names that a body's tensors have in the unrolled graph."""

_ON_SCALARS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("Identity", "Reshape", "Squeeze", "Unsqueeze"), lambda value, *_: value),
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Equal": operator.eq,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "Not": operator.not_,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
    "And": operator.and_,
    "Or": operator.or_,
}
_EXACT_CASTS = {TensorProto.BOOL: bool, TensorProto.INT32: int, TensorProto.INT64: int}


class _UndecidedError(Exception):
    """The data decides on a loop or a branch, or there is too much of it."""


def unroll(model: onnx.ModelProto, nodes: list[Named], read: Read) -> list[Named]:
    """Replace each such node by its body's nodes, which are named `LOOP/TRIP/NODE` or `IF/NODE`."""
    opset = max((o.version for o in model.opset_import if o.domain in ("", "ai.onnx")), default=1)
    unroller = _Unroller(opset, read)
    for tensor in model.graph.initializer:
        unroller.note(tensor.name, tensor)
    for name, proto in nodes:
        unroller.add(name, proto, name)
    return list(unroller.nodes.items())


class _Unroller:
    def __init__(self, opset: int, read: Read) -> None:
        self.nodes: dict[str, NodeProto] = {}
        self._opset, self._read = opset, read
        self._scalars: dict[str, Any] = {}
        """The integers and flags whose values are known."""
        self._limit = math.inf

    def note(self, name: str, tensor: TensorProto) -> None:
        if math.prod(tensor.dims) == 1 and tensor.data_type in _EXACT_CASTS:
            self._scalars[name] = self._read(tensor).item()

    def add(self, name: str, node: NodeProto, home: str) -> None:
        """Add a node, unrolled if it can be. `home` is its name without the numbers of trips."""
        if len(self.nodes) > self._limit:
            raise _UndecidedError
        if node.op_type in ("If", "Loop") and node.domain in ("", "ai.onnx"):
            count, limit = len(self.nodes), self._limit
            self._limit = min(limit, count + MOST_NODES)
            try:
                (self._branch if node.op_type == "If" else self._loop)(name, node, home)
                return
            except _UndecidedError:
                while len(self.nodes) > count:
                    self.nodes.popitem()
            finally:
                self._limit = limit
        while name in self.nodes:
            name += "_"
        self.nodes[name] = node
        self._evaluate(node)

    def _evaluate(self, node: NodeProto) -> None:
        attributes = {a.name: a for a in node.attribute}
        values = [self._scalars.get(name) for name in node.input]
        if node.op_type == "Constant" and "value" in attributes:
            self.note(node.output[0], attributes["value"].t)
        elif node.op_type == "Constant" and "value_int" in attributes:
            self._scalars[node.output[0]] = attributes["value_int"].i
        elif not values or None in values:
            return
        elif node.op_type == "Cast" and (cast := _EXACT_CASTS.get(attributes["to"].i)):  # type: ignore[call-overload]
            self._scalars[node.output[0]] = cast(values[0])
        elif node.op_type in _ON_SCALARS:
            self._scalars[node.output[0]] = _ON_SCALARS[node.op_type](*values)

    def _scalar(self, name: str) -> Any:
        if name not in self._scalars:
            raise _UndecidedError
        return self._scalars[name]

    def _branch(self, name: str, node: NodeProto, home: str) -> None:
        side = "then_branch" if self._scalar(node.input[0]) else "else_branch"
        self._copy(name, self._inline(_body(node, side), [], name, home), node.output)

    def _loop(self, name: str, node: NodeProto, home: str) -> None:
        body, (count, condition, *state) = _body(node, "body"), node.input
        limit = self._scalar(count) if count else math.inf
        goes_on = self._scalar(condition) if condition else True
        true = self._constant(f"{home}/true", numpy_helper.from_array(np.array(True)))
        scanned: list[list[str]] = []
        while goes_on and len(scanned) < limit:
            stem = f"{name}/{len(scanned)}"
            index = numpy_helper.from_array(np.array(len(scanned), np.int64))
            given = [self._constant(f"{stem}/trip", index), true, *state]
            again, *results = self._inline(body, given, stem, home)
            goes_on, state = self._scalar(again), results[: len(state)]
            scanned.append(results[len(state) :])
        if not scanned:
            raise _UndecidedError
        self._copy(name, state, node.output)
        for parts, result in zip(
            zip(*scanned, strict=True), node.output[len(state) :], strict=False
        ):
            if result:
                self._stack(f"{name}/{result}", parts, result)

    def _inline(self, body: GraphProto, given: list[str], stem: str, home: str) -> list[str]:
        """Add a body's nodes once, and return its outputs. The trips share its constants."""
        names: _Names = dict(zip((value.name for value in body.input), given, strict=False))
        for tensor in body.initializer:
            names.setdefault(tensor.name, self._constant(f"{home}/{tensor.name}", tensor))
        for at, inner in enumerate(body.node):
            label = inner.name or f"{inner.op_type}_{at}"
            if inner.op_type == "Constant" and inner.attribute[0].name == "value":
                own = f"{home}/{inner.output[0]}"
                names[inner.output[0]] = self._constant(own, inner.attribute[0].t)
                continue
            names |= {output: f"{stem}/{output}" for output in inner.output if output}
            self.add(f"{stem}/{label}", _renamed(inner, names), f"{home}/{label}")
        return [names.get(value.name, value.name) for value in body.output]

    def _constant(self, name: str, tensor: TensorProto) -> str:
        if f"{name}/Constant" not in self.nodes:
            self._emit(f"{name}/Constant", "Constant", [], name, value=tensor)
        return name

    def _copy(self, name: str, sources: Sequence[str], results: Iterable[str]) -> None:
        for source, result in zip(sources, results, strict=False):
            if result:
                self._emit(f"{name}/{result}", "Identity", [source], result)

    def _stack(self, name: str, parts: Sequence[str], result: str) -> None:
        zero = numpy_helper.from_array(np.zeros(1, np.int64))
        operands = [self._constant(f"{name}/axes", zero)] if self._opset >= 13 else []
        axes: dict[str, Any] = {} if operands else {"axes": [0]}
        rows = [f"{name}/{trip}/row" for trip in range(len(parts))]
        for part, row in zip(parts, rows, strict=True):
            self._emit(row, "Unsqueeze", [part, *operands], row, **axes)
        self._emit(name, "Concat", rows, result, axis=0)

    def _emit(self, name: str, op: str, inputs: list[str], output: str, **attributes: Any) -> None:
        self.add(name, helper.make_node(op, inputs, [output], **attributes), name)


def _body(node: NodeProto, name: str) -> GraphProto:
    for attribute in node.attribute:
        if attribute.name == name and not attribute.g.sparse_initializer:
            return attribute.g
    raise _UndecidedError


def _renamed(node: NodeProto, names: _Names) -> NodeProto:
    copy = NodeProto()
    copy.CopyFrom(node)
    copy.output[:] = [names.get(name, name) for name in node.output]
    _rename_reads(copy, names)
    return copy


def _rename_reads(node: NodeProto, names: _Names) -> None:
    node.input[:] = [names.get(name, name) for name in node.input]
    for body in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
        own = set(_defined_in(body))
        outer = {name: new for name, new in names.items() if name not in own}
        for inner in body.node:
            _rename_reads(inner, outer)
        for value in body.output:
            value.name = outer.get(value.name, value.name)


def _defined_in(body: GraphProto) -> Iterator[str]:
    yield from (value.name for value in body.input)
    yield from (tensor.name for tensor in body.initializer)
    yield from (name for node in body.node for name in node.output)
