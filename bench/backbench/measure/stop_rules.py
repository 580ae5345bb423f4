"""The rules that say how long to sample."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from backbench.measure.forms import Measurement
from backbench.measure.workload_figures import figures_of
from backbench.records.metrics import METRICS, Summary
from backbench.stats import looks

_MS = 10**6
_OVERRUN = 20  # times the budget, which may go into reaching the first interval


class StopRule(ABC):
    sampling_ns: ClassVar[int] = 500 * _MS
    """How long each case is sampled in each of its processes."""
    turn_ns: ClassVar[int] = 30 * _MS
    """How long a turn lasts on a CPU."""
    calls_per_turn: ClassVar[int] = 250
    max_rounds: ClassVar[int] = 15
    long_call_ns: ClassVar[int] = 500 * _MS
    """A call this long that shows the warm-up to be over also serves as the first turn."""
    anchored: ClassVar[bool] = True
    preloaded: ClassVar[bool] = False
    """Whether workers are forked from a preloaded parent.

    They start sooner, but share one address layout, so an interval over them might be too narrow.
    """
    energy_cycles: ClassVar[int] = 0
    """How many cycles of calls and rest measure a case's energy, where there are counters."""
    is_paired: ClassVar[bool] = False
    """Whether the cases take the same turns, and repeat the rounds that were disturbed."""

    @abstractmethod
    def finished(self, members: list[Measurement]) -> dict[Measurement, str]:
        """Name the cases that stop, and why, each time that every case has had one more process."""


class Quick(StopRule):
    """Gives each case one process."""

    sampling_ns = 400 * _MS
    preloaded = True
    energy_cycles = 3

    def finished(self, members: list[Measurement]) -> dict[Measurement, str]:
        return dict.fromkeys(members, "quick")


class Once(Quick):
    """Gives each case one process, for a figure that no history keeps."""

    anchored = False
    energy_cycles = 0


@dataclass(frozen=True)
class Budget(StopRule):
    """Samples each case until it is known to within the tolerance, or its own time is used up."""

    seconds_per_case: float
    tolerance: float

    energy_cycles = 6

    def finished(self, members: list[Measurement]) -> dict[Measurement, str]:
        return {member: reason for member in members if (reason := self._reason(member))}

    def _reason(self, member: Measurement) -> str | None:
        processes, spent_s = len(member.process_s), sum(member.process_s)
        each_s = spent_s / processes
        if processes < looks.MIN_PROCESSES:
            # An interval needs three processes, so a slow model may overrun to get the third.
            is_too_slow = each_s * looks.MIN_PROCESSES > self.seconds_per_case * _OVERRUN
            return "budget" if is_too_slow and processes == 1 else None
        figures = figures_of(member)
        if figures.why_no_latency():
            return "overloaded"
        overrun = _OVERRUN if processes < figures.wanted_processes else 1
        if spent_s + each_s > self.seconds_per_case * overrun or processes == looks.MAX_PROCESSES:
            return "budget"
        return "precision" if looks.is_planned(processes) and self._is_tight(member) else None

    def _is_tight(self, member: Measurement) -> bool:
        alpha = looks.run_alpha(len(member.process_s), stopped_early=True)
        figures = figures_of(member)
        timed = (metric for metric in METRICS if metric.summary in (Summary.MEDIAN, Summary.RATE))
        estimates = (figures.estimate(one, alpha) for one in timed if figures.is_comparable(one))
        return all(estimate.within(self.tolerance) for estimate in estimates if estimate)
