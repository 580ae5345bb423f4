"""Finds each operator's time, and the roofline of the target that runs it."""

import json
import tempfile
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from onnx import NodeProto, TensorProto

from backbench.analysis.attribution import attribute
from backbench.backends.base import EstimatingBackend
from backbench.backends.catalog import installed
from backbench.backends.workspace import Workspace
from backbench.errors import CaseError
from backbench.files import content_key, write_json
from backbench.measure.forms import Measurement, PreparedCase
from backbench.measure.preparation import Preparer
from backbench.measure.probe import Probe
from backbench.measure.processes import measure_each
from backbench.measure.recording import to_record
from backbench.measure.stop_rules import Once, StopRule
from backbench.models import onnx_reader
from backbench.models.builtin.graph import Builder, dense
from backbench.precisions import AS_BUILT
from backbench.records.profiles import OperatorProfile, Roof
from backbench.records.row import NO_RUN, OfRun
from backbench.records.schema import CaseRecord, Selection
from backbench.scenario import loading
from backbench.scenario.cases import Case
from backbench.targets import device_of
from backbench_runners.protocol import ANY_DEVICE, Step, Steps

_STREAMED = (1, 8192, 8192)  # one row times weights that are too large for any cache
_WELL_TIMED_MS = 0.2  # a profiler times a shorter kernel too coarsely for its rate to count
_WITHOUT_FP32 = ("ane", "npu")  # the kinds of device whose widest type is fp16


class Brief(Once):
    turn_ns = 10 * 10**6
    max_rounds = 40
    calls_per_turn = 5  # a profiler keeps a kilobyte for every kernel of every call


class Thorough(Brief):
    sampling_ns = 15_000 * 10**6  # a dozen turns, even of a call that takes over a second


@dataclass(frozen=True)
class Profiled:
    prepared: PreparedCase
    record: CaseRecord
    """The case as it ran without the profiler."""
    profile: OperatorProfile


def profile_together(
    cases: Sequence[PreparedCase], rule: StopRule, workspace: Workspace, run: OfRun
) -> list[Profiled]:
    """Profile cases that take turns. Each is also loaded without the profiler, for its latency."""
    with tempfile.TemporaryDirectory(dir=workspace.scratch, ignore_cleanup_errors=True) as scratch:
        loaded = [_plain_and_profiled(prepared, scratch) for prepared in cases]
        ends = iter(measure_each([case for own in loaded for case in own], rule, workspace))
        results = []
        for prepared, own in zip(cases, loaded, strict=True):
            measurements = [next(ends) for _ in own]
            record = to_record(measurements[0], run)
            results.append(Profiled(prepared, record, _profile(record, measurements[-1])))
    return results


def _plain_and_profiled(prepared: PreparedCase, scratch: str) -> list[PreparedCase]:
    """Return a case and, if it is timed, a copy that is loaded with the profiler on."""
    if not prepared.loadable or prepared.compiled:
        return [prepared]
    folder = Path(tempfile.mkdtemp(dir=scratch))
    loadable = replace(prepared.loadable, spec=replace(prepared.loadable.spec, profile=str(folder)))
    return [prepared, replace(prepared, loadable=loadable, first_outputs=folder / "0.npz")]


def _profile(record: CaseRecord, profiled: Measurement) -> OperatorProfile:
    row, case = record.row, profiled.prepared.case
    bare = OperatorProfile(**row.model_dump(include=set(OperatorProfile.model_fields) - {"timing"}))
    if row.latency_ms is None:
        return bare
    if isinstance(backend := installed().backend(case.target), EstimatingBackend):
        timing, steps = "estimated", backend.steps(record)
    elif error := profiled.error:
        reason = f"it runs, but has no profile: {error.reason}"
        return bare.replace(status=error.status, reason_code=error.code, reason=reason)
    else:
        assert profiled.steps
        timing, steps = "measured", _with_tensors(profiled.steps)
        if profiled.steps.are_weights:
            timing, scale = "estimated", row.latency_ms / sum(step.time_ms for step in steps)
            steps = [replace(step, time_ms=step.time_ms * scale) for step in steps]
    model = case.source if case.model.is_native else case.model
    return bare.replace(timing=timing, ops=attribute(steps, model.graph(case.point.shapes)))


def _with_tensors(found: Steps) -> list[Step]:
    """Name each kernel's outputs, which keep their source's names even if the kernel doesn't."""
    if not found.graph:
        return found.steps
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

    def linked(step: Step, node: NodeProto) -> Step:
        outputs = [name for name in node.output if name and not node.name.startswith(f"{name}/")]
        reads = [producers[name] for name in node.input if name in producers]
        return replace(step, origins=[*filter(None, [node.name]), *outputs], reads=reads)

    return [linked(step, node) if node else step for step, node in pairs]


def find_roof(case: Case, profile: OperatorProfile, probe: Probe) -> Roof | None:
    """Find the peak rate and bandwidth from two matrix products. A kernel may raise the peak."""
    if isinstance(backend := installed().backend(case.target), EstimatingBackend):
        return backend.roof(case)
    if case.precision == AS_BUILT or "onnx" not in probe.runtime(case.target).facts.formats:
        return None
    if case.precision != case.arithmetic:  # it names a kind of file, which has no one peak rate
        return None
    if (unit := device_of(case.target)) == ANY_DEVICE:  # each product may get another device
        return None
    side = 960 if unit == "cpu" else 4096  # at a power of two, rows can collide in a CPU's caches
    widest, size = ("fp16", 2) if unit.startswith(_WITHOUT_FP32) else ("fp32", 4)
    in_widest = replace(case, precision=widest)
    try:
        product_ms = _product_ms(case, (side, side, side), profile.machine_id, probe)
        stream_ms = _product_ms(in_widest, _STREAMED, profile.machine_id, probe)
    except CaseError:
        return None
    rates = [
        op.gmacs_per_s or 0
        for op in (profile.ops if profile.timing == "measured" else [])
        if op.time_ms >= _WELL_TIMED_MS and op.ran_precision == case.precision
    ]
    return Roof(
        gmacs_per_s=max([side**3 / product_ms / 1e6, *rates]),
        gb_per_s=size * _STREAMED[1] * _STREAMED[2] / stream_ms / 1e6,
    )


def _product_ms(case: Case, sizes: tuple[int, int, int], machine_id: str, probe: Probe) -> float:
    """Time a matrix product, once for each machine, runtime and precision."""
    workspace, target, precision = probe.workspace, case.target, case.precision
    selection = Selection(targets=[target], precisions=[precision], threads=case.threads)

    def build(folder: Path) -> None:
        (plan,) = probe.plan(selection, [_product(sizes, workspace.scratch)])
        prepared = [Preparer(probe).prepare(product) for product in plan.cases]
        (done,) = profile_together(prepared, Brief(), workspace, NO_RUN)
        profile, min_ms = done.profile, done.record.row.min_ms
        if not (min_ms and profile.ops):
            raise CaseError("unsupported", profile.reason or "")
        # The fastest call gives the peak rate. Only the product's kernel counts.
        call_ms = max(profile.total_ms, profile.latency_ms or 0)
        write_json(folder / "ms.json", min_ms * max(op.time_ms for op in profile.ops) / call_ms)

    key = content_key(machine_id, probe.runtime(target), selection.model_dump(), sizes)
    folder = workspace.entry("roof", key, f"the roofline of {target} {precision}", build)
    return float(json.loads((folder / "ms.json").read_bytes()))


def _product(sizes: tuple[int, int, int], scratch: Path) -> loading.LoadedScenario:
    rows, inner, columns = sizes
    if not (folder := scratch / f"product-{rows}").exists():
        graph = Builder("product")
        x = graph.input("x", TensorProto.FLOAT, [rows, inner])
        graph.op("", "MatMul", x, dense("", inner, columns))
        graph.output("y", [rows, columns])
        folder.mkdir()
        graph.save(folder / "model.onnx")
    return loading.of_model("model.onnx", "roofline", folder, installed())
