"""Draws where a pipeline's time goes, and how its error grows from repeat to repeat."""

import itertools
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from backbench.analysis.rankings import RankedCase, Ranking
from backbench.records.row import caveats
from backbench.records.stages import HAND_OVERS, Stage
from backbench.report import pipelines
from backbench.report.drawing import (
    GREY,
    LINES,
    MARKERS,
    Chart,
    colour_of,
    legend_keys,
    plain,
    render_chart,
)
from backbench.wording import number, short

NAMES = ("stages", "repeats")
# Pale, so that they can't be taken for the precisions' colours, and so that text shows on them.
_STAGE_COLOURS = ("#a9c7e8", "#f2c79c", "#b5dcb0", "#d3bfe6", "#efe39b", "#eab3b8", "#a8dcd9")
_INK = "#1a1a1a"  # it stays dark on a dark page, as the bars stay pale
_MOST_NINES = 8
_LEAST_ERROR = 10.0**-_MOST_NINES
_LEAST_LABELLED = 0.07  # of the longest bar
_MOST_MARKED = 30  # repeats
_MOST_STAGES = 8
_Panels = list[list[RankedCase]]


def draw(rankings: list[Ranking]) -> list[Chart]:
    """Draw the smallest, middle and largest shapes. The tables have them all."""
    panels = [cases for ranking in rankings if (cases := pipelines.cases_of([ranking]))]
    if not panels:
        return []
    panels = [panels[at] for at in sorted({0, len(panels) // 2, len(panels) - 1})]
    found = [render_chart("Where a pipeline's time goes", _times, panels, png_name=NAMES[0])]
    judged = [[c for c in cases if any(s.cosine for s in c.record.stages)] for cases in panels]
    if any(judged):
        caption = "The error after each stage and repeat, against the whole pipeline in fp32"
        found.append(render_chart(caption, _errors, list(filter(None, judged)), png_name=NAMES[1]))
    return found


def _stages(panels: _Panels) -> dict[str, Stage]:
    return {one.stage: one for cases in panels for case in cases for one in case.record.stages}


def _times(figure: Figure, panels: _Panels) -> None:
    stages = _stages(panels)
    colours = dict(zip(stages, itertools.cycle(_STAGE_COLOURS)))
    keys = [
        Patch(color=colours[name], label=short(pipelines.with_repeats(stage), 28))
        for name, stage in stages.items()
    ]
    keys.append(Patch(color=GREY, label=HAND_OVERS))
    if any(case.row.is_estimated for cases in panels for case in cases):
        keys.append(Patch(facecolor="white", edgecolor=GREY, hatch="////", label="estimated"))
    height_in = sum(0.6 + 0.3 * len(cases) for cases in panels) + 0.4
    figure.set_figheight(max(height_in, 0.4 + 0.2 * len(keys)))
    grid = figure.subplots(len(panels), squeeze=False, height_ratios=list(map(len, panels)))
    for axes, cases in zip(grid[:, 0], panels, strict=True):
        longest_ms = max(case.latency_ms for case in cases)
        for at, case in enumerate(cases):
            _draw_bar(axes, at, case, colours, longest_ms)
        labels = [short(c.label, 48) + caveats(c.row.timing, c.row.device_kind) for c in cases]
        axes.set_yticks(range(len(cases)), labels)
        axes.set(xlim=(0, 1.5 * longest_ms), ylim=(len(cases) - 0.4, -0.6))
        axes.set_title(short(cases[0].shape, 80), loc="left")
        axes.xaxis.set_major_formatter(plain)
        axes.yaxis.grid(False)
    grid[-1, 0].set_xlabel("latency, ms")
    figure.legend(handles=keys, loc="outside right upper")


def _draw_bar(
    axes: Axes, at: int, case: RankedCase, colours: dict[str, str], longest_ms: float
) -> None:
    """Divide the case's latency by its stages' shares, and write the whole after it."""
    left_ms = 0.0
    for stage in case.record.stages:
        width_ms, colour = (stage.share or 0) * case.latency_ms, colours[stage.stage]
        hatching: dict[str, Any] = {"hatch": "////", "ec": GREY} if stage.is_estimated else {}
        axes.barh(at, width_ms, 0.7, left=left_ms, color=colour, linewidth=0, **hatching)
        if width_ms >= _LEAST_LABELLED * longest_ms:
            text, box = pipelines.percent(stage.share), {"fc": colour, "ec": "none", "pad": 1}
            axes.text(left_ms + width_ms / 2, at, text, ha="center", va="center", c=_INK, bbox=box)
        left_ms += width_ms
    axes.barh(at, case.latency_ms - left_ms, 0.7, left=left_ms, color=GREY, linewidth=0)
    text = f"{number(case.latency_ms)} ms"
    if case.row.is_estimated:
        text = f"≥ {text} (estimated)"
    elif case.row.status != "ok":
        text += ", misses the gate"
    slant = "italic" if case.row.is_estimated else "normal"
    axes.text(case.latency_ms, at, f"  {text}", va="center", style=slant)


def _errors(figure: Figure, panels: _Panels) -> None:
    """Give each stage a column. Of very many, keep the most repeated ones and the last."""
    *earlier, last = every = list(_stages(panels).values())
    kept = [*sorted(earlier, key=lambda stage: -stage.repeats)[: _MOST_STAGES - 1], last]
    stages = [stage for stage in every if stage in kept]
    widths = [1 if stage.repeats == 1 else 4 for stage in stages]
    grid = figure.subplots(
        len(panels), len(stages), sharex="col", sharey=True, squeeze=False, width_ratios=widths
    )
    cases = [case for some in panels for case in some]
    targets = sorted({case.target for case in cases})
    markers = dict(zip(targets, itertools.cycle(MARKERS)))
    lines = dict(zip(targets, itertools.cycle(LINES)))
    gates = sorted({c.row.min_cosine for c in cases if c.row.min_cosine is not None})
    for row, some in zip(grid, panels, strict=True):
        for axes, stage in zip(row, stages, strict=True):
            for case in some:
                _draw_errors(axes, case, stage.stage, markers[case.target], lines[case.target])
            for gate in gates:
                style: dict[str, Any] = {"lw": 1} if stage is last else {"lw": 0.6, "alpha": 0.5}
                axes.axhline(max(1 - gate, _LEAST_ERROR), color=GREY, ls=":", **style)
        row[0].set_ylabel(f"{short(some[0].shape, 30)}\ncosine to fp32 (up is better)")
    for top, bottom, stage in zip(grid[0], grid[-1], stages, strict=True):
        top.set_title(short(stage.stage, 14 if stage.repeats == 1 else 40), loc="left")
        bottom.set_xlim(0.5, stage.repeats + 0.5)
        if stage.repeats == 1:
            bottom.set_xticks([])
        else:
            bottom.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
            bottom.set_xlabel("repeat")
    _label_nines(grid[0, 0])
    precisions = dict.fromkeys(case.row.precision for case in cases)
    keys: list[Artist] = [
        *legend_keys(precisions, markers, any(c.row.status != "ok" for c in cases))
    ]
    keys += [
        Line2D([], [], color=GREY, ls=":", lw=1, label=f"gate on the last stage: {gate}")
        for gate in gates
    ]
    figure.set_figheight(max(0.7 + 2.3 * len(panels), 0.5 + 0.2 * len(keys)))
    figure.legend(handles=keys, loc="outside right upper")


def _draw_errors(axes: Axes, case: RankedCase, name: str, marker: str, line: str) -> None:
    colour = colour_of(case.row.precision)
    for stage in case.record.stages:
        if stage.stage == name and stage.cosine:
            errors = np.maximum(1 - np.array(stage.cosine, float), _LEAST_ERROR)
            axes.plot(
                range(1, len(errors) + 1),
                errors,
                color=colour,
                ls=line,
                lw=1.2,
                marker=marker,
                ms=4,
                markevery=len(errors) // _MOST_MARKED + 1,
                mfc=colour if case.row.status == "ok" else "white",
            )


def _label_nines(axes: Axes) -> None:
    """Show 1 minus the cosine on a logarithmic axis, downwards, and label it with the cosine."""
    axes.set_yscale("log")
    least, most = axes.get_ylim()
    labels = ["0", *(f"0.{'9' * n}" for n in range(1, _MOST_NINES)), f"{_MOST_NINES} nines or more"]
    axes.set_yticks([10.0**-n for n in range(_MOST_NINES + 1)], labels)
    axes.yaxis.set_minor_locator(ticker.NullLocator())
    axes.set_ylim(min(3 * most, 2.5), least / 3)
