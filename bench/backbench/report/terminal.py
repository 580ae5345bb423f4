"""The report in a terminal."""

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from backbench.errors import printable
from backbench.report.answers import Answer
from backbench.report.content import COMPARISON, LEGEND, Report
from backbench.report.standings import Standing


def show(report: Report, console: Console) -> None:
    for answer in report.answers:
        _show_answer(answer, console)
    for sheet in report.sheets:
        for standing in sheet.standings:
            console.print("", _text(f"{sheet.title}, {standing.shape}", "bold"), sep="\n")
            console.print(_table(standing))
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


def _table(standing: Standing) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for column in COMPARISON:
        table.add_column(
            column.title, justify="right" if column.numeric else "left", overflow="fold"
        )
    best = standing.candidates[:1]
    for entry in standing.entries:
        style = "green" if entry in best else "yellow" if entry.row.status != "ok" else None
        table.add_row(*(_text(column.cell(entry)) for column in COMPARISON), style=style)
    return table
