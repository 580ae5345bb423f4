"""Runs a graph as its blueprint says."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from backbench_runners.npu.blueprint import BITS, Blueprint, is_float
from backbench_runners.npu.graph import READS_SHAPE, Graph, Values
from backbench_runners.npu.kernels import numbers
from backbench_runners.npu.kernels.numbers import FLOAT, Format, Tensor
from backbench_runners.npu.operators.call import Call, Prepared
from backbench_runners.npu.steps import Step, channel_axis, plan_step, widest

_FLOAT16_MAX = float(np.finfo(np.float16).max)


@dataclass(frozen=True)
class Outcome:
    values: Values
    formats: dict[int, Format] = field(default_factory=dict)
    """That the operands had."""
    accumulator_bits: int | None = None


class Program:
    def __init__(
        self, graph: Graph, blueprint: Blueprint, prepared: Prepared | None = None
    ) -> None:
        self.graph, self.blueprint = graph, blueprint
        self.steps = {node: plan_step(graph, node, blueprint) for node in graph.nodes}
        self._prepared = {} if prepared is None else prepared
        self._formats: dict[tuple[str, str, bool], Format] = {}
        self._corrections = {name: np.array(one) for name, one in blueprint.corrections.items()}
        self.stored = {name: self._stored_type(name) for name in blueprint.ranges}
        """The type in which each float tensor is written."""
        self.channel_axes = {
            name: axis
            for name, own in blueprint.ranges.items()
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
        """`unrounded` gives the result in float, straight from the accumulator."""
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
            own, axis = self.blueprint.ranges[name], self.channel_axes.get(name)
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
        return values.astype(self.blueprint.ranges[name].dtype, copy=False)

    def _stored_type(self, name: str) -> str:
        """What its maker is told to write, or else the widest type that anything reads it in."""
        maker = self.graph.makers.get(name)
        if maker and (own := self.blueprint.types[maker.name].output):
            return own
        wanted = [self.steps[node].type_of(name) for node in self.graph.readers[name]]
        wanted += [self.blueprint.output_type] * (name in self.graph.outputs)
        return widest(wanted or ["float32"])

    def _run_integer(self, step: Step, values: Mapping[str, Any], unrounded: bool) -> Outcome:
        node, ranges, first = step.node, self.blueprint.ranges, step.node.outputs[0]
        assert step.operator
        kind = "float32" if unrounded else self.stored[first]
        # Scales per channel are applied by the reader, to a result that is still 32 bits wide.
        if first in self.channel_axes and not unrounded and not self._is_told(step):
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
            prepared=self._prepared,
            correction=self._corrections.get(node.name),
            accumulator_limit=self.blueprint.accumulator_bits,
        )
        result = step.operator.run(call)
        tensors = result if isinstance(result, list) else [result]
        results: Values = dict(zip(node.outputs, tensors, strict=False))
        for name, tensor in results.items():
            if self._is_told(step) and not unrounded:
                results[name] = self._written(name, tensor, self.stored[name])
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
        for name in named.keys() & self.stored.keys():
            if self._is_told(step) or halves:
                kind = self.stored[name] if self._is_told(step) else "float16"
                named[name] = self._written(name, named[name], kind)
        return named

    def _is_told(self, step: Step) -> bool:
        return self.blueprint.types[step.node.name].output is not None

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
        return self.as_float(name, self._written(name, value, self.blueprint.output_type))


def _through_float16(values: Any) -> Any:
    """It saturates, as the integers do."""
    rounded = values.clip(-_FLOAT16_MAX, _FLOAT16_MAX).astype(np.float16)
    return np.asarray(rounded, values.dtype)
