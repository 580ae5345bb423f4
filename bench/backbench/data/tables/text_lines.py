"""Reads a text file with a sample on each line."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from backbench.data import media
from backbench.data.labels import Classes
from backbench.data.tables import vocabulary
from backbench.data.tables.table import Row, Table, read_lines
from backbench.errors import BackbenchError
from backbench.wording import short

_SAMPLE_LINES = 200
_MOST = 0.8
_MAX_LABELS = 30
_END = 300
# A word that only a delimiter joins to the text, or a 0 or 1 that stands apart from it.
_AT_THE_ENDS = (
    re.compile(r"[,;|@](\w[\w-]*(?:\.0)?)$|[,;|] +([0-9]+)$| ([01])$"),
    re.compile(r"^([\w-]+)[,;|](?=\S)|^([0-9]+)[,;|]|^([01]) "),
)


def read(path: Path, classes: Classes) -> Table:
    def rows(columns: Sequence[int]) -> Iterator[Row]:
        for number, line in enumerate(read_lines(path), 1):
            if line.strip():
                yield Row(f"{path.name}, line {number}", [line.rstrip()] * len(columns))

    table = Table(path, ["text"], rows)
    refuse_joined_columns(
        table, classes, "save it as .csv or .tsv, with a header that names its columns"
    )
    return table


def refuse_joined_columns(table: Table, classes: Classes, advice: str) -> None:
    """Refuse a single column whose cells are really rows, so that no label is read as text."""
    sample = [
        (row.place, _ends((row.cells[0] or "").strip()))
        for row in islice(table.rows([0]), _SAMPLE_LINES)
    ]
    lines = [line for _, line in sample]
    if not lines:
        return
    if _are_most([line.startswith('{"') and line.endswith("}") for line in lines]):
        raise BackbenchError(f"{table.path}: its lines are JSON objects; name it .jsonl")
    if _is_header(table.columns[0]) or _is_header(lines[0]) or _have_columns(lines, classes):
        place, line = sample[0]
        found = f"{place}: {short(line)!r} looks like a row of a table, not like one text"
        raise BackbenchError(f"{found}; {advice}")


def _is_header(line: str) -> bool:
    names = [name for cell in re.split(r"[\t,;|]", line) if (name := cell.strip('" '))]
    return len(names) > 1 and all(map(vocabulary.is_usual_name, names))


def _have_columns(lines: list[str], classes: Classes) -> bool:
    if _are_most(["\t" in line or "__label__" in line for line in lines]):
        return True
    if _are_most([_has_file_and_more(line) for line in lines]):
        return True
    for side in 0, -1:
        parts = [re.split(r"[,;|]", line) for line in lines]
        if _are_most([len(cells) > 1 and classes.is_name(cells[side]) for cells in parts]):
            return True
    for pattern in _AT_THE_ENDS:
        found = [pattern.search(line) for line in lines]
        labels = {match[match.lastindex or 0] for match in found if match}
        are_few = len(labels) <= min(_MAX_LABELS, max(2, len(lines) / 2))
        if len(lines) > 1 and are_few and _are_most(list(map(bool, found))):
            return True
    return False


def _has_file_and_more(line: str) -> bool:
    cells = re.split(r"[\s,;|]+", line)
    return len(cells) == 2 and media.is_media(cells[0])


def _are_most(findings: list[bool]) -> bool:
    return sum(findings) >= _MOST * len(findings)


def _ends(line: str) -> str:
    return line if len(line) <= 2 * _END else line[:_END] + line[-_END:]
