"""What a report says of an emulated case's nodes."""

from collections import Counter
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from backbench import wording
from backbench.backends.npu.records import Emulation, NodeRecord
from backbench.backends.reporting import CaseSection, ColourOf, Plot, Reporting
from backbench.records.schema import CaseRecord
from backbench.wording import UNKNOWN, Column, Table, listing, short

if TYPE_CHECKING:  # a report in the terminal doesn't wait for matplotlib
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_NODES, _MOST_BRIEF_NODES = 15, 5
_CEILING_DB = 100
_CHART_CAPTION = "Error, range, saturation and accumulator width, node by node"
_TABLE_CAPTION = (
    "The nodes with the largest error alone, and those whose range they inherit. A type is "
    "followed by its threshold. nodes.csv has every node."
)


def _typed(kind: str | None, threshold: float | None) -> str:
    return (kind or UNKNOWN) if threshold is None else f"{kind} {threshold:.3g}"


def _percent(share: float | None) -> str:
    return UNKNOWN if share is None else f"{100 * share:.3g}%"


_COLUMNS: tuple[Column[NodeRecord], ...] = (
    Column("Node", lambda n: n.node, numeric=False),
    Column("Operator", lambda n: n.op_type, numeric=False),
    Column(
        "Inputs", lambda n: ", ".join(map(_typed, n.input_types, n.input_thresholds)), numeric=False
    ),
    Column("Output", lambda n: _typed(n.output_type, n.threshold), numeric=False),
    Column("Saturated", lambda n: _percent(n.saturated_share)),
    Column("Zeroed", lambda n: _percent(n.zeroed_share)),
    Column("Accumulator bits", lambda n: str(n.accumulator_bits or UNKNOWN)),
    Column("SQNR alone, dB", lambda n: wording.decibels(n.alone_sqnr_db)),
    Column("SQNR so far, dB", lambda n: wording.decibels(n.accumulated_sqnr_db)),
    Column("Range from", lambda n: n.range_from or "", numeric=False),
)
_BRIEF_COLUMNS = (_COLUMNS[0], _COLUMNS[2], *_COLUMNS[7:9])


class NpuReporting(Reporting):
    estimate_note = "Its times are estimates from a device profile, and so is its roofline."
    subject = "nodes"

    def section(self, record: CaseRecord) -> CaseSection | None:
        if not record.emulation:
            return None
        row, emulation = record.row, Emulation.model_validate(record.emulation)
        rates = (f"{key} {rate:g}" for key, rate in emulation.device.items() if rate is not None)
        worst = _worst(emulation.nodes)
        memory = f", and {wording.whole(row.peak_rss_mib)} MiB" if row.peak_rss_mib else ""
        return CaseSection(
            findings=emulation.findings,
            notes=_notes(emulation),
            basis=[
                f"Recipe: {row.recipe}.",
                f"The estimates are for a device with {', '.join(rates)}.",
                f"The emulator itself took {wording.number(row.emulation_ms)} ms a call{memory}. "
                "That says nothing of an NPU.",
            ],
            table=Table(_TABLE_CAPTION, _COLUMNS, worst),
            brief_table=Table("", _BRIEF_COLUMNS, worst[:_MOST_BRIEF_NODES]),
            plot=Plot(_CHART_CAPTION, partial(_draw, emulation.nodes)),
        )

    def csv_rows(self, record: CaseRecord) -> list[dict[str, object]]:
        """Give a line for each node. A list is joined with spaces."""
        nodes = Emulation.model_validate(record.emulation).nodes if record.emulation else []
        return [{name: _flat(value) for name, value in node} for node in nodes]


def _flat(value: object) -> object:
    if isinstance(value, list):
        return " ".join("none" if item is None else str(item) for item in value)
    return value


def _worst(nodes: list[NodeRecord]) -> list[NodeRecord]:
    """Return the nodes with the largest error alone, then those whose range they inherit."""
    judged = [node for node in nodes if node.alone_sqnr_db is not None]
    worst = sorted(judged, key=lambda node: node.alone_sqnr_db or 0)[:_MOST_NODES]
    origins = {node.range_from for node in worst}
    return worst + [node for node in nodes if node.node in origins and node not in worst]


def _notes(emulation: Emulation) -> list[str]:
    """Say what ran in float, and what became of the quant_config."""
    notes = []
    for unit, cause in ("fallback", "with no integer kernel"), ("float", "as the config asks"):
        if nodes := [node for node in emulation.nodes if node.unit == unit]:
            ops = _tally(Counter(node.op_type for node in nodes))
            notes.append(f"In float, {cause}: {ops} ({listing((n.node for n in nodes), 8)}).")
    if emulation.matched:
        count = wording.count(sum(emulation.matched.values()), "node")
        notes.append(f"node_config matches {count}: {_tally(emulation.matched)}.")
    if missing := emulation.unmatched:
        count = wording.count(len(missing), "name")
        notes.append(f"No node matches {count} in the config: {listing(missing, 8)}.")
    return notes + emulation.notes


def _tally(counts: dict[str, int]) -> str:
    return ", ".join(f"{count} {op}" for op, count in Counter(counts).most_common())


def _draw(nodes: list[NodeRecord], figure: "Figure", title: str, colour_of: ColourOf) -> None:
    """Plot the nodes in running order, and point at the worst and at the origin of its range."""
    alone = np.minimum(np.array([node.alone_sqnr_db for node in nodes], float), _CEILING_DB)
    so_far = np.minimum(np.array([node.accumulated_sqnr_db for node in nodes], float), _CEILING_DB)
    thresholds = np.array([node.threshold for node in nodes], float)
    percents = 100 * np.array([node.saturated_share for node in nodes], float)
    widths = np.array([node.accumulator_bits for node in nodes], float)
    figure.set_figheight(6.2)
    error, span, saturated, bits = figure.subplots(4, sharex=True, height_ratios=[3, 1.3, 1, 1])
    error.plot(so_far, color=colour_of(None), linewidth=0.9, label="accumulated")
    for precision in sorted({node.precision for node in nodes}):
        alike = [at for at, node in enumerate(nodes) if node.precision == precision]
        style = {"color": colour_of(precision.replace("float", "fp")), "markersize": 3}
        error.plot(alike, alone[alike], "o", label=f"alone, {precision}", **style)
        for axes, values in (span, thresholds), (saturated, percents), (bits, widths):
            axes.plot(alike, values[alike], "o", **style)
    error.set_title(short(title, 100), loc="left")
    error.set_ylabel(f"SQNR, dB (up is better;\nshown up to {_CEILING_DB})")
    span.set_ylabel("output's\nthreshold")
    if not np.isnan(thresholds).all():
        span.set_yscale("log")
        span.yaxis.set_major_formatter(lambda value, _: f"{value:.3g}")
        span.minorticks_off()
    top = max(saturated.get_ylim()[1], 0.01)
    saturated.set(ylabel="saturated,\n%", ylim=(-0.08 * top, top))
    bits.set(ylabel="accumulator\nbits", xlabel="nodes, in the order in which they run")
    bits.locator_params(integer=True)
    for worst in _worst(nodes)[:1]:
        _point_at(error, nodes, worst.node, alone)
        _point_at(span, nodes, worst.range_from, thresholds)
    figure.align_ylabels()
    figure.legend(loc="outside right upper")


def _point_at(axes: "Axes", nodes: list[NodeRecord], name: str | None, ys: np.ndarray) -> None:
    for at, node in enumerate(nodes):
        if node.node == name and not np.isnan(ys[at]):
            side = 1 if at < len(nodes) / 2 else -1
            axes.margins(y=0.15)
            axes.annotate(
                short(node.node, 56),
                (at, ys[at]),
                (22 * side, -13),
                textcoords="offset points",
                ha="left" if side > 0 else "right",
                arrowprops={"arrowstyle": "-", "color": "black", "linewidth": 0.7},
                bbox={"facecolor": "white", "edgecolor": "none", "pad": 1, "alpha": 0.85},
            )
