"""Lays out a table as lines of text that fit a width. No cell is cut, and no figure is split.

A table that is too wide first wraps its titles, then its text, and then puts each interval below
its figure. A column of long names or remarks gets lines of its own, if that takes fewer lines.
"""

import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from rich.cells import cell_len

from backbench.report.line_breaks import folded, longest_word
from backbench.wording import Column, printable

_T = TypeVar("_T")
_GAP = "  "
_BEFORE_INTERVAL = re.compile(r" (?=\()|(?<=,) ")
_NARROWEST_TEXT = 24
"""Text is wrapped to less than this only when nothing else makes room."""
_LONGEST_TITLE_WORD = 20
_MOST_LIFTED = 4
_COST_OF_LIFTING = 1.15
"""A plain grid is easier to read, so it may take this many times the lines of another layout."""
_NARROWEST_LIFTED = 18
"""A column of shorter texts, such as verdicts, always stays among the others."""


@dataclass(frozen=True)
class Layout:
    header: list[str]
    rows: list[list[str]]
    """The lines of each row."""

    @property
    def lines(self) -> list[str]:
        return [*self.header, *(line for row in self.rows for line in row)]

    @property
    def has_single_lines(self) -> bool:
        return bool(self.header) and all(len(row) == 1 for row in self.rows)


class _Cells:
    """One column's text, and the widths that it can be laid out in."""

    def __init__(self, title: str, cells: list[str], is_numeric: bool) -> None:
        self.title, self.cells, self.is_numeric = title, cells, is_numeric
        self.unbroken = max(map(cell_len, cells), default=0)
        title_word = min(longest_word(title), _LONGEST_TITLE_WORD)
        parts = [part for cell in cells for part in _halves(cell)] if is_numeric else cells
        least = max(title_word, 1, *map(longest_word, parts))
        on_two_lines = next(w for w in itertools.count(least) if len(folded(title, w)) <= 2)
        widest_part = max(map(cell_len, parts), default=0)
        tidy = widest_part if is_numeric else min(widest_part, _NARROWEST_TEXT)
        self.widths = (
            max(self.unbroken, cell_len(title)),
            max(self.unbroken, on_two_lines),
            max(self.unbroken if is_numeric else tidy, on_two_lines),
            max(tidy, on_two_lines),
            least,
        )
        """From the widest to the narrowest. All columns take one step before any takes the next."""

    def lines(self, row: int, width: int) -> list[str]:
        cell = self.cells[row]
        if self.unbroken <= width:
            return [cell]
        if self.is_numeric:
            return [line for part in _halves(cell) for line in folded(part, width)]
        can_indent = longest_word(cell) + len(_GAP) <= width
        return folded(cell, width, rest=_GAP if can_indent else "")

    def padded(self, text: str, width: int) -> str:
        space = " " * (width - cell_len(text))
        return space + text if self.is_numeric else text + space


def lay_out(columns: Sequence[Column[_T]], items: Iterable[_T], width: int) -> Layout:
    """Choose the layout with the fewest lines. A column whose cells are all empty is left out."""
    rows = list(items)
    every = [
        _Cells(printable(c.title), [printable(c.cell(row)) for row in rows], c.numeric)
        for c in columns
    ]
    every = [column for column in every if column.unbroken or not rows]
    plain = _grid(every, [], len(rows), width)
    if plain and plain.has_single_lines:
        return plain
    texts = [c for c in every if not c.is_numeric and c.unbroken >= _NARROWEST_LIFTED]
    texts.sort(key=lambda column: -column.unbroken)
    lifted = (
        _grid(every, some, len(rows), width)
        for count in range(1, min(_MOST_LIFTED, len(every) - 1) + 1)
        for some in itertools.combinations(texts[:_MOST_LIFTED], count)
    )
    fitting = [layout for layout in (plain, *lifted) if layout]
    if not fitting:
        return _listed(every, len(rows), width)
    return min(fitting, key=lambda one: len(one.lines) * (1 if one is plain else _COST_OF_LIFTING))


def _halves(cell: str) -> list[str]:
    return _BEFORE_INTERVAL.split(cell, maxsplit=1)


def _widths(columns: list[_Cells], room: int) -> list[int] | None:
    """Narrow the columns until they fit, first where that saves most. None if they never do."""
    room -= len(_GAP) * (len(columns) - 1)
    widths = [column.widths[0] for column in columns]
    for step in zip(*(column.widths for column in columns), strict=True):
        for at in sorted(range(len(columns)), key=lambda at: step[at] - widths[at]):
            if sum(widths) > room:
                widths[at] = min(widths[at], step[at])
    if sum(widths) > room:
        return None
    # What the last step has freed goes back to the columns whose cells would be wrapped.
    for at, column in sorted(enumerate(columns), key=lambda pair: pair[1].unbroken):
        widest = widths[at] + room - sum(widths)
        if column.unbroken <= widest or not column.is_numeric:
            widths[at] = max(widths[at], min(column.unbroken, widest))
    return widths


def _grid(every: list[_Cells], lifted: Sequence[_Cells], count: int, width: int) -> Layout | None:
    """Lay out the columns side by side, except for the `lifted` ones, which get their own lines.

    The first columns of text name a row, so they stand above it, once for rows that follow one
    another with the same name. The others stand below.
    """
    from_first_text = itertools.dropwhile(lambda column: column.is_numeric, every[:-1])
    names = list(itertools.takewhile(lambda column: not column.is_numeric, from_first_text))
    above = [column for column in names if column in lifted]
    below = [column for column in every if column in lifted and column not in above]
    columns, indent = [column for column in every if column not in lifted], _GAP if above else ""
    if (widths := _widths(columns, width - len(indent))) is None:
        return None
    sized = list(zip(columns, widths, strict=True))

    def side_by_side(cells: list[list[str]]) -> list[str]:
        lines = []
        for parts in itertools.zip_longest(*cells, fillvalue=""):
            padded = (c.padded(part, w) for (c, w), part in zip(sized, parts, strict=True))
            lines.append((indent + _GAP.join(padded)).rstrip())
        return lines

    def heading(texts: Iterable[str]) -> list[str]:
        return folded(_GAP.join(texts), width, rest=2 * _GAP) if above else []

    titles = [folded(column.title, size) for column, size in sized]
    height = max(map(len, titles), default=0)
    header = heading(column.title for column in above)
    header += side_by_side([[""] * (height - len(title)) + title for title in titles])
    rows, remark = [], indent + _GAP
    for row in range(count):
        has_new_name = row == 0 or any(c.cells[row] != c.cells[row - 1] for c in above)
        lines = heading(column.cells[row] for column in above) if has_new_name else []
        lines += side_by_side([column.lines(row, size) for column, size in sized])
        for column in (column for column in below if column.cells[row]):
            lines += folded(f"{column.title}: {column.cells[row]}", width, remark, remark + _GAP)
        rows.append(lines)
    return Layout(header, rows)


def _listed(columns: list[_Cells], count: int, width: int) -> Layout:
    """Give each cell a line with its title, where even the figures can't stand side by side."""
    rows = []
    for row in range(count):
        lines: list[str] = []
        for column in (column for column in columns if column.cells[row]):
            text = f"{column.title}: {column.cells[row]}"
            lines += folded(text, width, _GAP if lines else "", 2 * _GAP)
        rows.append(lines)
    return Layout([], rows)
