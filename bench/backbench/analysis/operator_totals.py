"""Sums up a profile's operators, and finds the differences between two profiles."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from backbench.grouping import group_by
from backbench.records.profiles import Difference, Op, Total

UNMAPPED = "(unmapped)"


def by_type(ops: Sequence[Op]) -> list[Total]:
    return _totals(ops, lambda op: op.op_type if op.node is not None else UNMAPPED)


def by_module(ops: Sequence[Op], depth: int) -> list[Total]:
    return _totals(ops, lambda op: module(op, depth) or UNMAPPED)


def module(op: Op, depth: int) -> str | None:
    """Name a kernel's module: `/blocks.3/attn` for `/blocks.3/attn/qkv/MatMul` at depth 2."""
    if op.node is None:
        return None
    path = op.scope or op.node.strip("/").rpartition("/")[0]
    return "/" + "/".join(path.strip("/").split("/")[:depth])


def _totals(ops: Sequence[Op], key: Callable[[Op], str]) -> list[Total]:
    totals = []
    for name, own in group_by(ops, key).items():
        time_ms, share = sum(op.time_ms for op in own), sum(op.share for op in own)
        work = [op.gmacs for op in own]
        gmacs = None if None in work else sum(filter(None, work))
        totals.append(Total(name=name, time_ms=time_ms, share=share, gmacs=gmacs, kernels=len(own)))
    return sorted(totals, key=lambda total: -total.time_ms)


def differences(base: Sequence[Op], head: Sequence[Op]) -> list[Difference]:
    """Compare two profiles by groups of fused nodes, with the largest rise in time first."""
    from scipy.cluster.hierarchy import DisjointSet  # slow to import, and seldom needed

    fused: DisjointSet[str] = DisjointSet()
    for op in (*base, *head):
        for name in (op.node or "", *op.nodes):
            fused.add(name)
            fused.merge(op.node or "", name)
    before, after = (group_by(ops, lambda op: fused[op.node or ""]) for ops in (base, head))
    found = [_difference(before.get(key, []), after.get(key, [])) for key in before | after]
    return sorted(found, key=lambda difference: -difference.delta_ms)


def _difference(base: list[Op], head: list[Op]) -> Difference:
    base_ms, head_ms = (sum(op.time_ms for op in ops) for ops in (base, head))
    shorter, longer = (base, head) if head_ms >= base_ms else (head, base)
    change: dict[str | None, float] = defaultdict(float)
    # Where the sides fuse differently, no one kernel has a counterpart to have changed from.
    if sum(bool(op.nodes) for op in base) == sum(bool(op.nodes) for op in head):
        for sign, ops in (1, longer), (-1, shorter):
            for op in ops:
                change[op.node] += sign * op.time_ms
    main = max(longer or shorter, key=lambda op: (change[op.node], bool(op.nodes), op.time_ms))
    return Difference(
        node=main.node,
        op_type=main.op_type if main.node is not None else UNMAPPED,
        nodes=list(dict.fromkeys(name for op in (*head, *base) for name in op.nodes)),
        base_ms=base_ms if base else None,
        head_ms=head_ms if head else None,
        delta_ms=head_ms - base_ms,
    )
