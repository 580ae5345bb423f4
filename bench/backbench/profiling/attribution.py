"""Maps a runtime's fused and renamed kernels back to the source model's nodes."""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence

from backbench.models.nodes import Graph, Node
from backbench.profiling import kinds
from backbench.profiling.records import Kind, Op
from backbench_runners.compiling import identifier
from backbench_runners.protocol import Step

_BYTES = {"fp64": 8, "fp32": 4, "tf32": 4, "fp16": 2, "bf16": 2, "int16": 2, "int8": 1}
_SEPARATOR = re.compile(r"[/_.: ]")


def attribute(steps: Sequence[Step], graph: Graph | None) -> list[Op]:
    """Without a graph, the names that the kernels give are taken for nodes."""
    total_ms = sum(step.time_ms for step in steps)
    mapping = _Mapping(steps, graph) if graph else None
    ops = []
    for at, step in enumerate(steps):
        computed = step.origins * (not step.name.startswith("Reformatting"))
        own = {"node": next(iter(step.origins), None), "nodes": computed}
        fields = {
            "op_type": step.op_type or "unknown",
            "kernel": step.name,
            "kernel_type": step.op_type,
            "kind": _kind(step),
            "time_ms": step.time_ms,
            "share": step.time_ms / total_ms if total_ms else 0,
            "ran_precision": step.precision,
            "ran_device": step.device,
        }
        ops.append(Op.model_validate(fields | (mapping.fields(at) if mapping else own)))
    return ops


def _kind(step: Step) -> Kind:
    if step.origins and all(map(kinds.is_quantizer, step.origins)):
        return "cast"
    return kinds.kind_of(step.op_type or step.name.partition(" ")[0] * ("Reformat" in step.name))


class _Mapping:
    """Kernels and nodes are their indices. Each node has at most one owner, which computes it."""

    def __init__(self, steps: Sequence[Step], graph: Graph) -> None:
        self._steps, self._graph, self._nodes = steps, graph, graph.nodes
        self._kinds = list(map(_kind, steps))
        producers = {name: at for at, node in enumerate(graph.nodes) for name in node.outputs}
        names = producers | {node.name: at for at, node in enumerate(graph.nodes)}
        self._names = {identifier(name): at for name, at in names.items()} | names
        live = set(map(id, graph.live()))
        self._live = [at for at, node in enumerate(graph.nodes) if id(node) in live]
        self._before: dict[int, list[int]] = defaultdict(list)
        self._after: dict[int, list[int]] = defaultdict(list)
        self._readers: dict[str, set[int]] = defaultdict(set)
        for at in self._live:
            for name in graph.nodes[at].inputs:
                self._readers[name].add(at)
                if name in producers and id(graph.nodes[producers[name]]) in live:
                    self._before[at].append(producers[name])
                    self._after[producers[name]].append(at)
        index = {step.name: at for at, step in enumerate(steps)}
        self._feeders = [[index[name] for name in step.reads if name in index] for step in steps]
        self._fed: dict[int, list[int]] = defaultdict(list)
        for at, feeders in enumerate(self._feeders):
            for feeder in feeders:
                self._fed[feeder].append(at)

        self._named = [
            [node for name in step.origins if (node := self._resolve(name)) is not None]
            for step in steps
        ]
        self._owner: dict[int, int] = {}
        self._take_named()
        self._take_matrix_work()
        self._take_for_nameless()
        self._take_the_rest()
        self._owned: dict[int, list[int]] = defaultdict(list)
        for node, step in sorted(self._owner.items()):
            self._owned[step].append(node)

    def fields(self, step: int) -> dict[str, object]:
        if not (owned := self._owned.get(step)):
            served = self._served(step)
            macs = None if self._kinds[step] == "compute" and served is None else 0
            node = None if served is None else self._nodes[served]
            return {"node": node and node.name, "scope": node and node.scope, "gmacs": macs}
        main, time_ms = self._nodes[self._main(step)], self._steps[step].time_ms
        counts = [self._nodes[node].macs for node in owned]
        gmacs = None if None in counts else sum(filter(None, counts)) / 1e9
        return {
            "node": main.name,
            "scope": main.scope,
            "op_type": main.op_type,
            "nodes": [self._nodes[node].name for node in owned],
            "gmacs": gmacs,
            "gmacs_per_s": 1e3 * gmacs / time_ms if gmacs and time_ms else None,
            "traffic_mib": self._traffic_mib(owned, self._steps[step].precision),
        }

    def _resolve(self, name: str) -> int | None:
        """Optimizers name what they make by adding to the name of a node or a tensor."""
        ends = [len(name), *(found.start() for found in _SEPARATOR.finditer(name, 1))]
        stems = (name[:end] for end in sorted(ends, reverse=True))
        return next((self._names[stem] for stem in stems if stem in self._names), None)

    def _take_named(self) -> None:
        """Of several kernels that name a node, the slowest computes it and the others assist."""
        for step in sorted(range(len(self._steps)), key=lambda at: -self._steps[at].time_ms):
            for node in self._named[step]:
                if self._kinds[step] in ("compute", kinds.kind_of(self._nodes[node].op_type)):
                    self._owner.setdefault(node, step)

    def _take_matrix_work(self) -> None:
        """A fused kernel often keeps only the name of its last part, such as a product's bias."""
        for node in self._live:
            if self._nodes[node].macs != 0 and node not in self._owner:
                reached = _walk([node], self._after.__getitem__, self._owner.__contains__)
                owners = (self._owner[one] for one in reached if one in self._owner)
                if (step := next(filter(self._computes, owners), None)) is not None:
                    self._owner[node] = step
        for node in self._live:
            if self._nodes[node].macs != 0 and node in self._owner:
                self._take_between(node)

    def _take_between(self, node: int) -> None:
        chain = []
        at = node
        while len(self._after[at]) == 1 and (at := self._after[at][0]) not in self._owner:
            chain.append(at)
        if self._owner.get(at) == self._owner[node]:
            self._owner |= dict.fromkeys(chain, self._owner[node])

    def _take_for_nameless(self) -> None:
        """A kernel with a made-up name computes what lies unclaimed before its readers' nodes."""
        held = defaultdict(list)
        for node, step in self._owner.items():
            held[step].append(node)
        for step in filter(self._computes, range(len(self._steps))):
            if not self._named[step]:
                readers = _walk([step], self._fed.__getitem__, lambda at: bool(self._named[at]))
                ends = [node for at in readers for node in (*held[at], *self._named[at])]
                for node in list(_walk(ends, self._before.__getitem__, self._has_compute_owner)):
                    self._owner.setdefault(node, step)

    def _take_the_rest(self) -> None:
        """Into the kernel after it or, where that one only moves data, the one before."""
        named = {node for nodes in self._named for node in nodes}
        for node in reversed(self._live):
            if node not in self._owner and node not in named and self._nodes[node].macs == 0:
                owners = (self._owner[one] for one in self._after[node] if one in self._owner)
                if (step := next(filter(self._computes, owners), None)) is not None:
                    self._owner[node] = step
        for node in self._live:
            if node not in self._owner and self._nodes[node].macs == 0:
                owners = (self._owner[one] for one in self._before[node] if one in self._owner)
                if (step := next(filter(self._computes, owners), None)) is not None:
                    self._owner[node] = step

    def _computes(self, step: int) -> bool:
        return self._kinds[step] == "compute"

    def _has_compute_owner(self, node: int) -> bool:
        return node in self._owner and self._computes(self._owner[node])

    def _main(self, step: int) -> int:
        def weight(at: int) -> tuple[float, int, bool]:
            node: Node = self._nodes[at]
            work = 0.5 if node.macs is None else node.macs
            return work, kinds.telling(node.op_type), at in self._named[step]

        return max(self._owned[step], key=weight)

    def _served(self, step: int) -> int | None:
        """The node for whose sake the runtime added a kernel."""
        if self._computes(step):
            return next(iter(self._named[step]), None)
        sides = [self._fed.__getitem__, self._feeders.__getitem__]
        # One that is named after a tensor turns a result back. The others prepare an operand.
        is_after = self._named[step] and self._kinds[step] == "layout"
        for side in reversed(sides) if is_after else sides:
            for at in _walk([step], side, lambda at: bool(self._owned.get(at))):
                if self._owned.get(at):
                    return self._main(at)
        return next(iter(self._named[step]), None)

    def _traffic_mib(self, owned: list[int], precision: str | None) -> float | None:
        nodes = [self._nodes[at] for at in owned]
        made = {name for node in nodes for name in node.outputs}
        # A lookup touches only as much of its table as it returns.
        read = {
            name
            for node in nodes
            for name in node.inputs[node.op_type.startswith("Gather") :]
            if name and name not in made
        }
        written = {name for name in made if not set() < self._readers[name] <= set(owned)}
        sizes = [self._graph.elements.get(name) for name in read | written]
        if None in sizes or precision not in _BYTES:
            return None
        return sum(filter(None, sizes)) * _BYTES[precision] / 2**20


def _walk(
    starts: Iterable[int], neighbours: Callable[[int], list[int]], stops: Callable[[int], bool]
) -> Iterator[int]:
    """Nearest first. One that stops the walk is yielded, but not passed."""
    waiting = deque(dict.fromkeys(starts))
    seen = set(waiting)
    while waiting:
        for one in neighbours(waiting.popleft()):
            if one not in seen:
                seen.add(one)
                yield one
                if not stops(one):
                    waiting.append(one)
