"""Times cases in fresh processes, which take turns in shuffled rounds.

It knows only turns and samples. What happens in a turn is up to the case's workload.
"""

import contextlib
import random
import secrets
import statistics
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol, TypeVar

from backbench.errors import CaseError
from backbench.measure.forms import Measurement, PreparedCase
from backbench.measure.stop_rules import StopRule
from backbench.records.schema import AnchorRecord
from backbench.stats.intervals import latency_ms
from backbench.targets import device_of
from backbench_runners import anchor
from backbench_runners.timing import Block
from backbench_runners.workloads import Turn

_T = TypeVar("_T")
_MS = 10**6
_REWARM_NS = 3 * _MS
_ACCELERATOR_TURN_NS = 50 * _MS  # an accelerator takes too long to wake for shorter turns
_ACCELERATOR_REWARM_NS = 100 * _MS  # its clocks drop while the others take their turns
_SHORT_CALL_NS = 100 * _MS  # beyond this, waking threads and filling caches is lost in the call
_RUNTIME_MIB = 150


@dataclass(frozen=True)
class Warmed:
    """What a process shows once its model is loaded and warm."""

    call_ns: float
    peak_mib: float


class TimedProcess(Protocol):
    """One process of a case. Any step may raise a CaseError, which ends the case."""

    def wait_until_ready(self) -> None: ...
    def load(self) -> Warmed: ...
    def take_turn(self, turn: Turn) -> Block: ...
    def finish(self) -> None: ...
    def close(self) -> None: ...


class Anchor(Protocol):
    def take_turn(self) -> list[int]: ...
    def close(self) -> None: ...


@dataclass(frozen=True, kw_only=True)
class Scheduler:
    rule: StopRule
    start_process: Callable[[Measurement], TimedProcess]
    start_anchor: Callable[[], Anchor]
    room_mib: Callable[[], float]
    """Gives the memory that one group of cases may fill."""
    activity: Callable[[str], None]
    clock_s: Callable[[], float] = time.monotonic

    def measure(self, cases: Iterable[PreparedCase]) -> Generator[Measurement | AnchorRecord]:
        """Yield each case as it ends. Those that don't fit in memory together go in groups."""
        waiting, retry_alone = deque(cases), deque[PreparedCase]()
        while waiting:
            yield from _Group(self, retry_alone).run(waiting)
        for prepared in retry_alone:
            yield from _Group(self, None).run(deque([prepared]))


class _Group:
    """The cases that are in memory together. Each generation gives every case a new process."""

    def __init__(self, scheduler: Scheduler, retry_alone: deque[PreparedCase] | None) -> None:
        self._scheduler, self._rule, self._retry_alone = scheduler, scheduler.rule, retry_alone
        self._id = secrets.token_hex(4)
        self._generation = 0
        self._members: list[Measurement] = []
        self._processes: dict[Measurement, TimedProcess] = {}
        self._warmed: dict[Measurement, Warmed] = {}
        self._anchor_blocks: list[Block] = []

    def run(self, waiting: deque[PreparedCase]) -> Iterator[Measurement | AnchorRecord]:
        started_s, stop_reason = self._scheduler.clock_s(), None
        while not stop_reason:
            with contextlib.ExitStack() as self._running:
                yield from self._load(self._members) if self._generation else self._admit(waiting)
                yield from self._rounds()
                yield from self._each(self._members, self._finish)
            if not self._members:
                break
            stop_reason = self._rule.stop_reason(
                self._members, self._scheduler.clock_s() - started_s
            )
            self._generation += 1
        for member in self._members:
            member.stop_reason = self._rule.own_reason(member, stop_reason or "")
            member.anchor_ms = (
                latency_ms(self._anchor_blocks).value if self._anchor_blocks else None
            )
            yield member
        if self._anchor_blocks:
            yield AnchorRecord(workload=anchor.NAME, group=self._id, blocks=self._anchor_blocks)

    def _admit(self, waiting: deque[PreparedCase]) -> Iterator[Measurement]:
        """Load cases until the next one might not fit beside them."""
        room_mib = self._scheduler.room_mib()
        while waiting:
            peaks = [warmed.peak_mib for warmed in self._warmed.values()]
            need_mib = max([2 * waiting[0].weights_mib + _RUNTIME_MIB, *peaks])
            if peaks and sum(peaks) + need_mib > room_mib:
                return
            self._members.append(Measurement(waiting.popleft(), self._id))
            yield from self._load(self._members[-1:])

    def _load(self, members: list[Measurement]) -> Iterator[Measurement]:
        """Start processes side by side, as imports are not timed, and then load one at a time."""
        yield from self._each(members, self._start)
        yield from self._each(members, lambda member: self._processes[member].wait_until_ready())
        yield from self._each(_shuffled(members), self._load_model)

    def _start(self, member: Measurement) -> None:
        self._processes[member] = self._scheduler.start_process(member)
        self._running.callback(self._processes[member].close)

    def _load_model(self, member: Measurement) -> None:
        name = member.prepared.case.id
        self._scheduler.activity(f"loading {name} (process {self._generation + 1})")
        self._warmed[member] = self._processes[member].load()

    def _rounds(self) -> Iterator[Measurement]:
        if not self._members:
            return
        rounds, anchors = self._count_rounds(), self._start_anchor()
        for number in range(rounds):
            process = self._generation + 1
            self._scheduler.activity(f"timing round {number + 1} of {rounds} (process {process})")
            order: list[Measurement | Anchor] = [*self._members, *anchors]
            for next_up in _shuffled(order):
                if isinstance(next_up, Measurement):
                    yield from self._each([next_up], partial(self._take_turn, number))
                else:
                    with contextlib.suppress(CaseError):
                        self._anchor_blocks.append(
                            Block(self._generation, number, next_up.take_turn())
                        )

    def _count_rounds(self) -> int:
        lengths_ns = []
        for member in self._members:
            turn, call_ns = self._turn(member, 0), self._warmed[member].call_ns
            rewarm_ns = max(call_ns, turn.rewarm_ns) if turn.rewarm_ns else 0
            lengths_ns.append(rewarm_ns + max(call_ns, turn.duration_ns))
        factor = max(member.prepared.case.workload.sampling_factor for member in self._members)
        rounds = round(self._rule.sampling_ns * factor / statistics.mean(lengths_ns))
        return max(1, min(rounds, self._rule.max_rounds))

    def _turn(self, member: Measurement, number: int) -> Turn:
        case, call_ns = member.prepared.case, self._warmed[member].call_ns
        if device_of(case.target) == "cpu":
            duration_ns = self._rule.turn_ns
            rewarm_ns = _REWARM_NS if call_ns < _SHORT_CALL_NS else 0
        else:
            duration_ns = _ACCELERATOR_TURN_NS
            rewarm_ns = _ACCELERATOR_REWARM_NS if call_ns < 10 * _SHORT_CALL_NS else 0
        return Turn(
            process=self._generation,
            round=number,
            rewarm_ns=rewarm_ns,
            duration_ns=max(duration_ns, case.workload.least_turn_ns),
            max_calls=self._rule.calls_per_turn,
        )

    def _take_turn(self, number: int, member: Measurement) -> None:
        member.blocks.append(self._processes[member].take_turn(self._turn(member, number)))

    def _start_anchor(self) -> list[Anchor]:
        if self._rule.anchored:
            with contextlib.suppress(CaseError):  # losing the anchor is no reason to lose cases
                started = self._scheduler.start_anchor()
                self._running.callback(started.close)
                started.take_turn()  # the first turn only warms it
                return [started]
        return []

    def _finish(self, member: Measurement) -> None:
        self._processes[member].finish()
        self._end_process(member)

    def _end_process(self, member: Measurement) -> None:
        self._warmed.pop(member, None)
        if member in self._processes:
            self._processes.pop(member).close()

    def _each(
        self, members: list[Measurement], step: Callable[[Measurement], None]
    ) -> Iterator[Measurement]:
        """Call a function on each case. One that fails leaves the group, and the others go on."""
        for member in [member for member in members if member in self._members]:
            try:
                step(member)
            except CaseError as error:
                self._end_process(member)
                self._members.remove(member)
                if error.code == "out_of_memory" and self._warmed and self._retry_alone is not None:
                    self._retry_alone.append(member.prepared)  # the others may have filled it
                else:
                    member.error = error
                    yield member


def _shuffled(items: Sequence[_T]) -> list[_T]:
    return random.sample(items, len(items))
