"""Where a command's results go: text for people, one JSON document, or a folder."""

import json
import logging
import os
import sys
from pathlib import Path

from rich.console import Console

from backbench.errors import BackbenchError, writing

_PIPED_WIDTH = 200


def console() -> Console:
    width = None if sys.stdout.isatty() else _PIPED_WIDTH
    return Console(markup=False, emoji=False, highlight=False, width=width)


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))


def require_writable(*folders: Path | None) -> None:
    """Refuse, before the long work, a folder that could not be written after it."""
    for folder in filter(None, folders):
        nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        if not nearest.is_dir():
            raise BackbenchError(f"{nearest}: found a file; expected a folder")
        if not os.access(nearest, os.W_OK):
            raise BackbenchError(f"{nearest}: the folder can't be written to")


def append_to(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with writing(path), path.open("a", encoding="utf-8", newline="\n") as file:
        file.write(f"{text}\n")


def warn(text: str) -> None:
    logging.getLogger(__name__).warning("%s", text)


def note(text: str) -> None:
    print(text, file=sys.stderr)
