"""Finds the layers that must stay in float for a fast recipe to pass the gate."""

from backbench.jobs.optimize.trials import Trial, Trials
from backbench.records.searches import Goal


def mixes(
    trial: Trial, plain: Trial, trials: Trials, goal: Goal, to_beat: float, share: float
) -> list[Trial]:
    return []
