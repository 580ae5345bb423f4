"""Finds how a .csv or .tsv file separates and quotes its cells, and splits it into records."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from backbench.data.labels import Classes
from backbench.data.tables import vocabulary
from backbench.data.tables.columns import Request
from backbench.data.tables.table import MAX_ROW_CHARACTERS, read_lines
from backbench.errors import BackbenchError

MAX_TITLE_ROWS = 20
_DELIMITERS = "\t;,|"  # of two that fit equally well, the first is rarer within a text
_SAMPLE_LINES = 200
_SAMPLE_WIDTH = 50_000
_SEP_LINE = re.compile(r'"?sep=(.)"?[,;\s]*', re.I)
_QUOTING = "put the cell in quotes, and double each quote within it"


class Record(NamedTuple):
    number: int
    """The row's number in a spreadsheet, which counts blank rows and not line breaks in cells."""
    cells: list[str]
    source: str

    @property
    def width(self) -> int:
        """How many cells it has, without the empty ones at its end."""
        return max(at + 1 for at, cell in enumerate(self.cells) if cell.strip())

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell.strip()]


class _QuoteError(BackbenchError):
    """The file doesn't follow CSV's rules for quotes."""


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    has_quoting: bool = True
    is_spaced: bool = False
    """Whether a space follows each delimiter."""


def find(path: Path, request: Request) -> Dialect:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))
    first_lines = islice(read_lines(path), _SAMPLE_LINES)
    lines = [line for line in first_lines if len(line) <= _SAMPLE_WIDTH and line.strip()]
    if lines and (declared := _SEP_LINE.fullmatch(lines[0])):
        delimiter, lines = declared[1], lines[1:]
    else:
        delimiter = _find_delimiter(
            lines, "\t" if path.suffix.casefold() == ".tsv" else ",", request
        )
    split = [line for line in lines if delimiter in line]
    if delimiter == "," and _is_one_column(lines, request):
        return Dialect("\t")  # where semicolons separate cells, commas get no quotes
    is_spaced = bool(split) and all(f"{delimiter} " in line for line in split)
    dialect = Dialect(delimiter, is_spaced=is_spaced and delimiter != "\t")
    if delimiter == "\t" and _has_bare_quotes(path, dialect, request.classes):
        return replace(dialect, has_quoting=False)
    return dialect


def records(path: Path, dialect: Dialect, classes: Classes) -> Iterator[Record]:
    """Split a file into rows of cells, and leave out the blank ones."""
    taken: list[str] = []
    number = size = quotes = 0

    def lines() -> Iterator[str]:
        nonlocal size, quotes
        for at, line in enumerate(read_lines(path)):
            if at == 0 and _SEP_LINE.fullmatch(line):
                continue
            taken.append(line)
            if (size := size + len(line)) > MAX_ROW_CHARACTERS:
                raise csv.Error
            quotes += line.count('"')
            has_closed = quotes % 2 == 0 and (trimmed := line.rstrip(" \n")).endswith('"')
            yield trimmed + "\n" if has_closed else line  # csv refuses spaces after a last quote

    reader = csv.reader(
        lines(),
        delimiter=dialect.delimiter,
        quoting=csv.QUOTE_MINIMAL if dialect.has_quoting else csv.QUOTE_NONE,
        skipinitialspace=dialect.is_spaced,
        strict=True,
    )
    try:
        for number, cells in enumerate(reader, 1):
            if len(taken) > 1 and _has_swallowed_rows(cells, dialect.delimiter, classes):
                raise _QuoteError(
                    f"{path.name}, row {number}: a quote is closed only {len(taken) - 1} lines "
                    f"later, and the lines between look like rows; {_QUOTING}"
                )
            if any(map(str.strip, cells)):
                yield Record(number, cells, "".join(taken))
            taken.clear()
            size = quotes = 0
    except csv.Error:
        problem = "a quote opens a cell, and is not closed at the cell's end"
        raise _QuoteError(f"{path.name}, row {number + 1}: {problem}; {_QUOTING}") from None


def _find_delimiter(lines: list[str], usual: str, request: Request) -> str:
    """Choose the delimiter that yields a header, or else the most rows of one width."""

    def evidence(delimiter: str) -> tuple[bool, int, int]:
        try:
            rows = list(csv.reader(lines, delimiter=delimiter))
        except csv.Error:
            return False, 0, 0
        split = [row for row in rows if len(row) > 1]
        if not split:
            return False, 0, 0
        _, alike = Counter(map(len, split)).most_common(1)[0]
        values = sum(any(vocabulary.is_value(c, request.classes) for c in row) for row in split)
        has_header = any(
            len(row) > 1
            and _is_header(row, request)
            and (at == 0 or sum(len(below) > 1 for below in rows[at + 1 :]) >= (len(rows) - at) / 2)
            for at, row in enumerate(rows[: MAX_TITLE_ROWS + 1])
        )
        is_likely = alike == len(rows) or 2 * values > len(rows)
        if has_header or is_likely or delimiter == usual:
            return has_header, alike, values
        return False, 0, 0

    found = {delimiter: evidence(delimiter) for delimiter in _DELIMITERS}
    best = max(found, key=found.__getitem__)
    return best if any(found[best]) else usual


def _is_one_column(lines: list[str], request: Request) -> bool:
    """Say whether the first line names a single column, and is no title above several."""
    if not lines or "," in lines[0] or not request.knows(lines[0].strip().strip('"')):
        return False
    ends = [line.rpartition(",")[2] for line in lines if "," in line]
    if any(vocabulary.is_value(end, request.classes) for end in ends):
        return False
    return len(ends) < len(lines) - 1 and not any(
        "," in line and _is_header(line.strip().replace('"', "").split(","), request)
        for line in lines[: MAX_TITLE_ROWS + 1]
    )


def _is_header(cells: list[str], request: Request) -> bool:
    if any(map(request.has_named, cells)):
        return True
    are_names = all(vocabulary.could_be_name(c) and not re.search(r"[\t,;|]", c) for c in cells)
    return are_names and any(map(request.knows, cells))


def _has_bare_quotes(path: Path, dialect: Dialect, classes: Classes) -> bool:
    """Say whether quotes are part of the texts, as in GLUE's files, and not a spreadsheet's."""
    has_bare = has_doubled = False
    try:
        for record in records(path, dialect, classes):
            for cell in record.cells:
                if '"' in cell or "\n" in cell:
                    is_quoted = '"' + cell.replace('"', '""') + '"' in record.source
                    has_doubled |= is_quoted
                    has_bare |= not is_quoted
    except _QuoteError:
        if has_doubled and not has_bare:
            raise
        return True
    return has_bare and not has_doubled


def _has_swallowed_rows(cells: Sequence[str], delimiter: str, classes: Classes) -> bool:
    """Say whether a cell's lines are rows, between a stray quote and one that happens to end it."""
    width = len(cells)
    for column, cell in enumerate(cells):
        if "\n" not in cell or width == 1:
            continue
        first, last = cell.partition("\n")[0], cell.rpartition("\n")[2]
        before = last.split(delimiter, column)[:-1]
        after = first.rsplit(delimiter, width - column - 1)[1:]
        others = [*cells[:column], *cells[column + 1 :]]
        if len(before) + len(after) == len(others):
            found = [_kind(other, classes) for other in before + after]
            expected = [_kind(other, classes) for other in others]
            if found == expected and (delimiter == "\t" or any(expected)):
                return True
    return False


def _kind(cell: str, classes: Classes) -> str | None:
    if re.fullmatch(r"0[0-9]{2}", cell):  # the end of a number such as 1,000
        return None
    if vocabulary.is_number(cell):
        return "number"
    return "name" if classes.is_name(cell) or re.fullmatch(r"[\w./-]+", cell) else None
