"""Searches for the fewest and cheapest promotions that bring a model within its gate.

A promotion gives a layer a wider type. An error is a multiple of what the gate allows. Small errors
add up, so each layer's can be measured alone, with the rest of the model in float. That only orders
the promotions; whether a set of them passes is asked of the whole model.
"""

import bisect
import heapq
import itertools
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from backbench.grouping import group_by

Promotions = dict[str, str]
"""The type of each layer that is promoted."""
HALVING_SHARE = 0.4
"""The share of the time budget after which groups are no longer halved."""
_NEGLIGIBLE = 0.01
_UNMEASURED_GAIN = 100
_LEAST_COST = 1e-12


@dataclass(frozen=True)
class Layer:
    name: str
    kind: Hashable
    """Layers of one kind have the same wider types, and are first measured together."""
    costs: Mapping[str, float]
    """What each wider type adds, from the narrowest type. The last one causes no error."""
    borders: Mapping[str, float] = field(default_factory=dict)
    """For each neighbour, the cost of the conversion between them if only one is promoted."""


@dataclass(frozen=True)
class Group:
    layers: Sequence[Layer]
    error: float
    """The error when only these layers are quantized."""


class Evaluator(Protocol):
    def spent(self) -> float:
        """Give the share of the time budget that is spent. The search is coarser near its end."""

    def error_alone(self, types: dict[str, str | None]) -> float:
        """Measure the error when only these layers are quantized. None keeps a layer's own type."""

    def passes(self, promotions: Promotions) -> bool:
        """Say whether the whole model is within its gate with these promotions."""


@dataclass(frozen=True)
class _Move:
    promotions: Promotions
    gain: float
    cost: float
    """Like the gain, it is counted from its group's move before. It leaves out the borders."""


def ranked(
    layers: Sequence[Layer],
    error_alone: Callable[[dict[str, str | None]], float],
    spent: Callable[[], float],
) -> list[Group]:
    """Group the layers by kind, and then repeatedly halve the group with the most error."""
    order = itertools.count()

    def rated(group: Sequence[Layer]) -> tuple[float, int, Sequence[Layer]]:
        return -error_alone({layer.name: None for layer in group}), next(order), group

    heap, done = sorted(map(rated, group_by(layers, lambda layer: layer.kind).values())), []
    while heap:
        negated, _, group = heapq.heappop(heap)
        if len(group) == 1 or -negated < _NEGLIGIBLE or spent() > HALVING_SHARE:
            done.append(Group(group, -negated))
            continue
        for half in group[: len(group) // 2], group[len(group) // 2 :]:
            heapq.heappush(heap, rated(half))
    return sorted(done, key=lambda group: -group.error)


class Search:
    def __init__(
        self,
        layers: Sequence[Layer],
        evaluator: Evaluator,
        is_allowed: Callable[[Promotions], bool] = lambda plan: True,
    ) -> None:
        self._layers = {layer.name: layer for layer in layers}
        self._evaluator, self._is_allowed = evaluator, is_allowed

    def run(self, is_thorough: bool = False) -> tuple[Promotions, bool]:
        """Return promotions and whether they pass. If none pass, return all that are allowed.

        A thorough search makes many more trials, and so suits an evaluator that only predicts.
        """
        evaluator, free = self._evaluator, self._free()
        if evaluator.passes(free):
            return free, True
        others = [layer for layer in self._layers.values() if layer.name not in free]
        groups = ranked(others, evaluator.error_alone, evaluator.spent)
        moves = [list(self._moves(group)) for group in groups]
        plans = list(self._plans(free, moves))
        if not evaluator.passes(plans[-1]):
            return plans[-1], False
        least = bisect.bisect_left(plans, True, 1, len(plans) - 1, key=evaluator.passes)
        found = [plans[least]]
        if is_thorough:
            found += self._other_endings(plans[:least], list(itertools.chain(*moves)))
        return min(map(self._pruned, found), key=self.cost), True

    def cost(self, plan: Promotions) -> float:
        own = sum(self._layers[name].costs[kind] for name, kind in plan.items())
        return own + self._added_borders({}, plan)

    def cost_within(self, plan: Promotions, name: str) -> float:
        """Give what one of a plan's promotions adds to the others."""
        layer = self._layers[name]
        borders = (-cost if other in plan else cost for other, cost in layer.borders.items())
        return layer.costs[plan[name]] + sum(borders)

    def _added_borders(self, plan: Promotions, added: Promotions) -> float:
        return sum(
            -cost if other in plan else 0 if other in added else cost
            for name in added
            if name not in plan
            for other, cost in self._layers[name].borders.items()
        )

    def _free(self) -> Promotions:
        """Promote the layers that cost less in their widest type than in their own."""
        plan: Promotions = {}
        for layer in self._layers.values():
            widest = {layer.name: list(layer.costs)[-1]}
            if self.cost(widest) < 0 and self._is_allowed(plan | widest):
                plan |= widest
        return plan

    def _moves(self, group: Group) -> Iterator[_Move]:
        """Yield ever wider types for a group, each time the one with the most gain per cost."""
        names, kinds = [layer.name for layer in group.layers], list(group.layers[0].costs)
        errors, below = {kinds[-1]: 0.0}, group.error
        for kind in kinds[:-1]:
            if below < _NEGLIGIBLE or self._evaluator.spent() > 0.6:
                below /= _UNMEASURED_GAIN
            else:
                below = self._evaluator.error_alone(dict.fromkeys(names, kind))
            errors[kind] = below
        costs = {kind: sum(layer.costs[kind] for layer in group.layers) for kind in kinds}
        error, cost = group.error, 0.0
        while kinds:
            rates = {k: (error - errors[k]) / max(costs[k] - cost, _LEAST_COST) for k in kinds}
            kind = max(rates, key=rates.__getitem__)
            yield _Move(dict.fromkeys(names, kind), error - errors[kind], costs[kind] - cost)
            error, cost, kinds = errors[kind], costs[kind], kinds[kinds.index(kind) + 1 :]

    def _plans(self, plan: Promotions, moves: list[list[_Move]]) -> Iterator[Promotions]:
        """Yield ever larger plans. Each adds the move that removes the most error for its cost."""
        waiting = dict(enumerate(map(deque, moves)))
        group_of = {name: at for at, own in waiting.items() for name in own[0].promotions}

        def rate(at: int) -> float:
            move = waiting[at][0]
            cost = move.cost + self._added_borders(plan, move.promotions)
            return move.gain / max(cost, _LEAST_COST)

        rates = {at: rate(at) for at in waiting}
        yield plan
        while rates:
            at = max(rates, key=rates.__getitem__)
            promotions = waiting[at].popleft().promotions
            if self._is_allowed(plan | promotions):
                yield (plan := plan | promotions)
            if not waiting[at]:
                del rates[at]
            near = {group_of.get(n, at) for name in promotions for n in self._layers[name].borders}
            rates |= {other: rate(other) for other in (at, *near) if other in rates}

    def _other_endings(self, failing: list[Promotions], moves: list[_Move]) -> Iterator[Promotions]:
        """End each failing plan with the cheapest move that makes it pass, if one does.

        The move with the best rate can be far larger than the little that is still needed.
        """
        by_gain = sorted(moves, key=lambda move: -move.gain)
        for plan in failing:
            new = (move for move in by_gain if plan.keys().isdisjoint(move.promotions))
            ended = filter(self._is_allowed, (plan | move.promotions for move in new))
            if passing := list(itertools.takewhile(self._evaluator.passes, ended)):
                yield min(passing, key=self.cost)

    def _pruned(self, plan: Promotions) -> Promotions:
        """Take back, or lower, each promotion that the others make needless, costliest first."""
        for name in sorted(plan, key=lambda name: -self.cost_within(plan, name)):
            if self.cost_within(plan, name) < 0:
                continue
            lower = itertools.takewhile(plan[name].__ne__, self._layers[name].costs)
            without = {other: kind for other, kind in plan.items() if other != name}
            for trial in (without, *(without | {name: kind} for kind in lower)):
                if self._evaluator.spent() < 1 and self._evaluator.passes(trial):
                    plan = trial
                    break
        return {name: plan[name] for name in self._layers if name in plan}
