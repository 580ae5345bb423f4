"""Writes a report's files. In each of them, users' text stays text."""

import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from backbench.report import charts, content, node_charts, nodes
from backbench.report.rendering import render, spreadsheet_text
from backbench.store.records import Run
from backbench.store.table import case_table, node_table

_CHART_FILE = re.compile(r"\d+-(precisions|shapes|accuracy|nodes-\d+)\.png")


def write(report: content.Report, runs: Sequence[Run], folder: Path) -> Path:
    """Return the page's path."""
    (folder / "charts").mkdir(parents=True, exist_ok=True)
    drawn = [charts.draw(sheet) for sheet in report.sheets]
    emulated = [node_charts.illustrate(nodes.sections(sheet)) for sheet in report.sheets]
    for path in (folder / "charts").iterdir():
        if _CHART_FILE.fullmatch(path.name):  # an earlier report's
            path.unlink()
    for number, (of_sheet, sections) in enumerate(zip(drawn, emulated, strict=True), start=1):
        for chart in (*of_sheet, *(chart for _, chart in sections if chart)):
            (folder / "charts" / f"{number}-{chart.name}.png").write_bytes(chart.png)
    for name in "report.md", "index.html":
        text = render(
            name, report=report, charts=drawn, emulated=emulated, content=content, nodes=nodes
        )
        (folder / name).write_text(text, encoding="utf-8", newline="\n")
    write_csv(case_table(runs), folder / "cases.csv")
    (folder / "nodes.csv").unlink(missing_ok=True)
    if any(emulated):
        write_csv(node_table(runs), folder / "nodes.csv")
    return folder / "index.html"


def write_csv(table: pd.DataFrame, path: Path) -> None:
    for column in table.select_dtypes(exclude=["number", "boolean"]):
        table[column] = table[column].map(spreadsheet_text, na_action="ignore")
    table.to_csv(path, index=False, encoding="utf-8")
