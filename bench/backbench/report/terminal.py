"""The report in a terminal."""

import re
from collections.abc import Iterable, Sequence
from typing import TypeVar

from rich import box
from rich.console import Console, JustifyMethod
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from backbench.analysis.rankings import Ranking
from backbench.report.answers import Answer
from backbench.report.content import Report, backend_sections, caveats
from backbench.report.tables import COMPARISON, UNDER_LOAD
from backbench.wording import Column, printable

_T = TypeVar("_T")
_LAST_SPACE = re.compile(r" (?=[(\[]|\S+$)")


def show(report: Report, console: Console) -> None:
    for answer in report.answers:
        _show_answer(answer, console)
    for line in report.under_load:
        console.print(plain_text(line, "bold"))
    for results in report.models:
        for ranking in results.rankings:
            _show_heading(f"{results.title}, {ranking.shape}", console)
            console.print(_ranking_table(ranking, console.width))
            show_indented(caveats(ranking.cases), console, "dim")
        for some in results.by_throughput:
            _show_heading(f"{results.title}, {some.workload}", console)
            console.print(table(UNDER_LOAD, some.rows))
        for section in (section for section in backend_sections(results) if section.leads):
            _show_heading(f"{results.title}, {section.title}", console)
            show_indented(section.body.findings + section.body.notes, console)
            if (brief := section.body.brief_table) and section.row.status != "ok":
                console.print(table(brief.columns, brief.rows))
    if report.models:
        console.print(f"\n{report.LEGEND}", style="dim")
    for lead, lines, style in ("Skipped: ", report.skipped, "dim"), ("", report.problems, "red"):
        if lines:
            console.print()
        for line in lines:
            console.print(plain_text(lead + line, style), soft_wrap=True)
    console.print(f"\n{report.summary}")


def plain_text(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def _show_answer(answer: Answer, console: Console) -> None:
    heading = plain_text(f"{answer.scenario}, {answer.shape}: ", "bold")
    lines = answer.notes
    if answer.use:
        heading += plain_text(f"use {answer.use}", "bold green")
        gain = answer.speedup + " over fp32" if answer.speedup[0].isdigit() else ""
        figures = "; ".join(filter(None, (answer.latency, gain, f"peak {answer.memory}")))
        lines = [figures, answer.accuracy, *lines]
    console.print(heading)
    show_indented(lines, console)


def _show_heading(text: str, console: Console) -> None:
    console.print("", plain_text(text, "bold"), sep="\n")


def show_indented(lines: list[str], console: Console, style: str = "") -> None:
    for line in lines:
        console.print(Padding.indent(plain_text(line, style), 2))


def table(columns: Sequence[Column[_T]], items: Iterable[_T]) -> Table:
    filled = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for column in columns:
        side: JustifyMethod = "right" if column.numeric else "left"
        filled.add_column(column.title, justify=side, overflow="fold")
    for item in items:
        filled.add_row(*(plain_text(column.cell(item)) for column in columns))
    return filled


def _ranking_table(ranking: Ranking, width: int) -> Table:
    """Lay out a ranking. If it is too wide, cells break at a space, never inside a figure."""
    rows = [[printable(column.cell(case)) for column in COMPARISON] for case in ranking.cases]
    lines = [[column.title for column in COMPARISON], *rows]
    if sum(max(map(len, cells)) + 2 for cells in zip(*lines, strict=True)) > width:
        lines = [[_LAST_SPACE.sub("\n", cell, count=1) for cell in line] for line in lines]
    filled, best = table(COMPARISON, []), ranking.best
    for column, title in zip(filled.columns, lines[0], strict=True):
        column.header = title
    for case, cells in zip(ranking.cases, lines[1:], strict=True):
        row = case.row
        styles = {"green": case is best, "yellow": row.status != "ok", "italic": row.is_estimated}
        filled.add_row(*map(Text, cells), style=" ".join(name for name in styles if styles[name]))
    return filled
