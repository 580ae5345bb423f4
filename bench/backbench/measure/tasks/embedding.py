"""Scores an embedder by whether each sample keeps its nearest neighbours."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backbench.data.examples import Example
from backbench.data.tasks import Task
from backbench.measure.tasks.items import Change, Item, Largest, Scored, UnscoredError
from backbench.scenario.task_outputs import pooling_caveat
from backbench.stats import neighbours, task_drops
from backbench.wording import short

_Tokens = NDArray[np.float64]
_POOLINGS: dict[str, Callable[[_Tokens], Any]] = {
    "cls": lambda tokens: tokens[0],
    "max": lambda tokens: tokens.max(axis=0),
    "mean": lambda tokens: tokens.mean(axis=0),
    "mean_sqrt_len_tokens": lambda tokens: tokens.sum(axis=0) / np.sqrt(len(tokens)),
    "weightedmean": lambda tokens: np.average(tokens, 0, np.arange(len(tokens)) + 1),
    "lasttoken": lambda tokens: tokens[-1],
}
_NEIGHBOUR_WIDTH = 80


def pooled(values: NDArray[Any], modes: tuple[str, ...]) -> NDArray[np.float64]:
    """Make one vector of a vector, of (tokens, size), or of (channels, height, width)."""
    values = values.astype(np.float64)
    if values.ndim == 2:
        return np.concatenate([_POOLINGS[mode](values) for mode in modes])
    return np.asarray(values.reshape(len(values), -1).mean(axis=1))


class NeighbourScorer:
    def __init__(self, task: Task) -> None:
        assert task.output
        self._task, self._output = task, task.output
        self._examples: list[Example] = []
        self._own: list[NDArray[np.float32]] = []
        self._theirs: list[NDArray[np.float32]] = []

    def add(self, item: Item) -> None:
        lead, place = f"output {self._output!r}", item.example.place
        sides = item.numbers(self._output)
        if not 1 <= sides[0].ndim <= 3:
            raise UnscoredError(f"{lead} is neither a vector nor one for each token")
        own, theirs = (pooled(side, self._task.pooling).astype(np.float32) for side in sides)
        if not np.isfinite([own, theirs]).all():
            raise UnscoredError(f"{lead} is not finite for {place}")
        if self._own and len(own) != len(self._own[0]):
            raise UnscoredError(f"{lead} has another size for {place} than for the others")
        self._examples.append(item.example)
        self._own.append(own)
        self._theirs.append(theirs)

    def result(self) -> Scored:
        if len(self._own) > 1 and not np.ptp(self._theirs, axis=0).any():
            raise UnscoredError("the reference gives every sample the same embedding")
        if not (found := neighbours.compare(self._own, self._theirs)):
            need = f"comparing neighbours needs {neighbours.MIN_SAMPLES} samples"
            fix = "give more, and remember that a part of the data is kept for calibration"
            raise UnscoredError(f"{need}, and there are {len(self._own)} ({fix})")
        changed: Largest[int] = Largest()
        for index in np.flatnonzero(found.overlaps < 1).tolist():
            has_moved = found.nearest[index, 0] != found.reference_nearest[index, 0]
            changed.add((-found.overlaps[index], has_moved), index)
        return Scored(
            metric="neighbour_overlap",
            drop=task_drops.of_neighbours(found),
            changes=[self._change(found, index) for index in changed.values],
            caveat=pooling_caveat(self._task) if self._task.after_pooling else None,
        )

    def _change(self, found: neighbours.Neighbours, index: int) -> Change:
        def nearest(indices: NDArray[np.intp]) -> str:
            example = self._examples[indices[index, 0]]
            return f"nearest: {short(' '.join(example.texts) or example.place, _NEIGHBOUR_WIDTH)}"

        count = found.nearest.shape[1]
        kept = f"{round(found.overlaps[index] * count)} of {count} neighbours kept"
        answer = f"{nearest(found.nearest)} ({kept})"
        return Change(self._examples[index], nearest(found.reference_nearest), answer)
