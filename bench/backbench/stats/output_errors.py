"""Compares a model's outputs with their references, over any number of samples."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backbench.stats import accuracy
from backbench.stats.accuracy import Error
from backbench_runners.output_parts import KEYS, LENGTH, NONE, UNREAD, owner
from backbench_runners.protocol import Tensors

_Array = NDArray[Any]


class Cause(Enum):
    """The kinds of reason why an output has no error."""

    DIFFERS = auto()
    """Its size or its kind is not the reference's."""
    UNREAD = auto()
    RANDOM = auto()
    BLANK = auto()
    """It equals the reference, but holds nothing that could have gone wrong."""
    EXTRA = auto()
    """The reference's model doesn't have it."""


@dataclass(frozen=True)
class Unjudged:
    cause: Cause
    text: str
    """Words that follow the output's name."""


def by_output(parts: Tensors, names: Collection[str]) -> dict[str, Tensors]:
    """Sort arrays by their output, each under what its name adds to the output's."""
    found: dict[str, Tensors] = {name: {} for name in names}
    for part, values in parts.items():
        if (name := owner(part, found)) is not None:
            found[name][part.removeprefix(name)] = values
    return found


class OutputErrors:
    """Gives every output either its worst error, or the reason why it has none."""

    def __init__(
        self, names: Collection[str], random: Collection[str], labels: Mapping[str, bool]
    ) -> None:
        """`labels` says which integer outputs are labels and which amounts, where that is known."""
        self._names, self._labels = names, labels
        self._errors: dict[str, list[Error]] = defaultdict(list)
        self._singles: dict[tuple[str, str, bool], list[tuple[_Array, _Array]]] = defaultdict(list)
        self._blank: dict[str, str] = {}
        self._left_out = {n: Unjudged(Cause.RANDOM, "is random") for n in names if n in random}

    def add(self, outputs: Tensors, reference: Tensors) -> None:
        """Take in one sample's outputs, as `output_parts.flatten` spells them."""
        got, want = by_output(outputs, self._names), by_output(reference, self._names)
        for name in self._names:
            if name in self._left_out:
                continue
            if obstacle := _obstacle(got[name], want[name]):
                self._left_out[name] = obstacle
                continue
            self._blank.setdefault(name, "has no value" if NONE in want[name] else "is empty")
            for part, pair in _pairs(got[name], want[name]).items():
                self._add_part(name, part, *pair)

    def errors(self) -> dict[str, Error]:
        found = {name: [*errors] for name, errors in self._errors.items()}
        for (name, _, is_label), pairs in self._singles.items():
            got, want = map(np.concatenate, zip(*pairs, strict=True))
            measure = accuracy.compare_labels if is_label else accuracy.compare_single_numbers
            found.setdefault(name, []).append(measure(got, want))
        judged = (name for name in self._names if name in found and name not in self._left_out)
        return {name: accuracy.worst(found[name]) for name in judged}

    def unjudged(self) -> dict[str, Unjudged]:
        judged = {*self._errors, *(name for name, _, _ in self._singles)}
        blank = {
            name: Unjudged(Cause.BLANK, f"{text}, as in the reference")
            for name, text in self._blank.items()
            if name not in judged
        }
        found = blank | self._left_out
        return {name: found[name] for name in self._names if name in found}

    def _add_part(self, name: str, part: str, got: _Array, want: _Array) -> None:
        if not want.size:
            return
        if part.endswith(KEYS):  # equal keys say nothing of the values
            if not np.array_equal(got, want):
                self._errors[name].append(accuracy.compare_labels(got, want))
            return
        if not (is_label := self._holds_labels(name, want)):
            got, want = _without_masked(got, want)
            if not (got.any() or want.any()) and want.dtype.kind == "f":
                self._blank[name] = "is all zeros" if want.size else "holds no finite number"
                return
        if want.size == 1:
            self._singles[name, part, is_label].append((got.ravel(), want.ravel()))
            return
        if is_label:
            self._errors[name].append(accuracy.compare_labels(got, want))
        # A sparse mask that lost all its ones is still nearly all equal.
        if not is_label or (want.dtype.kind == "b" and want.any()):
            self._errors[name].append(accuracy.compare(got, want))

    def _holds_labels(self, name: str, values: _Array) -> bool:
        """Say whether the values name things, so that a near miss is no better than a far one."""
        if values.dtype.kind in "iu":
            return self._labels.get(name, values.dtype.itemsize >= 4)
        return values.dtype.kind in "bU"


def _obstacle(got: Tensors, want: Tensors) -> Unjudged | None:
    """Say what keeps one output from being compared, if anything does."""
    for parts, runtime in (got, "the runtime"), (want, "the reference's runtime"):
        if not parts:
            return Unjudged(Cause.UNREAD, f"is not returned by {runtime}")
        if unread := [values for part, values in parts.items() if part.endswith(UNREAD)]:
            return Unjudged(Cause.UNREAD, f"can't be read from {runtime}: it is {unread[0]}")
    if _kind(got) != _kind(want):
        return Unjudged(Cause.DIFFERS, f"is {_kind(got)}, but {_kind(want)} in the reference")
    if got.keys() != want.keys() or any(got[part].shape != want[part].shape for part in want):
        text = "varies in size with the data, and differs from the reference's"
        return Unjudged(Cause.DIFFERS, text)
    if any((got[part].dtype.kind == "U") != (want[part].dtype.kind == "U") for part in want):
        return Unjudged(Cause.DIFFERS, "and its reference are not both text, or both numbers")
    return None


def _kind(parts: Tensors) -> str:
    kinds = {LENGTH: "a sequence", KEYS: "a map", NONE: "without a value"}
    return next((kind for part, kind in kinds.items() if part in parts), "a tensor")


def _pairs(got: Tensors, want: Tensors) -> dict[str, tuple[_Array, _Array]]:
    """Pair the parts that hold values. A sequence of single numbers is one vector."""
    parts = [part for part in want if not part.endswith(LENGTH)]
    if LENGTH in want and parts and all(want[p].size == 1 and KEYS not in p for p in parts):
        ours, theirs = (np.concatenate([side[p].ravel() for p in parts]) for side in (got, want))
        return {"": (ours, theirs)}
    return {part: (got[part], want[part]) for part in parts}


def _without_masked(got: _Array, want: _Array) -> tuple[_Array, _Array]:
    """Leave out the infinities that both have, as masked logits do. Others count as extremes."""
    if np.isfinite(got).all() and np.isfinite(want).all():
        return got, want
    kept = np.isfinite(want) | (got != want)
    return np.nan_to_num(got[kept]), np.nan_to_num(want[kept])
