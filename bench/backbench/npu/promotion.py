"""Searches for the fewest and cheapest promotions that bring a model within its gate.

Errors are in gates: 1 is just enough to miss. Small errors add up, so each node's can be
measured alone, with the rest of the model in float. That only orders the promotions; whether a
set of them passes is always tried on the whole model.
"""

import bisect
import heapq
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from backbench.npu import device
from backbench.npu.device import DeviceProfile
from backbench.npu.records import NodeRecord
from backbench_runners.npu.blueprint import DUAL, is_float

Promotions = dict[str, str]
_Group = tuple[NodeRecord, ...]
_LADDER = ("int8", "int16", DUAL, "int32", "float16", "float32")
_PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_NEGLIGIBLE = 0.01
_UNMEASURED_GAIN = 100
_FLOAT_PENALTY = 20  # promoted nodes' worth, for the round trip to the CPU that the roofline omits


class Judge(Protocol):
    def error_alone(self, types: dict[str, str | None]) -> float:
        """With these nodes as they are (None) or in a type, and all others in float."""

    def passes(self, promotions: Promotions) -> bool: ...


@dataclass(frozen=True)
class _Move:
    gain_per_cost: float
    group: _Group
    kind: str


class Search:
    def __init__(
        self,
        nodes: Sequence[NodeRecord],
        profile: DeviceProfile,
        judge: Judge,
        spent: Callable[[], float],
        max_float: int | None = None,
    ) -> None:
        """`spent` is the share of the time that is gone. Without time, groups stay coarse."""
        self._all = {node.node: node for node in nodes}
        self._profile, self._judge, self._spent, self._max_float = profile, judge, spent, max_float
        total_ms = sum(self._time_ms(node, node.precision) for node in nodes)
        self._per_node_ms = total_ms / max(len(nodes), 1) or 1e-9

    def run(self) -> tuple[Promotions, bool]:
        """The promotions and whether they pass. If none do, they are all that is allowed."""
        if self._judge.passes({}):
            return {}, True
        moves = [move for error, group in self._groups() for move in self._moves(group, error)]
        plans: list[Promotions] = [{}]
        for move in sorted(moves, key=lambda move: -move.gain_per_cost):
            plan = plans[-1] | {node.node: move.kind for node in move.group}
            if self._is_allowed(plan):
                plans.append(plan)
        if not self._judge.passes(plans[-1]):
            return plans[-1], False
        least = bisect.bisect_left(plans, True, 1, len(plans) - 1, key=self._judge.passes)
        return self._pruned(plans[least]), True

    def _time_ms(self, node: NodeRecord, kind: str) -> float:
        traffic_ms = device.transfer_ms(device.weight_bytes(node.work, kind), self._profile)
        return device.compute_ms(node.work, kind, self._profile) + traffic_ms

    def _cost(self, node: NodeRecord, kind: str) -> float:
        extra_ms = max(self._time_ms(node, kind) - self._time_ms(node, node.precision), 0)
        count = 1 + _FLOAT_PENALTY * is_float(kind) + (kind == "float32")
        return extra_ms + count * self._per_node_ms

    def _is_allowed(self, plan: Promotions) -> bool:
        """A model that is mostly in float doesn't run on the NPU."""
        floats = [n for name, n in self._all.items() if is_float(plan.get(name, n.precision))]
        share = sum(n.operations for n in floats) / max(
            sum(n.operations for n in self._all.values()), 1
        )
        limit = len(self._all) if self._max_float is None else self._max_float
        before = sum(is_float(node.precision) for node in self._all.values())
        return len(floats) == before or (len(floats) <= limit and share < 0.5)

    def _groups(self) -> list[tuple[float, _Group]]:
        """Start from each kind of node, and halve the most harmful group again and again."""
        kinds = defaultdict(list)
        for node in self._all.values():
            if _above(node):
                kinds[node.op_type, node.precision].append(node)
        order = itertools.count()

        def rated(nodes: Sequence[NodeRecord]) -> tuple[float, int, _Group]:
            return -self._judge.error_alone({n.node: None for n in nodes}), next(order), (*nodes,)

        heap, done = sorted(map(rated, kinds.values())), []
        while heap:
            negated, _, group = heapq.heappop(heap)
            if len(group) == 1 or -negated < _NEGLIGIBLE or self._spent() > 0.4:
                done.append((-negated, group))
                continue
            for half in group[: len(group) // 2], group[len(group) // 2 :]:
                heapq.heappush(heap, rated(half))
        return sorted(done, key=lambda pair: -pair[0])

    def _moves(self, group: _Group, error: float) -> Iterator[_Move]:
        """Up the ladder, each time to the type that gains the most for its cost."""
        errors, below = {}, error
        for kind in _above(group[0]):
            if kind == "float32":
                below = 0
            elif below < _NEGLIGIBLE or self._spent() > 0.6:
                below /= _UNMEASURED_GAIN
            else:
                below = self._judge.error_alone({node.node: kind for node in group})
            errors[kind] = below
        costs = {kind: sum(self._cost(node, kind) for node in group) for kind in errors}
        cost = 0.0
        while errors:
            rates = {k: (error - errors[k]) / max(costs[k] - cost, 1e-12) for k in errors}
            kind = max(rates, key=lambda kind: rates[kind])
            yield _Move(rates[kind], group, kind)
            error, cost = errors[kind], costs[kind]
            errors = {k: e for k, e in errors.items() if _LADDER.index(k) > _LADDER.index(kind)}

    def _pruned(self, plan: Promotions) -> Promotions:
        """Take back, or lower, each promotion that the others make needless, dearest first."""
        for name in sorted(plan, key=lambda name: -self._cost(self._all[name], plan[name])):
            lower = itertools.takewhile(plan[name].__ne__, _above(self._all[name]))
            without = {other: kind for other, kind in plan.items() if other != name}
            for trial in (without, *(without | {name: kind} for kind in lower)):
                if self._spent() < 1 and self._judge.passes(trial):
                    plan = trial
                    break
        return {name: plan[name] for name in self._all if name in plan}


def _above(node: NodeRecord) -> list[str]:
    higher = _LADDER[_LADDER.index(node.precision) + 1 :]
    return [k for k in higher if k != "int32" and (k != DUAL or node.op_type in _PRODUCTS)]
