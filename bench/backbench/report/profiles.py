"""A profile's words and tables, before any format has laid them out."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from backbench.changes import judging
from backbench.errors import listing
from backbench.profiling import faults, totals
from backbench.profiling.records import Difference, Layer, Op, Profile, Total
from backbench.report import wording
from backbench.report.wording import UNKNOWN, Column, Table, number

_ESTIMATES = {
    "coreml": "Its times are estimates: the compute plan's costs, as shares of the measured call.",
    "npu": "Its times are estimates from a device profile, and so is its roofline.",
}


@dataclass(frozen=True)
class Section:
    title: str
    lines: list[str]
    tables: list[Table] = field(default_factory=list)


def percent(share: float) -> str:
    return f"{share:.1%}"


def _node(op: Op) -> str:
    if op.node is None:
        return f"{totals.UNMAPPED} {op.kernel}"
    if not op.nodes:
        return f"for {op.node}"
    return op.node + f" +{len(op.nodes) - 1}" * (len(op.nodes) > 1)


def roof_share(op: Op, profile: Profile) -> float | None:
    """Its rate, over the most that the roofline allows it."""
    if not (profile.roof and op.gmacs and op.gmacs_per_s and op.traffic_mib):
        return None
    fed = profile.roof.gb_per_s * op.gmacs * 1e9 / (op.traffic_mib * 2**20)
    return op.gmacs_per_s / min(profile.roof.gmacs_per_s, fed)


def _op_columns(profile: Profile) -> list[Column[Op]]:
    def of_roof(op: Op) -> str:
        same = op.ran_precision == profile.precision
        return f"{share:.0%}" if same and (share := roof_share(op, profile)) else ""

    return [
        Column("Node", _node, numeric=False),
        Column("Type", lambda op: op.op_type + f" [{op.kind}]" * (op.kind != "compute"), False),
        Column("Kernel", lambda op: op.kernel_type or UNKNOWN, numeric=False),
        Column("Ran in", lambda op: op.ran_precision or UNKNOWN, numeric=False),
        Column(_time_title(profile), lambda op: number(op.time_ms)),
        Column("Share", lambda op: percent(op.share)),
        Column("GMAC", lambda op: "" if op.gmacs == 0 else number(op.gmacs)),
        Column("GMAC/s", lambda op: "" if op.gmacs == 0 else number(op.gmacs_per_s)),
        *[Column("Of roof", of_roof)] * bool(profile.roof),
    ]


def _time_title(profile: Profile, lead: str = "") -> str:
    return f"{lead}ms" + " (est.)" * (profile.timing == "estimated")


def _total_columns(title: str, profile: Profile) -> list[Column[Total]]:
    return [
        Column(title, lambda total: total.name, numeric=False),
        Column("Kernels", lambda total: str(total.kernels)),
        Column(_time_title(profile), lambda total: number(total.time_ms)),
        Column("Share", lambda total: percent(total.share)),
        Column("GMAC", lambda total: "" if total.gmacs == 0 else number(total.gmacs)),
    ]


_LAYER_COLUMNS: tuple[Column[Layer], ...] = (
    Column("Node", lambda layer: layer.node, numeric=False),
    Column("Type", lambda layer: layer.op_type, numeric=False),
    Column("Cosine", lambda layer: wording.cosine(layer.cosine)),
    Column("SQNR dB", lambda layer: wording.decibels(layer.sqnr_db)),
    Column("Lost dB", lambda layer: wording.decibels(layer.lost_db)),
    Column("Largest in fp32", lambda layer: number(layer.max_abs)),
)


def of_profile(profile: Profile, depth: int) -> Section:
    lines, tables = [], []
    if profile.ops:
        lines += _summary(profile)
        slowest = sorted(profile.ops, key=lambda op: -op.time_ms)
        modules = totals.by_module(profile.ops, depth)
        tables = [
            Table("Operators", _op_columns(profile), slowest, lambda op: op.kind, is_open=True),
            Table("By type", _total_columns("Type", profile), totals.by_type(profile.ops)),
            *[Table("By module", _total_columns("Module", profile), modules)] * bool(modules[1:]),
        ]
    if profile.status != "ok":
        lines.append(f"{profile.status.title()}: {profile.reason}.")
    if errors := profile.errors:
        lines += errors.findings
        if worst := faults.costliest(errors.layers):
            title = "Layers that add the most error" + " (simulated)" * errors.simulated
            tables.append(Table(title, _LAYER_COLUMNS, worst, is_open=True))
    return Section(profile.label, lines, tables)


def _summary(profile: Profile) -> list[str]:
    total_ms, latency_ms = profile.total_ms, profile.latency_ms
    whole = f"{wording.count(len(profile.ops), 'kernel')} take {number(total_ms)} ms"
    if profile.timing == "estimated":
        lines = [
            f"{whole}. {_ESTIMATES.get(profile.target.partition(':')[0], 'It is an estimate.')}"
        ]
    elif latency_ms:
        call = (
            f"{total_ms / latency_ms:.0%} of a call without the profiler ({number(latency_ms)} ms)"
        )
        lines = [f"{whole}, which is {call}."]
        if abs(total_ms / latency_ms - 1) > 0.1:
            lines.append("With such a gap, trust the shares more than the times.")
    else:
        lines = [f"{whole}."]
    moving, casting = (sum(o.share for o in profile.ops if o.kind == k) for k in ("layout", "cast"))
    lines.append(
        f"Layout changes take {percent(moving)} and casts {percent(casting)}; "
        f"{percent(max(1 - profile.mapped_share, 0))} maps to no node."
    )
    if profile.roof:
        peak, bandwidth = number(profile.roof.gmacs_per_s), number(profile.roof.gb_per_s)
        lines.append(
            f"The target reaches {peak} GMAC/s in {profile.precision}, and {bandwidth} GB/s."
        )
    return lines


def pairs(heads: Sequence[Profile], bases: Sequence[Profile]) -> list[tuple[Profile, Profile]]:
    """With bases, each head's own. Else a target's first precision, and the first target's."""
    heads, bases = ([one for one in side if one.ops] for side in (heads, bases))
    if len(bases) == len(heads) == 1:
        return [(bases[0], heads[0])]
    if bases:
        matches, _ = judging.match(dict(enumerate(bases)), dict(enumerate(heads)))
        return [(bases[old], heads[new]) for old, new in matches if old is not None]
    contests = defaultdict(list)
    for one in heads:
        contests[one.shape and one.scenario, one.shape].append(one)  # trtexec's have no shape
    found = []
    for first, *others in contests.values():
        leads = {(first.target, first.variant): first}
        for one in others:
            lead = leads.setdefault((one.target, one.variant), one)
            found.append((first if lead is one else lead, one))
    return found


def difference_name(one: Difference) -> str:
    more = f" +{len(one.nodes) - 1}" * (len(one.nodes) > 1)
    return totals.UNMAPPED if one.node is None else one.node + more


def signed_ms(delta_ms: float) -> str:
    return f"{'-' if delta_ms < 0 else '+'}{number(abs(delta_ms))}"


def of_pair(base: Profile, head: Profile) -> Section:
    found = sorted(totals.differences(base.ops, head.ops), key=lambda one: -abs(one.delta_ms))
    columns: list[Column[Difference]] = [
        Column("Node", difference_name, numeric=False),
        Column("Type", lambda one: one.op_type, numeric=False),
        Column(_time_title(base, "Base "), lambda one: number(one.base_ms)),
        Column(_time_title(head, "Head "), lambda one: number(one.head_ms)),
        Column("Change ms", lambda one: signed_ms(one.delta_ms)),
    ]
    changes = [
        f"{name} {signed_ms(_spent_ms(head, kind) - _spent_ms(base, kind))} ms"
        for kind, name in {"compute": "arithmetic", "layout": "layout", "cast": "casts"}.items()
    ]
    line = f"From {number(base.total_ms)} to {number(head.total_ms)} ms: {listing(changes)}."
    caveat = "These are single processes; for a verdict, use `ab`."
    title = f"{head.label} against {base.label}"
    return Section(title, [line, caveat], [Table("Largest changes", columns, found, is_open=True)])


def _spent_ms(profile: Profile, kind: str) -> float:
    return sum(op.time_ms for op in profile.ops if op.kind == kind)
