"""A sheet's charts. Colour is the precision everywhere, and the marker is what ran it."""

import itertools
import textwrap
from collections.abc import Callable
from functools import partial
from typing import Any

import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from backbench.errors import listing
from backbench.precisions import colour_of, precision_rank
from backbench.report import throughput_chart, wording
from backbench.report.drawing import GREY, WIDTH_IN, Chart, label_log, plain, render, short
from backbench.report.standings import Sheet

_MARKERS = "osD^vP*Xhp"
_LINES = ("-", "--", "-.")
_ESTIMATED = " (estimated)"
_PANELS = 3
_LEAST_ERROR = 1e-8
_MOST_TICKS = 12


def draw(sheet: Sheet) -> list[Chart]:
    wanted: list[tuple[str, str, Callable[[], Figure]]] = []
    if sheet.standings:
        cases = _frame(sheet)
        judged = cases.dropna(subset="cosine")
        wanted.append(
            ("precisions", "Latency by target and precision", partial(_precisions, cases))
        )
        if len(sheet.standings) > 1:
            caption = "Latency and peak memory against shape"
            wanted.append(("shapes", caption, partial(_shapes, cases)))
        if len(judged) > 1:
            wanted.append(("accuracy", "Speed against accuracy", partial(_accuracy, judged)))
    for number, rows in enumerate(sheet.loaded, start=1):
        caption = f"Throughput against p99 latency, at {listing(row.shape for row in rows)}"
        plot = partial(throughput_chart.plot, rows, sheet.constraints)
        wanted.append((f"throughput-{number}", caption, plot))
    return [render(*one, with_png=True) for one in wanted]


def _frame(sheet: Sheet) -> pd.DataFrame:
    sizes = pd.DataFrame([standing.dims for standing in sheet.standings])
    swept = [dim for dim in sizes if sizes[dim].nunique() > 1]
    # One dimension makes a real axis. Several are only put in order.
    axis = str(swept[0]) if len(swept) == 1 and sizes[swept[0]].is_unique else None
    cases = pd.DataFrame(
        entry.row.model_dump()
        | {
            "shape": standing.shape,
            "axis": axis,
            "x": standing.dims[axis] if axis else index,
            "engine": entry.engine + _ESTIMATED * entry.row.is_estimated,
            "label": entry.label + _ESTIMATED * entry.row.is_estimated,
            "estimated": entry.row.is_estimated,
            "memory_mib": (
                entry.row.device_mem_mib if entry.row.is_estimated else entry.row.peak_rss_mib
            ),
            "best": entry in standing.candidates[:1],
            "gain": entry.over_fp32 and entry.over_fp32.ratio.value,
            "low_ms": entry.row.latency_lo_ms or entry.row.min_ms or entry.latency_ms,
            "high_ms": entry.row.latency_hi_ms or entry.row.max_ms or entry.latency_ms,
            "has_interval": entry.row.latency_lo_ms is not None,
            "colour": colour_of(entry.row.precision),
        }
        for index, standing in enumerate(sheet.standings)
        for entry in standing.entries
    )
    engines = sorted(cases["engine"].unique())
    cases["marker"] = cases["engine"].map(dict(zip(engines, itertools.cycle(_MARKERS))))
    cases["line"] = cases["engine"].map(dict(zip(engines, itertools.cycle(_LINES))))
    cases.loc[cases["estimated"], "marker"] = ">"  # "at least"
    cases.loc[cases["estimated"], "line"] = ":"
    return cases


def _panels(cases: pd.DataFrame) -> list[pd.DataFrame]:
    """The smallest, middle and largest shapes. The tables have them all."""
    shapes = [group for _, group in cases.groupby("shape", sort=False)]
    if len(shapes) <= _PANELS:
        return shapes
    return [shapes[0], shapes[len(shapes) // 2], shapes[-1]]


def _whiskers(cases: pd.DataFrame) -> list[Any]:
    lengths = cases["latency_ms"] - cases["low_ms"], cases["high_ms"] - cases["latency_ms"]
    return [length.clip(lower=0) for length in lengths]  # rounding can leave one just under


def _whisker_note(cases: pd.DataFrame) -> str:
    if cases["estimated"].all():
        return "estimated lower bounds"
    cases = cases[~cases["estimated"]]
    if cases["has_interval"].all():
        return "whiskers: 95% interval"
    if not cases["has_interval"].any():
        return "whiskers: range of the samples"
    return "whiskers: 95% interval, or range of the samples under 3 processes"


def _precisions(cases: pd.DataFrame) -> Figure:
    panels = _panels(cases)
    heights = [0.75 + 0.24 * len(panel) for panel in panels]
    figure = Figure((WIDTH_IN, sum(heights) + 0.25), layout="constrained")
    grid = figure.subplots(len(panels), squeeze=False, height_ratios=[len(p) for p in panels])
    for axes, panel in zip(grid[:, 0], panels, strict=True):
        rows = range(len(panel))
        whisker = {"ecolor": "#222222", "elinewidth": 1, "capsize": 2}
        bars = axes.barh(
            rows,
            panel["latency_ms"],
            0.7,
            xerr=_whiskers(panel),
            color=panel["colour"],
            error_kw=whisker,
        )
        for row, bar, case in zip(rows, bars, panel.to_dict("records"), strict=True):
            text = f"  {'≥ ' * case['estimated']}{wording.number(case['latency_ms'])} ms"
            text += f", {case['gain']:.2f}×" if pd.notna(case["gain"]) else ""
            if case["status"] != "ok":
                bar.set(facecolor="white", edgecolor=case["colour"], hatch="////")
                text += ", misses the gate"
            if case["estimated"]:
                bar.set(facecolor="white", edgecolor=case["colour"], linestyle=":", linewidth=1.5)
            font = {
                "weight": "bold" if case["best"] else "normal",
                "style": "italic" if case["estimated"] else "normal",
            }
            axes.text(case["high_ms"], row, text + ", use this" * case["best"], font, va="center")
        axes.set_yticks(rows, map(short, panel["label"]))
        axes.set(xlim=(0, 1.42 * panel["high_ms"].max()), ylim=(len(panel) - 0.4, -0.6))
        axes.set_title(short(panel["shape"].iloc[0], 80), loc="left")
        axes.xaxis.set_major_formatter(plain)
        axes.grid(axis="x")
    axes.set_xlabel(f"latency, ms ({_whisker_note(cases)}; ×: speed-up over fp32)")
    return figure


def _shapes(cases: pd.DataFrame) -> Figure:
    figure = Figure((WIDTH_IN, 4.2), layout="constrained")
    latency, memory = figure.subplots(1, 2)
    axis = cases["axis"].iloc[0]
    for _, series in cases.sort_values("x").groupby("label"):
        shade, marker, line = series.iloc[0][["colour", "marker", "line"]]
        style = {"color": shade, "linestyle": line if axis else "none", "linewidth": 1.2}
        latency.errorbar(series["x"], series["latency_ms"], _whiskers(series), **style)
        memory.plot(series["x"], series["memory_mib"], **style)
        for axes, column in (latency, "latency_ms"), (memory, "memory_mib"):
            axes.scatter(series["x"], series[column], marker=marker, **_fill(series))
    shapes = cases.drop_duplicates("x")
    shapes = shapes.iloc[:: -(-len(shapes) // _MOST_TICKS)]
    for axes in latency, memory:
        if axis:
            axes.set(xscale="log", xlabel=short(axis))
            axes.set_xticks(shapes["x"], map(str, shapes["x"]))
            axes.xaxis.set_minor_locator(ticker.NullLocator())
        else:
            labels = [textwrap.fill(short(shape, 48), 24) for shape in shapes["shape"]]
            axes.set_xticks(shapes["x"], labels, rotation=30, ha="right")
        axes.grid()
    latency.set(yscale="log", ylabel="latency, ms")
    latency.set_title(textwrap.fill(f"Latency ({_whisker_note(cases)})", 56), loc="left")
    label_log(latency.yaxis, *latency.get_ylim())
    memory.set(ylabel="MiB", ylim=(0, None))
    title = "Peak RSS, loading included" + ", or estimated device memory" * any(cases["estimated"])
    memory.set_title(textwrap.fill(title, 44), loc="left")
    memory.yaxis.set_major_formatter(plain)
    _legend(figure, cases)
    return figure


def _accuracy(cases: pd.DataFrame) -> Figure:
    panels = _panels(cases)
    figure = Figure((WIDTH_IN, 3.9), layout="constrained")
    grid = figure.subplots(1, len(panels), sharey=True, squeeze=False)
    for axes, panel in zip(grid[0], panels, strict=True):
        for _, case in panel.groupby("label"):
            error = (1 - case["cosine"]).clip(lower=_LEAST_ERROR)
            shade, marker = case.iloc[0][["colour", "marker"]]
            axes.errorbar(case["latency_ms"], error, xerr=_whiskers(case), color=shade, linewidth=1)
            axes.scatter(case["latency_ms"], error, marker=marker, **_fill(case))
        _draw_gates(axes, panel)
        axes.set(yscale="log", xlabel="latency, ms", xlim=(0, 1.08 * panel["high_ms"].max()))
        axes.set_title(short(panel["shape"].iloc[0], 100 // len(panels)), loc="left")
        axes.xaxis.set_major_formatter(plain)
        axes.xaxis.set_major_locator(ticker.MaxNLocator(12 // len(panels), steps=[1, 2, 5, 10]))
        axes.grid()
    nines = range(9)
    labels = ["0", *(f"0.{'9' * n}" for n in nines[1:-1]), "8 nines or more"]
    grid[0, 0].set_yticks([10.0**-n for n in nines], labels)
    grid[0, 0].yaxis.set_minor_locator(ticker.NullLocator())
    grid[0, 0].set(ylim=(2.5, _LEAST_ERROR / 3), ylabel="cosine to fp32 (up and left is better)")
    _legend(figure, cases)
    return figure


def _draw_gates(axes: Axes, cases: pd.DataFrame) -> None:
    gates = cases.groupby("min_cosine")["precision"].unique()
    for gate, precisions in gates.items():
        level = max(1 - float(str(gate)), _LEAST_ERROR)
        axes.axhline(level, color=GREY, linewidth=0.8, linestyle="--")
        text = "gate" if len(gates) == 1 else f"gate for {', '.join(precisions)}"
        axes.text(0.01, level, text, transform=axes.get_yaxis_transform(), va="bottom", color=GREY)


def _fill(cases: pd.DataFrame) -> dict[str, Any]:
    faces = cases["colour"].where(cases["status"] == "ok", "white")
    return {"facecolors": list(faces), "edgecolors": list(cases["colour"]), "s": 36, "zorder": 3}


def _legend(figure: Figure, cases: pd.DataFrame) -> None:
    precisions = sorted(cases["precision"].unique(), key=precision_rank)
    handles = [
        Line2D([], [], color=colour_of(name), linewidth=6, label=name) for name in precisions
    ]
    for case in cases.drop_duplicates("engine").sort_values("engine").to_dict("records"):
        label = short(case["engine"])
        handles.append(Line2D([], [], color=GREY, marker=case["marker"], ls="none", label=label))
    if (cases["status"] != "ok").any():
        label = "hollow: misses the gate"
        handles.append(Line2D([], [], color=GREY, marker="o", mfc="white", ls="none", label=label))
    figure.legend(handles=handles, loc="outside right upper")
