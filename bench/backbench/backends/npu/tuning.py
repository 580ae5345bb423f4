"""Searches for the fewest and cheapest promotions that bring a model within its gate.

An error is a multiple of what the gate allows. Small errors add up, so each node's can be
measured alone, with the rest of the model in float. That only orders the promotions; whether a
set of them passes is always tried on the whole model.
"""

import bisect
import heapq
import itertools
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from backbench.backends.base import CONFIG, SearchLimits, SearchResult
from backbench.backends.npu import stages
from backbench.backends.npu.records import WEIGHT_BYTES, DeviceProfile, Emulation, NodeRecord
from backbench.backends.workspace import Artifact, Workspace
from backbench.grouping import group_by
from backbench.models.label_outputs import label_outputs
from backbench.models.padding_masks import padding_of
from backbench.scenario.cases import Case
from backbench_runners.npu.spec import DUAL, ProgramSpec, is_float

Promotions = dict[str, str]
_Group = Sequence[NodeRecord]
_MARGIN = 0.8  # of the error that the gate allows, so that samples not yet seen fit too
_RANKING_SAMPLES = 3
_BY_WIDTH = ("int8", "int16", DUAL, "int32", "float16", "float32")
_PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_NEGLIGIBLE = 0.01
_UNMEASURED_GAIN = 100
# In average nodes' times. A float node needs a round trip to the CPU, which the roofline omits.
_PENALTIES = {"float16": 21, "float32": 22}


class Evaluator:
    """Runs the search's trials in the helper process, and tells the user of each."""

    def __init__(self, workspace: Workspace, started: float, budget_s: float) -> None:
        self._service = workspace.helpers.converter(stages.SERVICE)
        self._activity, self._trials = workspace.activity, 0
        self._started, self._budget_s = started, budget_s

    def spent(self) -> float:
        """Give the share of the time budget that is spent. The search is coarser near its end."""
        return (time.monotonic() - self._started) / self._budget_s

    def error_alone(self, types: dict[str, str | None]) -> float:
        """Measure the error when only these nodes are quantized. None keeps a node's own type."""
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
    promotions, passes = Search(nodes, setup.device, evaluator, limits.max_float).run()

    config = setup.assignment.config.document()
    for name, kind in promotions.items():
        rules = config.setdefault("node_config", {})
        kept = {key: value for key, value in rules.get(name, {}).items() if key == "OutputType"}
        rules[name] = {"qtype": kind} | kept
    is_late = evaluator.spent() >= 1
    return SearchResult(config=config, promotions=promotions, passes=passes, out_of_time=is_late)


class Search:
    def __init__(
        self, nodes: _Group, profile: DeviceProfile, evaluator: Evaluator, max_float: int | None
    ) -> None:
        self._all = {node.node: node for node in nodes}
        self._profile, self._evaluator = profile, evaluator
        self._max_float = len(self._all) if max_float is None else max_float
        total_ms = sum(self._time_ms(node, node.precision) for node in nodes)
        self._per_node_ms = total_ms / max(len(nodes), 1) or 1e-9

    def run(self) -> tuple[Promotions, bool]:
        """Return promotions and whether they pass. If none pass, return all that are allowed."""
        if self._evaluator.passes({}):
            return {}, True
        moves = [move for error, group in self._groups() for move in self._moves(group, error)]
        plans: list[Promotions] = [{}]
        for _, promotions in sorted(moves, key=lambda move: -move[0]):
            plan = plans[-1] | promotions
            if self._is_allowed(plan):
                plans.append(plan)
        if not self._evaluator.passes(plans[-1]):
            return plans[-1], False
        least = bisect.bisect_left(plans, True, 1, len(plans) - 1, key=self._evaluator.passes)
        return self._pruned(plans[least]), True

    def _time_ms(self, node: NodeRecord, kind: str) -> float:
        traffic_ms = self._profile.transfer_ms(node.weights * WEIGHT_BYTES[kind])
        return self._profile.compute_ms(node, kind) + traffic_ms

    def _cost(self, node: NodeRecord, kind: str) -> float:
        extra_ms = max(self._time_ms(node, kind) - self._time_ms(node, node.precision), 0)
        return extra_ms + _PENALTIES.get(kind, 1) * self._per_node_ms

    def _is_allowed(self, plan: Promotions) -> bool:
        """Check the limit on float nodes, and that most of the arithmetic stays on the NPU."""
        nodes = self._all.values()
        floats = [node for node in nodes if is_float(plan.get(node.node, node.precision))]
        share = sum(n.operations for n in floats) / max(sum(n.operations for n in nodes), 1)
        before = sum(is_float(node.precision) for node in nodes)
        return len(floats) == before or (len(floats) <= self._max_float and share < 0.5)

    def _groups(self) -> list[tuple[float, _Group]]:
        """Group the nodes by kind, and then repeatedly halve the group with the most error."""
        promotable = filter(_wider_types, self._all.values())
        kinds = group_by(promotable, lambda node: (node.op_type, node.precision))
        order = itertools.count()

        def rated(nodes: _Group) -> tuple[float, int, _Group]:
            error = self._evaluator.error_alone({node.node: None for node in nodes})
            return -error, next(order), nodes

        heap, done = sorted(map(rated, kinds.values())), []
        while heap:
            negated, _, group = heapq.heappop(heap)
            if len(group) == 1 or -negated < _NEGLIGIBLE or self._evaluator.spent() > 0.4:
                done.append((-negated, group))
                continue
            for half in group[: len(group) // 2], group[len(group) // 2 :]:
                heapq.heappush(heap, rated(half))
        return sorted(done, key=lambda pair: -pair[0])

    def _moves(self, group: _Group, error: float) -> Iterator[tuple[float, Promotions]]:
        """Yield ever wider types for a group, each time the one with the most gain per cost."""
        errors, below = {}, error
        for kind in _wider_types(group[0]):
            if kind == "float32":
                below = 0
            elif below < _NEGLIGIBLE or self._evaluator.spent() > 0.6:
                below /= _UNMEASURED_GAIN
            else:
                below = self._evaluator.error_alone({node.node: kind for node in group})
            errors[kind] = below
        costs = {kind: sum(self._cost(node, kind) for node in group) for kind in errors}
        cost = 0.0
        while errors:
            rates = {k: (error - errors[k]) / max(costs[k] - cost, 1e-12) for k in errors}
            kind = max(rates, key=lambda kind: rates[kind])
            yield rates[kind], {node.node: kind for node in group}
            error, cost = errors[kind], costs[kind]
            errors = {k: errors[k] for k in _BY_WIDTH[_BY_WIDTH.index(kind) + 1 :] if k in errors}

    def _pruned(self, plan: Promotions) -> Promotions:
        """Take back, or lower, each promotion that the others make needless, costliest first."""
        for name in sorted(plan, key=lambda name: -self._cost(self._all[name], plan[name])):
            lower = itertools.takewhile(plan[name].__ne__, _wider_types(self._all[name]))
            without = {other: kind for other, kind in plan.items() if other != name}
            for trial in (without, *(without | {name: kind} for kind in lower)):
                if self._evaluator.spent() < 1 and self._evaluator.passes(trial):
                    plan = trial
                    break
        return {name: plan[name] for name in self._all if name in plan}


def _wider_types(node: NodeRecord) -> list[str]:
    higher = _BY_WIDTH[_BY_WIDTH.index(node.precision) + 1 :]
    return [k for k in higher if k != "int32" and (k != DUAL or node.op_type in _PRODUCTS)]
