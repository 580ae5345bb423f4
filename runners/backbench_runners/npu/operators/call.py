"""What an integer operator is, and what it is given."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

import numpy as np

from backbench_runners.npu.graph import FoldedGraph
from backbench_runners.npu.kernels import numbers
from backbench_runners.npu.kernels.numbers import FLOAT, Array, Format, Tensor
from backbench_runners.npu.nodes import Node

_T = TypeVar("_T")


@dataclass(kw_only=True)
class Call:
    """One node, about to run on one sample."""

    graph: FoldedGraph
    node: Node
    values: Mapping[str, Any]
    bits: dict[int, int]
    """The width of each operand, by its index among the inputs."""
    formats: dict[int, Format]
    """The calibrated operands' formats. The others are constants, or follow from shapes."""
    to: Format
    peak: float
    """The output's largest calibrated magnitude."""
    correction: Array | None = None
    accumulator_limit: int | None = None
    used: dict[int, Format] = field(default_factory=dict)
    """The formats that the operands really had."""
    accumulator_bits: int | None = None

    def operand(self, index: int) -> Tensor:
        if index not in self.formats:
            return self.constant(index)
        value, wanted = self.values[self.node.inputs[index]], self.formats[index]
        tensor = value if isinstance(value, Tensor) else Tensor(value, FLOAT)
        fits = tensor.format is not FLOAT and tensor.format.bits == wanted.bits
        if not fits or wanted.axis is not None:
            tensor = numbers.convert(tensor, wanted)
        self.used[index] = tensor.format
        return tensor

    def constant(
        self, index: int, source: Callable[[], Array] | None = None, axis: int | None = None
    ) -> Tensor:
        """Quantize an operand that no data reaches, or what `source` gives in its place."""

        def build() -> Tensor:
            values = source() if source else self.plain(index)
            return numbers.quantize_constant(np.asarray(values), self.bits[index], axis)

        tensor = self.keep(index, None, build) if self.is_constant(index) else build()
        self.used[index] = tensor.format
        return tensor

    def is_constant(self, index: int) -> bool:
        return self.graph.is_constant(self.node.input(index))

    def plain(self, index: int, default: Any = None) -> Any:
        """Return an input unquantized, as a shape, an index or a bias is needed."""
        name = self.node.input(index)
        return self.graph.value(name, self.values) if name else default

    def keep(self, purpose: object, depends_on: object, build: Callable[[], _T]) -> _T:
        prepared, slot = self.graph.prepared, (self.node, purpose, *self.bits.values())
        if slot not in prepared or prepared[slot][0] != depends_on:
            prepared[slot] = depends_on, build()
        return cast(_T, prepared[slot][1])

    def on_cpu(self, first: Array, others: Mapping[str, Array] | None = None) -> list[Array]:
        """Run the node as ONNX defines it, with another first input."""
        values = {name: self.graph.value(name, self.values) for name in self.node.reads}
        values |= {**(others or {}), self.node.inputs[0]: first}
        return self.graph.cpu.run(self.node, values)

    def accumulated(self, sums: Array) -> Array:
        """Note the bits that some sums need, and saturate them if the device does."""
        peak = max(int(sums.max(initial=0)), -int(sums.min(initial=0)) - 1)
        self.accumulator_bits = peak.bit_length() + 1
        limit = 2 ** ((self.accumulator_limit or 64) - 1)
        return np.asarray(sums.clip(-limit, limit - 1))


def rest_known(first: int) -> Callable[[FoldedGraph, Node], bool]:
    """Make a check that no data reaches a node's inputs from this index on."""
    return lambda graph, node: graph.data.isdisjoint(node.inputs[first:])


@dataclass(frozen=True)
class Operator:
    run: Callable[[Call], Tensor | list[Tensor]]
    operands: slice = field(default_factory=lambda: slice(1))
    """The inputs that are quantized."""
    max_bits: int = 16
    takes: Callable[[FoldedGraph, Node], bool] = lambda graph, node: True
    """Whether this form of the node has an integer kernel."""
    moves: bool = False
    """Whether it only picks or rearranges values, which keep their format."""
