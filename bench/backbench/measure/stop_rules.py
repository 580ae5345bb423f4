"""The rules that say how long to sample."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from backbench.measure.forms import Measurement
from backbench.stats.intervals import MIN_PROCESSES, latency_ms

_MS = 10**6
_MAX_PROCESSES = 20
_OVERRUN = 10  # times the budget, which may go into reaching the first interval


class StopRule(ABC):
    sampling_ns: ClassVar[int] = 1000 * _MS
    """How long each case is sampled in each of its processes."""
    turn_ns: ClassVar[int] = 50 * _MS
    """How long a turn lasts on a CPU."""
    calls_per_turn: ClassVar[int] = 250
    max_rounds: ClassVar[int] = 20
    anchored: ClassVar[bool] = True

    @abstractmethod
    def stop_reason(self, members: list[Measurement], elapsed_s: float) -> str | None:
        """Say why to stop, or None to go on, each time that every case has had one more process."""

    def own_reason(self, member: Measurement, shared: str) -> str:
        """Give the stop reason for one case's row, from that of its group."""
        return shared


class Once(StopRule):
    """Gives each case one process."""

    anchored = False

    def stop_reason(self, members: list[Measurement], elapsed_s: float) -> str:
        return "quick"


@dataclass(frozen=True)
class Budget(StopRule):
    """Samples until every latency is known to within the tolerance, or the time is used up."""

    seconds_per_case: float
    tolerance: float
    quick: bool = False

    def stop_reason(self, members: list[Measurement], elapsed_s: float) -> str | None:
        if self.quick:
            return "quick"
        if all(map(self._is_tight, members)):
            return "precision"
        processes = len(members[0].processes)
        each_s, allowed_s = elapsed_s / processes, self.seconds_per_case * len(members)
        if processes < MIN_PROCESSES:
            # An interval needs three processes, so a slow model may overrun to get the third.
            return "budget" if each_s * MIN_PROCESSES > allowed_s * _OVERRUN else None
        return "budget" if elapsed_s + each_s > allowed_s or processes == _MAX_PROCESSES else None

    def own_reason(self, member: Measurement, shared: str) -> str:
        return "precision" if self._is_tight(member) else shared

    def _is_tight(self, member: Measurement) -> bool:
        return latency_ms(member.blocks).within(self.tolerance)
