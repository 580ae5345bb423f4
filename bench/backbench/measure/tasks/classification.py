"""Scores a classifier: by accuracy where there are labels, and by agreement where not."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backbench.data.examples import Example
from backbench.data.tasks import Task
from backbench.measure.tasks.items import Change, Item, Largest, Scored, UnscoredError
from backbench.stats import task_drops
from backbench.wording import listing
from backbench_runners.output_parts import KEYS, VALUES

_LEAST_CHANGE = 0.005  # half of the last digit that an answer shows
_FEWEST_TO_DOUBT = 20
_SUM_TOLERANCE = 0.02


@dataclass(frozen=True)
class _Answer:
    classes: tuple[int | str, ...]
    """One class, or for a multi-label model any number of them."""
    text: str
    probabilities: NDArray[np.float64] | None = None

    def is_right(self, example: Example) -> bool:
        said = (example.label or "").casefold()
        found = [one.casefold() if isinstance(one, str) else one for one in self.classes]
        return found in ([example.class_index], [said])


class _Tally:
    def __init__(self) -> None:
        self.same: list[bool] = []
        self.right: list[bool] = []
        self.reference_right: list[bool] = []
        self.changes: Largest[Change] = Largest()
        self.classes = 0

    def add(self, example: Example, own: _Answer, theirs: _Answer) -> None:
        self.same.append(own.classes == theirs.classes)
        if example.class_index is not None:
            self.right.append(own.is_right(example))
            self.reference_right.append(theirs.is_right(example))
        shift = 0.0
        if own.probabilities is not None and theirs.probabilities is not None:
            shift = float(np.abs(own.probabilities - theirs.probabilities).max())
            self.classes = len(theirs.probabilities)
        if not self.same[-1] or (shift >= _LEAST_CHANGE and own.text != theirs.text):
            self.changes.add((not self.same[-1], shift), Change(example, theirs.text, own.text))


class ClassScorer:
    def __init__(self, task: Task) -> None:
        assert task.output
        self._task, self._output = task, task.output
        # Where the graph doesn't show whether the scores are probabilities, both readings are
        # followed. They are probabilities if all of the reference's can be.
        known = task.gives_probabilities
        self._tallies = {one: _Tally() for one in ([False, True] if known is None else [known])}

    def add(self, item: Item) -> None:
        name, keys = self._output, item.reference.get(self._output + KEYS)
        if keys is not None:  # a map from each class to its score, as ZipMap makes
            if not np.array_equal(*item.pair(name + KEYS)):
                raise UnscoredError(f"output {name!r} has other classes than the reference's")
            name += VALUES
        own, theirs = item.pair(name)
        is_label = theirs.size == 1 and theirs.dtype.kind != "f"
        if not is_label:
            own, theirs = self._scores(item, name)
            if len(self._tallies) == 2 and not self._are_probabilities(theirs):
                del self._tallies[True]
        for are_probabilities, tally in self._tallies.items():
            answers = (
                self._of_label(side.item())
                if is_label
                else self._of_scores(side, keys, are_probabilities)
                for side in (own, theirs)
            )
            tally.add(item.example, *answers)

    def result(self) -> Scored:
        tally = self._tallies[max(self._tallies)]
        agreement = task_drops.of_agreement(tally.same)
        drop = agreement
        if tally.right:
            drop = task_drops.of_accuracy(tally.right, tally.reference_right)
        return Scored(
            metric="accuracy" if tally.right else "agreement",
            drop=drop,
            agreement=agreement.score,
            changes=tally.changes.values,
            caveat=_doubt_of_labels(tally),
        )

    def _scores(self, item: Item, name: str) -> tuple[NDArray[Any], NDArray[Any]]:
        own, theirs = item.numbers(name)
        if theirs.size != max(theirs.shape, default=1):
            found = f"has the shape {list(theirs.shape)} for each sample"
            raise UnscoredError(f"output {name!r} {found}; expected one score for each class")
        classes, index = max(theirs.size, 2), item.example.class_index
        if name == self._output and index is not None and index >= classes:
            raise UnscoredError(f"{item.example.place} has the label {index}, of {classes} classes")
        return own.astype(np.float64).ravel(), theirs.astype(np.float64).ravel()

    def _are_probabilities(self, scores: NDArray[np.float64]) -> bool:
        is_whole = abs(scores.sum() - 1) < _SUM_TOLERANCE
        is_one_by_one = self._task.is_multi_label or len(scores) == 1
        return bool(scores.min() >= 0 and scores.max() <= 1 and (is_whole or is_one_by_one))

    def _of_label(self, label: int | str) -> _Answer:
        label = label if isinstance(label, str) else int(label)
        return _Answer((label,), self._name(label))

    def _of_scores(
        self, scores: NDArray[np.float64], keys: NDArray[Any] | None, are_probabilities: bool
    ) -> _Answer:
        from scipy.special import expit, softmax  # a slow import, which most runs don't need

        scores = np.nan_to_num(scores, posinf=1e300, neginf=-1e300)
        if self._task.is_multi_label or len(scores) == 1:
            probabilities = scores if are_probabilities else expit(scores)
            chosen = np.flatnonzero(scores > (0.5 if are_probabilities else 0)).tolist()
            if len(scores) == 1:
                probabilities, chosen = np.append(1 - probabilities, probabilities), [len(chosen)]
        else:
            probabilities = scores if are_probabilities else softmax(scores)
            chosen = [int(scores.argmax())]
        is_keyed = keys is not None and len(keys) == len(probabilities)
        classes = tuple(keys[chosen].tolist() if keys is not None and is_keyed else chosen)
        texts = (
            f"{self._name(one)} ({probabilities[index]:.2f})"
            for one, index in zip(classes, chosen, strict=True)
        )
        return _Answer(classes, listing(texts) or "no class", probabilities)

    def _name(self, one: int | str) -> str:
        if isinstance(one, str):
            return one
        names = self._task.class_names
        return names[one] if 0 <= one < len(names) else f"class {one}"


def _doubt_of_labels(tally: _Tally) -> str | None:
    """Warn of labels that the reference does no better on than a guess, since a drop hides then."""
    labelled, right = len(tally.reference_right), sum(tally.reference_right)
    if labelled < _FEWEST_TO_DOUBT or not tally.classes or right * tally.classes > labelled:
        return None
    found = f"the reference itself gets only {right:,} of {labelled:,} right"
    return f"{found}, no more than a guess; check that the labels name the model's classes"
