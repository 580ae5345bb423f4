"""Scores with the user's own function."""

import contextlib
import math
import reprlib
import sys
import traceback
from pathlib import Path

import numpy as np

from backbench.data.metric_functions import describe, import_metric
from backbench.errors import CaseError
from backbench.measure.tasks.items import Change, Item, Largest, Scored
from backbench.stats import task_drops
from backbench.wording import printable
from backbench_runners.protocol import Tensors

_LARGEST = 1e100  # so that a square, and a sum of squares, is finite


class FunctionScorer:
    def __init__(self, spec: str) -> None:
        self._spec, self._function = spec, import_metric(spec)
        self._scores: list[float] = []
        self._reference_scores: list[float] = []
        self._changes: Largest[Change] = Largest()

    def add(self, item: Item) -> None:
        theirs, own = self._call(item.reference, item), self._call(item.outputs, item)
        self._scores.append(own)
        self._reference_scores.append(theirs)
        if not math.isclose(own, theirs, rel_tol=1e-3, abs_tol=1e-5):
            change = Change(item.example, f"score {theirs:.4g}", f"score {own:.4g}")
            self._changes.add((abs(own - theirs),), change)

    def result(self) -> Scored:
        drop = task_drops.of_mean_score(self._scores, self._reference_scores)
        return Scored(metric=self._spec, drop=drop, changes=self._changes.values)

    def _call(self, outputs: Tensors, item: Item) -> float:
        example = item.example
        label = example.label if example.class_index is None else example.class_index
        try:
            with contextlib.redirect_stdout(sys.stderr):  # standard output may carry JSON
                value = self._function(_copied(outputs), _copied(item.reference), label)
        except (Exception, SystemExit) as error:
            frame = traceback.extract_tb(error.__traceback__)[:2][-1]
            where = f"{Path(frame.filename).name}, line {frame.lineno}"
            raise self._error(item, f"raised {describe(error)} ({where})") from error
        if isinstance(value, np.ndarray | np.generic) and value.size == 1:
            value = value.item()
        if not isinstance(value, int | float) or not abs(value) < _LARGEST:
            found = printable(reprlib.repr(value))
            raise self._error(item, f"returned {found}; expected one finite number")
        return float(value)

    def _error(self, item: Item, problem: str) -> CaseError:
        place = printable(item.example.place)
        return CaseError("metric_error", f"--metric {self._spec}, given {place}, {problem}")


def _copied(tensors: Tensors) -> Tensors:
    """Copy the arrays, since the function may write to them."""
    return {name: np.array(values) for name, values in tensors.items()}
