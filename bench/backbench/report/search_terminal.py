"""A search's answer in a terminal."""

import re
import textwrap

from rich.console import Console

from backbench.records.searches import Search
from backbench.report import search_answers, terminal
from backbench.report.search_tables import Tables
from backbench.wording import printable

_MOST_COLUMNS = 100
_UNBROKEN = re.compile(r"`--[^`]*`|[\d.,]+(?:×| ms)? \([\d.,]+–[\d.,]+\)")
_HELD_SPACE = "\0"  # `printable` leaves none in a text


def show(search: Search, console: Console) -> None:
    console.width = min(console.width, _MOST_COLUMNS)
    answer = search_answers.answer(search)
    heading = terminal.plain_text(f"{answer.subject}: ", "bold")
    verdict = terminal.plain_text(answer.verdict, "bold green" if answer.passes else "bold red")
    console.print(heading + verdict)
    _show_wrapped(answer.findings, console, "  ", "bold")
    _show_wrapped(answer.details, console, "  ")
    _show_wrapped(answer.notes, console, "  - ")

    front = Tables(search).front
    table = terminal.table(front.columns, front.rows)
    for column, shown in zip(table.columns, front.columns, strict=True):
        column.no_wrap = shown.numeric
    console.print("", terminal.plain_text(front.title, "bold"), table, "", sep="\n")


def _show_wrapped(lines: list[str], console: Console, first: str, style: str = "") -> None:
    """Wrap sentences at their spaces, but not in a flag to type or a figure with its interval."""
    wrapper = textwrap.TextWrapper(
        console.width,
        initial_indent=first,
        subsequent_indent="    ",
        break_long_words=False,
        break_on_hyphens=False,
    )
    for line in lines:
        held = _UNBROKEN.sub(lambda found: found[0].replace(" ", _HELD_SPACE), printable(line))
        for part in wrapper.wrap(held):
            text = terminal.plain_text(part.replace(_HELD_SPACE, " "), style)
            console.print(text, soft_wrap=True)
