"""Times any set of contenders in fresh processes and randomized, interleaved rounds."""

import contextlib
import dataclasses
import itertools
import random
import secrets
import statistics
import sys
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from backbench.errors import CaseError
from backbench.measure import resources
from backbench.measure.worker import RUNNER_SERVICE, Limits, Worker, over_limit
from backbench.stats.latency import MIN_PROCESSES, Block, latency_ms
from backbench.store.records import AnchorRecord, Process
from backbench_runners import anchor
from backbench_runners.protocol import LoadSpec

_T = TypeVar("_T")
_MS = 10**6
_WARM_NS = 100 * _MS
_BLOCK_NS = 50 * _MS
_LOADED_BLOCK_NS = 400 * _MS  # long enough for queues to form
_LOADED_CALLS = 5000  # of all requests in a block, so that a record stays small
_REWARM_NS = 3 * _MS
_ACCELERATOR_REWARM_NS = 100 * _MS  # its clocks drop while the others take their turns
_SHORT_CALL_NS = 100 * _MS  # beyond this, waking threads and filling caches is lost in the call
_MAX_PROCESSES = 20
_PATIENCE = 10  # times the budget, which may go into reaching the first interval
_MEMORY_SHARE = 0.8
_RUNTIME_MIB = 150


@dataclass(frozen=True, kw_only=True, eq=False)
class Contender:
    name: str
    runner: str
    spec: LoadSpec
    inputs: Path
    first_outputs: Path
    """Where the first process saves what its first call returns."""
    weights_mib: float
    audit: Callable[[Worker], None]
    """Gets the first process once its time and memory are taken. A CaseError ends the contender."""
    python: str = sys.executable


@dataclass(eq=False)
class Measurement:
    contender: Contender
    group: str
    blocks: list[Block] = field(default_factory=list)
    processes: list[Process] = field(default_factory=list)
    stop_reason: str | None = None
    anchor_ms: float | None = None
    error: CaseError | None = None


class StopRule(ABC):
    """How long to sample."""

    sampling_ns: ClassVar[int] = 1000 * _MS
    """Per contender and process."""
    block_ns: ClassVar[int] = _BLOCK_NS
    """On a CPU. An accelerator is too long in waking for shorter ones."""
    calls_per_block: ClassVar[int] = 250
    max_rounds: ClassVar[int] = 20
    anchored: ClassVar[bool] = True

    @abstractmethod
    def stop_reason(self, members: list[Measurement], elapsed_s: float) -> str | None:
        """Asked each time that every member has had one more process."""

    def own_reason(self, member: Measurement, shared: str) -> str:
        return shared


class Once(StopRule):
    anchored = False

    def stop_reason(self, members: list[Measurement], elapsed_s: float) -> str:
        return "quick"


@dataclass(frozen=True)
class Budget(StopRule):
    """Samples until every latency is known to within the tolerance."""

    seconds_per_contender: float
    tolerance: float
    quick: bool = False

    def stop_reason(self, members: list[Measurement], elapsed_s: float) -> str | None:
        if self.quick:
            return "quick"
        if all(map(self._is_tight, members)):
            return "precision"
        processes = len(members[0].processes)
        each_s, allowed_s = elapsed_s / processes, self.seconds_per_contender * len(members)
        if processes < MIN_PROCESSES:
            # One or two processes give no interval, so the third is worth a wait.
            return "budget" if each_s * MIN_PROCESSES > allowed_s * _PATIENCE else None
        return "budget" if elapsed_s + each_s > allowed_s or processes == _MAX_PROCESSES else None

    def own_reason(self, member: Measurement, shared: str) -> str:
        return "precision" if self._is_tight(member) else shared

    def _is_tight(self, member: Measurement) -> bool:
        return latency_ms(member.blocks).within(self.tolerance)


@dataclass(eq=False)
class _Seat:
    """A contender's current process."""

    measurement: Measurement
    worker: Worker
    cold_start: dict[str, Any]
    call_ns: float
    peak_mib: float
    block_ns: int

    @property
    def rewarm_ns(self) -> int:
        if self.measurement.contender.spec.device == "cpu":
            return _REWARM_NS if self.call_ns < _SHORT_CALL_NS else 0
        return _ACCELERATOR_REWARM_NS if self.call_ns < 10 * _SHORT_CALL_NS else 0

    @property
    def turn_ns(self) -> float:
        """About how long one block takes."""
        rewarm_ns = self.rewarm_ns and max(self.call_ns, self.rewarm_ns)
        return max(self.call_ns, self.block_ns) + rewarm_ns


Activity = Callable[[str], None]


def measure(
    contenders: Sequence[Contender], rule: StopRule, limits: Limits, activity: Activity
) -> Generator[Measurement | AnchorRecord]:
    """Yield each contender as it ends. Those that don't fit in memory together go in groups."""
    waiting, crowded_out = deque(contenders), deque[Contender]()
    while waiting:
        yield from _Group(rule, limits, activity, crowded_out).run(waiting)
    for contender in crowded_out:
        yield from _Group(rule, limits, activity, None).run(deque([contender]))


class _Group:
    """Contenders that are in memory together. Each generation gives every one a new process."""

    def __init__(
        self, rule: StopRule, limits: Limits, activity: Activity, retry: deque[Contender] | None
    ) -> None:
        self._rule, self._limits, self._activity, self._retry = rule, limits, activity, retry
        self._id = secrets.token_hex(4)
        self._members: list[Measurement] = []
        self._opened: dict[Measurement, Worker] = {}
        self._seats: list[_Seat] = []
        self._anchor_blocks: list[Block] = []

    def run(self, waiting: deque[Contender]) -> Iterator[Measurement | AnchorRecord]:
        started = time.monotonic()
        for generation in itertools.count():
            with contextlib.ExitStack() as self._workers:
                if generation:
                    yield from self._open(self._members)
                    for member in _shuffled(self._members):
                        yield from self._seat(member, generation)
                else:
                    yield from self._admit(waiting)
                yield from self._rounds(generation)
                for seat in list(self._seats):
                    yield from self._attempt(seat.measurement, self._finish, seat, generation)
            stop_reason = self._rule.stop_reason(self._members, time.monotonic() - started) or ""
            if stop_reason or not self._members:
                break
        anchor_ms = latency_ms(self._anchor_blocks).value if self._anchor_blocks else None
        for member in self._members:
            member.stop_reason = self._rule.own_reason(member, stop_reason)
            member.anchor_ms = anchor_ms
            yield member
        if self._anchor_blocks:
            yield AnchorRecord(workload=anchor.WORKLOAD, group=self._id, blocks=self._anchor_blocks)

    def _admit(self, waiting: deque[Contender]) -> Iterator[Measurement]:
        """Start contenders until the next one might not fit beside them."""
        room_mib = _MEMORY_SHARE * resources.available_mib()
        room_mib = min(room_mib, self._limits.memory_mib or room_mib)
        while waiting:
            peaks = [seat.peak_mib for seat in self._seats]
            need_mib = max([2 * waiting[0].weights_mib + _RUNTIME_MIB, *peaks])
            if peaks and sum(peaks) + need_mib > room_mib:
                return
            self._members.append(Measurement(waiting.popleft(), self._id))
            newest = self._members[-1]
            yield from self._open([newest])
            if newest in self._members:
                yield from self._seat(newest, 0)

    def _open(self, members: list[Measurement]) -> Iterator[Measurement]:
        """Imports are not timed, so these go side by side. All are done before any model loads."""
        importing = {}

        def begin(member: Measurement) -> None:
            worker = Worker(RUNNER_SERVICE, self._limits, member.contender.python)
            self._opened[member] = self._workers.enter_context(worker)
            importing[member] = worker.begin("open", runner=member.contender.runner)

        for member in list(members):
            yield from self._attempt(member, begin, member)
        for member, wait in importing.items():
            yield from self._attempt(member, wait)

    def _seat(self, member: Measurement, generation: int) -> Iterator[Measurement]:
        self._activity(f"loading {member.contender.name} (process {generation + 1})")
        yield from self._attempt(member, self._start, member, generation)

    def _start(self, member: Measurement, generation: int) -> None:
        contender, worker = member.contender, self._opened[member]
        cold_start = worker.call("load", spec=dataclasses.asdict(contender.spec))
        outputs = None if generation else contender.first_outputs
        first_ms = worker.call("infer", inputs=contender.inputs, outputs=outputs)
        warm_ns = worker.call("warm", duration_ns=_WARM_NS if first_ms < 500 else 0)
        peak_mib = self._memory(worker)["peak_rss_mib"] or 0
        worker.suspend()
        call_ns = statistics.median(warm_ns or [first_ms * _MS])
        cold_start["first_call_ms"] = first_ms
        block_ns = self._rule.block_ns if contender.spec.device == "cpu" else _BLOCK_NS
        block_ns = _LOADED_BLOCK_NS if contender.spec.requests else block_ns
        self._seats.append(_Seat(member, worker, cold_start, call_ns, peak_mib, block_ns))

    def _rounds(self, generation: int) -> Iterator[Measurement]:
        if not self._seats:
            return
        turn_ns = statistics.mean(seat.turn_ns for seat in self._seats)
        is_loaded = self._seats[0].measurement.contender.spec.requests  # a p99 takes 299 samples
        sampling_ns = self._rule.sampling_ns * (2 if is_loaded else 1)
        rounds = max(1, min(round(sampling_ns / turn_ns), self._rule.max_rounds))
        anchors = []
        with contextlib.suppress(CaseError):  # losing the anchor is no reason to lose cases
            anchors = [self._start_anchor()] if self._rule.anchored else []
        for number in range(rounds):
            self._activity(f"timing round {number + 1} of {rounds} (process {generation + 1})")
            turns: list[_Seat | Worker] = [*self._seats, *anchors]
            for turn in _shuffled(turns):
                if isinstance(turn, _Seat):
                    yield from self._attempt(
                        turn.measurement, self._block, turn, generation, number
                    )
                    continue
                with contextlib.suppress(CaseError):
                    turn.resume()
                    self._anchor_blocks.append(Block(generation, number, turn.call("block")))
                    turn.suspend()

    def _start_anchor(self) -> Worker:
        service = f"{anchor.__name__}:{anchor.AnchorService.__name__}"
        worker = self._workers.enter_context(Worker(service, Limits()))
        worker.call("block")
        worker.suspend()
        return worker

    def _block(self, seat: _Seat, generation: int, number: int) -> None:
        seat.worker.resume()
        lengths = {"rewarm_ns": seat.rewarm_ns, "duration_ns": seat.block_ns}
        if seat.measurement.contender.spec.requests:
            timed = seat.worker.call("loaded_block", **lengths, max_calls=_LOADED_CALLS)
        else:
            timed = [seat.worker.call("block", **lengths, max_calls=self._rule.calls_per_block)]
        seat.worker.suspend()
        seat.measurement.blocks.append(Block(generation, number, *timed))

    def _finish(self, seat: _Seat, generation: int) -> None:
        member = seat.measurement
        seat.worker.resume()
        member.processes.append(Process(**seat.cold_start, **self._memory(seat.worker)))
        if not generation:
            self._activity(f"checking {member.contender.name}")
            member.contender.audit(seat.worker)
        seat.worker.close()
        self._seats.remove(seat)

    def _memory(self, worker: Worker) -> dict[str, Any]:
        memory: dict[str, Any] = worker.call("memory")
        limit_mib = self._limits.memory_mib
        if limit_mib and (memory["peak_rss_mib"] or 0) > limit_mib:
            raise over_limit(limit_mib)
        return memory

    def _attempt(
        self, member: Measurement, step: Callable[..., None], *arguments: Any
    ) -> Iterator[Measurement]:
        """Take a step. If it fails, the member leaves the group and the others go on."""
        try:
            step(*arguments)
        except CaseError as error:
            if member in self._opened:
                self._opened.pop(member).close()
            self._seats = [seat for seat in self._seats if seat.measurement is not member]
            self._members.remove(member)
            if error.code == "out_of_memory" and self._seats and self._retry is not None:
                self._retry.append(member.contender)  # the others may be what filled the memory
            else:
                yield Measurement(member.contender, self._id, error=error)


def _shuffled(items: Sequence[_T]) -> list[_T]:
    return random.sample(items, len(items))
