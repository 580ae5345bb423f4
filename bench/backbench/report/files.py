"""Writes a report's files. In each of them, users' text stays text."""

import base64
import re
from collections.abc import Sequence
from pathlib import Path

import jinja2
import pandas as pd

from backbench.errors import printable
from backbench.report import charts, content, node_charts, nodes
from backbench.store.records import Run
from backbench.store.table import case_table, node_table

_MARKDOWN = re.compile(r"[\\`*\[\]<>|~&$#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|^[-+]")
_FORMULA = re.compile(r"^(?=\s*[-+=@]|[\t\r])")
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
        text = _render(
            name, report=report, charts=drawn, emulated=emulated, content=content, nodes=nodes
        )
        (folder / name).write_text(text, encoding="utf-8", newline="\n")
    _write_csv(case_table(runs), folder / "cases.csv")
    (folder / "nodes.csv").unlink(missing_ok=True)
    if any(emulated):
        _write_csv(node_table(runs), folder / "nodes.csv")
    return folder / "index.html"


def _write_csv(table: pd.DataFrame, path: Path) -> None:
    for column in table.select_dtypes(exclude=["number", "boolean"]):
        table[column] = table[column].map(spreadsheet_text, na_action="ignore")
    table.to_csv(path, index=False, encoding="utf-8")


def markdown_text(value: object) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", printable(str(value)))


def spreadsheet_text(text: str) -> str:
    """Spreadsheets run a cell that looks like a formula, unless an apostrophe leads it."""
    return _FORMULA.sub("'", text)


def _render(name: str, **values: object) -> str:
    is_page = name.endswith(".html")
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=is_page,
        finalize=(lambda value: printable(str(value))) if is_page else markdown_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    return environment.get_template(f"{name}.jinja").render(**values)
