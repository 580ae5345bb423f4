"""A profile's charts."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from backbench.analysis import layer_errors, operator_totals
from backbench.records.profiles import Errors, Footprint, Op, OperatorProfile, Roof
from backbench.records.row import caveats
from backbench.report.drawing import GREY, Chart, colour_of, label_log, render_chart
from backbench.wording import number, short, whole

_KINDS = {
    "arithmetic": "#44AA99",
    "matrix work": "#4477AA",
    "other arithmetic": "#66CCEE",
    "layout changes": "#CCBB44",
    "casts": "#EE6677",
    operator_totals.UNMAPPED: "#BBBBBB",
}
_RED = "#CC3311"
_POINTER: Any = {"textcoords": "offset points", "arrowprops": {"arrowstyle": "-", "lw": 0.6}}
_NAMED = 3
_CEILING_DB = 100


def overview(profiles: Sequence[OperatorProfile]) -> Chart:
    return render_chart("Where the time goes", _overview, profiles)


def draw(profile: OperatorProfile) -> list[Chart]:
    found, colour = [], colour_of(profile.precision)
    rated = [op for op in profile.ops if op.gmacs and op.gmacs_per_s and op.traffic_mib]
    if (roof := profile.roof) and rated:
        caption = f"Roofline{caveats(profile.timing)}"
        caption += ": the farther below the roof, the more room to improve"
        found.append(render_chart(caption, _roofline, profile.precision, roof, rated))
    if profile.footprint:
        caption = "Memory over the load and the first call"
        found.append(render_chart(caption, _memory, profile.footprint, colour))
    if errors := profile.errors:
        caption = "Error and range, layer by layer"
        caption += " (errors simulated)" if errors.simulated else ""
        found.append(render_chart(caption, _layers, errors, colour))
    return found


def _kind(op: Op) -> str:
    if op.kind != "compute":
        return "casts" if op.kind == "cast" else "layout changes"
    if op.node is None:
        return operator_totals.UNMAPPED
    if op.gmacs is None:
        return "arithmetic"
    return "matrix work" if op.gmacs else "other arithmetic"


def _overview(figure: Figure, profiles: Sequence[OperatorProfile]) -> None:
    figure.set_figheight(1.2 + 0.3 * len(profiles))
    axes, rows, starts = figure.subplots(), range(len(profiles)), np.zeros(len(profiles))
    keys, are_estimated = [], [profile.timing == "estimated" for profile in profiles]
    for kind, colour in _KINDS.items():
        widths = np.array([sum(op.time_ms for op in p.ops if _kind(op) == kind) for p in profiles])
        if widths.any():
            bars = axes.barh(rows, widths, 0.7, left=starts, color=colour)
            keys.append(Patch(color=colour, label=kind))
            for bar in itertools.compress(bars, are_estimated):
                bar.set(hatch="////", edgecolor=GREY, linewidth=0)
        starts = starts + widths
    for row, profile in enumerate(profiles):
        text = f"  {number(profile.total_ms)} ms{caveats(profile.timing)}"
        axes.text(profile.total_ms, row, text, va="center")
    axes.set_yticks(rows, [short(profile.label, 60) for profile in profiles])
    axes.set(xlim=(0, 1.3 * starts.max() or 1), ylim=(len(profiles) - 0.4, -0.6), xlabel="ms")
    axes.yaxis.grid(False)
    if any(are_estimated):
        keys.append(Patch(facecolor="white", edgecolor=GREY, hatch="////", label="estimated"))
    if keys:
        figure.legend(handles=keys, loc="outside upper right", ncols=7)


def _roofline(figure: Figure, precision: str, roof: Roof, ops: list[Op]) -> None:
    figure.set_figheight(3.8)
    axes = figure.subplots()
    xs = np.array([(op.gmacs or 0) * 1e9 / ((op.traffic_mib or 1) * 2**20) for op in ops])
    ys = np.array([op.gmacs_per_s for op in ops], float)
    ridge = roof.gmacs_per_s / roof.gb_per_s
    span = np.array([min(xs.min(), ridge) / 2, ridge, max(xs.max(), ridge) * 2])
    axes.plot(span, np.minimum(span * roof.gb_per_s, roof.gmacs_per_s), color="black")
    colours = [colour_of(op.ran_precision) for op in ops]
    areas = [14 + 900 * op.share for op in ops]
    axes.scatter(xs, ys, areas, colours, alpha=0.6, edgecolors="white", linewidths=0.4, zorder=3)
    peak = f"{number(roof.gmacs_per_s)} GMAC/s in {precision}"
    handles = [Line2D([], [], color="black", label=f"{peak}, {number(roof.gb_per_s)} GB/s")]
    for name in dict.fromkeys(op.ran_precision for op in ops):
        colour = colour_of(name)
        handles.append(Line2D([], [], color=colour, marker="o", ls="none", label=f"ran in {name}"))
    # Name the kernels that would save the most time if they reached the roof.
    room = [op.time_ms for op in ops] * (1 - ys / np.minimum(xs * roof.gb_per_s, roof.gmacs_per_s))
    for rank, at in enumerate(np.argsort(-room)[: min(_NAMED, int(np.sum(room > 0)))], start=1):
        axes.annotate(str(rank), (xs[at], ys[at]), (16 * (rank - 2), -24), ha="center", **_POINTER)
        handles.append(Line2D([], [], ls="none", label=f"{rank}: {short(ops[at].node or '', 40)}"))
    axes.set(xscale="log", yscale="log", ylabel="GMAC/s", xlim=span[::2])
    lowest = min(ys.min() / 1.8, span[0] * roof.gb_per_s)
    axes.set_ylim(lowest, max(ys.max(), roof.gmacs_per_s) * 1.3)
    axes.set_xlabel("MACs per byte of inputs, weights and outputs (a dot's area is its time)")
    label_log(axes.xaxis)
    label_log(axes.yaxis)
    figure.legend(handles=handles, loc="outside right upper")


def _memory(figure: Figure, footprint: Footprint, colour: str) -> None:
    figure.set_figheight(2.4)
    axes = figure.subplots()
    axes.plot(footprint.times_ms, footprint.rss_mib, color=colour)
    end_ms = max(footprint.call_starts_ms, *footprint.times_ms)
    load_ms, call_ms = footprint.load_starts_ms, footprint.call_starts_ms
    axes.axvspan(0, load_ms, color=GREY, alpha=0.08, label="import")
    axes.axvspan(load_ms, call_ms, color=GREY, alpha=0.2, label="load")
    axes.axvspan(call_ms, end_ms, color=GREY, alpha=0.36, label="first call")
    if peak := footprint.peak_rss_mib:
        axes.axhline(peak, color=GREY, ls="--", lw=0.8, label=f"peak, {whole(peak)} MiB")
    axes.set(xlabel="ms", ylabel="Memory, MiB", xlim=(0, end_ms))
    axes.grid(False)
    axes.set_ylim(0, 1.1 * max(peak or 1, *footprint.rss_mib))
    figure.legend(loc="outside right upper")


def _layers(figure: Figure, errors: Errors, colour: str) -> None:
    figure.set_figheight(4.2)
    error, size = figure.subplots(2, sharex=True)
    sqnr = np.array([layer.sqnr_db for layer in errors.layers], float)
    error.plot(np.minimum(sqnr, _CEILING_DB), ".-", color=colour, lw=0.6, ms=4)
    error.set_ylabel(f"SQNR, dB (up is better;\nshown up to {_CEILING_DB})")
    if broken := [at for at, layer in enumerate(errors.layers) if layer.finite is False]:
        style = {"color": _RED, "transform": error.get_xaxis_transform()}
        error.plot(broken, [0.04] * len(broken), "x", label="NaN or infinity", **style)
    for worst in layer_errors.costliest(errors.layers)[:1]:
        at, label = errors.layers.index(worst), f"adds most: {short(worst.node, 34)}"
        error.plot(at, min(sqnr[at], _CEILING_DB), "o", mfc="none", mec="black", ms=9, label=label)
    largest = np.array([layer.max_abs or None for layer in errors.layers], float)
    size.plot(largest, ".", color=GREY, ms=4)
    size.axhline(layer_errors.FP16_MAX, color=_RED, ls="--", lw=0.8, label="fp16's largest value")
    size.set(yscale="log", ylabel="largest value\nin fp32", xlabel="layers, in the model's order")
    size.yaxis.set_major_formatter(lambda value, _: f"{value:g}")
    size.minorticks_off()
    size.locator_params(axis="x", integer=True)
    figure.align_ylabels()
    figure.legend(loc="outside right upper")
