"""Chooses which of a search's candidates the acceptance measures."""

import math
from collections.abc import Callable, Sequence
from typing import TypeVar

from backbench.analysis.gate_use import gate_use, loss
from backbench.jobs.optimize.search import Searcher
from backbench.jobs.optimize.trials import Trial

_T = TypeVar("_T")
_MOST_FAVOURITES = 3
_MOST_MISSES = 2
_WORTH_A_LOOSER_GATE = 0.9
_RIVAL_FLOAT = 1.15
_SAFE_USE = 0.1
"""An fp32 that uses no more than this share of the gate will pass on the held-out samples too."""


def best_floats(searcher: Searcher, of_every_target: bool = False) -> list[Trial]:
    """Take each target's fastest fp32 that may be the fastest of all, and the best for the goal.

    A runtime or a setting may approximate, so one that is sure to pass is added if none of them is.
    """
    limit = searcher.baseline.cost("latency") * (math.inf if of_every_target else _RIVAL_FLOAT)
    by_time = sorted(searcher.floats, key=lambda trial: -trial.cost("latency"))
    found = {t.candidate.target: t for t in by_time if t.cost("latency") <= limit}.values()
    best = min(searcher.floats, key=searcher.cost)
    chosen = [best, *(trial for trial in found if trial is not best)]
    safe = [trial for trial in searcher.floats if gate_use(trial.row) <= _SAFE_USE]
    if safe and not any(trial in safe for trial in chosen):
        chosen.append(min(safe, key=searcher.cost))
    return chosen


def favourites(searcher: Searcher) -> list[Trial]:
    """List, best first, the passing candidates that beat fp32 and that no other beats in both.

    This order is fixed before any held-out sample is seen. Each is a safer choice than the last.
    """
    to_beat = min(map(searcher.cost, searcher.floats))
    passing = [t for t in searcher.trials if t.is_eligible and t.passes]
    better = [t for t in passing if searcher.cost(t) < to_beat]
    return front(better, searcher.cost, lambda trial: trial.noise_db)[:_MOST_FAVOURITES]


def near_misses(searcher: Searcher) -> list[Trial]:
    """List those that a looser gate would buy: the best of all, and the nearest to the gate."""
    to_beat = searcher.cost(searcher.best) * _WORTH_A_LOOSER_GATE
    reduced = (trial for trial in searcher.trials if trial.candidate.precision != "fp32")
    missed = (t for t in reduced if t.is_eligible and t.is_settled)
    better = [trial for trial in missed if searcher.cost(trial) < to_beat]
    found = front(better, searcher.cost, lambda trial: loss(trial.row))
    return found if len(found) <= _MOST_MISSES else [found[0], found[-1]]


def front(
    items: Sequence[_T], cost: Callable[[_T], float], error: Callable[[_T], float]
) -> list[_T]:
    """Keep the items that no other beats in both figures, from the lowest cost."""
    kept: list[_T] = []
    for item in sorted(items, key=lambda item: (cost(item), error(item))):
        if not kept or error(item) < error(kept[-1]):
            kept.append(item)
    return kept
