"""Standard output: text for people, or one JSON document."""

import json
import sys

from rich.console import Console

_PIPED_WIDTH = 200


def console() -> Console:
    width = None if sys.stdout.isatty() else _PIPED_WIDTH
    return Console(markup=False, emoji=False, highlight=False, width=width)


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))


def note(text: str) -> None:
    print(text, file=sys.stderr)
