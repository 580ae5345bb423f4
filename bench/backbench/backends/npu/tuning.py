"""Describes a model's nodes and trials on the emulator to the search for promotions."""

import time
from collections.abc import Sequence
from pathlib import Path

from backbench.backends import promotion
from backbench.backends.base import CONFIG, SearchLimits, SearchResult
from backbench.backends.npu import stages
from backbench.backends.npu.records import WEIGHT_BYTES, DeviceProfile, Emulation, NodeRecord
from backbench.backends.promotion import Layer, Promotions
from backbench.backends.workspace import Artifact, Workspace
from backbench.models.label_outputs import label_outputs
from backbench.models.padding_masks import padding_of
from backbench.scenario.cases import Case
from backbench_runners.npu.spec import DUAL, ProgramSpec, is_float

_MARGIN = 0.8  # of the error that the gate allows, so that samples not yet seen fit too
_RANKING_SAMPLES = 3
_BY_WIDTH = ("int8", "int16", DUAL, "int32", "float16", "float32")
_PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
# In average nodes' times. A float node needs a round trip to the CPU, which the roofline omits.
_PENALTIES = {"float16": 21, "float32": 22}


class Evaluator:
    """Runs the search's trials in the helper process, and tells the user of each."""

    def __init__(self, workspace: Workspace, started: float, budget_s: float) -> None:
        self._service = workspace.helpers.converter(stages.SERVICE)
        self._activity, self._trials = workspace.activity, 0
        self._started, self._budget_s = started, budget_s

    def spent(self) -> float:
        return (time.monotonic() - self._started) / self._budget_s

    def error_alone(self, types: dict[str, str | None]) -> float:
        self._announce("ranking nodes")
        return self._service.error_alone(types, _RANKING_SAMPLES)

    def passes(self, promotions: Promotions) -> bool:
        self._announce(f"trying {len(promotions)} promotions")
        return self._service.passes(promotions, _MARGIN)

    def _announce(self, doing: str) -> None:
        self._trials += 1
        self._activity(f"trial {self._trials}: {doing}")


def search(
    case: Case, source: Artifact, version: str, workspace: Workspace, limits: SearchLimits
) -> SearchResult:
    started = time.monotonic()
    compiled = stages.compile_case(case, source, version, workspace)
    setup, gate = stages.setup_of(case), case.definition.accuracy.gate(CONFIG)
    assert gate.min_cosine is not None
    samples = workspace.sample_files(case.calibration)
    service = workspace.helpers.converter(stages.SERVICE)
    service.load(Path(ProgramSpec.load(compiled.program).model), case.threads)
    labels = label_outputs(case.source)
    paddings = (padding_of(case.model, sample.tensors) for sample in case.calibration)
    axes = [padding.axes_of(case.model.outputs) for padding in paddings]
    service.start_tuning(compiled.program, samples, axes, gate.min_cosine, gate.min_sqnr_db, labels)
    nodes = Emulation.model_validate(compiled.details).nodes  # for their types and sizes only
    evaluator = Evaluator(workspace, started, limits.budget_s)
    promotions, passes = promote(nodes, setup.device, evaluator, limits.max_float)

    config = setup.assignment.config.document()
    for name, kind in promotions.items():
        rules = config.setdefault("node_config", {})
        kept = {key: value for key, value in rules.get(name, {}).items() if key == "OutputType"}
        rules[name] = {"qtype": kind} | kept
    is_late = evaluator.spent() >= 1
    return SearchResult(config=config, promotions=promotions, passes=passes, out_of_time=is_late)


def promote(
    nodes: Sequence[NodeRecord],
    profile: DeviceProfile,
    evaluator: promotion.Evaluator,
    max_float: int | None,
) -> tuple[Promotions, bool]:
    """Return promotions and whether they pass. If none pass, return all that are allowed."""
    most_float = len(nodes) if max_float is None else max_float

    def is_allowed(plan: Promotions) -> bool:
        """Check the limit on float nodes, and that most of the arithmetic stays on the NPU."""
        floats = [node for node in nodes if is_float(plan.get(node.node, node.precision))]
        share = sum(n.operations for n in floats) / max(sum(n.operations for n in nodes), 1)
        before = sum(is_float(node.precision) for node in nodes)
        return len(floats) == before or (len(floats) <= most_float and share < 0.5)

    return promotion.Search(_layers(nodes, profile), evaluator, is_allowed).run()


def _layers(nodes: Sequence[NodeRecord], profile: DeviceProfile) -> list[Layer]:
    """Describe the nodes that have a wider type, with the roofline time that each type adds."""

    def time_ms(node: NodeRecord, kind: str) -> float:
        traffic_ms = profile.transfer_ms(node.weights * WEIGHT_BYTES[kind])
        return profile.compute_ms(node, kind) + traffic_ms

    total_ms = sum(time_ms(node, node.precision) for node in nodes)
    per_node_ms = total_ms / max(len(nodes), 1) or 1e-9

    def cost(node: NodeRecord, kind: str) -> float:
        extra_ms = max(time_ms(node, kind) - time_ms(node, node.precision), 0)
        return extra_ms + _PENALTIES.get(kind, 1) * per_node_ms

    return [
        Layer(node.node, (node.op_type, node.precision), {kind: cost(node, kind) for kind in wider})
        for node in nodes
        if (wider := _wider_types(node))
    ]


def _wider_types(node: NodeRecord) -> list[str]:
    higher = _BY_WIDTH[_BY_WIDTH.index(node.precision) + 1 :]
    return [k for k in higher if k != "int32" and (k != DUAL or node.op_type in _PRODUCTS)]
