"""What every kind of task is given, one item at a time, and what it gives back."""

import heapq
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

from numpy.typing import NDArray

from backbench.data.examples import Example
from backbench.stats.task_drops import Drop
from backbench_runners.protocol import Tensors

MOST_CHANGED = 5
_T = TypeVar("_T")


class UnscoredError(Exception):
    """The task can't be scored on these outputs. The message says why."""


@dataclass(frozen=True)
class Item:
    """One row of a sample's first axis. Its arrays lack that axis, and its padding."""

    example: Example
    outputs: Tensors
    reference: Tensors
    inputs: Callable[[], Tensors]

    def pair(self, name: str) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return an output of the case and that of the reference, which have one shape."""
        own, theirs = self.outputs.get(name), self.reference.get(name)
        if own is None or theirs is None:
            raise UnscoredError(f"output {name!r} is not a tensor with a row for each sample")
        if own.shape != theirs.shape:
            raise UnscoredError(f"output {name!r} has another shape than the reference's")
        return own, theirs

    def numbers(self, name: str) -> tuple[NDArray[Any], NDArray[Any]]:
        own, theirs = self.pair(name)
        if not theirs.size or not {own.dtype.kind, theirs.dtype.kind} <= set("biuf"):
            raise UnscoredError(f"output {name!r} holds no numbers for {self.example.place}")
        return own, theirs


@dataclass(frozen=True)
class Change:
    """How the answer to one example differs from the reference's."""

    example: Example
    reference_answer: str
    answer: str
    images: tuple[NDArray[Any], NDArray[Any], NDArray[Any]] | None = None
    """The reference, the output and their difference: (channels, height, width), from 0 to 1."""


@dataclass(frozen=True, kw_only=True)
class Scored:
    metric: str
    drop: Drop
    changes: Sequence[Change]
    agreement: float | None = None
    psnr_db: float | None = None
    caveat: str | None = None
    """What a reader must know before trusting the score."""


class Scorer(Protocol):
    def add(self, item: Item) -> None:
        """Note what is needed of an item, and keep as little of its outputs as possible."""

    def result(self) -> Scored: ...


class Largest(Generic[_T]):
    """Keeps the few values with the largest keys. Of equal keys, the earlier is kept."""

    def __init__(self, most: int = MOST_CHANGED) -> None:
        self._most = most
        self._kept: list[tuple[tuple[float, ...], _T]] = []

    def add(self, key: tuple[float, ...], value: _T) -> None:
        self._kept = heapq.nlargest(self._most, [*self._kept, (key, value)], key=lambda p: p[0])

    @property
    def values(self) -> list[_T]:
        return [value for _, value in self._kept]
