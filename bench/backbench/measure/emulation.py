"""A case on the emulated NPU: compiled and audited through the cache, then run, never timed."""

import dataclasses
import json
import statistics
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from backbench.errors import CaseError, listing
from backbench.measure.bench import Bench
from backbench.measure.worker import RUNNER_SERVICE, Worker
from backbench.models.cache import content_key
from backbench.npu import device
from backbench.npu.records import Audit, Emulation
from backbench.scenario.cases import Case
from backbench.scenario.plan import Contest, Plan
from backbench_runners.npu.blueprint import Blueprint

SERVICE = "backbench.npu.service:NpuService"
_SEARCH_MACS = 100e9  # for each candidate, so that a search takes seconds
_SEARCH_SAMPLES = 16
_WARM_MS = 300
_FLOAT_NAMES = {"float16": "fp16", "float32": "fp32"}


@dataclass(frozen=True)
class Compiled:
    blueprint: Path
    description: str
    emulation: Emulation


def compile_case(bench: Bench, plan: Plan, contest: Contest, case: Case) -> Compiled:
    source, preparer = bench.artifact(plan, case), bench.preparer
    if not (setup := case.npu):
        raise CaseError("precision_unsupported", "it needs a quant_config; see --quant-config")
    if case.dynamic:
        raise CaseError("unsupported", "an NPU's program is compiled for one shape")
    samples = contest.calibration
    preparer.require_calibration(samples)
    model, threads, rules = source.make().absolute(), bench.threads(case), setup.assignment
    config, version = rules.loaded.config, bench.probe.backend(case.target).version
    histograms = config.settings.activation.needs_histograms
    affordable = int(_SEARCH_MACS / (contest.analysis.macs or _SEARCH_MACS / 4))
    affordable = min(max(affordable, 1), _SEARCH_SAMPLES)

    def files() -> list[Path]:
        return [preparer.sample_file(sample) for sample in samples]

    def entry(kind: str, key: str, build: Callable[[Path], None]) -> Callable[[], Path]:
        return preparer.entry(f"npu-{kind}", key, f"{case.model.source}: NPU {kind}", build)

    def calibrate(folder: Path) -> None:
        arguments = {"samples": files(), "histograms": histograms, "destination": folder / "seen"}
        preparer.call("calibrate", SERVICE, model=model, threads=threads, **arguments)

    def compile_(folder: Path) -> None:
        Blueprint(
            model=str(model),
            types=rules.types,
            ranges={},
            output_type=config.settings.model_output_type,
            accumulator_bits=setup.device.accumulator_bits,
        ).save(folder / "blueprint.json")
        preparer.call(
            "compile",
            SERVICE,
            draft=folder / "blueprint.json",
            threads=threads,
            config=config.document(),
            calibrated=calibrated() / "seen",
            samples=files(),
            affordable=affordable,
            summary=folder / "summary.json",
        )

    def audit(folder: Path) -> None:
        sample = preparer.sample_file(contest.samples[0])
        arguments = {"sample": sample, "destination": folder / "audit.json"}
        preparer.call("audit", SERVICE, blueprint=blueprint, threads=threads, **arguments)

    key = content_key(
        case.model.digest, [s.key for s in samples], histograms, version, bench.versions
    )
    calibrated = entry("calibration", key, calibrate)
    key = content_key(key, model, config.document(), setup.device.accumulator_bits, affordable)
    blueprint = entry("program", key, compile_)() / "blueprint.json"
    audited = entry("audit", content_key(key, contest.samples[0].key), audit)() / "audit.json"

    method, notes = json.loads(blueprint.with_name("summary.json").read_bytes())
    origin = f"{len(samples)} {'real' if samples[0].real else 'generated'} samples"
    emulation = Emulation(
        **dict(Audit.model_validate_json(audited.read_bytes())),
        device=setup.device.model_dump(),
        matched=rules.matched,
        unmatched=rules.unmatched,
        notes=rules.notes + notes,
    )
    return Compiled(blueprint, f"{method}, calibrated on {origin}", emulation)


def estimates(emulation: Emulation) -> dict[str, Any]:
    """The row's fields that follow from the nodes."""
    nodes, profile = emulation.nodes, device.DeviceProfile(**emulation.device)
    by_precision: Counter[str] = Counter()
    for node in nodes:
        by_precision[_FLOAT_NAMES.get(node.precision, node.precision)] += node.operations or 1
    fallen = sum(node.operations or 1 for node in nodes if node.unit == "fallback")
    if not nodes:
        raise CaseError("unsupported", "the model has no float arithmetic to quantize")
    share = 1 - fallen / by_precision.total()
    if share < 0.5:
        ops = listing(node.op_type for node in nodes if node.unit == "fallback")
        reason = f"under half of the arithmetic has an integer kernel; {ops} would run in float"
        raise CaseError("device_fallback", reason)
    work = [(node.work, node.precision) for node in nodes]
    return {
        "timing": "estimated",
        "latency_ms": device.roofline_ms(work, emulation.io_bytes, profile),
        "device_mem_mib": (emulation.weight_bytes + emulation.activation_bytes) / 2**20,
        "ran_device": "emulated",
        "ran_precision": by_precision.most_common(1)[0][0],
        "device_share": share,
        "precision_share": share,
        "float_nodes": sum(node.unit != "integer" for node in nodes),
    }


def emulate(
    bench: Bench,
    plan: Plan,
    contest: Contest,
    case: Case,
    blueprint: Path,
    first_outputs: Path,
    judge: Callable[[Worker], None],
) -> dict[str, Any]:
    """Run the program in a worker of its own, for `judge` and for the emulator's own figures."""
    backend = bench.probe.backend(case.target)
    bench.rest()
    bench.activity(f"emulating {case.id}")
    with Worker(RUNNER_SERVICE, bench.limits, backend.python) as worker:
        worker.call("open", runner=backend.runner)
        worker.call("load", spec=dataclasses.asdict(bench.load_spec(plan, case, blueprint)))
        inputs = bench.preparer.sample_file(contest.samples[0])
        worker.call("infer", inputs=inputs, outputs=first_outputs)
        # The first call has quantized the weights and filled the tables.
        calls_ns = worker.call("block", rewarm_ns=0, duration_ns=_WARM_MS * 10**6, max_calls=100)
        memory = worker.call("memory")
        judge(worker)
        return {
            "emulation_ms": statistics.median(calls_ns) / 1e6,
            "peak_rss_mib": memory["peak_rss_mib"],
            "steady_rss_mib": memory["steady_rss_mib"],
            "threads": worker.call("placement")["threads"],
        }
