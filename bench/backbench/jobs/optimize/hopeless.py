"""Tells from the candidates so far that another can't be the fastest, so that it is never built."""

from collections.abc import Sequence

from backbench.analysis.gate_use import gate_use
from backbench.backends.candidates import Candidate
from backbench.jobs.optimize.trials import Trial

_TOO_SLOW = 1.15
_TOO_COARSE = 0.2
"""Weights of 4 bits have some fifty times the error of 8 bits, and mixing rarely removes 90%."""


def is_hopeless(candidate: Candidate, timed: Sequence[Trial], best: Trial) -> bool:
    return _is_too_slow(candidate, timed, best) or _is_too_coarse(candidate, timed)


def _is_too_slow(candidate: Candidate, timed: Sequence[Trial], best: Trial) -> bool:
    """Say whether two or more recipes of its kind were timed, and all were far slower."""
    times = [trial.cost("latency") for trial in timed if trial.candidate.kind == candidate.kind]
    return len(times) > 1 and min(times) > best.cost("latency") * _TOO_SLOW


def _is_too_coarse(candidate: Candidate, timed: Sequence[Trial]) -> bool:
    """Say whether it has 4-bit weights, where 8 bits already use much of a cosine or an SQNR."""
    finer = (trial for trial in timed if trial.candidate.precision == "int8-weights")
    least_use = min((gate_use(trial.row, with_task=False) for trial in finer), default=0)
    return candidate.precision == "int4-weights" and least_use > _TOO_COARSE
