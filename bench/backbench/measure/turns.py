"""Says how long a case's turns are, and in which rounds it takes them."""

import math
import statistics
from dataclasses import dataclass

from backbench.measure.forms import Measurement
from backbench.measure.stop_rules import StopRule
from backbench.targets import device_of
from backbench_runners.workloads import Turn

_MS = 10**6
_REWARM_NS = 3 * _MS
_ACCELERATOR_TURN_NS = 50 * _MS  # an accelerator takes too long to wake for shorter turns
_ACCELERATOR_REWARM_NS = 100 * _MS  # its clocks drop while the others take their turns
_SHORT_CALL_NS = 100 * _MS  # beyond this, waking threads and filling caches is lost in the call


@dataclass(frozen=True)
class Timetable:
    """The turns of the processes that are in memory together."""

    rule: StopRule
    process: int
    calls_ns: dict[Measurement, float]
    """How long one warm call of each case takes."""

    def turn(self, member: Measurement, number: int) -> Turn:
        case, call_ns = member.prepared.case, self.calls_ns[member]
        if device_of(case.target) == "cpu":
            duration_ns = self.rule.turn_ns
            rewarm_ns = _REWARM_NS if call_ns < _SHORT_CALL_NS else 0
        else:
            duration_ns = _ACCELERATOR_TURN_NS
            rewarm_ns = _ACCELERATOR_REWARM_NS if call_ns < 10 * _SHORT_CALL_NS else 0
        return Turn(
            process=self.process,
            round=number,
            rewarm_ns=rewarm_ns,
            duration_ns=max(duration_ns, case.workload.least_turn_ns),
            max_calls=self.rule.calls_per_turn,
        )

    def rounds(self) -> list[list[Measurement]]:
        """List the cases of each round. A slow case takes fewer turns, and the others keep theirs.

        A case's rounds are among those of every faster case, so that any two cases can be paired.
        """
        wanted = {member: self._wanted_turns(member) for member in self.calls_ns}
        if self.rule.is_paired:
            wanted = dict.fromkeys(wanted, statistics.harmonic_mean(list(wanted.values())))
        counts = {m: min(math.ceil(n), self.rule.max_rounds) for m, n in wanted.items()}
        # In the order of their reversed binary digits, the first few of any rounds are spread out.
        numbers = range(max(counts.values()))
        ranked = sorted(numbers, key=lambda number: f"{number:016b}"[::-1])
        return [[m for m in counts if number in ranked[: counts[m]]] for number in numbers]

    def _wanted_turns(self, member: Measurement) -> float:
        turn, call_ns = self.turn(member, 0), self.calls_ns[member]
        rewarm_ns = max(call_ns, turn.rewarm_ns) if turn.rewarm_ns else 0
        sampling_ns = self.rule.sampling_ns * member.prepared.case.workload.sampling_factor
        return sampling_ns / (rewarm_ns + max(call_ns, turn.duration_ns))
