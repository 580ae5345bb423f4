"""A profile's charts."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from backbench.precisions import colour_of
from backbench.profiling import faults, totals
from backbench.profiling.records import Errors, Footprint, Op, Profile, Roof
from backbench.report import wording
from backbench.report.drawing import GREY, WIDTH_IN, Chart, label_log, render, short

_KINDS = {
    "matrix work": "#4477AA",
    "other arithmetic": "#66CCEE",
    "layout changes": "#CCBB44",
    "casts": "#EE6677",
    totals.UNMAPPED: "#BBBBBB",
}
_NAMED = 3
_CEILING_DB = 100


def overview(profiles: Sequence[Profile]) -> Chart:
    return render("time", "Where the time goes", partial(_overview, profiles))


def draw(profile: Profile) -> list[Chart]:
    found = []
    rated = [op for op in profile.ops if op.gmacs and op.gmacs_per_s and op.traffic_mib]
    if profile.roof and rated:
        caption = "Roofline" + " (estimated)" * (profile.timing == "estimated")
        caption += ": the farther below the roof, the more room to improve"
        found.append(render("roofline", caption, partial(_roofline, profile, profile.roof, rated)))
    if profile.footprint:
        plot = partial(_memory, profile.footprint, colour_of(profile.precision))
        found.append(render("memory", "Memory over the load and the first call", plot))
    if errors := profile.errors:
        caption = "Error and range, layer by layer" + " (errors simulated)" * errors.simulated
        plot = partial(_layers, errors, colour_of(profile.precision))
        found.append(render("layers", caption, plot))
    return found


def _kind(op: Op) -> str:
    if op.kind != "compute":
        return "casts" if op.kind == "cast" else "layout changes"
    if op.node is None:
        return totals.UNMAPPED
    return "matrix work" if op.gmacs else "other arithmetic" if op.gmacs == 0 else "arithmetic"


def _overview(profiles: Sequence[Profile]) -> Figure:
    figure = Figure((WIDTH_IN, 1.2 + 0.3 * len(profiles)), layout="constrained")
    axes, rows, starts = figure.subplots(), range(len(profiles)), np.zeros(len(profiles))
    for kind, colour in ({"arithmetic": "#44AA99"} | _KINDS).items():
        widths = np.array([sum(op.time_ms for op in p.ops if _kind(op) == kind) for p in profiles])
        if widths.any():
            axes.barh(rows, widths, 0.7, left=starts, color=colour, label=kind)
        starts = starts + widths
    for row, one in enumerate(profiles):
        text = f"  {wording.number(one.total_ms)} ms" + " (estimated)" * (one.timing == "estimated")
        axes.text(one.total_ms, row, text, va="center")
    axes.set_yticks(rows, [short(one.label, 60) for one in profiles])
    axes.set(xlim=(0, 1.3 * starts.max() or 1), ylim=(len(profiles) - 0.4, -0.6), xlabel="ms")
    axes.grid(axis="x")
    figure.legend(loc="outside upper right", ncols=6)
    return figure


def _roofline(profile: Profile, roof: Roof, ops: list[Op]) -> Figure:
    figure = Figure((WIDTH_IN, 3.8), layout="constrained")
    axes = figure.subplots()
    xs = np.array([(op.gmacs or 0) * 1e9 / ((op.traffic_mib or 1) * 2**20) for op in ops])
    ys = np.array([op.gmacs_per_s for op in ops], float)
    ridge = roof.gmacs_per_s / roof.gb_per_s
    span = np.array([min(xs.min(), ridge) / 2, ridge, max(xs.max(), ridge) * 2])
    axes.plot(span, np.minimum(span * roof.gb_per_s, roof.gmacs_per_s), color="black")
    colours = [colour_of(op.ran_precision) for op in ops]
    areas = [14 + 900 * op.share for op in ops]
    axes.scatter(xs, ys, areas, colours, alpha=0.6, edgecolors="white", linewidths=0.4, zorder=3)
    peak = f"{wording.number(roof.gmacs_per_s)} GMAC/s in {profile.precision}"
    handles = [Line2D([], [], color="black", label=f"{peak}, {wording.number(roof.gb_per_s)} GB/s")]
    for name in dict.fromkeys(op.ran_precision for op in ops):
        colour = colour_of(name)
        handles.append(Line2D([], [], color=colour, marker="o", ls="none", label=f"ran in {name}"))
    # Those that would save the most time if they reached the roof.
    room = [op.time_ms for op in ops] * (1 - ys / np.minimum(xs * roof.gb_per_s, roof.gmacs_per_s))
    for rank, at in enumerate(np.argsort(-room)[: min(_NAMED, int(np.sum(room > 0)))], start=1):
        axes.annotate(
            str(rank),
            (xs[at], ys[at]),
            (16 * (rank - 2), -24),
            textcoords="offset points",
            ha="center",
            arrowprops={"arrowstyle": "-", "lw": 0.6},
        )
        handles.append(Line2D([], [], ls="none", label=f"{rank}: {short(ops[at].node or '', 40)}"))
    axes.set(xscale="log", yscale="log", ylabel="GMAC/s", xlim=span[::2])
    axes.set_ylim(
        min(ys.min() / 1.8, span[0] * roof.gb_per_s), max(ys.max(), roof.gmacs_per_s) * 1.3
    )
    axes.set_xlabel("MACs per byte of inputs, weights and outputs (a dot's area is its time)")
    label_log(axes.xaxis, *axes.get_xlim())
    label_log(axes.yaxis, *axes.get_ylim())
    axes.grid()
    figure.legend(handles=handles, loc="outside right upper")
    return figure


def _memory(footprint: Footprint, colour: str) -> Figure:
    figure = Figure((WIDTH_IN, 2.4), layout="constrained")
    axes = figure.subplots()
    axes.plot(footprint.times_ms, footprint.rss_mib, color=colour)
    end_ms = max(footprint.call_starts_ms, *footprint.times_ms)
    axes.axvspan(0, footprint.load_starts_ms, color=GREY, alpha=0.08, label="import")
    axes.axvspan(
        footprint.load_starts_ms, footprint.call_starts_ms, color=GREY, alpha=0.2, label="load"
    )
    axes.axvspan(footprint.call_starts_ms, end_ms, color=GREY, alpha=0.36, label="first call")
    if peak := footprint.peak_rss_mib:
        axes.axhline(peak, color=GREY, ls="--", lw=0.8, label=f"peak, {wording.whole(peak)} MiB")
    axes.set(xlabel="ms", ylabel="RSS, MiB", xlim=(0, end_ms))
    axes.set_ylim(0, 1.1 * max(peak or 1, *footprint.rss_mib))
    figure.legend(loc="outside right upper")
    return figure


def _layers(errors: Errors, colour: str) -> Figure:
    figure = Figure((WIDTH_IN, 4.2), layout="constrained")
    error, size = figure.subplots(2, sharex=True)
    sqnr = np.array([one.sqnr_db for one in errors.layers], float)
    error.plot(np.minimum(sqnr, _CEILING_DB), ".-", color=colour, lw=0.6, ms=4)
    error.set_ylabel(f"SQNR, dB (up is better;\nshown up to {_CEILING_DB})")
    if broken := [at for at, one in enumerate(errors.layers) if one.finite is False]:
        place = error.get_xaxis_transform()
        error.plot(
            broken,
            [0.04] * len(broken),
            "x",
            color="#CC3311",
            transform=place,
            label="NaN or infinity",
        )
    for worst in faults.costliest(errors.layers)[:1]:
        at, label = errors.layers.index(worst), f"adds most: {short(worst.node, 34)}"
        error.plot(at, min(sqnr[at], _CEILING_DB), "o", mfc="none", mec="black", ms=9, label=label)
    size.plot(
        np.array([one.max_abs or None for one in errors.layers], float), ".", color=GREY, ms=4
    )
    size.axhline(faults.FP16_MAX, color="#CC3311", ls="--", lw=0.8, label="fp16's largest value")
    size.set(yscale="log", ylabel="largest value\nin fp32", xlabel="layers, in the model's order")
    size.yaxis.set_major_formatter(lambda value, _: f"{value:g}")
    size.minorticks_off()
    size.locator_params(axis="x", integer=True)
    for axes in error, size:
        axes.grid()
    figure.align_ylabels()
    figure.legend(loc="outside right upper")
    return figure
