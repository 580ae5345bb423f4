"""Compares two cases that took turns. Drift cancels within each round."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from backbench.grouping import group_by
from backbench.stats.intervals import Estimate, log_median, mean_ratio
from backbench_runners.timing import Block

_DISTURBED = 0.03
"""The share of a turn spent waiting for a core, above which its times scatter widely."""

Round = tuple[Block, Block]
"""Base's turn and head's."""


@dataclass(frozen=True)
class Paired:
    """A figure of each side, and head's over base's. The ratio's value is their quotient."""

    base: float
    head: float
    ratio: Estimate


def is_disturbed(*turns: Block) -> bool:
    return _disturbance(turns) > _DISTURBED


def _disturbance(turns: Sequence[Block]) -> float:
    return max(turn.disturbance or 0 for turn in turns)


def usable_rounds(base: Sequence[Block], head: Sequence[Block]) -> list[list[Round]]:
    """Return the undisturbed rounds of each pair of processes, or else its calmest quarter.

    A round goes if either turn was disturbed. The rule sees neither the side nor the times.
    """
    of_base = {(turn.process, turn.round): turn for turn in base}
    rounds = [
        (of_base[turn.process, turn.round], turn)
        for turn in head
        if (turn.process, turn.round) in of_base
    ]
    usable = []
    for own in group_by(rounds, lambda turns: turns[0].process).values():
        calm = [turns for turns in own if not is_disturbed(*turns)]
        usable.append(calm or sorted(own, key=_disturbance)[: math.ceil(len(own) / 4)])
    return usable


def median_logs(base: Sequence[Block], head: Sequence[Block]) -> list[tuple[float, float]]:
    """Return the logarithms of base's and head's milliseconds, in each pair of processes.

    Their difference is the median of the rounds' differences, and their middle is the median of
    the rounds' middles. Each side's own median could come from another spell of the machine's.
    """
    found = []
    for rounds in usable_rounds(base, head):
        logs = np.array([[log_median(turn.samples_ns) for turn in turns] for turns in rounds])
        middle = float(np.median(logs.mean(axis=1))) - math.log(1e6)
        gap = float(np.median(logs[:, 1] - logs[:, 0]))
        found.append((middle - gap / 2, middle + gap / 2))
    return found


def paired_logs(top: Sequence[Block], bottom: Sequence[Block]) -> list[float]:
    """Return the ratio's logarithm in each pair of processes."""
    return [above - below for below, above in median_logs(bottom, top)]


def of_logs(logs: Sequence[tuple[float, float]], alpha: float) -> Paired:
    """Give each side's geometric mean, with a t interval over the pairs of processes."""
    base, head = np.exp(np.mean(logs, axis=0)).tolist()
    return Paired(base, head, mean_ratio([after - before for before, after in logs], alpha))


def of_percentile(
    base: Sequence[Block], head: Sequence[Block], share: float, alpha: float
) -> Paired:
    """Compare a percentile of all calls, which one process seldom has enough calls for.

    The interval is the jackknife's, which leaves out one pair of processes at a time.
    """
    calls_ns = [
        [np.concatenate([turns[side].samples_ns for turns in rounds]) for side in (0, 1)]
        for rounds in usable_rounds(base, head)
    ]

    def figures_ms(left_out: int | None) -> list[float]:
        kept = [pair for index, pair in enumerate(calls_ns) if index != left_out]
        pooled = (np.concatenate(side) for side in zip(*kept, strict=True))
        return [max(float(np.quantile(side, share)), 1) / 1e6 for side in pooled]

    before, after = figures_ms(None)
    if (count := len(calls_ns)) < 2:
        return Paired(before, after, Estimate(after / before))
    partial = np.diff(np.log([figures_ms(index) for index in range(count)])).ravel()
    pseudo_values = math.log(after / before) + (count - 1) * (partial.mean() - partial)
    return Paired(before, after, mean_ratio(pseudo_values.tolist(), alpha))
