"""Sums of a profile's operators, and the differences between two profiles."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from scipy.cluster.hierarchy import DisjointSet

from backbench.profiling.records import Difference, Op, Total

UNMAPPED = "(unmapped)"


def by_type(ops: Sequence[Op]) -> list[Total]:
    return _totals(ops, lambda op: op.op_type if op.node is not None else UNMAPPED)


def by_module(ops: Sequence[Op], depth: int) -> list[Total]:
    return _totals(ops, lambda op: module(op, depth) or UNMAPPED)


def module(op: Op, depth: int) -> str | None:
    """Of `/blocks.3/attn/qkv/MatMul` at depth 2, it is `/blocks.3/attn`."""
    if op.node is None:
        return None
    path = op.scope or op.node.strip("/").rpartition("/")[0]
    return "/" + "/".join(path.strip("/").split("/")[:depth])


def _totals(ops: Sequence[Op], name: Callable[[Op], str]) -> list[Total]:
    groups = defaultdict(list)
    for op in ops:
        groups[name(op)].append(op)
    totals = [
        Total(
            name=key,
            time_ms=sum(op.time_ms for op in some),
            share=sum(op.share for op in some),
            gmacs=None
            if any(op.gmacs is None for op in some)
            else sum(op.gmacs or 0 for op in some),
            kernels=len(some),
        )
        for key, some in groups.items()
    ]
    return sorted(totals, key=lambda total: -total.time_ms)


def differences(base: Sequence[Op], head: Sequence[Op]) -> list[Difference]:
    """The largest rise first. Two runtimes fuse differently, so nodes are compared in groups."""
    fused: DisjointSet[str] = DisjointSet()
    for op in (*base, *head):
        for name in (op.node or "", *op.nodes):
            fused.add(name)
            fused.merge(op.node or "", name)
    groups: dict[str, tuple[list[Op], list[Op]]] = defaultdict(lambda: ([], []))
    for side, ops in enumerate((base, head)):
        for op in ops:
            groups[fused[op.node or ""]][side].append(op)
    found = [_difference(before, after) for before, after in groups.values()]
    return sorted(found, key=lambda one: -one.delta_ms)


def _difference(base: list[Op], head: list[Op]) -> Difference:
    base_ms, head_ms = (sum(op.time_ms for op in ops) for ops in (base, head))
    shorter, longer = (base, head) if head_ms >= base_ms else (head, base)
    change: dict[str | None, float] = defaultdict(float)
    for sign, ops in (1, longer), (-1, shorter):
        for op in ops:
            change[op.node] += sign * op.time_ms
    # Where the sides fuse differently, no one kernel has a counterpart to have changed from.
    alike = sum(bool(op.nodes) for op in base) == sum(bool(op.nodes) for op in head)
    main = max(
        longer or shorter, key=lambda op: (alike * change[op.node], bool(op.nodes), op.time_ms)
    )
    return Difference(
        node=main.node,
        op_type=main.op_type if main.node is not None else UNMAPPED,
        nodes=list(dict.fromkeys(name for op in (*head, *base) for name in op.nodes)),
        base_ms=base_ms if base else None,
        head_ms=head_ms if head else None,
        delta_ms=head_ms - base_ms,
    )
