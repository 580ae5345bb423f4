"""A workload says what one timed unit is. The scheduler only hands it turns.

It is a frozen dataclass, so that the parent can send its fields to a worker.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar

from backbench_runners.disturbance import Disturbance
from backbench_runners.protocol import LoadSpec, Runner, Tensors
from backbench_runners.timing import UNLIMITED_CALLS, Block, time_calls, time_concurrently

Call = Callable[[], object]


@dataclass(frozen=True, kw_only=True)
class Turn:
    """What the scheduler grants a case in one round."""

    process: int
    round: int
    rewarm_ns: int
    """How long to run untimed first, because the case has been suspended."""
    duration_ns: int
    max_calls: int


@dataclass(frozen=True)
class Workload:
    """The workload of one call at a time. Every other workload is a subclass."""

    name: ClassVar[str | None] = None
    """Its name. Cases are ranked only against those whose workload has the same."""
    least_turn_ns: ClassVar[int] = 0
    sampling_factor: ClassVar[int] = 1
    """How many times as long as single calls it is sampled for."""

    def adapt(self, spec: LoadSpec) -> LoadSpec:
        """Tell the runtime what it needs to know of the workload when it loads the model."""
        return spec

    def replaying(self, parts: list[str]) -> "Workload | None":
        """Give the workload in which these parts of a model take no time, if there is one."""
        return None

    def start(self, runner: Runner, inputs: Tensors, call: Call) -> Callable[[Turn], Block]:
        """Set up in the worker, and return the function that takes a turn. `call` is warm."""

        def take_turn(turn: Turn) -> Block:
            if turn.rewarm_ns:
                time_calls(call, turn.rewarm_ns, UNLIMITED_CALLS)
            disturbance = Disturbance()
            samples_ns = time_calls(call, turn.duration_ns, turn.max_calls)
            return Block(turn.process, turn.round, samples_ns, disturbance=disturbance.share())

        return take_turn


@dataclass(frozen=True)
class CallsInFlight(Workload):
    """Several calls at once, each of which starts again as soon as it has ended."""

    requests: int
    streams: int | None

    name = "under load"
    least_turn_ns = 400 * 10**6  # long enough for queues to form
    sampling_factor = 3  # a p99 takes 299 samples
    _MOST_CALLS = 5000  # of all requests in a turn, so that a record stays small

    def adapt(self, spec: LoadSpec) -> LoadSpec:
        return replace(spec, requests=self.requests, streams=self.streams)

    def start(self, runner: Runner, inputs: Tensors, call: Call) -> Callable[[Turn], Block]:
        calls = [runner.bind_concurrent(inputs) for _ in range(self.requests)]
        for _ in range(runner.warm_calls):
            time_concurrently(calls, 0, 0, 1)

        def take_turn(turn: Turn) -> Block:
            timed = time_concurrently(calls, turn.rewarm_ns, turn.duration_ns, self._MOST_CALLS)
            return Block(turn.process, turn.round, *timed)

        return take_turn
