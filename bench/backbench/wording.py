"""How names and figures are written, the same in every message and every format."""

import difflib
import json
import math
import re
import shlex
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

TOO_FEW = "too few samples"
"""What stands in place of an interval that is missing or too wide."""
UNKNOWN = "–"
_T = TypeVar("_T")


class LongStep(str):
    """The name of a step that can take minutes. A log shows it, though it has no progress bar."""


@dataclass(frozen=True)
class Column(Generic[_T]):
    title: str
    cell: Callable[[_T], str]
    numeric: bool = True


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[Column[Any]]
    rows: Sequence[Any]
    style: Callable[[Any], str] | None = None
    """A row's class on a page."""
    is_open: bool = False


def number(value: float | None) -> str:
    """Write a number with three significant digits, or with its whole part if that is longer."""
    if value is None:
        return UNKNOWN
    if value and not 1e-15 <= abs(value) < 1e18:  # only a damaged or forged file has such a figure
        return f"{value:.3g}"
    decimals = max(0, 2 - math.floor(math.log10(abs(value)))) if value else 0
    return f"{value:,.{decimals}f}"


def is_too_wide(lo: float | None, hi: float | None) -> bool:
    """Say whether an interval spans more than a factor of two, and so says nothing of use."""
    return lo is not None and hi is not None and hi > 2 * lo


def change(ratio: float | None, lo: float | None = None, hi: float | None = None) -> str:
    def rise(value: float) -> str:
        return f"{value - 1:+.1%}" if value < 3 else f"{number(value)}×"

    if ratio is None:
        return ""
    return rise(ratio) + (f" ({rise(lo)} to {rise(hi)})" if lo and hi and lo != hi else "")


def decibels(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:.1f}"


def whole(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:,.0f}"


def share(value: float | None) -> str:
    return UNKNOWN if value is None else f"{math.floor(round(value * 100, 6))}%"


def count(amount: int, noun: str) -> str:
    return f"{amount} {noun}{'' if amount == 1 else 's'}"


def suggest(name: str, known: Iterable[str]) -> str:
    """Say what was expected in place of a name, leading with the nearest match."""
    names = list(dict.fromkeys(known))
    if not names:
        return "there are none"
    folded = {candidate.casefold(): candidate for candidate in names}
    nearest = difflib.get_close_matches(name.casefold(), folded, n=1)
    listing = "expected one of: " + ", ".join(names[:20]) + (", ..." if len(names) > 20 else "")
    return f"did you mean {folded[nearest[0]]!r}? ({listing})" if nearest else listing


def listing(names: Iterable[str], most: int = 4) -> str:
    distinct = list(dict.fromkeys(names))
    rest = len(distinct) - most
    return ", ".join(distinct[:most]) + (f" and {rest} more" if rest > 0 else "")


def printable(text: str) -> str:
    """Spell out the control characters in a text, so that it prints as one harmless line."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def shell_word(text: str) -> str:
    """Quote an argument, if it needs that, so that it can be pasted into this system's shell."""
    return windows_word(text) if sys.platform == "win32" else shlex.quote(text)


def windows_word(text: str) -> str:
    """Quote an argument for PowerShell, in a way that cmd reads too wherever there is one."""
    if re.fullmatch(r"[\w+=:./-]+", text, re.ASCII):
        return text
    # PowerShell expands $ and ` between double quotes, and takes typographic quotes for plain ones.
    if re.search(r'[$`"\u201c-\u201e]|\\\Z', text):
        return "'" + re.sub(r"['\u2018-\u201b]", r"\g<0>\g<0>", text) + "'"
    return f'"{text}"'


def toml_string(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def toml_key(name: str) -> str:
    """Quote a name, if it needs that, so that it can be pasted into a scenario as a key."""
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else toml_string(name)


def short(text: str, width: int = 44) -> str:
    text = printable(text)
    return text if len(text) <= width else f"{text[: width // 2]}…{text[1 - width // 2 :]}"


def cosine(value: float | None) -> str:
    """Round a cosine down, so that a miss never reads as the gate."""
    if value is None or not abs(value) < 2:
        return number(value)
    return f"{math.floor(round(value * 1e6, 4)) / 1e6:.6f}"


def tally(names: Iterable[str]) -> dict[str, int]:
    """Count each name, and put the most frequent first."""
    return dict(Counter(names).most_common())
