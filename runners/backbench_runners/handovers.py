"""Says what a stage is given, and calls its runner on inputs that change from call to call."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from backbench_runners.compiling import as_type
from backbench_runners.protocol import (
    BufferedCall,
    LoadSpec,
    Runner,
    StatefulCall,
    Tensors,
    UnsupportedError,
)


@dataclass(frozen=True, kw_only=True)
class Feed:
    """An input that takes a stage's output."""

    input: str
    stage: str
    output: str
    dtype: str
    axes: list[Any] | None
    """The input's sizes, with a name for each dynamic axis. None if even its rank is open."""

    def refusal(self, taker: str, found: str, expected: str) -> str:
        """Word a mismatch, the same at load time and in the first run."""
        given = f"{self.stage}.{self.output}"
        problem = f"input {self.input!r} is fed {given!r}, which {found}"
        return f"stage {taker!r}: {problem}; expected {expected}"

    def mismatch(
        self,
        taker: str,
        dtype: str | None,
        shape: Sequence[int | None] | None,
        first_shape: Sequence[int | None] | None = None,
    ) -> str | None:
        """Say why the input can't take a tensor. None stands for what is not known of it.

        An input that its own stage feeds must keep the shape of its first value.
        """
        if dtype is not None and dtype != self.dtype:
            return self.refusal(taker, f"is {dtype}", self.dtype)
        for wanted, why in (self.axes, ""), (first_shape, ", as in the first repeat"):
            if shape is not None and wanted is not None and not _can_be(shape, wanted):
                return self.refusal(taker, f"has shape {shown(shape)}", shown(wanted) + why)
        return None


def _can_be(shape: Sequence[int | None], axes: Sequence[object]) -> bool:
    return len(shape) == len(axes) and all(
        size is None or not isinstance(axis, int) or size == axis
        for size, axis in zip(shape, axes, strict=True)
    )


def shown(axes: Sequence[object]) -> str:
    return f"[{', '.join('?' if axis is None else str(axis) for axis in axes)}]"


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """An input that is filled with another number in each repeat."""

    input: str
    values: list[float]
    dtype: str
    axes: list[Any]
    """Each is a size, or `[input, axis]` for the size that another of the stage's inputs has."""

    def shape(self, others: Mapping[str, Sequence[Any]]) -> list[Any]:
        return [axis if isinstance(axis, int) else others[axis[0]][axis[1]] for axis in self.axes]


@dataclass(frozen=True, kw_only=True)
class StageWiring:
    name: str
    repeat: int = 1
    given: dict[str, str] = field(default_factory=dict)
    """The pipeline's name for each input whose first or only value is in the sample."""
    fed: list[Feed] = field(default_factory=list)
    """The inputs whose first or only value comes from an earlier stage."""
    fed_back: list[Feed] = field(default_factory=list)
    """The inputs that take the stage's own outputs from the second repeat on."""
    schedules: list[Schedule] = field(default_factory=list)
    axes: dict[str, list[Any]] = field(default_factory=dict)
    """The declared axes of each input that has a rank."""

    def disagreement(self, shapes: Mapping[str, Sequence[int | None]]) -> str | None:
        """Say so if a fed input gives a dimension another size than a second input does."""
        fed = {feed.input: feed for feed in self.fed}
        seen: dict[str, tuple[int, str]] = {}
        for name in sorted(shapes, key=fed.__contains__):
            for axis, size in zip(self.axes.get(name, ()), shapes[name], strict=False):
                if isinstance(axis, int) or size is None:
                    continue
                known, other = seen.setdefault(axis, (size, name))
                if known != size and name in fed:
                    expected = f"{shown(self.axes[name])} with {axis}={known}, as in {other!r}"
                    found = f"has shape {shown(shapes[name])}"
                    return fed[name].refusal(self.name, found, expected)
        return None


class StageCall:
    """One stage's call. It is bound once, and later values are copied into its buffers.

    It is bound anew when a shape changes, and every time if its runner offers no buffers.
    """

    def __init__(
        self, name: str, runner: Runner, spec: LoadSpec, inputs: Tensors, is_concurrent: bool
    ) -> None:
        self._name, self._runner, self._is_concurrent = name, runner, is_concurrent
        self._types = spec.input_types
        self._bind(inputs)

    @property
    def has_state(self) -> bool:
        return isinstance(self.bound.call, StatefulCall)

    def reset(self) -> None:
        if isinstance(call := self.bound.call, StatefulCall):
            call.reset()

    def write(self, changed: Tensors, keeps_state: bool) -> None:
        """Give some inputs new values. With `keeps_state`, the stage is amid its repeats."""
        buffers = self.bound.inputs
        if self._has_buffers and all(v.shape == buffers[n].shape for n, v in changed.items()):
            if len(changed) > 1:  # a runtime may return an input's own memory as an output
                changed = {name: self._apart(values, changed) for name, values in changed.items()}
            for name, values in changed.items():
                buffer = buffers[name]
                is_alike = values.dtype == buffer.dtype
                np.copyto(buffer, values if is_alike else as_type(name, values, buffer.dtype))
            return
        if keeps_state and self.has_state:
            problem = "its runtime can't keep a model's state while its inputs change"
            raise UnsupportedError(f"stage {self._name!r}: {problem}")
        self._bind(buffers | changed)
        self.reset()

    def _apart(self, values: Any, written: Tensors) -> Any:
        buffers = self.bound.inputs
        is_shared = any(np.may_share_memory(values, buffers[name]) for name in written)
        return values.copy() if is_shared else values

    def _bind(self, inputs: Tensors) -> None:
        # These are copies, since a runner may bind the arrays themselves, and they are written to.
        own = {
            name: np.array(as_type(name, values, self._types.get(name, values.dtype)), order="C")
            for name, values in inputs.items()
        }
        runner = self._runner
        buffered = runner.bind_buffers(own, self._is_concurrent)
        if not buffered and self._is_concurrent:
            problem = "its backend can't have several pipelines in flight"
            raise UnsupportedError(f"stage {self._name!r}: {problem}")
        self._has_buffers = bool(buffered)
        self.bound: BufferedCall = buffered or BufferedCall(runner.bind(own), own, runner.outputs)
        call = self.bound.call
        self.run = call.run if isinstance(call, StatefulCall) else call
