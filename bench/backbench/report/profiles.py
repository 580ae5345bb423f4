"""A profile's words and tables, before any format has laid them out."""

from collections.abc import Sequence
from dataclasses import dataclass

from backbench.analysis import counterparts, layer_errors, operator_totals
from backbench.backends.catalog import installed
from backbench.grouping import group_by
from backbench.records.profiles import Difference, Layer, Op, OperatorProfile, Total
from backbench.scenario.parts import part_named_in
from backbench.wording import UNKNOWN, Column, Table, cosine, count, decibels, listing, number

Pair = tuple[OperatorProfile, OperatorProfile]
"""A base and a head."""


@dataclass(frozen=True)
class Section:
    title: str
    lines: list[str]
    tables: list[Table]


def _name(part: Op | Difference) -> str:
    """Name the main node, and count those that are fused with it."""
    if part.node is None:
        return operator_totals.UNMAPPED
    return f"{part.node} +{len(part.nodes) - 1}" if len(part.nodes) > 1 else part.node


def _node(op: Op) -> str:
    if op.node is None:
        return f"{operator_totals.UNMAPPED} {op.kernel}"
    return _name(op) if op.nodes else f"for {op.node}"


def _type(op: Op) -> str:
    return op.op_type if op.kind == "compute" else f"{op.op_type} [{op.kind}]"


def _op_columns(profile: OperatorProfile) -> list[Column[Op]]:
    def of_roof(op: Op) -> str:
        """Write a kernel's rate as a share of the most that the roofline allows it."""
        if not (profile.roof and op.gmacs and op.gmacs_per_s and op.traffic_mib):
            return ""
        fed = profile.roof.gb_per_s * op.gmacs * 1e9 / (op.traffic_mib * 2**20)
        share = op.gmacs_per_s / min(profile.roof.gmacs_per_s, fed)
        return f"{share:.0%}" if op.ran_precision == profile.precision else ""

    columns: list[Column[Op]] = [
        Column("Node", _node, numeric=False),
        Column("Type", _type, numeric=False),
        Column("Kernel", lambda op: op.kernel_type or UNKNOWN, numeric=False),
        Column("Ran in", lambda op: op.ran_precision or UNKNOWN, numeric=False),
        Column(_time_title(profile), lambda op: number(op.time_ms)),
        Column("Share", lambda op: f"{op.share:.1%}"),
        Column("GMAC", lambda op: "" if op.gmacs == 0 else number(op.gmacs)),
        Column("GMAC/s", lambda op: "" if op.gmacs == 0 else number(op.gmacs_per_s)),
    ]
    return [*columns, Column("Of roof", of_roof)] if profile.roof else columns


def _time_title(profile: OperatorProfile, lead: str = "") -> str:
    return f"{lead}ms (est.)" if profile.timing == "estimated" else f"{lead}ms"


def _total_columns(title: str, profile: OperatorProfile) -> list[Column[Total]]:
    return [
        Column(title, lambda total: total.name, numeric=False),
        Column("Kernels", lambda total: str(total.kernels)),
        Column(_time_title(profile), lambda total: number(total.time_ms)),
        Column("Share", lambda total: f"{total.share:.1%}"),
        Column("GMAC", lambda total: "" if total.gmacs == 0 else number(total.gmacs)),
    ]


_LAYER_COLUMNS: tuple[Column[Layer], ...] = (
    Column("Node", lambda layer: layer.node, numeric=False),
    Column("Type", lambda layer: layer.op_type, numeric=False),
    Column("Cosine", lambda layer: cosine(layer.cosine)),
    Column("SQNR dB", lambda layer: decibels(layer.sqnr_db)),
    Column("Lost dB", lambda layer: decibels(layer.lost_db)),
    Column("Largest in fp32", lambda layer: number(layer.max_abs)),
)


def of_profile(profile: OperatorProfile, depth: int) -> Section:
    lines, tables = [], []
    if profile.ops:
        lines += _summary(profile)
        slowest = sorted(profile.ops, key=lambda op: -op.time_ms)
        modules = operator_totals.by_module(profile.ops, depth)
        tables = [
            Table("Operators", _op_columns(profile), slowest, lambda op: op.kind, is_open=True),
            Table("By type", _total_columns("Type", profile), operator_totals.by_type(profile.ops)),
        ]
        if len(modules) > 1:
            tables.append(Table("By module", _total_columns("Module", profile), modules))
    if profile.status != "ok":
        lines.append(f"{profile.status.title()}: {profile.reason}.")
    elif profile.errors and profile.reason:
        lines.append(f"Note: {profile.reason}.")
    if errors := profile.errors:
        lines += errors.findings
        if worst := layer_errors.costliest(errors.layers):
            title = "Layers that add the most error" + (" (simulated)" if errors.simulated else "")
            tables.append(Table(title, _LAYER_COLUMNS, worst, is_open=True))
    return Section(profile.label, lines, tables)


def _summary(profile: OperatorProfile) -> list[str]:
    total_ms, latency_ms = profile.total_ms, profile.latency_ms
    whole = f"{count(len(profile.ops), 'kernel')} take {number(total_ms)} ms"
    if profile.timing == "estimated":
        lines = [f"{whole}. {installed().backend(profile.target).reporting.estimate_note}"]
    elif latency_ms:
        call = f"a call without the profiler ({number(latency_ms)} ms)"
        lines = [f"{whole}, which is {total_ms / latency_ms:.0%} of {call}."]
        if abs(total_ms / latency_ms - 1) > 0.1:
            lines.append("With such a gap, trust the shares more than the times.")
    else:
        lines = [f"{whole}."]
    moving, casting = (sum(o.share for o in profile.ops if o.kind == k) for k in ("layout", "cast"))
    unmapped = f"{max(1 - profile.mapped_share, 0):.1%} maps to no node"
    lines.append(f"Layout changes take {moving:.1%} and casts {casting:.1%}; {unmapped}.")
    if roof := profile.roof:
        peak = f"{number(roof.gmacs_per_s)} GMAC/s in {profile.precision}"
        lines.append(f"The target reaches {peak}, and {number(roof.gb_per_s)} GB/s.")
    return lines


def group_key(profile: OperatorProfile) -> tuple[str, str]:
    """Return what comparable profiles share. trtexec's have no shape, and are one group."""
    return profile.shape and profile.scenario, profile.shape


def pairs(heads: Sequence[OperatorProfile], bases: Sequence[OperatorProfile]) -> list[Pair]:
    """Pair each head with its own base.

    Without bases, pair each case with its target's first, and that with the first target's first.
    """
    heads, bases = ([profile for profile in side if profile.ops] for side in (heads, bases))
    if len(bases) == len(heads) == 1:
        return [(bases[0], heads[0])]
    if bases:
        matches, _ = counterparts.match(bases, heads)
        return [(base, head) for base, head in matches if base]
    found = []
    alike = group_by(heads, lambda profile: (group_key(profile), part_named_in(profile.variant)))
    for first, *others in alike.values():
        leads = {(first.target, first.variant): first}
        for profile in others:
            lead = leads.setdefault((profile.target, profile.variant), profile)
            found.append((first if lead is profile else lead, profile))
    return found


def _signed_ms(delta_ms: float) -> str:
    return f"{'-' if delta_ms < 0 else '+'}{number(abs(delta_ms))}"


def of_pair(base: OperatorProfile, head: OperatorProfile) -> Section:
    found = operator_totals.differences(base.ops, head.ops)
    found.sort(key=lambda difference: -abs(difference.delta_ms))
    columns: list[Column[Difference]] = [
        Column("Node", _name, numeric=False),
        Column("Type", lambda difference: difference.op_type, numeric=False),
        Column(_time_title(base, "Base "), lambda difference: number(difference.base_ms)),
        Column(_time_title(head, "Head "), lambda difference: number(difference.head_ms)),
        Column("Change ms", lambda difference: _signed_ms(difference.delta_ms)),
    ]
    changes = []
    for kind, name in {"compute": "arithmetic", "layout": "layout", "cast": "casts"}.items():
        old, new = (sum(op.time_ms for op in p.ops if op.kind == kind) for p in (base, head))
        changes.append(f"{name} {_signed_ms(new - old)} ms")
    line = f"From {number(base.total_ms)} to {number(head.total_ms)} ms: {listing(changes)}."
    caveat = "These are single processes; for a verdict, use `ab`."
    title = f"{head.label} against {base.label}"
    return Section(title, [line, caveat], [Table("Largest changes", columns, found, is_open=True)])
