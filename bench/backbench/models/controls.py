"""Finds the float inputs that steer how much work a model does, and a neutral value for each.

A reader describes how its operators use their operands, as a `Flow`. An input's values are then
followed through plain arithmetic to a size, a selection or a branch. They are not followed through
a layer, such as a convolution, because what feeds a layer is data.
"""

import functools
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, Flag, auto
from typing import NamedTuple

import numpy as np

from backbench.records.inspection import Tensor
from backbench.tensors import Axis, Control, ModelInput

_MOST_SETTINGS = 16
"""How many values a vector of settings holds at most."""
_MOST_AXES = 2
"""An input with more axes than a batch of durations has, such as an image, is data."""
_THRESHOLD = 0.5


class Role(Enum):
    """What an operator does with one of its operands."""

    SIZE = auto()
    START = auto()
    """It is where a range or a slice begins."""
    SELECTION = auto()
    """It decides which elements are kept."""
    BRANCH = auto()
    DATA = auto()
    UNREAD = auto()
    """Its values don't reach the result as magnitudes. It is an axis or an index, for example."""
    COPY = auto()
    RESHAPE = auto()
    TERM = auto()
    """Its values reach the result by other plain arithmetic, or are moved there."""
    FACTOR = auto()
    DIVISOR = auto()
    SUBTRAHEND = auto()
    NEGATED = auto()
    ROUNDED = auto()
    SUMMED = auto()
    COMPARED = auto()


class _Path(Flag):
    """What has happened to an input's values on their way to a tensor."""

    SCALED = auto()
    SUBTRACTED = auto()
    NEVER_ZERO = auto()
    ROUNDED = auto()
    SUMMED = auto()
    COMPARED = auto()


_EFFECTS = {
    **dict.fromkeys((Role.COPY, Role.RESHAPE, Role.TERM, Role.SUBTRAHEND), _Path(0)),
    Role.FACTOR: _Path.SCALED,
    Role.DIVISOR: _Path.SCALED | _Path.NEVER_ZERO,
    Role.NEGATED: _Path.NEVER_ZERO,
    Role.ROUNDED: _Path.ROUNDED,
    Role.SUMMED: _Path.SUMMED,
    Role.COMPARED: _Path.COMPARED,
}
_End = tuple[Role, _Path]


class Cut(NamedTuple):
    """The part of a tensor that a Gather, a Slice or a Split gives."""

    axis: int
    start: int
    stop: int | None = None
    """None for the one element at `start`."""
    parts: int | None = None
    """For a Split, its number of outputs. `start` then counts those."""

    def element(self, size: int) -> int | None:
        """Return the index of the one element that it takes from an axis, or else None."""
        if self.stop is None:
            return self.start % size if self.parts in (None, size) else None
        taken = range(size)[self.start : self.stop]
        return taken[0] if len(taken) == 1 else None


class _Use(NamedTuple):
    role: Role
    operands: Sequence[str]
    results: Sequence[str]
    cut: Callable[[], Cut | None] | None


@dataclass
class Flow:
    """How each tensor of a model is used, in its subgraphs and functions too."""

    uses: dict[str, list[_Use]] = field(default_factory=lambda: defaultdict(list))
    scalar_constants: set[str] = field(default_factory=set)

    def add(
        self,
        roles: Sequence[Role],
        operands: Sequence[str],
        results: Sequence[str] = (),
        cut: Callable[[], Cut | None] | None = None,
    ) -> None:
        """Add an operator. The last role is also that of any further operands."""
        for index, name in enumerate(operands):
            role = roles[min(index, len(roles) - 1)]
            if role is not Role.UNREAD:
                self.uses[name].append(_Use(role, operands, results, None if index else cut))

    def link(self, source: str, result: str) -> None:
        self.add([Role.COPY], [source], [result])


def with_controls(inputs: Sequence[ModelInput], flow: Callable[[], Flow]) -> tuple[ModelInput, ...]:
    """Mark the inputs that steer the amount of work. `flow` is called only if any could."""
    flow = functools.cache(flow)

    def marked(one: ModelInput) -> ModelInput:
        if one.dtype.kind != "f" or sum(axis != 1 for axis in one.shape or ()) > _MOST_AXES:
            return one
        return replace(one, control=_control(one.name, one.shape, flow()))

    return tuple(map(marked, inputs))


def described(inputs: Sequence[Tensor], flow: Callable[[], Flow]) -> dict[str, str]:
    """Give the neutral value of each input that steers the amount of work, for `inspect`."""
    floats = (one for one in inputs if (one.dtype or "").startswith("float"))
    marked = with_controls(
        [ModelInput(one.name, np.dtype(float), one.axes) for one in floats], flow
    )
    return {one.name: one.control_text for one in marked if one.control_text}


def _control(name: str, shape: Sequence[Axis] | None, flow: Flow) -> Control | None:
    """Return a float input's neutral value, or None if the input is ordinary data."""
    is_threshold = bool(re.search("thr(esh?(old)?)?s?(?![a-z])", name.casefold()))
    axes = [axis for axis in (["unknown"] if shape is None else shape) if axis != 1]
    per_item = [axis for axis in axes if "batch" not in str(axis).casefold()]
    if not axes or (is_threshold and (len(per_item) <= 1)):
        return _neutral(_ends(name, flow), is_threshold)
    if shape and per_item == [size := shape[-1]] and isinstance(size, int):
        elements = _unpacked(name, len(shape), size, flow) if 0 < size <= _MOST_SETTINGS else None
        if elements:
            return _of_settings(elements, size, flow)

    # Any other input is a control only if its own magnitudes make a size.
    ends = _ends(name, flow)
    sizes = {end for end in ends if end[0] is Role.SIZE and _Path.COMPARED not in end[1]}
    if per_item and _is_data(ends):
        return None
    is_short = all(isinstance(a, int) for a in axes) and math.prod(map(int, axes)) <= _MOST_SETTINGS
    if not is_short and (len(axes) > 1 or isinstance(axes[0], int)):
        sizes = {end for end in sizes if _Path.SUMMED in end[1]}  # as durations are
    return 1.0 if sizes else None


def _of_settings(elements: list[tuple[int, str]], size: int, flow: Flow) -> Control | None:
    """Give a value to each element of a vector that the model reads one element at a time."""
    ends: dict[int, set[_End]] = defaultdict(set)
    for index, name in elements:
        ends[index] |= _ends(name, flow)
    values = []
    for index in range(size):
        own = ends[index]
        if _is_data(own):  # a state vector is unpacked and tested too
            own = {end for end in own if end[0] is not Role.BRANCH}
        values.append(_neutral(own, is_threshold=False))
    if all(value is None for value in values):
        return None
    filled = tuple(1.0 if value is None else value for value in values)
    return filled if len(set(filled)) > 1 else filled[0]


def _unpacked(name: str, rank: int, size: int, flow: Flow) -> list[tuple[int, str]] | None:
    """List the tensors that hold one element each of the last axis. None if any use is whole."""
    elements, waiting, seen = [], [(name, rank)], {name}
    while waiting:
        name, rank = waiting.pop()
        for use in flow.uses.get(name, ()):
            cut = use.cut() if use.cut else None
            if cut and cut.axis in (-1, rank - 1):
                if (index := cut.element(size)) is None:
                    return None
                elements += [(index, result) for result in use.results]
            elif use.role in (Role.COPY, Role.RESHAPE) or (cut and cut.stop is None):
                new_rank = rank if use.role is Role.COPY else 1
                waiting += [(result, new_rank) for result in use.results if result not in seen]
                seen.update(use.results)
            else:
                return None
    return elements


def _ends(name: str, flow: Flow) -> set[_End]:
    """Follow a tensor's values, and return each use at which they stop."""
    ends, waiting = set(), [(name, _Path(0))]
    seen = set(waiting)
    while waiting:
        name, path = waiting.pop()
        for use in flow.uses.get(name, ()):
            if use.role is Role.DIVISOR or use.role not in _EFFECTS:
                ends.add((use.role, path))
            for step in _steps(use, path, flow):
                if step not in seen:
                    seen.add(step)
                    waiting.append(step)
    return ends


def _steps(use: _Use, path: _Path, flow: Flow) -> Iterator[tuple[str, _Path]]:
    if use.role not in _EFFECTS:
        return
    if _Path.COMPARED not in path:  # after a comparison, the magnitude no longer matters
        path |= _EFFECTS[use.role]
        if use.role is Role.SUBTRAHEND:
            path ^= _Path.SUBTRACTED
        tests_itself = use.role is Role.COMPARED and flow.scalar_constants & {*use.operands}
        if tests_itself and _Path.SUBTRACTED not in path:  # as in `speed > 0`: it is no threshold
            path |= _Path.SCALED
    yield from ((result, path) for result in use.results)


def _is_data(ends: set[_End]) -> bool:
    """Say whether the values reach a layer or an output without being rounded or compared."""
    return any(r is Role.DATA and not path & (_Path.ROUNDED | _Path.COMPARED) for r, path in ends)


def _neutral(ends: set[_End], is_threshold: bool) -> float | None:
    """Choose the value that keeps all the work: 1 for a scale, and 0 for what is taken off."""
    divides = any(role is Role.DIVISOR for role, _ in ends)
    values = []
    for role, path in ends:
        is_extent = role in (Role.SIZE, Role.START)
        if role is Role.SELECTION or (is_extent and _Path.COMPARED in path):
            # A threshold of 1 would let no probability pass.
            values.append(_THRESHOLD if is_threshold or _Path.SCALED not in path else 1.0)
        elif is_extent:
            takes_off = (role is Role.START) != (_Path.SUBTRACTED in path)
            values.append(
                0.0 if takes_off and not divides and _Path.NEVER_ZERO not in path else 1.0
            )
    branches = any(role is Role.BRANCH for role, _ in ends)
    return max(values, default=1.0 if branches else None)
