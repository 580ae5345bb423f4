"""Maps a runtime's fused and renamed kernels back to the source model's nodes."""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence

from backbench.grouping import group_by
from backbench.models.model import Graph
from backbench.records.inspection import giga
from backbench.records.profiles import Kind, Op
from backbench_runners.compiling import identifier
from backbench_runners.macs import total_macs
from backbench_runners.protocol import Step

_BYTES = {"fp64": 8, "fp32": 4, "tf32": 4, "fp16": 2, "bf16": 2, "int16": 2, "int8": 1}
_SEPARATOR = re.compile(r"[/_.: ]")
_QUANTIZERS = "QuantizeLinear", "DequantizeLinear", "/smoothed/Mul"  # added nodes' name endings
_RUNS_BODIES = ("If", "Loop", "Scan", "TensorIterator")
_KINDS: list[tuple[Kind, str]] = [
    ("compute", "conv(?!ert)|matmul|gemm|fullyconnected|attention|einsum|lstm|gru|rnn"),
    ("cast", "(^|/)(cast|convert)|quantize|/smoothed"),
    ("layout", "reorder|reformat|transpose|permute|shuffle|memcpy|identity"),
    ("layout", "reshape|flatten|squeeze|expand_dims"),
]
# Among the light nodes of a fused kernel, these name it best, in this order.
_BEST_NAMES = (
    "softmax",
    "norm|mvn",
    "erf|gelu|tanh|sigmoid|swish|exp$",
    "reduce|pool",
    "gather|resize",
)


def attribute(steps: Sequence[Step], graph: Graph | None) -> list[Op]:
    """Find the nodes of each kernel. Without a graph, the names that it gives are its nodes."""
    total_ms = sum(step.time_ms for step in steps)
    mapping = _Mapping(steps, graph) if graph else None
    ops = []
    for at, step in enumerate(steps):
        op = Op(
            node=next(iter(step.origins), None),
            nodes=[] if step.name.startswith("Reformatting") else step.origins,
            op_type=step.op_type or "unknown",
            kernel=step.name,
            kernel_type=step.op_type,
            kind=_kind(step),
            time_ms=step.time_ms,
            share=step.time_ms / total_ms if total_ms else 0,
            ran_precision=step.precision,
            ran_device=step.device,
        )
        ops.append(mapping.place(op, at) if mapping else op)
    return ops


def _kind(step: Step) -> Kind:
    if step.origins and all(name.endswith(_QUANTIZERS) for name in step.origins):
        return "cast"
    named_type = step.name.partition(" ")[0] if "Reformat" in step.name else ""
    return kind_of(step.op_type or named_type)


class _Mapping:
    """The owner of each node, which is the kernel that computes it. Both go by their indices."""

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
        self._owned = group_by(sorted(self._owner), self._owner.__getitem__)

    def place(self, op: Op, step: int) -> Op:
        """Fill in a kernel's nodes, and the work that they do."""
        if not (owned := self._owned.get(step)):
            served = self._served(step)
            node = None if served is None else self._nodes[served]
            is_unknown = node is None or bool(node.nested_macs)
            macs = None if self._kinds[step] == "compute" and is_unknown else 0.0
            name, scope = (node.name, node.scope) if node else (None, None)
            return op.replace(node=name, scope=scope, nodes=[], gmacs=macs)
        main = self._nodes[self._main(step)]
        gmacs = giga(total_macs(self._nodes[node].macs for node in owned))
        if op.kernel_type not in _RUNS_BODIES and any(self._nodes[n].nested_macs for n in owned):
            gmacs = None  # the runtime has inlined it, and this is only one of its kernels
        return op.replace(
            node=main.name,
            scope=main.scope,
            op_type=main.op_type,
            nodes=[self._nodes[node].name for node in owned],
            gmacs=gmacs,
            gmacs_per_s=1e3 * gmacs / op.time_ms if gmacs and op.time_ms else None,
            traffic_mib=self._traffic_mib(owned, op.ran_precision),
        )

    def _resolve(self, name: str) -> int | None:
        """Find the node whose name, or whose output's, an optimizer has added to."""
        ends = [len(name), *(found.start() for found in _SEPARATOR.finditer(name, 1))]
        stems = (name[:end] for end in sorted(ends, reverse=True))
        return next((self._names[stem] for stem in stems if stem in self._names), None)

    def _take_named(self) -> None:
        """Give each node to the slowest of the kernels that name it."""
        for step in sorted(range(len(self._steps)), key=lambda at: -self._steps[at].time_ms):
            for node in self._named[step]:
                if self._kinds[step] in ("compute", kind_of(self._nodes[node].op_type)):
                    self._owner.setdefault(node, step)

    def _take_matrix_work(self) -> None:
        """Give a product to the kernel after it, which may be named only after the bias."""
        products = [node for node in self._live if self._nodes[node].macs != 0]
        for node in products:
            if node not in self._owner:
                self._join(node, _walk([node], self._after.__getitem__, self._owner.__contains__))
        for node in filter(self._owner.__contains__, products):
            self._take_between(node)

    def _take_between(self, node: int) -> None:
        chain = []
        at = node
        while len(self._after[at]) == 1 and (at := self._after[at][0]) not in self._owner:
            chain.append(at)
        if self._owner.get(at) == self._owner[node]:
            self._owner |= dict.fromkeys(chain, self._owner[node])

    def _take_for_nameless(self) -> None:
        """Give a kernel that names no node the ownerless nodes that feed its readers' nodes."""
        held = group_by(self._owner, self._owner.__getitem__)
        for step, kind in enumerate(self._kinds):
            if kind == "compute" and not self._named[step]:
                readers = _walk([step], self._fed.__getitem__, lambda at: bool(self._named[at]))
                ends = [node for at in readers for node in (*held.get(at, []), *self._named[at])]
                for node in list(_walk(ends, self._before.__getitem__, self._has_compute_owner)):
                    self._owner.setdefault(node, step)

    def _take_the_rest(self) -> None:
        """Give a light node to the kernel after it or, if that only moves data, the one before."""
        named = {node for nodes in self._named for node in nodes}
        for node in reversed(self._live):
            if node not in self._owner and node not in named and self._nodes[node].macs == 0:
                self._join(node, self._after[node])
        for node in self._live:
            if node not in self._owner and self._nodes[node].macs == 0:
                self._join(node, self._before[node])

    def _join(self, node: int, others: Iterable[int]) -> None:
        """Give a node to the first kernel that computes one of the other nodes."""
        if (other := next(filter(self._has_compute_owner, others), None)) is not None:
            self._owner[node] = self._owner[other]

    def _has_compute_owner(self, node: int) -> bool:
        return node in self._owner and self._kinds[self._owner[node]] == "compute"

    def _main(self, step: int) -> int:
        def weight(at: int) -> tuple[float, int, bool]:
            node = self._nodes[at]
            work = 0.5 if node.macs is None else node.macs
            return work, _naming_rank(node.op_type), at in self._named[step]

        return max(self._owned[step], key=weight)

    def _served(self, step: int) -> int | None:
        """Find the source node for which the runtime added a kernel, such as a layout change."""
        if self._kinds[step] == "compute":
            return next(iter(self._named[step]), None)
        sides = [self._fed.__getitem__, self._feeders.__getitem__]
        # One that is named after a tensor turns a result back. The others prepare an operand.
        is_after = self._named[step] and self._kinds[step] == "layout"
        for side in reversed(sides) if is_after else sides:
            for at in _walk([step], side, self._owned.__contains__):
                if at in self._owned:
                    return self._main(at)
        return next(iter(self._named[step]), None)

    def _traffic_mib(self, owned: list[int], precision: str | None) -> float | None:
        nodes = [self._nodes[at] for at in owned]
        made = {name for node in nodes for name in node.outputs}
        # A lookup touches only as much of its table as it returns.
        read = {
            name
            for node in nodes
            for name in (node.inputs[1:] if node.op_type.startswith("Gather") else node.inputs)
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
    """Yield what can be reached, nearest first. An item that stops the walk is yielded too."""
    waiting = deque(dict.fromkeys(starts))
    seen = set(waiting)
    while waiting:
        for at in neighbours(waiting.popleft()):
            if at not in seen:
                seen.add(at)
                yield at
                if not stops(at):
                    waiting.append(at)


def kind_of(op_type: str) -> Kind:
    """Tell an operator's kind of work from its name, in any runtime's spelling."""
    return next((kind for kind, words in _KINDS if re.search(words, op_type, re.I)), "compute")


def _naming_rank(op_type: str) -> int:
    """Rank an operator by how well it names a kernel that it is fused into. Higher is better."""
    ranks = (at for at, words in enumerate(_BEST_NAMES) if re.search(words, op_type, re.I))
    return -next(ranks, len(_BEST_NAMES) + (kind_of(op_type) != "compute"))
