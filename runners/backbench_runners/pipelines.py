"""Runs a pipeline: each stage in turn, as often as it repeats, on what the others have made."""

import itertools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from time import perf_counter_ns
from typing import Any

import numpy as np

from backbench_runners.assemblies import (
    AssemblyRunner,
    AssemblySpec,
    Laps,
    PartCall,
    Wiring,
    WithLaps,
)
from backbench_runners.handovers import Feed, StageCall, StageWiring
from backbench_runners.protocol import (
    LoadSpec,
    Outputs,
    Placement,
    Runner,
    Settings,
    StatefulCall,
    Tensors,
)
from backbench_runners.timing import Block
from backbench_runners.workloads import Call, Turn

STAGE_LAP, EMULATOR_LAP = "stage:", "emulator:"
"""With a stage's name: the laps of its runtime's calls, and of its emulator's, in all repeats."""
_REWARM_NS = 3 * 10**6


@dataclass(frozen=True)
class PipelineCalls(WithLaps):
    """One run of the whole pipeline at a time. What its laps leave of a sample is hand-overs."""

    emulated: Sequence[str] = ()
    """The stages that an emulator runs. The timed calls replay their results, because an emulator
    empties the CPU's caches, and so slows the other stages and the hand-overs several times over.
    """

    name = "pipeline"

    def replaying(self, parts: list[str]) -> "PipelineCalls":
        return PipelineCalls(parts)

    def start(self, runner: Runner, inputs: Tensors, call: Call) -> Callable[[Turn], Block]:
        assert isinstance(runner, PipelineRunner)
        runner.laps = deque()  # each turn empties it
        time_turn = super().start(runner, inputs, call)
        if not self.emulated:
            return time_turn
        runner.replay(self.emulated)
        call()
        emulator_ns = {name: runner.laps[-1][STAGE_LAP + name] for name in self.emulated}

        def take_turn(turn: Turn) -> Block:
            # The scheduler has seen only the emulator's long calls, which would need no warming.
            block = time_turn(replace(turn, rewarm_ns=turn.rewarm_ns or _REWARM_NS))
            count = len(block.samples_ns)
            laps_ns = {EMULATOR_LAP + name: [ns] * count for name, ns in emulator_ns.items()}
            return replace(block, laps_ns=(block.laps_ns or {}) | laps_ns)

        return take_turn


@dataclass(frozen=True)
class PipelineWiring(Wiring):
    stages: list[StageWiring]
    """In the order in which they run. The last one's outputs are the pipeline's."""

    def runner(self, parts: dict[str, Runner]) -> "PipelineRunner":
        return PipelineRunner(parts, self.stages)


@dataclass(frozen=True, kw_only=True)
class StageResult(PartCall):
    """One repeat of a stage. Its arrays are copies, which later calls leave alone."""

    outputs: Outputs


class PipelineRunner(AssemblyRunner):
    def __init__(self, parts: dict[str, Runner], stages: list[StageWiring]) -> None:
        super().__init__(parts)
        self.stages = stages
        self.laps = deque(maxlen=1)  # under load nothing reads them, and they would add to memory
        self.warm_calls = max(part.warm_calls for part in parts.values())  # type: ignore[misc]

    def load(self, spec: LoadSpec) -> None:
        super().load(_for_stages(spec))

    def settings(self, spec: LoadSpec) -> Settings | None:
        return super().settings(_for_stages(spec))

    def bind(self, inputs: Tensors) -> Callable[[], Any]:
        self._timed = self._bound(inputs, is_concurrent=False)
        return self._call(self._timed)

    def replay(self, names: Sequence[str]) -> None:
        """Have these stages run in one more call of `bind`, and then only repeat those results."""
        for stage in self._timed:
            if stage.wiring.name in names:
                stage.call.run = _replayed(stage.call.run, stage.wiring.repeat)

    def bind_concurrent(self, inputs: Tensors) -> Callable[[], Any]:
        return self._call(self._bound(inputs, is_concurrent=True))

    def outputs(self, result: Any) -> Outputs:
        return dict(result)

    def stage_results(self, inputs: Tensors) -> Iterator[StageResult]:
        """Run once, untimed, and yield every repeat of every stage. It ends the call of `bind`."""
        self._timed = []  # a part that loads again frees its model only if nothing refers to it
        made: dict[str, Outputs] = {}
        for stage in self._bound(inputs, is_concurrent=False):
            name, call = stage.wiring.name, stage.call
            call.reset()
            for number in range(stage.wiring.repeat):
                stage.hand_over(number, made)
                given = _copied(call.bound.inputs)
                made[name] = call.bound.outputs(call.run())
                yield StageResult(
                    part=name, number=number, inputs=given, outputs=_copied(made[name])
                )

    def part_calls(self, inputs: Tensors) -> Iterator[PartCall]:
        return self.stage_results(inputs)

    def part_placements(self, inputs: Tensors) -> dict[str, Placement]:
        first = {one.part: one.inputs for one in self.stage_results(inputs) if not one.number}
        return {
            name: replace(part.placement(first[name]), resets_state=name in self._with_state)
            for name, part in self.parts.items()
        }

    def _bound(self, inputs: Tensors, is_concurrent: bool) -> list["_BoundStage"]:
        stages = [
            _BoundStage(one, self.parts[one.name], self.specs[one.name], inputs, is_concurrent)
            for one in self.stages
        ]
        self._with_state = {stage.wiring.name for stage in stages if stage.call.has_state}
        return stages

    def _call(self, stages: list["_BoundStage"]) -> Callable[[], Outputs]:
        last = stages[-1].wiring.name

        def run() -> Outputs:
            made: dict[str, Outputs] = {}
            laps: Laps = {}
            for stage in stages:
                name, call, spent_ns = stage.wiring.name, stage.call, 0
                for number in range(stage.wiring.repeat):
                    stage.hand_over(number, made)
                    start = perf_counter_ns()
                    result = call.run()
                    spent_ns += perf_counter_ns() - start
                    made[name] = call.bound.outputs(result)
                laps[stage.lap] = spent_ns
            self.laps.append(laps)
            return made[last]

        def reset() -> None:
            for stage in stages:
                stage.call.reset()

        return StatefulCall(run, reset) if self._with_state else run


class _BoundStage:
    """A stage on one sample."""

    def __init__(
        self, wiring: StageWiring, runner: Runner, spec: LoadSpec, sample: Tensors, concurrent: bool
    ) -> None:
        self.wiring, self.lap = wiring, STAGE_LAP + wiring.name
        self._given = given = {name: sample[whole] for name, whole in wiring.given.items()}
        self._first = {one.input: given[one.input] for one in wiring.fed_back if one.input in given}
        self._passed: dict[str, tuple[object, ...]] = {}
        """The type and shape that each input last had, and that need no second check."""
        self._scheduled: list[Tensors] = []
        # Binding comes before the timing, so zeros stand in for what the earlier stages will give.
        blanks = {one.input: np.zeros(spec.shapes[one.input], one.dtype) for one in wiring.fed}
        self._schedule(given | blanks)
        inputs = given | blanks | self._scheduled[0]
        self.call = StageCall(wiring.name, runner, spec, inputs, concurrent)

    def hand_over(self, number: int, made: dict[str, Outputs]) -> None:
        """Give the stage the inputs that change for a repeat. `made` has the latest outputs."""
        wiring = self.wiring
        changed = {} if number else self._first.copy()
        is_new = False
        for feed in wiring.fed_back if number else wiring.fed:
            changed[feed.input] = values = made[feed.stage].get(feed.output)  # type: ignore[assignment]
            kind = getattr(values, "dtype", None), getattr(values, "shape", None)
            if self._passed.get(feed.input) != kind:
                self._check(feed, values, is_fed_back=bool(number))
                self._passed[feed.input], is_new = kind, not number
        if is_new:
            self._check_dims(self._given | changed)
            self._schedule(self._given | changed)
        changed |= self._scheduled[number]
        if changed:
            self.call.write(changed, keeps_state=bool(number))

    def _check(self, feed: Feed, values: object, is_fed_back: bool) -> None:
        name = self.wiring.name
        if not isinstance(values, np.ndarray):
            raise ValueError(feed.refusal(name, "is not a tensor of numbers", feed.dtype))
        first = self.call.bound.inputs[feed.input].shape if is_fed_back else None
        if problem := feed.mismatch(name, values.dtype.name, values.shape, first):
            raise ValueError(problem)

    def _check_dims(self, inputs: Tensors) -> None:
        shapes = {name: values.shape for name, values in inputs.items()}
        if problem := self.wiring.disagreement(shapes):
            raise ValueError(problem)

    def _schedule(self, inputs: Tensors) -> None:
        """Make the scheduled inputs of every repeat, at the sizes of the other inputs."""
        shapes = {name: values.shape for name, values in inputs.items()}
        self._scheduled = [
            {
                one.input: np.broadcast_to(np.array(one.values[at], one.dtype), one.shape(shapes))
                for one in self.wiring.schedules
            }
            for at in range(self.wiring.repeat)
        ]


def _replayed(run: Callable[[], Any], repeats: int) -> Callable[[], Any]:
    """Make the first calls, one for each repeat, and from then on give their results in turn."""
    return itertools.cycle(run() for _ in range(repeats)).__next__


def _for_stages(spec: LoadSpec) -> AssemblySpec:
    """Tell each stage of the load, and that others run on the same cores between its calls."""
    assert isinstance(spec, AssemblySpec)
    shared: dict[str, Any] = {"shares_cores": len(spec.parts) > 1}
    if spec.requests:
        shared |= {"requests": spec.requests, "streams": spec.streams}
    return replace(spec, parts=[replace(p, spec=replace(p.spec, **shared)) for p in spec.parts])


def _copied(tensors: dict[str, Any]) -> dict[str, Any]:
    return {n: v.copy() if isinstance(v, np.ndarray) else v for n, v in tensors.items()}
