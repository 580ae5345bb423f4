"""The report in a terminal."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from backbench.errors import printable
from backbench.report import nodes, throughput
from backbench.report.answers import Answer
from backbench.report.content import LEGEND, Report, caveats
from backbench.report.standings import Standing
from backbench.report.tables import COMPARISON
from backbench.report.wording import Column

_T = TypeVar("_T")
_WORST_NODES = 5
_LAST_SPACE = re.compile(r" (?=[(\[]|\S+$)")


def show(report: Report, console: Console) -> None:
    for answer in report.answers:
        _show_answer(answer, console)
    for line in report.under_load:
        console.print(_text(line, "bold"))
    for sheet in report.sheets:
        for standing in sheet.standings:
            console.print("", _text(f"{sheet.title}, {standing.shape}", "bold"), sep="\n")
            console.print(_table(standing, console.width))
            for line in caveats(standing.entries):
                console.print(Padding.indent(_text(line, "dim"), 2))
        for rows in sheet.loaded:
            console.print("", _text(f"{sheet.title}, under load", "bold"), sep="\n")
            console.print(table(throughput.COLUMNS, rows))
        for section in nodes.sections(sheet):
            if section.leads:
                _show_nodes(sheet.title, section, console)
    if report.sheets:
        console.print(f"\n{LEGEND}", style="dim")
    for lead, lines, style in ("Skipped: ", report.skipped, "dim"), ("", report.problems, "red"):
        if lines:
            console.print()
        for line in lines:
            console.print(_text(lead + line, style), soft_wrap=True)
    console.print(f"\n{report.summary}")


def _text(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def _show_answer(answer: Answer, console: Console) -> None:
    heading = _text(f"{answer.scenario}, {answer.shape}: ", "bold")
    lines = answer.notes
    if answer.use:
        heading += _text(f"use {answer.use}", "bold green")
        gain = answer.speedup + " over fp32" if answer.speedup[0].isdigit() else ""
        figures = "; ".join(filter(None, (answer.latency, gain, f"peak {answer.memory}")))
        lines = [figures, answer.accuracy, *lines]
    console.print(heading)
    for line in lines:
        console.print(Padding.indent(_text(line), 2))


def _show_nodes(title: str, section: nodes.Section, console: Console) -> None:
    console.print("", _text(f"{title}, {section.title}", "bold"), sep="\n")
    for line in (*section.findings, *section.notes):
        console.print(Padding.indent(_text(line), 2))
    if section.entry.row.status != "ok":
        console.print(table(nodes.BRIEF, section.worst[:_WORST_NODES]))


def table(columns: Sequence[Column[_T]], items: Iterable[_T]) -> Table:
    filled = _empty_table(columns)
    for item in items:
        filled.add_row(*(_text(column.cell(item)) for column in columns))
    return filled


def _empty_table(columns: Sequence[Column[Any]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for column in columns:
        table.add_column(
            column.title, justify="right" if column.numeric else "left", overflow="fold"
        )
    return table


def _table(standing: Standing, width: int) -> Table:
    """Where it is too wide, cells break at a space, never inside a name or a figure."""
    rows = [[printable(column.cell(e)) for column in COMPARISON] for e in standing.entries]
    lines = [[column.title for column in COMPARISON], *rows]
    if sum(max(map(len, cells)) + 2 for cells in zip(*lines, strict=True)) > width:
        lines = [[_LAST_SPACE.sub("\n", cell, count=1) for cell in line] for line in lines]
    table = _empty_table(COMPARISON)
    for column, title in zip(table.columns, lines[0], strict=True):
        column.header = title
    best = standing.candidates[:1]
    for entry, cells in zip(standing.entries, lines[1:], strict=True):
        style = "green" if entry in best else "yellow" if entry.row.status != "ok" else ""
        table.add_row(*map(Text, cells), style=style + " italic" * entry.row.is_estimated)
    return table
