"""The workloads in which requests arrive at random times, and wait in one queue."""

import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar

from backbench_runners import rate_search
from backbench_runners.protocol import LoadSpec, Runner, Tensors, UnsupportedError
from backbench_runners.queueing import Clock, due_times_ns, poisson_gaps, serve, simulate
from backbench_runners.timing import (
    UNLIMITED_CALLS,
    Block,
    QueueTotals,
    RateTrial,
    time_calls,
    time_concurrently,
)
from backbench_runners.workloads import Call, Turn, Workload

_S = 10**9
_LEAST_REQUESTS = 110  # in a turn, so that the three turns of one process carry a p99
_MOST_REQUESTS = 5000  # in a turn, so that a record stays small
_MOST_TRIAL_REQUESTS = 20_000
_LONGEST_TURN_S = 4
_LONGEST_WAIT_NS = 3 * _S
_LONGEST_WAIT_CALLS = 30
_SETTLING_REQUESTS = 2000
_LONGEST_TRIAL_S = 60
_LONGEST_SEARCH_NS = 30 * _S  # after which no trial is begun


@dataclass(frozen=True, kw_only=True)
class Queued(Workload):
    """Requests with Poisson arrivals, which one or more servers take from one queue."""

    servers: int
    streams: int | None
    seed: int
    budget_ms: float | None

    least_turn_ns = 400 * 10**6
    sampling_factor = 3
    clock: ClassVar[Clock] = Clock()

    @property
    def budget_ns(self) -> float:
        return (self.budget_ms or 0) * 1e6

    def adapt(self, spec: LoadSpec) -> LoadSpec:
        """One server runs the model as single calls do, which every backend can."""
        if self.servers == 1 and not self.streams:
            return spec
        return replace(spec, requests=self.servers, streams=self.streams)

    def queue(self, runner: Runner, inputs: Tensors, call: Call) -> "Queue":
        if self.servers == 1:
            return Queue(self, [call], time_calls(call, _S // 4, rate_search.LEAST_REQUESTS))
        calls = [runner.bind_concurrent(inputs) for _ in range(self.servers)]
        for _ in range(runner.warm_calls):
            time_concurrently(calls, 0, 0, 1)
        return Queue(self, calls, time_concurrently(calls, 0, _S // 4, _MOST_REQUESTS)[0])


@dataclass
class Queue:
    """One process's queue. Its backlog carries over, so that its turns are one long run."""

    workload: Queued
    calls: list[Call]
    services_ns: list[int]
    """The times of some calls while every server was busy."""
    backlog_ns: list[int] | None = None

    @property
    def capacity_per_s(self) -> float:
        return rate_search.capacity_per_s(self.services_ns, len(self.calls))

    def take_turn(self, turn: Turn, rate_per_s: float, longest_gap_ns: float = math.inf) -> Block:
        seed, calls_ns = (
            self.workload.seed,
            _LONGEST_WAIT_CALLS * statistics.median(self.services_ns),
        )
        longest_wait_ns = max(_LONGEST_WAIT_NS, calls_ns, 2 * self.workload.budget_ns)
        least = min(_LEAST_REQUESTS, rate_per_s * _LONGEST_TURN_S)
        count = math.ceil(min(max(rate_per_s * turn.duration_ns / _S, least), _MOST_REQUESTS))
        gaps = poisson_gaps(count, seed, turn.process, turn.round)
        due_ns = due_times_ns(gaps, rate_per_s, min(longest_gap_ns, longest_wait_ns))
        backlog_ns = self.backlog_ns or self._usual_backlog_ns(rate_per_s, turn.process)
        if turn.rewarm_ns and len(self.calls) == 1:
            time_calls(self.calls[0], turn.rewarm_ns, UNLIMITED_CALLS)
        elif turn.rewarm_ns:
            time_concurrently(self.calls, turn.rewarm_ns, 0, 1)
        served = serve(self.calls, due_ns, backlog_ns, longest_wait_ns, self.workload.clock)
        self.backlog_ns = served.backlog_ns
        if served.totals.unserved:  # it is overloaded, so each later turn may end at once
            self.backlog_ns = [math.ceil(longest_wait_ns) + due_ns[-1]] * len(self.calls)
        return Block(turn.process, turn.round, served.latencies_ns, queue=served.totals)

    def _usual_backlog_ns(self, rate_per_s: float, process: int) -> list[int]:
        """Simulate earlier requests, since a queue that starts empty has too short waits."""
        if rate_per_s > rate_search.MOST_UTILIZATION * self.capacity_per_s:
            return [0] * len(self.calls)
        gaps = poisson_gaps(_SETTLING_REQUESTS, self.workload.seed, process, "settling")
        usual_ns = [round(statistics.median(self.services_ns))]
        return simulate(due_times_ns(gaps, rate_per_s, math.inf), usual_ns, len(self.calls))[1]

    @property
    def emptying_gap_ns(self) -> float:
        """A gap after which a queue that keeps its budget is empty, and its threads sleep."""
        return max(2 * self.workload.budget_ns, _S / 50)

    def _is_late_when_idle(self) -> bool:
        """Time calls that wait for nothing, until more are late than a trial's p99 allows."""
        late = 0
        for _ in range(rate_search.LEAST_REQUESTS):
            served = serve(self.calls[:1], [0], [0], math.inf, self.workload.clock)
            late += served.totals.service_ns > self.workload.budget_ns
            if late > math.ceil(rate_search.LEAST_REQUESTS / 100):
                return True
        return False

    def highest_rate(self, process: int) -> tuple[float | None, list[RateTrial]]:
        """Return the highest rate in the budget, if there is one, and the trials behind it."""
        servers, capacity = len(self.calls), self.capacity_per_s
        budget_ns, clock = self.workload.budget_ns, self.workload.clock
        is_too_slow = rate_search.LEAST_REQUESTS / capacity > _LONGEST_TRIAL_S
        doubt_ns = min(self.services_ns) if is_too_slow else rate_search.p99_ns(self.services_ns)
        if doubt_ns > budget_ns and self._is_late_when_idle():
            return None, []
        if is_too_slow:
            raise UnsupportedError(
                f'"max" tries each rate on {rate_search.LEAST_REQUESTS} requests, which would take '
                f"this model over {_LONGEST_TRIAL_S} s; give `rate_per_s` as numbers"
            )

        def run_trial(rate_per_s: float, number: int) -> tuple[RateTrial, list[int]]:
            count = min(max(round(rate_per_s), rate_search.LEAST_REQUESTS), _MOST_TRIAL_REQUESTS)
            gaps = poisson_gaps(count, self.workload.seed, process, "trial", number)
            due_ns = due_times_ns(gaps, rate_per_s, self.emptying_gap_ns)
            longest_wait_ns = max(_LONGEST_WAIT_NS, 4 * budget_ns)
            served = serve(self.calls, due_ns, [0] * servers, longest_wait_ns, clock)
            requests = len(served.latencies_ns)
            utilization = rate_per_s * served.totals.busy_ns / (requests * servers * _S)
            if served.totals.unserved or utilization >= 1:
                return RateTrial(rate_per_s, None, requests, is_in_budget=False), served.occupied_ns
            tail_ns = rate_search.p99_ns(served.latencies_ns)
            trial = RateTrial(rate_per_s, tail_ns / 1e6, requests, tail_ns <= budget_ns)
            return trial, served.occupied_ns

        deadline_ns = clock.now_ns() + _LONGEST_SEARCH_NS
        return rate_search.search(
            run_trial, self.services_ns, servers, budget_ns, lambda: clock.now_ns() < deadline_ns
        )


@dataclass(frozen=True, kw_only=True)
class Arrivals(Queued):
    """Requests at a stated rate."""

    rate_per_s: float

    name = "arrivals"

    def start(self, runner: Runner, inputs: Tensors, call: Call) -> Callable[[Turn], Block]:
        queue = self.queue(runner, inputs, call)
        return lambda turn: queue.take_turn(turn, self.rate_per_s)


@dataclass(frozen=True, kw_only=True)
class HighestRate(Queued):
    """Requests at the highest rate in the budget, which each process finds in its first turn."""

    name = "highest rate"

    def start(self, runner: Runner, inputs: Tensors, call: Call) -> Callable[[Turn], Block]:
        queue = self.queue(runner, inputs, call)
        rates: dict[int, float | None] = {}

        def take_turn(turn: Turn) -> Block:
            trials: list[RateTrial] = []
            if turn.process not in rates:
                rates[turn.process], trials = queue.highest_rate(turn.process)
            if rate := rates[turn.process]:
                block = queue.take_turn(turn, rate, queue.emptying_gap_ns)
            else:  # there is no rate to run, so only the time of a call is noted
                block = Block(turn.process, turn.round, time_calls(call, turn.rewarm_ns, 10))
            total_ns = sum(block.samples_ns)
            totals = block.queue or QueueTotals(total_ns, total_ns, max(block.samples_ns), 0)
            return replace(block, calls_per_s=rate, queue=replace(totals, trials=tuple(trials)))

        return take_turn
