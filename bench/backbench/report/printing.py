"""Prints prose and tables to a console, within its width."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from backbench.report.line_breaks import folded, wrapped
from backbench.report.text_tables import lay_out
from backbench.wording import Column, printable

_T = TypeVar("_T")


def say(console: Console, text: str, style: str = "", first: str = "", rest: str = "") -> None:
    """Print a paragraph. `first` starts its first line, and `rest` each further one."""
    _print(console, wrapped(printable(text), console.width, first, rest), style)


def say_each(console: Console, texts: Iterable[str], style: str = "", first: str = "  ") -> None:
    """Print a list. An item's further lines are indented, so that it is clear where one begins."""
    for text in texts:
        say(console, text, style, first, "    " if first else "  ")


def say_verbatim(console: Console, text: str) -> None:
    """Print a command or a path on one line, however long, so that it can be copied."""
    _print(console, [printable(text)])


def say_aligned(console: Console, text: str, style: str, indent: int) -> None:
    """Print a line of a chart of characters. What doesn't fit goes on below, at `indent`."""
    _print(console, folded(printable(text), console.width, rest=" " * indent), style)


def say_answer(console: Console, subject: str, verdict: str, style: str) -> None:
    """Print a subject and its verdict, which moves to the next line as a whole if it must."""
    subject, verdict = printable(f"{subject}:"), printable(verdict)
    if cell_len(f"{subject} {verdict}") <= console.width:
        line = Text.assemble((subject, "bold"), (verdict and f" {verdict}", style))
        console.print(line, soft_wrap=True)
    else:
        say(console, subject, "bold")
        say_each(console, filter(None, [verdict]), style)


def heading(console: Console, text: str, style: str = "bold") -> None:
    console.print()
    say(console, text, style)


def table(
    console: Console,
    columns: Sequence[Column[_T]],
    items: Sequence[_T],
    style: Callable[[_T], str] = lambda item: "",
) -> None:
    layout = lay_out(columns, items, console.width)
    if layout.header:
        _print(console, layout.header, "bold")
        rule = "-" if console.options.ascii_only else "─"
        _print(console, [rule * max(map(cell_len, layout.lines))])
    for item, lines in zip(items, layout.rows, strict=True):
        _print(console, lines, style(item))


def _print(console: Console, lines: list[str], style: str = "") -> None:
    console.print(Text("\n".join(lines), style), soft_wrap=True)
