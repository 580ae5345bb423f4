"""A model's charts. Colour is the precision everywhere, and the marker is the target."""

import itertools
import textwrap
from typing import Any

import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from backbench.analysis.baselines import baseline_name
from backbench.analysis.rankings import ModelResults, Ranking, ThroughputRanking
from backbench.backends.catalog import installed
from backbench.grouping import group_by
from backbench.records.row import Row, caveats
from backbench.report import (
    arrivals,
    arrivals_chart,
    choice_chart,
    generation,
    generation_chart,
    pipeline_charts,
)
from backbench.report.choices import Choice
from backbench.report.drawing import (
    GREY,
    LINES,
    MARKERS,
    Chart,
    colour_of,
    label_log,
    legend_keys,
    plain,
    render_chart,
)
from backbench.scenario.expressions import computable
from backbench.wording import listing, number, short

NAMES = (
    "precisions",
    "shapes",
    "answer",  # speed against quality, and the same at other shapes
    "accuracy",
    "throughput",
    "arrivals",
    "generation",
    *pipeline_charts.NAMES,
)
_PANELS = 3
_MOST_TICKS = 12
_MOST_LABELLED = 24


def of_choices(choices: list[Choice], name: str) -> list[Chart]:
    """Draw speed against quality. A caption states the answer, for those who can't see it."""
    return [
        render_chart(
            f"Speed against quality. {choice.title}",
            choice_chart.draw,
            choice,
            png_name=name if nth == 1 else f"{name}-{nth}",
        )
        for nth, choice in enumerate(choices, start=1)
    ]


def draw(results: ModelResults) -> list[Chart]:
    found = []
    generated = group_by(generation.cases_of(results.ranked_cases), lambda c: c.row.new_tokens)
    for nth, alike in enumerate(generated.values(), start=1):
        caption, name = generation_chart.caption(alike), f"generation-{nth}"
        found.append(render_chart(caption, generation_chart.draw, alike, png_name=name))
    by_workload = group_by(results.rankings, lambda ranking: ranking.workload)
    for nth, (workload, rankings) in enumerate(by_workload.items(), start=1):
        suffix = f"-{nth}" if nth > 1 else ""
        tail, cases = f", {workload}" if workload else "", _frame(rankings)
        wanted: list[tuple[str, str, Any, Any]] = [
            ("precisions", "Latency by target and precision", _precisions, cases)
        ]
        if len(rankings) > 1:
            wanted.append(("shapes", "Latency and peak memory against shape", _shapes, cases))
        for name, caption, plot, some in wanted:
            found.append(render_chart(caption + tail, plot, some, png_name=name + suffix))
    found += pipeline_charts.draw(results.rankings)
    for nth, ranking in enumerate(results.by_throughput, start=1):
        caption = f"Throughput against p99 latency, at {listing(row.shape for row in ranking.rows)}"
        found.append(render_chart(caption, _throughput, ranking, png_name=f"throughput-{nth}"))
    for nth, (shape, served) in enumerate(arrivals.by_shape(results.by_arrivals).items(), start=1):
        caption = f"Latency against load, at {shape}"
        found.append(render_chart(caption, arrivals_chart.draw, served, png_name=f"arrivals-{nth}"))
    return found


def _frame(rankings: list[Ranking]) -> pd.DataFrame:
    sizes = pd.DataFrame([ranking.dims for ranking in rankings])
    computed = computable(list(map(str, sizes)))
    swept = [dim for dim in sizes if sizes[dim].nunique() > 1 and dim not in computed]
    # One dimension makes a real axis. Several are only put in order.
    axis = str(swept[0]) if len(swept) == 1 and sizes[swept[0]].is_unique else None
    cases = pd.DataFrame(
        case.row.model_dump()
        | {
            "shape": ranking.shape,
            "axis": axis,
            "x": ranking.dims[axis] if axis else index,
            "target": case.target + caveats(case.row.timing),
            "label": case.label + caveats(case.row.timing),
            "estimated": case.row.is_estimated,
            "best": case is ranking.best,
            "gain": case.over_baseline and case.over_baseline.ratio.value,
            "baseline": baseline_name([case.row]),
            "low_ms": case.row.latency_lo_ms if case.row.has_interval else case.latency_ms,
            "high_ms": case.row.latency_hi_ms if case.row.has_interval else case.latency_ms,
            "has_interval": case.row.has_interval,
            "colour": colour_of(case.row.precision),
        }
        for index, ranking in enumerate(rankings)
        for case in ranking.cases
    )
    on_device = cases["device_mem_mib"].astype(float)
    cases["memory_mib"] = on_device.where(cases["estimated"], cases["peak_rss_mib"].astype(float))
    targets = sorted(cases["target"].unique())
    cases["marker"] = cases["target"].map(dict(zip(targets, itertools.cycle(MARKERS))))
    cases["line"] = cases["target"].map(dict(zip(targets, itertools.cycle(LINES))))
    cases.loc[cases["estimated"], ["marker", "line"]] = ">", ":"  # the marker says "at least"
    return cases


def _panels(cases: pd.DataFrame) -> list[pd.DataFrame]:
    """Pick the smallest, middle and largest shapes. The tables have them all."""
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
        return "too few samples for intervals"
    return "whiskers: 95% interval, where there are enough samples"


def _precisions(figure: Figure, cases: pd.DataFrame) -> None:
    panels = _panels(cases)
    figure.set_figheight(sum(0.75 + 0.24 * len(panel) for panel in panels) + 0.25)
    grid = figure.subplots(len(panels), squeeze=False, height_ratios=[len(p) for p in panels])
    for axes, panel in zip(grid[:, 0], panels, strict=True):
        rows = range(len(panel))
        whisker = {"ecolor": "#222222", "elinewidth": 1, "capsize": 2}
        style = {"color": panel["colour"], "xerr": _whiskers(panel), "error_kw": whisker}
        bars = axes.barh(rows, panel["latency_ms"], 0.7, **style)
        for row, bar, case in zip(rows, bars, panel.to_dict("records"), strict=True):
            text = f"  {'≥ ' if case['estimated'] else ''}{number(case['latency_ms'])} ms"
            text += f", {case['gain']:.2f}×" if pd.notna(case["gain"]) else ""
            if case["estimated"]:
                bar.set(facecolor="white", edgecolor=case["colour"], linestyle=":", linewidth=1.5)
                text += " (estimated)"
            if case["status"] != "ok":
                bar.set(facecolor="white", edgecolor=case["colour"], hatch="////")
                text += ", misses the gate"
            text += ", use this" if case["best"] else ""
            weight = "bold" if case["best"] else "normal"
            slant = "italic" if case["estimated"] else "normal"
            axes.text(case["high_ms"], row, text, va="center", weight=weight, style=slant)
        axes.set_yticks(rows, [short(label, 64) for label in panel["label"]])
        axes.set(xlim=(0, 1.42 * panel["high_ms"].max()), ylim=(len(panel) - 0.4, -0.6))
        axes.set_title(short(panel["shape"].iloc[0], 80), loc="left")
        axes.xaxis.set_major_formatter(plain)
        axes.yaxis.grid(False)
    gain = f"×: speed-up over {cases['baseline'].max()}"
    axes.set_xlabel(f"latency, ms ({_whisker_note(cases)}; {gain})")


def _shapes(figure: Figure, cases: pd.DataFrame) -> None:
    figure.set_figheight(4.2)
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
            axes.set_xlabel(short(axis))
            if cases["x"].min() > 0:
                axes.set_xscale("log")
            else:  # a logarithmic axis has no 0, so it is linear up to the next size
                axes.set_xscale("symlog", linthresh=cases["x"][cases["x"] > 0].min(), linscale=0.3)
            axes.set_xticks(shapes["x"], map(str, shapes["x"]))
            axes.xaxis.set_minor_locator(ticker.NullLocator())
        else:
            labels = [textwrap.fill(short(shape, 48), 24) for shape in shapes["shape"]]
            axes.set_xticks(shapes["x"], labels, rotation=30, ha="right")
    estimates = "; ▶ is an estimate" if any(cases["estimated"]) else ""
    latency.set(yscale="log", ylabel=f"latency, ms{estimates}")
    latency.set_title(textwrap.fill(f"Latency ({_whisker_note(cases)})", 56), loc="left")
    label_log(latency.yaxis)
    memory.set(ylabel=f"MiB{estimates}", ylim=(0, None))
    title = "Peak memory, loading included"
    title += ", or estimated device memory" if any(cases["estimated"]) else ""
    memory.set_title(textwrap.fill(title, 44), loc="left")
    memory.yaxis.set_major_formatter(plain)
    _legend(figure, cases)


def _throughput(figure: Figure, ranking: ThroughputRanking) -> None:
    axes, rows = figure.subplots(), ranking.rows
    markers = dict(zip(sorted(set(map(_marked_target, rows))), itertools.cycle("osD^vP")))
    for row in rows:
        rate, colour = row.throughput_per_s or 0, colour_of(row.precision)
        ends = row.throughput_lo_per_s, row.throughput_hi_per_s
        reach = [[abs(rate - (end or rate))] for end in ends]
        face, marker = colour if row.status == "ok" else "white", markers[_marked_target(row)]
        axes.errorbar(row.tail_ms, rate, reach, color=colour, mfc=face, marker=marker, lw=1)
    if len(rows) <= _MOST_LABELLED:
        _label_points(axes, rows)
    precisions = dict.fromkeys(row.precision for row in rows)
    handles = legend_keys(precisions, markers, any(row.status != "ok" for row in rows))
    if budget := ranking.budget_ms:
        handles.append(axes.axvline(budget, color=GREY, ls="--", lw=0.8, label=f"{budget:,g} ms"))
    if best := ranking.best:
        label = f"best: {short(best.shape, 30)}\n{short(best.variant, 34)}"
        place = best.tail_ms, best.throughput_per_s or 0
        handles += axes.plot(*place, "o", mfc="none", mec="black", ms=15, label=label)
    few = ", or the slowest call under 299 samples" if any(r.p99_ms is None for r in rows) else ""
    axes.set(xscale="log", xlabel=f"p99 latency, ms{few}")
    axes.set_ylim(0, 1.12 * max(row.throughput_per_s or 0 for row in rows))
    whiskers = " (whiskers: 95% interval)" if any(row.throughput_lo_per_s for row in rows) else ""
    axes.set_ylabel(f"items per second{whiskers}")
    label_log(axes.xaxis)
    axes.yaxis.set_major_formatter(plain)
    figure.legend(handles=handles, loc="outside right upper")


def _marked_target(row: Row) -> str:
    return row.target + caveats(row.timing, row.device_kind)


def _label_points(axes: Axes, rows: list[Row]) -> None:
    """Label each point with what tells it from the others of its colour and marker."""
    parts = [f"{row.shape},{row.variant}".split(",") for row in rows]
    shared = set(parts[0]).intersection(*parts)
    font: dict[str, Any] = {"va": "center", "size": 6.5, "color": GREY}
    for row, own in zip(rows, parts, strict=True):
        text = "\n".join(short(part, 20) for part in own if part not in shared)
        place = row.tail_ms, row.throughput_per_s or 0
        axes.annotate(text, place, (9, 0), textcoords="offset points", **font)
    axes.margins(x=0.12)


def _fill(cases: pd.DataFrame) -> dict[str, Any]:
    faces = cases["colour"].where(cases["status"] == "ok", "white")
    return {"facecolors": list(faces), "edgecolors": list(cases["colour"]), "s": 36, "zorder": 3}


def _legend(figure: Figure, cases: pd.DataFrame) -> None:
    precisions = sorted(cases["precision"].unique(), key=installed().precision_rank)
    markers = dict(sorted(zip(cases["target"], cases["marker"], strict=True)))
    keys = legend_keys(precisions, markers, any(cases["status"] != "ok"))
    figure.set_figheight(max(figure.get_figheight(), 0.3 + 0.2 * len(keys)))
    figure.legend(handles=keys, loc="outside right upper")
