"""Writes a report's files. In each of them, users' text stays text."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from backbench.changes import trend as trends
from backbench.changes.records import Thresholds
from backbench.profiling import documents
from backbench.profiling.records import Profile
from backbench.report import (
    charts,
    content,
    node_charts,
    nodes,
    profile_charts,
    profiles,
    tables,
    trend,
    trend_chart,
)
from backbench.report.drawing import Chart
from backbench.report.rendering import render, spreadsheet_text
from backbench.report.standings import Sheet
from backbench.report.wording import Table
from backbench.store import history
from backbench.store.records import Run
from backbench.store.table import case_table, node_table

_CHART_FILE = re.compile(r"\d+-(precisions|shapes|accuracy|(nodes|throughput)-\d+)\.png")
_MOST_CHARTED = 24  # sheets, and profiles: each takes a second to draw


@dataclass(frozen=True)
class _Part:
    """All that the report has on one sheet."""

    number: int
    sheet: Sheet
    tables: list[Table]
    charts: list[Chart]
    emulated: list[tuple[nodes.Section, Chart | None]]
    profiles: list[tuple[profiles.Section, list[Chart]]]
    series: list[trends.Series]


def write(
    report: content.Report, runs: Sequence[Run], folder: Path, results: Path | None = None
) -> Path:
    """Return the page's path. Profiles and history come from `results` and the runs' folders."""
    (folder / "charts").mkdir(parents=True, exist_ok=True)
    folders = [*filter(None, [results]), *(run.path.parent for run in runs)]
    parts = _parts(report, runs, list(dict.fromkeys(folders)))
    for path in (folder / "charts").iterdir():
        if _CHART_FILE.fullmatch(path.name):  # an earlier report's
            path.unlink()
    for part in parts:
        for chart in (*part.charts, *(chart for _, chart in part.emulated if chart)):
            (folder / "charts" / f"{part.number}-{chart.name}.png").write_bytes(chart.png or b"")
    values = {
        "report": report,
        "parts": parts,
        "most_charted": _MOST_CHARTED,
        "machines": tables.side_by_side(report.sheets),
        "every_case": tables.every_case(report.all_sheets),
        "content": content,
        "nodes": nodes,
        "trend": trend,
        "frame": trend_chart,
    }
    for name in "report.md", "index.html":
        (folder / name).write_text(render(name, **values), encoding="utf-8", newline="\n")
    write_csv(case_table(runs), folder / "cases.csv")
    (folder / "nodes.csv").unlink(missing_ok=True)
    if any(part.emulated for part in parts):
        write_csv(node_table(runs), folder / "nodes.csv")
    return folder / "index.html"


def _parts(report: content.Report, runs: Sequence[Run], folders: list[Path]) -> list[_Part]:
    rows = [row for sheet in report.sheets for row in sheet.rows]
    stored = {(p.machine_id, p.case_id): p for f in folders for p in documents.stored_for(rows, f)}
    charted = list(stored)[:_MOST_CHARTED]
    latest = max(run.header.started for run in runs)
    nights = [one for one in history.read(folders, skip_newer=True) if one.started <= latest]
    past = {(s.machine_id, s.case_id): s for s in trends.analyse(nights, "", Thresholds())}

    def profiled(one: Profile) -> tuple[profiles.Section, list[Chart]]:
        drawn = profile_charts.draw(one) if (one.machine_id, one.case_id) in charted else []
        return profiles.of_profile(one, documents.DEPTH), drawn

    parts = []
    for number, sheet in enumerate(report.sheets, start=1):
        keys = list(dict.fromkeys((row.machine_id, row.case_id) for row in sheet.rows))
        is_drawn, sections = number <= _MOST_CHARTED, nodes.sections(sheet)
        parts.append(
            _Part(
                number,
                sheet,
                tables.of_sheet(sheet),
                charts.draw(sheet) if is_drawn else [],
                node_charts.illustrate(sections) if is_drawn else [(one, None) for one in sections],
                [profiled(stored[key]) for key in keys if key in stored],
                [past[key] for key in keys if key in past and past[key].entries[1:]],
            )
        )
    return parts


def write_csv(table: pd.DataFrame, path: Path) -> None:
    for column in table.select_dtypes(exclude=["number", "boolean"]):
        table[column] = table[column].map(spreadsheet_text, na_action="ignore")
    table.to_csv(path, index=False, encoding="utf-8")
