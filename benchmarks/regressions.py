"""Checks how often `trend` is wrong, and what a long history costs."""

import math
import os
import shutil
import sys
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np

from backbench.records.schema import Event, Git
from backbench.records.store import list_runs, read_run
from backbench.stats import change_points
from benchmarks.common import Finding, cost

_EXAMPLE = Path(__file__).parents[1] / "results" / "example"
_HISTORIES, _RUNS = 1000, 100
_FIGURES = {
    "latency_ms": (1, 1, 0.02),
    "p90_ms": (1.2, 1, 0.05),
    "p99_ms": (2, 1, 0.15),
    "throughput_per_s": (1000, -1, 0.02),
    "load_ms": (200, 0, 0.1),
    "first_call_ms": (50, 0, 0.1),
    "peak_rss_mib": (150, 0, 0.02),
    "steady_rss_mib": (120, 0, 0.02),
    "anchor_ms": (1, 0, 0.02),
}
"""Each column's level, the direction in which a step moves it, and its noise."""


def trend_size(folder: Path) -> Iterator[Finding]:
    for runs in 100, 1000, 10_000, 100_000:
        size_bytes = _write_history(folder / "results", runs, 100_000 // runs)
        if sys.platform != "win32":
            os.sync()  # or the writing goes on beside the reading
        seconds, mib = cost(folder, "trend")
        yield Finding(
            f"100,000 case records in {runs:,} runs ({size_bytes >> 20} MiB): 20 s and 1 GiB",
            f"{seconds:.1f} s, {mib:.0f} MiB",
            seconds <= 20 and mib <= 1024,
        )
        shutil.rmtree(folder / "results")


def _write_history(folder: Path, runs: int, cases: int) -> int:
    """Write copies of a real case and its anchor, and return their size.

    Every metric has noise, and every tenth series has a step.
    """
    example = read_run(list_runs(_EXAMPLE)[0][0])
    case = next(case for case in example.cases if case.blocks)
    bulk = case.model_dump_json().partition(',"dims":')
    draw, ids = np.random.default_rng(0), [f"{case.row.case_id}/{n}" for n in range(cases)]
    anchor = next(one for one in example.anchors if one.group == case.row.group).model_dump_json()
    folder.mkdir()
    for number in range(runs):
        started = datetime(2020, 1, 1, tzinfo=UTC) + timedelta(hours=number)
        own = {"run_id": f"run-{number}", "started": started.isoformat(), "case_ids": ids}
        git = Git(commit=f"{number:040x}", dirty=False)
        lines = [example.header.replace(git=git, **own).model_dump_json()]
        for index, case_id in enumerate(ids):
            step = 0.1 if index % 10 == 0 and number >= runs // 2 else 0.0
            levels = [math.log(level) + step * sign for level, sign, _ in _FIGURES.values()]
            drawn = np.exp(draw.normal(levels, [noise for *_, noise in _FIGURES.values()]))
            figures = dict(zip(_FIGURES, drawn.tolist(), strict=True))
            row = case.row.replace(case_id=case_id, **figures).model_dump_json()
            lines.append(f'{{"kind":"case","row":{row}{bulk[1]}{bulk[2]}')
        lines += [anchor, Event(kind="finished").model_dump_json()]
        (folder / f"run-{number}.jsonl").write_text("\n".join(lines) + "\n", encoding="utf-8")
    return sum(path.stat().st_size for path in folder.iterdir())


def trend_steps(_: Path) -> Iterator[Finding]:
    """Look for steps in made-up histories. The anchor shares the drift, and has its own noise."""
    for drift, anchored in (0.0, True), (0.15, True), (0.15, False):
        draw, placed, false = np.random.default_rng(0), 0, 0
        for step in [0.0, math.log(1.1)] * _HISTORIES:
            start, machine = int(draw.integers(10, _RUNS - 10)), draw.normal(0, drift, _RUNS)
            values, anchors = machine + draw.normal(0, 0.02, (2, _RUNS))
            values[start:] += step
            found = change_points.find(values, 0.02, anchors if anchored else None).starts
            placed += bool(step) and any(abs(at - start) <= 1 for at in found)
            false += max(len(found) - bool(step), 0)
        rate = 1000 * false / (2 * _HISTORIES * _RUNS)
        yield Finding(
            f"2% noise, {drift:.0%} drift{'' if anchored else ', without the anchor'}",
            f"{placed} of {_HISTORIES} steps within one run, {rate:.3f} false per 1,000 runs",
            rate < 1 and (placed >= 0.95 * _HISTORIES or not anchored),
        )
