"""Breaks text into lines of a given width, without parting what is read or copied as one."""

import re
from collections.abc import Iterator

from rich.cells import cell_len, chop_cells

_WORD = re.compile(
    r"""
    \ *(?:
        `[^`]*`                                   # a command
        | \[[^\[\]]*\]                            # a shape
        | --[a-z-]+\ (?=\d)                       # a flag and its number
        | \d\ (?=(?:ms|s|MiB|dB)\b)               # a figure and its unit
        | (?<=[\d×s])\ (?=\([\d.,]+–[\d.,]+\))    # a figure and its interval
        | ≥\ (?=\d)
        | [^ ]
    )+
    """,
    re.VERBOSE,
)
_TO_COPY = re.compile(r"[/\\`]")
_PART_OF_NAME = re.compile(r".+?(?:[/\\+ ]|,(?!\d)|$)")


def wrapped(text: str, width: int, first: str = "", rest: str = "") -> list[str]:
    """Wrap prose. A path, a case's id or a `command` is never broken, even if it overruns.

    `first` starts the first line, and `rest` each further one.
    """
    room, pieces = _room(width, first, rest), list[str]()
    for word in _WORD.findall(text):
        pieces += [word] if _TO_COPY.search(word) else _pieces(word, room)
    return _filled(pieces, width, first, rest)


def folded(text: str, width: int, first: str = "", rest: str = "") -> list[str]:
    """Wrap text that must not overrun. A name that no line can hold breaks after its separators."""
    room = _room(width, first, rest)
    pieces = [piece for word in _WORD.findall(text) for piece in _pieces(word, room)]
    return _filled(pieces, width, first, rest)


def longest_word(text: str) -> int:
    """Give the least width at which `folded` breaks no word of a text."""
    return max((cell_len(word.lstrip()) for word in _WORD.findall(text)), default=0)


def _room(width: int, *indents: str) -> int:
    return max(width - max(map(cell_len, indents)), 2)


def _pieces(word: str, room: int) -> Iterator[str]:
    if cell_len(word.lstrip()) <= room:
        yield word
        return
    for part in _PART_OF_NAME.findall(word):
        yield from chop_cells(part, room)


def _filled(words: list[str], width: int, first: str, rest: str) -> list[str]:
    """Put as many words on each line as fit. A word starts with the spaces that precede it."""
    lines = [first + "".join(words[:1])]
    for word in words[1:]:
        if cell_len(lines[-1] + word.rstrip()) <= width:
            lines[-1] += word
        else:
            lines.append(rest + word.lstrip())
    return [line.rstrip() for line in lines]
