"""Plans how each of a graph's nodes runs under a spec, and runs them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from backbench_runners.npu.graph import READS_SHAPE, FoldedGraph, Values
from backbench_runners.npu.kernels import numbers
from backbench_runners.npu.kernels.numbers import FLOAT, Format, Tensor
from backbench_runners.npu.nodes import Node
from backbench_runners.npu.operators import movement, pointwise, products, reductions
from backbench_runners.npu.operators.call import Call, Operator
from backbench_runners.npu.spec import BITS, DUAL, NodeTypes, ProgramSpec, is_float

Unit = Literal["integer", "float", "fallback", "exact"]
"""`float` is what the config asked for, `fallback` is float for want of an integer kernel, and
`exact` is arithmetic on shapes and indices."""
_OPERATORS = movement.OPERATORS | pointwise.OPERATORS | products.OPERATORS | reductions.OPERATORS
_FLOAT16_MAX = float(np.finfo(np.float16).max)


@dataclass(frozen=True)
class Step:
    node: Node
    unit: Unit
    types: dict[int, str]
    """The operands' types, by their index among the inputs."""
    operator: Operator | None = None

    @property
    def precision(self) -> str:
        """The word that a config would use for its operands' types."""
        kinds = list(self.types.values())
        if self.node.op in products.OPERATORS and kinds == ["int16", "int16"]:
            return DUAL
        return _widest(kinds or ["float32"])

    def type_of(self, name: str) -> str:
        """Return the type in which the node reads a float tensor."""
        own = [kind for index, kind in self.types.items() if self.node.inputs[index] == name]
        return _widest(own or ["float32"])


def _widest(kinds: list[str]) -> str:
    return max(kinds, key=list(BITS).index)


def _find_operator(graph: FoldedGraph, node: Node) -> Operator | None:
    """Return the integer operator that can run a node, or None if there is none."""
    operator = _OPERATORS.get(node.op)
    if node.op in ("Resize", "Upsample"):
        is_nearest = node.attribute("mode", "nearest") == "nearest"
        operator = movement.NEAREST if is_nearest else movement.INTERPOLATED
    extra = node.outputs[1:] if node.op != "Split" else ()  # such as a pooling's indices
    unread = not any(graph.readers[name] or name in graph.outputs for name in extra)
    if node.op == "MaxPool" and any(extra):
        return None
    return operator if operator and unread and operator.takes(graph, node) else None


def _plan_step(graph: FoldedGraph, node: Node, spec: ProgramSpec) -> Step:
    floats, asked = spec.ranges, spec.types[node.name]
    reads_floats = any(name in floats for name in node.reads) and node.outputs[0] in graph.data
    makes_floats = any(name in floats for name in node.outputs)
    if not reads_floats and (not makes_floats or node.op == "Cast"):
        return Step(node, "exact", {})
    operator = _find_operator(graph, node) if node.outputs[0] in floats else None
    every = range(len(node.inputs))
    indices = (
        every[operator.operands] if operator else [i for i in every if node.inputs[i] in floats]
    )
    types = {index: _operand_type(graph, node, asked, index) for index in indices}
    if is_float(kind := _widest(list(types.values()) or ["int8"])):
        return Step(node, "float", dict.fromkeys(types, kind), operator)
    if operator and BITS[kind] <= operator.max_bits:
        return Step(node, "integer", types, operator)
    return Step(node, "fallback", dict.fromkeys(types, "float32"))


def _operand_type(graph: FoldedGraph, node: Node, asked: NodeTypes, index: int) -> str:
    if index < len(asked.inputs) and (own := asked.inputs[index]):
        return own
    is_weight = node.op in products.OPERATORS and index == products.weight_index(graph, node)
    if asked.qtype == "int16" and is_weight:
        return "int8"
    return "int16" if asked.qtype == DUAL else asked.qtype


def channel_axis(graph: FoldedGraph, name: str) -> int | None:
    """Find the axis along which a tensor may have scales that all its readers can absorb."""
    axes = {products.input_channel_axis(graph, node, name) for node in graph.readers[name]}
    producer = graph.producers.get(name)
    operator = _find_operator(graph, producer) if producer else None
    # What was only moved is already on its source's grid, and gains nothing from a finer one.
    return axes.pop() if len(axes) == 1 and not (operator and operator.moves) else None


@dataclass(frozen=True)
class Outcome:
    values: Values
    formats: dict[int, Format] = field(default_factory=dict)
    """The formats that the operands had."""
    accumulator_bits: int | None = None


class Program:
    def __init__(self, graph: FoldedGraph, spec: ProgramSpec) -> None:
        self.graph, self.spec = graph, spec
        self.steps = {node: _plan_step(graph, node, spec) for node in graph.nodes}
        self._formats: dict[tuple[str, str, bool], Format] = {}
        self._corrections = {name: np.array(shift) for name, shift in spec.corrections.items()}
        self.stored = {name: self._stored_type(name) for name in spec.ranges}
        """The type in which each float tensor is written."""
        self.channel_axes = {
            name: axis
            for name, own in spec.ranges.items()
            if own.channels and not is_float(self.stored[name])
            if (axis := channel_axis(graph, name)) is not None
        }

    def run(self, inputs: Values) -> Values:
        values = dict(inputs)
        for node, step in self.steps.items():
            values |= self.run_step(step, values).values
            for name in self.graph.expiring[node]:
                values.pop(name, None)
        return {name: self._output(name, values) for name in self.graph.outputs}

    def run_step(self, step: Step, values: Mapping[str, Any], unrounded: bool = False) -> Outcome:
        """Run one node. With `unrounded`, the result is in float, straight from the accumulator."""
        try:
            if step.unit == "integer":
                return self._run_integer(step, values, unrounded)
            return Outcome(self._run_float(step, values))
        except MemoryError:
            raise
        except Exception as error:
            raise ValueError(f"node {step.node.name!r} ({step.node.op}): {error}") from error

    def format(self, name: str, kind: str, per_channel: bool = False) -> Format:
        if is_float(kind):
            return FLOAT
        if (key := (name, kind, per_channel)) not in self._formats:
            own, axis = self.spec.ranges[name], self.channel_axes.get(name)
            axis = axis if per_channel else None
            low, high = own.channels if own.channels and axis is not None else (own.low, own.high)
            if own.asymmetric and kind == "int8":
                self._formats[key] = numbers.asymmetric(8, low, high, axis)
            else:
                peak = np.maximum(np.negative(low), high)
                self._formats[key] = numbers.symmetric(BITS[kind], peak, axis)
        return self._formats[key]

    def as_float(self, name: str, value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        values = numbers.convert(value, FLOAT).values
        return values.astype(self.spec.ranges[name].dtype, copy=False)

    def _stored_type(self, name: str) -> str:
        """Return the type that the config gives a tensor, or else the widest that it is read in."""
        producer = self.graph.producers.get(name)
        if producer and (own := self.spec.types[producer.name].output):
            return own
        wanted = [self.steps[node].type_of(name) for node in self.graph.readers[name]]
        if name in self.graph.outputs:
            wanted.append(self.spec.output_type)
        return _widest(wanted or ["float32"])

    def _run_integer(self, step: Step, values: Mapping[str, Any], unrounded: bool) -> Outcome:
        node, ranges, first = step.node, self.spec.ranges, step.node.outputs[0]
        assert step.operator
        asked = None if unrounded else self.spec.types[node.name].output
        kind = "float32" if unrounded else self.stored[first]
        # Scales per channel are applied by the reader, to a result that is still 32 bits wide.
        if first in self.channel_axes and not unrounded and not asked:
            kind = "int32"
        call = Call(
            graph=self.graph,
            node=node,
            values=values,
            bits={index: BITS[own] for index, own in step.types.items()},
            formats={
                index: self.format(node.inputs[index], own, per_channel=True)
                for index, own in step.types.items()
                if node.inputs[index] in ranges
            },
            to=self.format(first, kind),
            peak=max(-ranges[first].low, ranges[first].high),
            correction=self._corrections.get(node.name),
            accumulator_limit=self.spec.accumulator_bits,
        )
        result = step.operator.run(call)
        tensors = result if isinstance(result, list) else [result]
        results: Values = dict(zip(node.outputs, tensors, strict=False))
        for name, tensor in results.items():
            if asked:
                results[name] = self._written(name, tensor, asked)
            elif tensor.format is FLOAT or (call.to is FLOAT and not step.operator.moves):
                results[name] = self.as_float(name, tensor)
        return Outcome(results, call.used, call.accumulator_bits)

    def _run_float(self, step: Step, values: Mapping[str, Any]) -> Values:
        node = step.node
        if node.op in READS_SHAPE:
            source = values[node.inputs[0]]
            shape = (source.values if isinstance(source, Tensor) else source).shape
            sizes = np.array(shape[node.attribute("start") : node.attribute("end")], np.int64)
            return {node.outputs[0]: sizes if node.op == "Shape" else np.asarray(sizes.prod())}
        feeds = {name: self.as_float(name, self.graph.value(name, values)) for name in node.reads}
        halves = step.precision == "float16"
        for name in {node.inputs[index] for index in step.types} if halves else ():
            feeds[name] = _through_float16(feeds[name])
        results = self.graph.cpu.run(node, feeds)
        named = dict(zip(filter(None, node.outputs), results, strict=True))
        if kind := self.spec.types[node.name].output or ("float16" if halves else None):
            for name in named.keys() & self.stored.keys():
                named[name] = self._written(name, named[name], kind)
        return named

    def _written(self, name: str, value: Any, kind: str) -> Any:
        if is_float(kind):
            value = self.as_float(name, value)
            return _through_float16(value) if kind == "float16" else value
        tensor = value if isinstance(value, Tensor) else Tensor(value, FLOAT)
        if tensor.format is not FLOAT and tensor.format.bits == BITS[kind]:
            return tensor
        return numbers.convert(tensor, self.format(name, kind))

    def _output(self, name: str, values: Values) -> Any:
        value = self.graph.value(name, values)
        if name not in self.stored:
            return value
        return self.as_float(name, self._written(name, value, self.spec.output_type))


def _through_float16(values: Any) -> Any:
    """Round to float16 and back. Large values saturate, as they do in the integer types."""
    rounded = values.clip(-_FLOAT16_MAX, _FLOAT16_MAX).astype(np.float16)
    return np.asarray(rounded, values.dtype)
