"""The emulated NPU as a backend. What reads a config or a graph is imported when it is needed."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from backbench.backends import recipes
from backbench.backends.base import CONFIG, Compiled, Tunable
from backbench.backends.npu import stages, tuning
from backbench.backends.npu.records import DeviceProfile, Emulation
from backbench.backends.npu.report import NpuReporting
from backbench.backends.workspace import Artifact, Workspace
from backbench.errors import BackbenchError, CaseError
from backbench.precisions import Precision
from backbench.records.inspection import Inspection, TargetOption
from backbench.records.profiles import Roof
from backbench.records.row import Basis, Costs, Latency, Provenance, ReadBack, Record
from backbench.records.schema import CaseRecord, Selection
from backbench.scenario.backend import FindSetup
from backbench.scenario.cases import Case
from backbench.scenario.schema import Name
from backbench.validation import StrictTable
from backbench.wording import listing
from backbench_runners.npu.spec import DUAL
from backbench_runners.protocol import Step

TARGET = "npu:emulated"
_FLOAT_NAMES = {"float16": "fp16", "float32": "fp32"}


class NpuOptions(StrictTable):
    quant_config: Name | None = None
    """For npu:emulated: a JSON file, or the compiler's YAML. It adds the precision `config`."""
    calibration_samples: Annotated[int, Field(ge=1, le=1000)] | None = None
    """For npu:emulated: how many calibration samples to generate if there are no real ones. By
    default 4 to 16."""
    device_profile: Name | None = None
    """For npu:emulated: a TOML file of the rates that its estimates rest on."""


class NpuBackend(Tunable):
    name = "npu"
    runner = "backbench_runners.npu.runner:NpuRunner"
    install_advice = "`pip install numba`"
    devices = ("emulated",)
    precisions = {
        "int16": Precision(("i16",), "#D55E00", (28, 55)),
        "dual-int16": Precision(("dual_int16", "dualint16"), "#56B4E9", (55, 110)),
        CONFIG: Precision((), "#000000", fits_variants=False),
    }
    default_precisions = ("int8", "int16")
    options = NpuOptions
    path_options = ("quant_config", "device_profile")
    takes_runtime_options = False
    reference_device = None
    inspects = ("a quant_config",)
    tuned_target = TARGET
    untuned_precision = "int16"
    reporting = NpuReporting()
    compile = staticmethod(stages.compile_case)
    search = staticmethod(tuning.search)

    def required_targets(self, selection: Selection) -> list[str]:
        if not selection.quant_config:
            return []
        if selection.targets and TARGET not in selection.targets:
            raise BackbenchError(f"--quant-config is for {TARGET}; add that target")
        if selection.precisions and CONFIG not in selection.precisions:
            raise BackbenchError("--quant-config is for the precision `config`; add `-p config`")
        return [TARGET]

    def extra_precisions(self, options: Any, selection: Selection) -> list[str]:
        has_config = selection.quant_config or options.quant_config
        return [CONFIG] if has_config and not selection.precisions else []

    def setups(self, options: Any, folder: Path, selection: Selection) -> FindSetup:
        from backbench.backends.npu.setup import NpuSetups

        return NpuSetups(options, folder, selection.quant_config).find

    def included_files(self, key: str, path: Path) -> list[Path]:
        from backbench.backends.npu import config

        included = config.read(path).included if key == "quant_config" else None
        return [included] if included else []

    def inspect(self, path: Path) -> Inspection | None:
        if path.suffix.casefold() not in (".json", ".jsonc", ".yaml", ".yml"):
            return None
        from backbench.backends.npu import config

        option = TargetOption(target=TARGET, key="quant_config", precision=CONFIG)
        return config.inspect(path).replace(option=option)

    def prepare(self, recipe: str, case: Case, workspace: Workspace) -> Artifact:
        recipes.require_fp32(case.model)
        return recipes.as_stored(case.model, workspace)

    def estimate(self, compiled: Compiled) -> Sequence[Record]:
        emulation = Emulation.model_validate(compiled.details)
        nodes, profile = emulation.nodes, DeviceProfile(**emulation.device)
        if not nodes:
            raise CaseError("unsupported", "the model has no float arithmetic to quantize")
        if emulation.uncounted:
            reason = f"the work of {listing(emulation.uncounted)} can't be counted for an estimate"
            raise CaseError("unsupported", reason)
        by_precision: Counter[str] = Counter()
        for node in nodes:
            by_precision[_FLOAT_NAMES.get(node.precision, node.precision)] += node.operations or 1
        fallbacks = [node for node in nodes if node.unit == "fallback"]
        share = 1 - sum(node.operations or 1 for node in fallbacks) / by_precision.total()
        if share < 0.5:
            ops = listing(node.op_type for node in fallbacks)
            reason = f"under half of the arithmetic has an integer kernel; {ops} would run in float"
            if any(node.op_type in ("If", "Loop", "Scan") for node in fallbacks):
                reason += " (only a short Loop or an If that constants decide is unrolled)"
            raise CaseError("device_fallback", reason)
        return [
            Basis(timing="estimated"),
            Latency(latency_ms=profile.roofline_ms(emulation)),
            Costs(device_mem_mib=(emulation.weight_bytes + emulation.activation_bytes) / 2**20),
            ReadBack(
                ran_device="emulated",
                ran_precision=by_precision.most_common(1)[0][0],
                device_share=share,
                precision_share=share,
            ),
            Provenance(float_nodes=sum(node.unit != "integer" for node in nodes)),
        ]

    def steps(self, record: CaseRecord) -> list[Step]:
        """Give each node the time of its arithmetic. What is left of the latency is transfers."""
        emulation, latency_ms = Emulation.model_validate(record.emulation), record.row.latency_ms
        assert latency_ms
        profile = DeviceProfile(**emulation.device)
        found = [
            Step(
                name=node.node,
                op_type=node.op_type,
                time_ms=profile.compute_ms(node, node.precision),
                precision=_FLOAT_NAMES.get(node.precision, node.precision),
                device="emulated",
                origins=[node.node],
            )
            for node in emulation.nodes
        ]
        waiting_ms = latency_ms - sum(step.time_ms for step in found)
        if waiting_ms > 1e-6 * latency_ms:
            name = "moving weights and data, beyond what the arithmetic hides"
            found.append(Step(name=name, op_type="Transfer", time_ms=waiting_ms, device="emulated"))
        return found

    def layer_errors(self, record: CaseRecord) -> dict[str, tuple[float | None, float | None]]:
        nodes = Emulation.model_validate(record.emulation).nodes
        return {node.node: (node.accumulated_cosine, node.accumulated_sqnr_db) for node in nodes}

    def roof(self, case: Case) -> Roof | None:
        if case.setup is None:
            return None
        profile = stages.setup_of(case).device
        cost = {"int8": 1, DUAL: profile.cost_16x16}.get(case.precision, profile.cost_16x8)
        return Roof(gmacs_per_s=profile.int8_tops * 500 / cost, gb_per_s=profile.bandwidth_gb_s)
