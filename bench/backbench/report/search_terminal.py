"""A search's answer in a terminal."""

from rich.console import Console

from backbench.records.searches import Search
from backbench.report import printing, search_answers
from backbench.report.search_tables import Tables

_MOST_COLUMNS = 100


def show(search: Search, console: Console) -> None:
    console.width = min(console.width, _MOST_COLUMNS)
    answer, front = search_answers.answer(search), Tables(search).front
    style = "bold green" if answer.passes else "bold red"
    printing.say_answer(console, answer.subject, answer.verdict, style)
    printing.say_each(console, answer.findings, "bold")
    printing.say_each(console, answer.details)
    printing.say_each(console, answer.notes, first="  - ")
    printing.heading(console, front.title)
    printing.table(console, front.columns, front.rows)
    console.print()
