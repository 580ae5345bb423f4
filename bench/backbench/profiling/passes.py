"""Profiles some cases together. Each has a twin without the profiler, which gives its latency."""

import contextlib
import tempfile
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from onnx import NodeProto
from pydantic import TypeAdapter

from backbench.errors import CaseError
from backbench.measure import engine
from backbench.measure.engine import Contender, Measurement
from backbench.measure.entrant import Entrant
from backbench.measure.reference import References
from backbench.measure.trial import Trial
from backbench.measure.worker import Worker
from backbench.models import onnx_reader
from backbench.npu import device
from backbench.profiling.attribution import attribute
from backbench.profiling.records import Op, Profile
from backbench.store.records import CaseRecord
from backbench_runners.protocol import Step, Steps

_FLOAT_NAMES = {"float16": "fp16", "float32": "fp32"}


class Brief(engine.Once):
    block_ns = 10 * 10**6
    max_rounds = 40
    calls_per_block = 5  # a profiler keeps a kilobyte for every kernel of every call


class Thorough(Brief):
    sampling_ns = 15_000 * 10**6  # a dozen turns, even of a call that takes over a second


@dataclass(eq=False)
class Pass:
    entrant: Entrant
    record: CaseRecord | None = None
    plain: Contender | None = None
    steps: Steps | None = None
    failure: CaseError | None = None
    trial: Trial = field(init=False)

    def __post_init__(self) -> None:
        self.trial = self.entrant.trial()

    def collect(self, worker: Worker) -> None:
        self.steps = _with_tensors(TypeAdapter(Steps).validate_python(worker.call("profile")))

    @property
    def profile(self) -> Profile:
        assert self.record
        row = self.record.row
        fields = row.model_dump(include=set(Profile.model_fields)) | {"timing": None}
        if row.latency_ms is None:
            return Profile(**fields)
        if self.record.emulation:
            return Profile(
                **fields | {"timing": "estimated"}, ops=self._ops(_emulated(self.record))
            )
        if not self.steps:
            assert self.failure
            status = "skipped" if self.failure.skips else "failed"
            reason = f"it runs, but has no profile: {self.failure.reason}"
            ended = {"status": status, "reason_code": self.failure.code, "reason": reason}
            return Profile(**fields | ended)
        steps, timing = self.steps.steps, "measured"
        if self.steps.are_weights:
            scale = row.latency_ms / sum(step.time_ms for step in steps)
            steps, timing = [replace(s, time_ms=s.time_ms * scale) for s in steps], "estimated"
        return Profile(**fields | {"timing": timing}, ops=self._ops(steps))

    def _ops(self, steps: list[Step]) -> list[Op]:
        case, plan = self.entrant.case, self.entrant.plan
        model = plan.model if case.model.is_native else case.model
        return attribute(steps, model.graph(case.point.shapes))


def run(entrants: Sequence[Entrant], rule: engine.StopRule) -> list[Pass]:
    passes, bench = [Pass(one) for one in entrants], entrants[0].bench
    twins: dict[Contender, Pass] = {}
    with tempfile.TemporaryDirectory(dir=bench.scratch) as scratch:
        for one in passes:
            references = References(one.entrant.bench, one.entrant.plan, one.entrant.contest)
            try:
                if one.trial.is_emulated:
                    one.record = one.trial.emulate(references)
                    continue
                one.plain = one.trial.prepare(references)
            except CaseError as error:
                one.record = one.trial.ended(error)
                continue
            folder = Path(tempfile.mkdtemp(dir=scratch))
            spec = replace(one.plain.spec, profile=str(folder))
            twin = replace(one.plain, spec=spec, first_outputs=folder / "0.npz", audit=one.collect)
            twins |= {one.plain: one, twin: one}
        for entrant in entrants:
            entrant.bench.rest()
        ends = engine.measure(list(twins), rule, bench.limits, bench.activity)
        with contextlib.closing(ends):
            for end in ends:
                assert isinstance(end, Measurement)
                if end.contender is (one := twins[end.contender]).plain:
                    one.record = one.trial.measured(end)
                else:
                    one.failure = end.error
    return passes


def _with_tensors(found: Steps) -> Steps:
    """A kernel's outputs keep their source's names, even where the kernel's own is made up."""
    if not found.graph:
        return found
    nodes = onnx_reader.parse(Path(found.graph)).graph.node
    named = {node.name: node for node in nodes if node.name}
    nameless: dict[str | None, deque[NodeProto]] = defaultdict(deque)
    for node in (node for node in nodes if not node.name):
        nameless[node.op_type].append(node)  # they were saved in the order in which they run
    matched = [
        named.get(step.name)
        or (nameless[step.op_type].popleft() if nameless[step.op_type] else None)
        for step in found.steps
    ]
    pairs = list(zip(found.steps, matched, strict=True))
    producers = {name: step.name for step, node in pairs if node for name in node.output}
    steps = [
        replace(
            step,
            origins=[*filter(None, [node.name])]
            + [name for name in node.output if name and not node.name.startswith(f"{name}/")],
            reads=[producers[name] for name in node.input if name in producers],
        )
        if node
        else step
        for step, node in pairs
    ]
    return replace(found, steps=steps)


def _emulated(record: CaseRecord) -> list[Step]:
    assert record.emulation and record.row.latency_ms
    profile = device.DeviceProfile(**record.emulation.device)
    steps = [
        Step(
            name=node.node,
            op_type=node.op_type,
            time_ms=device.compute_ms(node.work, node.precision, profile),
            precision=_FLOAT_NAMES.get(node.precision, node.precision),
            device="emulated",
            origins=[node.node],
        )
        for node in record.emulation.nodes
    ]
    waiting_ms = record.row.latency_ms - sum(step.time_ms for step in steps)
    if waiting_ms > 1e-6 * record.row.latency_ms:
        name = "moving weights and data, beyond what the arithmetic hides"
        steps.append(Step(name=name, op_type="Transfer", time_ms=waiting_ms, device="emulated"))
    return steps
