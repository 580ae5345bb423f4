"""A target's peak rate and bandwidth: those of two matrix products that it runs itself."""

import json
from dataclasses import replace
from pathlib import Path

from onnx import TensorProto

from backbench import targets
from backbench.errors import CaseError
from backbench.measure.bench import Bench
from backbench.measure.entrant import Entrant, entrants
from backbench.models.cache import content_key
from backbench.models.workloads.graph import Graph, dense
from backbench.precisions import AS_BUILT
from backbench.profiling import passes
from backbench.profiling.records import Op, Roof
from backbench.scenario.loading import LoadedScenario
from backbench.scenario.schema import Scenario
from backbench.scenario.selection import Selection

_STREAMED = (1, 8192, 8192)  # one row times weights that are too large for any cache
_WELL_TIMED_MS = 0.2


def find(one: Entrant, ops: list[Op]) -> Roof | None:
    """Measured once for each machine, runtime and precision. `ops` may show a higher peak."""
    case = one.case
    if case.npu:
        chip = case.npu.device
        cost = {"int8": 1, "dual-int16": chip.cost_16x16}.get(case.precision, chip.cost_16x8)
        return Roof(gmacs_per_s=chip.int8_tops * 500 / cost, gb_per_s=chip.bandwidth_gb_s)
    if case.precision == AS_BUILT:
        return None
    unit = targets.device_of(case.target)
    side = 960 if unit == "cpu" else 4096  # at a power of two, rows can collide in a CPU's caches
    widest, size = ("fp16", 2) if unit.startswith(("ane", "npu")) else ("fp32", 4)
    try:
        product_ms = _time_ms(one, case.precision, (side, side, side))
        stream_ms = _time_ms(one, widest, _STREAMED)
    except CaseError:
        return None
    stream_bytes = size * _STREAMED[1] * _STREAMED[2]
    peak = max([side**3 / product_ms / 1e6, *_sound_rates(ops, case.precision)])
    return Roof(gmacs_per_s=peak, gb_per_s=stream_bytes / stream_ms / 1e6)


def _sound_rates(ops: list[Op], precision: str) -> list[float]:
    """Of kernels that are long enough for a profiler to time well."""
    long = (op for op in ops if op.time_ms >= _WELL_TIMED_MS and op.ran_precision == precision)
    return [op.gmacs_per_s for op in long if op.gmacs_per_s]


def _time_ms(one: Entrant, precision: str, sizes: tuple[int, int, int]) -> float:
    own, target = one.bench, one.case.target
    selection = Selection(
        targets=[target],
        precisions=[precision],
        threads=own.threads(one.case),
        pythons=own.selection.pythons,
        quick=True,
    )
    bench = replace(own, selection=selection, prebuilt=None)

    def build(folder: Path) -> None:
        (entrant,) = _product(bench, sizes)
        (done,) = passes.run([entrant], passes.Brief())
        profile = done.profile
        if not (done.record and done.record.row.min_ms and profile.ops):
            raise CaseError("unsupported", profile.reason or "")
        # The fastest call is the roof. Of a call, only the product itself counts.
        time_ms = done.record.row.min_ms * max(op.time_ms for op in profile.ops)
        time_ms /= max(profile.total_ms, profile.latency_ms or 0)
        (folder / "ms.json").write_text(json.dumps(time_ms), encoding="utf-8")

    backend = bench.probe.backend(target)
    key = content_key(bench.machine.machine_id, backend, selection.model_dump(), sizes)
    folder = bench.preparer.entry("roof", key, f"the roofline of {target} {precision}", build)()
    return float(json.loads((folder / "ms.json").read_bytes()))


def _product(bench: Bench, sizes: tuple[int, int, int]) -> list[Entrant]:
    rows, inner, columns = sizes
    if not (folder := bench.scratch / f"product-{rows}").exists():
        graph = Graph("product")
        x = graph.input("x", TensorProto.FLOAT, [rows, inner])
        graph.op("", "MatMul", x, dense("", inner, columns))
        graph.output("y", [rows, columns])
        folder.mkdir()
        graph.save(folder / "model.onnx")
    loaded = LoadedScenario("roofline", Scenario(model="model.onnx"), "the roofline", folder)
    return entrants(bench, bench.plans([loaded]), "")
