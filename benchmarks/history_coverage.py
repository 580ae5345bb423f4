"""Checks how often the 95% interval of `compare` holds the true ratio, in made-up histories."""

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from backbench.stats.intervals import Estimate
from backbench.stats.run_to_run import Change, Noise, combine, from_anchor, run_to_run

LENGTHS = 2, 3, 4, 5, 8, 15, 30
"""The numbers of past changes. With fewer there is no interval, and no more are used."""
_PROCESSES = 3
_ALPHA = 0.05

_Values = NDArray[np.float64]


@dataclass(frozen=True, kw_only=True)
class Machine:
    """The sources of noise. Each size is a standard deviation of logarithms."""

    offsets: float = 0.005
    """Between the processes of a run. They are skewed, since a process is seldom fast by luck."""
    own: float = 0.0
    """Skewed noise of a whole run, which the anchor doesn't share."""
    disturbed: float = 0.0
    """The share of runs that are about 30% slower, unseen by the anchor."""
    shared: float = 0.0
    """The machine's speed, which the anchor shares."""
    slope: float = 1.0
    """How far the model follows the machine's speed."""
    unseen: float = 0.0
    """Slow drift of the model alone, for each run."""
    lasting: float = 0.0
    """How much of either drift is left in the next run. At 1 it is a random walk."""
    runs_apart: int = 1
    """From base to head."""
    has_anchor: bool = True

    @property
    def is_seen_by_anchor(self) -> bool:
        """Whether the anchor and the processes show all of the noise."""
        return not (self.own or self.disturbed or self.unseen)


MACHINES = {
    "offsets between processes": Machine(offsets=0.03),
    "skewed noise": Machine(own=0.03),
    "disturbed runs": Machine(own=0.01, disturbed=0.05),
    "drift": Machine(shared=0.1),
    "drift that the model feels more": Machine(shared=0.1, slope=1.5),
    "drift that the model feels less": Machine(shared=0.1, slope=0.3),
    "drift, and anchors of two kinds": Machine(shared=0.1, slope=1.5, has_anchor=False),
    "slow drift, 10 runs apart": Machine(shared=0.03, lasting=1, runs_apart=10),
    "unseen drift": Machine(unseen=0.02, lasting=1),
    "unseen drift, 10 runs apart": Machine(unseen=0.02, lasting=0.9, runs_apart=10),
    "all together": Machine(offsets=0.02, own=0.02, shared=0.05, unseen=0.01, lasting=0.7),
}


def coverage(trials: int = 4000, lengths: Iterable[int] = LENGTHS) -> dict[str, float]:
    """Return the share of intervals that hold the truth, for each noise and length of history."""
    found, draw = {}, np.random.default_rng(0)
    for (name, machine), length in itertools.product(MACHINES.items(), lengths):
        for source in ["history", "anchor"] if machine.is_seen_by_anchor else ["history"]:
            ratios = (_trial(draw, machine, length, source) for _ in range(trials))
            held = [ratio.lo <= 1 <= ratio.hi for ratio in ratios if ratio.lo and ratio.hi]
            found[f"compare: {name}; {length} changes of the {source}"] = sum(held) / len(held)
    return found


def _trial(draw: np.random.Generator, machine: Machine, length: int, source: str) -> Estimate:
    """Compare two runs of an unchanged model. Base is the last of the history, or among it."""
    runs = max(length, machine.runs_apart - 1) + 2
    speed = _drift(draw, machine.shared, machine.lasting, runs)
    levels = machine.slope * speed + _drift(draw, machine.unseen, machine.lasting, runs)
    levels += machine.own * _skewed(draw, runs)
    levels += (draw.random(runs) < machine.disturbed) * draw.uniform(0.1, 0.5, runs)
    processes = levels[:, None] + machine.offsets * _skewed(draw, (runs, _PROCESSES))
    values = np.median(processes, axis=1)
    anchors = speed + 0.005 * _skewed(draw, runs)

    base, head = runs - 1 - machine.runs_apart, runs - 1
    anchor = float(anchors[head] - anchors[base]) if machine.has_anchor else None
    new = Change(float(values[head] - values[base]), anchor)
    variances = processes[[base, head]].var(axis=1, ddof=1) / _PROCESSES
    within = combine(*(Noise(float(variance), _PROCESSES - 1) for variance in variances))
    rises, anchor_rises = (np.diff(series[:head])[-length:] for series in (values, anchors))
    if source == "anchor":
        return from_anchor(new, list(map(Change, anchor_rises)), within, _ALPHA, machine.runs_apart)
    history = list(map(Change, rises, anchor_rises))
    return run_to_run(new, history, within, _ALPHA, machine.runs_apart)


def _skewed(draw: np.random.Generator, shape: int | tuple[int, int]) -> _Values:
    """Draw log-normal noise with a variance of 1 and a skewness of about 3."""
    spread = 0.7
    deviation = math.sqrt(math.expm1(spread**2) * math.exp(spread**2))
    return draw.lognormal(0, spread, shape) / deviation


def _drift(draw: np.random.Generator, size: float, lasting: float, runs: int) -> _Values:
    kicks = draw.normal(0, size, runs).tolist()
    return np.array(list(itertools.accumulate(kicks, lambda last, kick: lasting * last + kick)))
