"""What every format of table is read into, and the limits that all share."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from backbench import file_kinds
from backbench.errors import BackbenchError
from backbench.parser_limits import LimitError

MAX_TEXT_MIB = 4096
MAX_ROWS = 10_000_000
MAX_COLUMNS = 2000
MAX_ROW_CHARACTERS = 4_000_000
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")


class Row(NamedTuple):
    place: str
    cells: Sequence[str | None]
    """A missing value is empty. None stands for a list, an object or bytes."""


@dataclass(frozen=True)
class Table:
    path: Path
    columns: Sequence[str]
    rows: Callable[[Sequence[int]], Iterator[Row]]
    """Reads the table from its start, and gives the cells of these columns."""
    class_names: Mapping[int, Sequence[str]] = field(default_factory=dict)
    """What the numbers in a column stand for, where the file says so."""


def check_extent(path: Path, rows: int = 0, columns: int = 0) -> None:
    if rows > MAX_ROWS:
        raise LimitError(f"{path}: data has at most {MAX_ROWS:,} rows; keep a part of them")
    if columns > MAX_COLUMNS:
        raise LimitError(f"{path}: a table has at most {MAX_COLUMNS:,} columns")


def read_lines(path: Path) -> Iterator[str]:
    """Read UTF-8 text. Each line keeps its end, which is always a line feed."""
    with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_ROW_CHARACTERS + 1), ""), 1):
            if _NOT_TEXT.search(line):
                found = "holds a NUL, as UTF-16 does" if "\0" in line else "is not UTF-8 text"
                problem = f"line {number} {found}; save the file as UTF-8"
                if path.suffix.casefold() == ".csv":
                    problem += ' (in Excel, as "CSV UTF-8")'
                raise BackbenchError(file_kinds.explain(path, "text", problem))
            if len(line) > MAX_ROW_CHARACTERS:
                limit = f"a line has at most {MAX_ROW_CHARACTERS:,} characters"
                raise LimitError(f"{path}, line {number}: {limit}")
            check_extent(path, rows=number)
            yield line.removeprefix("\ufeff")  # files that were joined keep their marks
