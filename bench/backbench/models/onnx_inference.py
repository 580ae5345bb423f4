"""Infers the shapes in an ONNX graph and counts its work, through loops, branches and functions.

ONNX's whole-model inference gives up on the shape arithmetic that exporters emit, so this goes
node by node and evaluates the small constant tensors on the way.
"""

import contextlib
import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, TensorProto, TypeProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from backbench.models import weights
from backbench.models.onnx_work import UNKNOWN, Work, plain_work, work_of_unknown_runs
from backbench_runners.protocol import Shapes

Shape = tuple[int, ...]

_SHAPE_ARITHMETIC = {
    *("Abs", "Add", "And", "Cast", "CastLike", "Ceil", "Clip", "Concat", "Constant"),
    *("ConstantOfShape", "Div", "Equal", "Expand", "Floor", "Gather", "Greater", "Identity"),
    *("Less", "Max", "Min", "Mod", "Mul", "Neg", "Not", "Or", "Pow", "Range", "Reciprocal"),
    *("ReduceMax", "ReduceMin", "ReduceProd", "ReduceSum", "Reshape", "Round", "ScatterND"),
    *("Slice", "Split", "Sqrt", "Squeeze", "Sub", "Tile", "Transpose", "Unsqueeze", "Where"),
    *("GreaterOrEqual", "LessOrEqual"),
}
_MOST_NESTED_NODES = 50_000  # functions that call functions can expand without bound
_MOST_STEPPED_NODES = 2_000  # for the loops that must be followed trip by trip
_MOST_DEPTH = 32


class Known(NamedTuple):
    """What is known of a tensor before any data arrives."""

    type: TypeProto | None = None
    value: TensorProto | None = None

    @staticmethod
    def of(value: Any) -> "Known":
        tensor = numpy_helper.from_array(np.asarray(value))
        return Known(helper.make_tensor_type_proto(tensor.data_type, tensor.dims), tensor)

    @property
    def scalar(self) -> Any:
        if self.value is None or math.prod(self.value.dims) != 1:
            return None
        return numpy_helper.to_array(self.value).item()

    @property
    def shape(self) -> Shape | None:
        return None if self.type is None else static_shape(self.type)

    def with_shape(self, shape: Sequence[int] | None) -> "Known":
        element = self.type.tensor_type.elem_type if self.type else 0
        return Known(helper.make_tensor_type_proto(element, shape) if element else self.type)


_NOTHING = Known()


def static_shape(kind: TypeProto) -> Shape | None:
    tensor = kind.tensor_type
    if tensor.HasField("shape") and all(dim.HasField("dim_value") for dim in tensor.shape.dim):
        return tuple(dim.dim_value for dim in tensor.shape.dim)
    return None


def infer(model: onnx.ModelProto, inputs: Shapes) -> tuple[dict[str, TypeProto], list[Work]]:
    """Give each tensor's type and each node's work, as far as the inputs' shapes tell them."""
    functions = {(f.domain, f.name, f.overload): f for f in model.functions}
    scope = _Scope(_Shared(model.ir_version, functions), list(model.opset_import), {})
    scope.add_weights(model.graph)
    for value in model.graph.input:
        if value.name in inputs:
            scope.known[value.name] = Known(value.type).with_shape(inputs[value.name])
    work = list(map(scope.visit, model.graph.node))
    return {name: kind for name, (kind, _) in scope.known.items() if kind is not None}, work


@dataclass
class _Shared:
    ir_version: int
    functions: Mapping[tuple[str, str, str], onnx.FunctionProto]
    nested_nodes: int = 0
    stepped_nodes: int = 0


@dataclass(frozen=True)
class _Scope:
    """The tensors that the nodes of one graph can read."""

    shared: _Shared
    opsets: list[onnx.OperatorSetIdProto]
    known: dict[str, Known]
    depth: int = 0

    def __getitem__(self, name: str) -> Known:
        return self.known.get(name, _NOTHING)

    @functools.cached_property
    def _versions(self) -> dict[str, int]:
        return {opset.domain: opset.version for opset in self.opsets}

    def add_weights(self, graph: GraphProto) -> None:
        for tensor in graph.initializer:
            kind = helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
            self.known[tensor.name] = Known(kind, None if weights.is_external(tensor) else tensor)

    def visit(self, node: NodeProto) -> Work:
        """Infer a node's outputs, and return its work."""
        function = self.shared.functions.get((node.domain, node.op_type, node.overload))
        # What onnx can't infer or evaluate, for whatever reason, stays unknown.
        with contextlib.suppress(Exception):
            self._infer(node)
        if not (function or weights.bodies(node)):
            return plain_work(node, lambda name: self[name].shape)
        with contextlib.suppress(LookupError, ValueError):
            outputs, work = self._call(node, function) if function else self._control(node)
            for name, found in zip(node.output, outputs, strict=False):
                if found.shape is not None or name not in self.known:
                    self.known[name] = found
            return work
        return UNKNOWN if function else work_of_unknown_runs(node)

    def _infer(self, node: NodeProto) -> None:
        names = [name for name in node.input if name]
        values = {name: value for name in names if (value := self[name].value) is not None}
        types = onnx.shape_inference.infer_node_outputs(
            onnx.defs.get_schema(node.op_type, self._versions[node.domain], node.domain),
            node,
            {name: kind for name in names if (kind := self[name].type) is not None},
            values,
            opset_imports=self.opsets,
            ir_version=self.shared.ir_version,
        )
        self.known.update({name: Known(kind) for name, kind in types.items() if name})
        is_computable = node.op_type in _SHAPE_ARITHMETIC and all(name in values for name in names)
        if not is_computable and node.op_type not in ("Shape", "Size"):
            return
        shapes = [self[name].shape for name in node.output]
        if any(shape is None or math.prod(shape) > weights.SMALL_ELEMENTS for shape in shapes):
            return
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            if not weights.is_external(stored := node.attribute[0].t):
                self.known[node.output[0]] = self[node.output[0]]._replace(value=stored)
            return
        if node.op_type in ("Shape", "Size") and (shape := self[names[0]].shape):
            feeds = {names[0]: np.broadcast_to(np.float32(0), shape)}
        elif is_computable:
            feeds = {name: numpy_helper.to_array(values[name]) for name in names}
        else:
            return
        for name, result in zip(node.output, _evaluate(node, feeds, self._versions), strict=True):
            self.known[name] = self[name]._replace(value=Known.of(result).value)

    def _visit_nested(self, nodes: Sequence[NodeProto]) -> Work:
        self.shared.nested_nodes += len(nodes) + 1
        if self.shared.nested_nodes > _MOST_NESTED_NODES or self.depth > _MOST_DEPTH:
            raise LookupError("there is too much to follow")
        return Work.sum(map(self.visit, nodes))

    def _enter(self, body: GraphProto, inputs: Iterable[Known]) -> tuple[list[Known], Work]:
        """Go through a body once. Return its outputs and its work."""
        inner = replace(self, known=dict(self.known), depth=self.depth + 1)
        inner.add_weights(body)
        inner.known.update(zip((value.name for value in body.input), inputs, strict=False))
        work = inner._visit_nested(body.node)
        return [inner[value.name] for value in body.output], work

    def _call(self, node: NodeProto, function: onnx.FunctionProto) -> tuple[list[Known], Work]:
        given = dict(zip(function.input, map(self.__getitem__, node.input), strict=False))
        inner = _Scope(self.shared, list(function.opset_import), given, self.depth + 1)
        work = inner._visit_nested(_instantiated(function, node))
        return [inner[name] for name in function.output], work

    def _control(self, node: NodeProto) -> tuple[list[Known], Work]:
        attributes = {a.name: helper.get_attribute_value(a) for a in node.attribute}
        follow = {"If": self._branch, "Loop": self._loop, "Scan": self._scan}[node.op_type]
        return follow(node, attributes)

    def _branch(self, node: NodeProto, attributes: dict[str, Any]) -> tuple[list[Known], Work]:
        if (is_true := self[node.input[0]].scalar) is not None:
            return self._enter(attributes["then_branch" if is_true else "else_branch"], [])
        first, first_work = self._enter(attributes["then_branch"], [])
        second, second_work = self._enter(attributes["else_branch"], [])
        return _common(first, second), first_work.either(second_work)

    def _loop(self, node: NodeProto, attributes: dict[str, Any]) -> tuple[list[Known], Work]:
        body, (count, condition, *names) = attributes["body"], node.input
        limit = self[count].scalar if count else math.inf
        goes_on = self[condition].scalar if condition else True
        first, carried = [self[name] for name in names], len(names)
        index, true = Known.of(np.int64(0)), Known.of(True)
        # One pass stands for all, if it keeps the shapes and needs no value that may change.
        state = [Known(each.type) for each in first]
        (again, *results), work = self._enter(body, [Known(index.type), true, *state])
        kept = _common(state, results[:carried])
        is_steady = [each.shape for each in kept] == [each.shape for each in state]
        if is_steady and goes_on and again.scalar and limit not in (None, math.inf):
            trips = max(int(limit), 0)
            if work.macs is not None:
                stacked = (_stacked(each, trips, 0) for each in results[carried:])
                return [*kept, *stacked], work.times(trips)
        if work.macs != 0 and limit is not None and goes_on is not None:
            with contextlib.suppress(LookupError):
                return self._step_through(body, first, limit if goes_on else 0)
        unsized = [each.with_shape(None) for each in results]
        outputs = [*kept, *unsized[carried:]] if is_steady else unsized
        return outputs, work.times(None) if is_steady else work_of_unknown_runs(node)

    def _step_through(
        self, body: GraphProto, state: list[Known], limit: float
    ) -> tuple[list[Known], Work]:
        """Follow a loop whose shapes grow, or which a counter of its own ends."""
        trips: list[Work] = []
        results: list[Known] = []
        goes_on, carried = True, len(state)
        while goes_on and len(trips) < limit:
            before = self.shared.nested_nodes
            given = [Known.of(np.int64(len(trips))), Known.of(True), *state]
            (again, *results), work = self._enter(body, given)
            self.shared.stepped_nodes += self.shared.nested_nodes - before
            goes_on, state = again.scalar, results[:carried]
            if None in (goes_on, work.macs) or self.shared.stepped_nodes > _MOST_STEPPED_NODES:
                raise LookupError("the loop's work is unknown")
            trips.append(work)
        stacked = (_stacked(each, len(trips), 0) for each in results[carried:])
        return [*state, *stacked], Work.sum(trips)

    def _scan(self, node: NodeProto, attributes: dict[str, Any]) -> tuple[list[Known], Work]:
        carried = len(node.input) - attributes["num_scan_inputs"]
        state = [Known(self[name].type) for name in node.input[:carried]]
        axes, slices, trips = attributes.get("scan_input_axes"), [], 0
        if len(attributes["body"].input) != len(node.input):
            raise LookupError("opset 8 has the sequences' lengths first, and a batch axis")
        for at, name in enumerate(node.input[carried:]):
            shape = list(self[name].shape or ())
            trips = shape.pop(axes[at] if axes else 0)
            slices.append(self[name].with_shape(shape))
        results, work = self._enter(attributes["body"], [*state, *slices])
        axes = attributes.get("scan_output_axes") or [0] * len(results)
        pairs = zip(results[carried:], axes, strict=False)
        return [*state, *(_stacked(each, trips, axis) for each, axis in pairs)], work.times(trips)


def _evaluate(node: NodeProto, feeds: dict[str, Any], opsets: dict[str, int]) -> Any:
    # As a graph, because the evaluator takes a bare node to be of the newest opset.
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output]
    evaluator = ReferenceEvaluator(helper.make_graph([node], "node", [], outputs), opsets)
    with np.errstate(all="ignore"):
        return evaluator.run(None, feeds)


def _common(first: Sequence[Known], second: Sequence[Known]) -> list[Known]:
    """Keep what is known of tensors that may be the first ones or the second."""
    pairs = zip(first, second, strict=True)
    return [a.with_shape(a.shape if a.shape == b.shape else None) for a, b in pairs]


def _stacked(each: Known, trips: int, axis: int) -> Known:
    if (shape := each.shape) is None:
        return each.with_shape(None)
    axis %= len(shape) + 1
    return each.with_shape([*shape[:axis], trips, *shape[axis:]])


def _instantiated(function: onnx.FunctionProto, call: NodeProto) -> list[NodeProto]:
    """Copy a function's nodes, with the call's attributes and without the inputs that it omits."""
    given = {a.name: a for a in (*function.attribute_proto, *call.attribute)}
    passed = {own for own, name in zip(function.input, call.input, strict=False) if name}
    omitted, copy = set(function.input) - passed, GraphProto(node=function.node)
    for node in list(weights.nodes(copy)):
        node.input[:] = ["" if name in omitted else name for name in node.input]
        for at, attribute in reversed(list(enumerate(node.attribute))):
            if attribute.ref_attr_name in given:
                name = attribute.name
                attribute.CopyFrom(given[attribute.ref_attr_name])
                attribute.name = name
            elif attribute.ref_attr_name:
                del node.attribute[at]
    return list(copy.node)
