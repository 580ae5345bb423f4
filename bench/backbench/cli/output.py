"""Prints results to standard output, and notes and warnings to standard error."""

import json
import sys
from collections.abc import Iterable

from rich.console import Console

from backbench.report.line_breaks import folded, wrapped
from backbench.wording import printable

_PIPED_WIDTH = 100


def console() -> Console:
    width = None if sys.stdout.isatty() else _PIPED_WIDTH
    return Console(markup=False, emoji=False, highlight=False, width=width)


def paragraph(text: str, indent: str = "") -> list[str]:
    """Wrap a sentence into lines for `print_result`."""
    return wrapped(printable(text), console().width, indent, indent + "  ")


def labelled(label: str, text: str) -> list[str]:
    """Give the lines of a text that stands in a column to the right of its label."""
    return folded(printable(text), console().width, label, " " * len(label))


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))


def print_result(as_json: bool, document: object, lines: Iterable[str]) -> None:
    """Print the document for `--json`, or else the lines."""
    if as_json:
        print_json(document)
    else:
        for line in lines:
            print(printable(line))


def complain(kind: str, message: str) -> None:
    for line in message.split("\n"):
        print(f"{kind}: {printable(line)}", file=sys.stderr)


def note(text: str) -> None:
    print(text, file=sys.stderr)
