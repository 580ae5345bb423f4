"""Throughput against the tail of latency."""

import itertools
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from backbench.precisions import colour_of
from backbench.report import throughput
from backbench.report.constraints import Constraints
from backbench.report.drawing import GREY, WIDTH_IN, label_log, plain, short
from backbench.store.records import Row

_MOST_LABELLED = 24


def _label(axes: Axes, rows: Sequence[Row]) -> None:
    """Each point with what tells it from the others of its colour and marker."""
    parts = [f"{row.shape},{row.variant}".split(",") for row in rows]
    shared = set(parts[0]).intersection(*parts)
    for row, own in zip(rows, parts, strict=True):
        text = "\n".join(short(part, 20) for part in own if part not in shared)
        place = throughput.tail_ms(row), row.throughput_per_s or 0
        axes.annotate(
            text, place, (9, 0), textcoords="offset points", va="center", size=6.5, c=GREY
        )
    axes.margins(x=0.12)


def plot(rows: Sequence[Row], constraints: Constraints) -> Figure:
    figure = Figure((WIDTH_IN, 4), layout="constrained")
    axes = figure.subplots()
    markers = dict(zip(sorted({row.target for row in rows}), itertools.cycle("osD^vP")))
    for row in rows:
        rate, colour = row.throughput_per_s or 0, colour_of(row.precision)
        ends = row.throughput_lo_per_s, row.throughput_hi_per_s
        reach = [[abs(rate - (end or rate))] for end in ends]
        face = colour if row.status == "ok" else "white"
        axes.errorbar(
            throughput.tail_ms(row),
            rate,
            reach,
            color=colour,
            mfc=face,
            marker=markers[row.target],
            lw=1,
        )
    if len(rows) <= _MOST_LABELLED:
        _label(axes, rows)
    precisions = dict.fromkeys(row.precision for row in rows)
    handles = [Line2D([], [], color=colour_of(name), lw=6, label=name) for name in precisions]
    handles += [
        Line2D([], [], color=GREY, marker=m, ls="none", label=short(t)) for t, m in markers.items()
    ]
    if any(row.status != "ok" for row in rows):
        label = "hollow: misses the gate"
        handles.append(Line2D([], [], color=GREY, marker="o", mfc="white", ls="none", label=label))
    if budget := throughput.budget_ms(rows, constraints):
        handles.append(axes.axvline(budget, color=GREY, ls="--", lw=0.8, label=f"{budget:,g} ms"))
    for best in throughput.ranked(rows, constraints)[:1]:
        label = f"best: {short(best.shape, 30)}\n{short(best.variant, 34)}"
        place = throughput.tail_ms(best), best.throughput_per_s or 0
        handles += axes.plot(*place, "o", mfc="none", mec="black", ms=15, label=label)
    few = ", or the slowest call under 299 samples" * any(row.p99_ms is None for row in rows)
    axes.set(xscale="log", xlabel=f"p99 latency, ms{few}")
    axes.set_ylim(0, 1.12 * max(row.throughput_per_s or 0 for row in rows))
    whiskers = " (whiskers: 95% interval)" * any(row.throughput_lo_per_s for row in rows)
    axes.set_ylabel(f"items per second{whiskers}")
    label_log(axes.xaxis, *axes.get_xlim())
    axes.yaxis.set_major_formatter(plain)
    axes.grid()
    figure.legend(handles=handles, loc="outside right upper")
    return figure
