"""A Core ML model and its ML program, whether they were read from text or from protobuf."""

import functools
import math
from dataclasses import dataclass, field
from typing import NamedTuple

from backbench.records.row import Record


class Value(NamedTuple):
    name: str
    dtype: str | None
    shape: tuple[int | None, ...] | None
    is_state: bool = False

    @property
    def static_shape(self) -> tuple[int, ...] | None:
        sizes = tuple(size for size in self.shape or () if size is not None)
        return sizes if sizes == self.shape else None

    @property
    def size(self) -> int:
        """Its number of elements, or 0 if that is not known."""
        return 0 if self.static_shape is None else math.prod(self.static_shape)


class Feature(Record):
    """An input or output of a model. Its numbers come from users' files, so they are validated."""

    value: Value
    ranges: list[tuple[int, int]] = []
    """Each axis's least and greatest size. The greatest is negative where there is no limit."""
    choices: list[list[int]] = []
    default: list[int] | None = None
    """The default among its flexible shapes."""
    is_optional: bool = False
    other_type: str | None = None
    """Its type, if it is neither an array nor an image."""


class Operation(NamedTuple):
    type: str
    results: list[Value]
    operands: dict[str, str]
    """The names that it reads, by parameter."""
    inline: list[Value]
    """The tensors that are written within it."""
    has_blocks: bool = False

    @property
    def is_constant(self) -> bool:
        return self.type.startswith("const")


@dataclass
class Program:
    functions: list[str]
    """The names of all its functions. The other fields describe the first."""
    opset: str | None
    inputs: list[Feature]
    outputs: list[str] = field(default_factory=list)
    operations: list[Operation] = field(default_factory=list)
    cut_off: bool = False

    @functools.cached_property
    def values(self) -> dict[str, Value]:
        results = (value for op in self.operations for value in op.results)
        inputs = (feature.value for feature in self.inputs)
        return {value.name: value for value in (*inputs, *results)}

    @functools.cached_property
    def producers(self) -> dict[str, Operation]:
        """The operations, by the name of their first result."""
        return {op.results[0].name: op for op in self.operations if op.results}

    def sources(self, op: Operation) -> dict[str, Operation]:
        """Find the operations whose results an operation reads, by parameter."""
        known = self.producers
        return {key: known[name] for key, name in op.operands.items() if name in known}


@dataclass(frozen=True, kw_only=True)
class CoreMlModel:
    inputs: list[Feature]
    outputs: list[Feature]
    program: Program | None
    """None for the older neural networks, and for pipelines."""
    function: str = "main"
    has_state: bool = False
    layer_counts: dict[str, int] = field(default_factory=dict)
    """The layers of a compiled neural network, by type."""
    onnx_tensors: dict[str, tuple[str, int]] = field(default_factory=dict)

    @classmethod
    def of(cls, program: Program) -> "CoreMlModel":
        """Describe a model of which only the program is known."""
        outputs = [program.values.get(name, Value(name, None, None)) for name in program.outputs]
        return cls(
            inputs=program.inputs,
            outputs=[Feature(value=value) for value in outputs],
            program=program,
            function=program.functions[0],
            has_state=any(feature.value.is_state for feature in program.inputs),
        )
