"""The chart of an emulated case's nodes, in the order in which they run."""

from functools import partial

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from backbench.precisions import colour_of
from backbench.report.drawing import GREY, WIDTH_IN, Chart, render, short
from backbench.report.nodes import Section

_CEILING_DB = 100


def illustrate(sections: list[Section]) -> list[tuple[Section, Chart | None]]:
    caption = "Error, range, saturation and accumulator width, node by node"
    return [
        (one, render(f"nodes-{n}", caption, partial(_plot, one), True) if one.leads else None)
        for n, one in enumerate(sections, start=1)
    ]


def _plot(section: Section) -> Figure:
    nodes = pd.DataFrame(node.model_dump() for node in section.emulation.nodes)
    figures = ["alone_sqnr_db", "accumulated_sqnr_db", "threshold", "saturated_share"]
    nodes = nodes.astype(dict.fromkeys([*figures, "accumulator_bits"], float))
    nodes[figures[:2]] = nodes[figures[:2]].clip(upper=_CEILING_DB)
    nodes["saturated_share"] *= 100
    figure = Figure((WIDTH_IN, 6.2), layout="constrained")
    error, span, saturated, bits = figure.subplots(4, sharex=True, height_ratios=[3, 1.3, 1, 1])
    error.plot(nodes["accumulated_sqnr_db"], color=GREY, linewidth=0.9, label="accumulated")
    for precision, alike in nodes.groupby("precision"):
        style = {"color": colour_of(str(precision).replace("float", "fp")), "markersize": 3}
        error.plot(alike["alone_sqnr_db"], "o", label=f"alone, {precision}", **style)
        for axes, column in (span, "threshold"), (saturated, "saturated_share"):
            axes.plot(alike[column], "o", **style)
        bits.plot(alike["accumulator_bits"], "o", **style)
    error.set_title(short(section.title, 100), loc="left")
    error.set_ylabel(f"SQNR, dB (up is better;\nshown up to {_CEILING_DB})")
    span.set_ylabel("output's\nthreshold")
    if nodes["threshold"].notna().any():
        span.set_yscale("log")
        span.yaxis.set_major_formatter(lambda value, _: f"{value:.3g}")
        span.minorticks_off()
    saturated.set_ylabel("saturated,\n%")
    saturated.set_ylim(top=max(saturated.get_ylim()[1], 0.01))
    saturated.set_ylim(bottom=-0.08 * saturated.get_ylim()[1])
    bits.set(ylabel="accumulator\nbits", xlabel="nodes, in the order in which they run")
    bits.locator_params(integer=True)
    for axes in figure.axes:
        axes.grid()
    for worst in section.worst[:1]:
        _point_at(error, nodes, worst.node, "alone_sqnr_db")
        _point_at(span, nodes, worst.range_from, "threshold")
    figure.align_ylabels()
    figure.legend(loc="outside right upper")
    return figure


def _point_at(axes: Axes, nodes: pd.DataFrame, name: str | None, column: str) -> None:
    for index, value in nodes.loc[nodes["node"] == name, column].dropna().items():
        place = int(str(index))
        side = 1 if place < len(nodes) / 2 else -1
        axes.margins(y=0.15)
        axes.annotate(
            short(str(name), 56),
            (place, value),
            (22 * side, -13),
            textcoords="offset points",
            ha="left" if side > 0 else "right",
            arrowprops={"arrowstyle": "-", "color": "black", "linewidth": 0.7},
            bbox={"facecolor": "white", "edgecolor": "none", "pad": 1, "alpha": 0.85},
        )
