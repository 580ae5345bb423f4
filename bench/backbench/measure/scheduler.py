"""Times cases in fresh processes, which take turns in shuffled rounds.

It knows only turns and samples. What happens in a turn is up to the case's workload.
"""

import contextlib
import random
import secrets
import time
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Protocol, TypeVar

from backbench.errors import CaseError
from backbench.measure.forms import Measurement, PreparedCase
from backbench.measure.gpu_room import GpusByTarget, fits_on_gpus
from backbench.measure.stop_rules import StopRule
from backbench.measure.turns import Timetable
from backbench.records.schema import AnchorRecord
from backbench.stats.intervals import latency_ms
from backbench.stats.pairs import is_disturbed
from backbench_runners import anchor
from backbench_runners.timing import Block
from backbench_runners.workloads import Turn

_T = TypeVar("_T")
_RUNTIME_MIB = 150
_LEAST_CALM_SHARE = 0.75  # of the planned rounds, where disturbed ones are repeated
_MOST_REPEATS = 3  # times the planned rounds


@dataclass(frozen=True)
class Warmed:
    """What a process shows once its model is loaded and warm."""

    call_ns: int
    peak_mib: float
    is_sample: bool = False
    """Whether that call was steady, and is of the kind that the case's workload times."""
    gpus: GpusByTarget = field(default_factory=dict)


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
        if self.rule.is_paired:
            yield from self._measure_pair(list(waiting))
            return
        while waiting:
            yield from _Group(self, retry_alone).run(waiting)
        for prepared in retry_alone:
            yield from _Group(self, None).run(deque([prepared]))

    def _measure_pair(self, sides: list[PreparedCase]) -> Iterator[Measurement | AnchorRecord]:
        """If a side runs out of memory beside the other, start again with one side at a time."""
        out_of_memory = deque[PreparedCase]()
        ends = list(_Group(self, out_of_memory).run(deque(sides)))
        apart = replace(self, room_mib=lambda: 0)
        yield from _Group(apart, None).run(deque(sides)) if out_of_memory else ends


class _Group:
    """The cases that are measured together. Each generation gives every case a new process."""

    def __init__(self, scheduler: Scheduler, retry_alone: deque[PreparedCase] | None) -> None:
        self._scheduler, self._rule, self._retry_alone = scheduler, scheduler.rule, retry_alone
        self._id = secrets.token_hex(4)
        self._generation = 0
        self._members: list[Measurement] = []
        self._batches: list[list[Measurement]] = []
        self._processes: dict[Measurement, TimedProcess] = {}
        self._warmed: dict[Measurement, Warmed] = {}
        self._spent_s = defaultdict[Measurement, float](float)
        self._anchor_blocks: list[Block] = []

    def run(self, waiting: deque[PreparedCase]) -> Iterator[Measurement | AnchorRecord]:
        yield from self._time_batch(self._admit(waiting))
        # The sides of a pair that don't fit in memory together are timed one after the other.
        while waiting and self._rule.is_paired:
            yield from self._time_batch(self._admit(waiting))
        yield from self._end_generation()
        while self._members:
            for batch in _shuffled(self._batches):
                yield from self._time_batch(self._load(batch))
            yield from self._end_generation()
        if self._anchor_blocks:
            yield AnchorRecord(workload=anchor.NAME, group=self._id, blocks=self._anchor_blocks)

    def _time_batch(self, loading: Iterator[Measurement]) -> Iterator[Measurement]:
        with contextlib.ExitStack() as self._running:
            anchors = self._start_anchor()
            yield from loading
            if self._warmed:
                yield from self._rounds(anchors)
            for member in self._warmed:  # a case's checks are no part of its budget
                member.process_s.append(self._spent_s.pop(member))
            yield from self._each(list(self._warmed), self._finish)
            self._spent_s.clear()

    def _end_generation(self) -> Iterator[Measurement]:
        self._generation += 1
        for member, reason in self._rule.finished(self._members).items():
            self._members.remove(member)
            member.stop_reason = reason
            if self._anchor_blocks:
                member.anchor_ms = latency_ms(self._anchor_blocks).value
            yield member

    def _admit(self, waiting: deque[PreparedCase]) -> Iterator[Measurement]:
        """Load cases until the next one might not fit beside them, on the host or on its GPU."""
        room_mib = self._scheduler.room_mib()
        self._batches.append(batch := [])
        while waiting:
            peaks = [warmed.peak_mib for warmed in self._warmed.values()]
            need_mib = max([2 * waiting[0].weights_mib + _RUNTIME_MIB, *peaks])
            if peaks and sum(peaks) + need_mib > room_mib:
                return
            on_gpus = [warmed.gpus for warmed in self._warmed.values()]
            if not fits_on_gpus(waiting[0].targets.values(), waiting[0].weights_mib, on_gpus):
                return
            batch.append(member := Measurement(waiting.popleft(), self._id))
            self._members.append(member)
            yield from self._load([member])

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

    def _rounds(self, anchors: list[Anchor]) -> Iterator[Measurement]:
        calls_ns = {member: float(warmed.call_ns) for member, warmed in self._warmed.items()}
        timetable = Timetable(self._rule, self._generation, calls_ns)
        rounds, calm_rounds = timetable.rounds(), 0
        planned = len(rounds)
        for number in range(planned * (1 + _MOST_REPEATS) if self._rule.is_paired else planned):
            if number >= planned and calm_rounds >= planned * _LEAST_CALM_SHARE:
                break
            count = f"{number + 1} of {max(planned, number + 1)}"
            self._scheduler.activity(f"timing round {count} (process {self._generation + 1})")
            members = rounds[number % planned]
            order: list[Measurement | Anchor] = [*members, *anchors]
            for next_up in _shuffled(order):
                if isinstance(next_up, Measurement):
                    yield from self._each([next_up], partial(self._take_turn, timetable, number))
                else:
                    with contextlib.suppress(CaseError):
                        block = Block(self._generation, number, next_up.take_turn())
                        self._anchor_blocks.append(block)
            turns = [member.blocks[-1] for member in members if member in self._warmed]
            calm_rounds += not (turns and is_disturbed(*turns))

    def _take_turn(self, timetable: Timetable, number: int, member: Measurement) -> None:
        warmed = self._warmed[member]
        if number == 0 and warmed.is_sample and warmed.call_ns >= self._rule.long_call_ns:
            member.blocks.append(Block(self._generation, number, [warmed.call_ns]))
        else:
            member.blocks.append(self._processes[member].take_turn(timetable.turn(member, number)))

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
            started_s = self._scheduler.clock_s()
            try:
                step(member)
                self._spent_s[member] += self._scheduler.clock_s() - started_s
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
