"""Reads a .csv or .tsv file as spreadsheets and people save it: finds its header and its rows."""

import logging
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice, pairwise
from pathlib import Path

from backbench.data.tables import dialect, text_lines, vocabulary
from backbench.data.tables.columns import Request
from backbench.data.tables.dialect import MAX_TITLE_ROWS, Record
from backbench.data.tables.table import Row, Table, check_extent, read_lines
from backbench.errors import BackbenchError
from backbench.wording import count, shell_word, short

_SAMPLE_ROWS = 100
_TOTAL = re.compile(
    r"\W*((grand |sub ?)?totals?|sum|summe|gesamt|count|average|mean)( rows| count)?[\W0-9]*", re.I
)
_log = logging.getLogger(__name__)


def read(path: Path, request: Request) -> Table:
    if next(read_lines(path), "").startswith('{"'):
        raise BackbenchError(f"{path}: its lines are JSON objects; name it .jsonl")
    found = dialect.find(path, request)
    sample = list(islice(dialect.records(path, found, request.classes), _SAMPLE_ROWS))
    if not sample:
        raise BackbenchError(f"{path}: the file is empty")
    check_extent(path, columns=max(_width(record) for record in sample))
    header = _find_header(path, sample, request)
    if header:
        cells = header.cells[: _width(header)]
        names = [cell.strip() or f"Unnamed: {at}" for at, cell in enumerate(cells)]
    else:
        names = [str(at + 1) for at in range(_width(sample[0]))]

    def rows(columns: Sequence[int]) -> Iterator[Row]:
        records = dialect.records(path, found, request.classes)
        for place, cells in _body(path.name, records, header, len(names), found.delimiter):
            yield Row(place, [cells[column] for column in columns])

    table = Table(path, names, rows)
    if len(names) == 1:
        advice = "split it into columns, and save it with commas, semicolons or tabs between them"
        text_lines.refuse_joined_columns(table, request.classes, advice)
    return table


def _body(
    name: str, records: Iterator[Record], header: Record | None, width: int, delimiter: str
) -> Iterator[tuple[str, list[str]]]:
    """Give the rows below the header, and refuse those that don't line up with it."""
    start = header.number if header else 0
    names = [cell.strip().casefold() for cell in header.cells[:width]] if header else None
    body = (record for record in records if record.number > start)
    previous = start
    for record, following in pairwise(chain(body, [None])):
        assert record
        place, cells = f"{name}, row {record.number}", record.cells
        if [cell.strip().casefold() for cell in cells[:width]] == names:
            continue  # the header again, as where files were joined
        if not following and _is_footer(record, width, record.number > previous + 1):
            raise BackbenchError(
                f"{place}: {short(record.source.strip())!r} looks like a total or a note below "
                "the table, not like a sample; remove the row"
            )
        if len(cells) < width or (len(cells) > width and _width(record) > width):
            raise BackbenchError(f"{place}: {_explain_width(record, width, header, delimiter)}")
        previous = record.number
        yield place, cells


def _explain_width(record: Record, width: int, header: Record | None, delimiter: str) -> str:
    is_short = len(record.cells) < width
    found = count(len(record.cells) if is_short else _width(record), "cell")
    problem = f"found {found}, but the {'header' if header else 'first row'} has {width}"
    if is_short:
        return f"{problem}; complete or remove the row, or put a text with a line break in quotes"
    advice = f"put a text that holds {delimiter!r} in quotes, or name every column in a header"
    return f"{problem}; {advice}" + (
        ", or save one text on each line as .txt" if width == 1 else ""
    )


def _is_footer(record: Record, width: int, follows_blank: bool) -> bool:
    first, *rest = (cell.strip() for cell in record.cells if cell.strip())
    if _TOTAL.fullmatch(first[:100]):
        return all(vocabulary.is_number(cell.removesuffix("%")) for cell in rest)
    return follows_blank and width > 1 and not rest


def _width(record: Record) -> int:
    """Count a row's cells, without the empty ones at its end."""
    return max(at + 1 for at, cell in enumerate(record.cells) if cell.strip())


def _filled(record: Record) -> list[str]:
    return [cell for cell in record.cells if cell.strip()]


def _find_header(path: Path, sample: list[Record], request: Request) -> Record | None:
    """Find the row that names the columns. None says that the first row is already a sample."""
    if header := _header_by_names(sample, request):
        above = sample[: sample.index(header)]
        if any(len(_filled(record)) >= len(_filled(header)) for record in above):
            _log.warning(
                "%s: row %d is taken for the header, and the rows above it are left out",
                path,
                header.number,
            )
        return header
    start = next((at for at, record in enumerate(sample) if len(_filled(record)) > 1), 0)
    if 0 < start <= MAX_TITLE_ROWS and _heads_values(sample[start], sample[start + 1 :], request):
        return sample[start]
    first, cells = sample[0], _filled(sample[0])
    if [cell.strip() for cell in cells] == [str(at) for at in range(len(cells))]:
        return first  # as pandas writes columns without names
    if any(vocabulary.is_value(cell, request.classes) for cell in cells):
        return None
    are_names = all(map(vocabulary.could_be_name, cells))
    is_over_values = _heads_values(first, sample[1:], request)
    recurs = any(set(_filled(record)) & set(cells) for record in sample[1:])
    if not is_over_values and (not are_names or (recurs and len(cells) > 1)):
        return None
    if are_names and (is_over_values or all(len(cell.split()) == 1 for cell in cells)):
        return first
    raise BackbenchError(
        f"{path.name}, row {first.number}: {short(first.source.strip())!r} could be the header "
        f"or a sample; if it is the header, name a column, as in --input "
        f"{shell_word(short(cells[0].strip(), 80))}, or else put a header above it"
    )


def _header_by_names(sample: list[Record], request: Request) -> Record | None:
    """Find the row with the most names that columns usually have, or that the user has given."""
    is_wide = 2 * sum(len(_filled(record)) > 1 for record in sample) > len(sample)

    def known_names(record: Record) -> tuple[bool, int]:
        cells = _filled(record)
        known = [cell for cell in cells if request.knows(cell)]
        others = [cell for cell in cells if cell not in known]
        if not known:
            return False, 0
        # A sample may be "good review" too, so a name of two words proves less.
        is_sure = any(request.has_named(cell) or len(cell.split()) == 1 for cell in known)
        if any(vocabulary.is_value(cell, request.classes) for cell in others):
            is_sure &= record is sample[0] and _heads_values(record, sample[1:], request)
            return is_sure, int(is_sure)
        if record is not sample[0] and not (is_sure or len(known) > 1):
            return False, 0
        return len(cells) > 1 or not is_wide, len(known)

    best = max(sample[: MAX_TITLE_ROWS + 1], key=known_names)
    return best if known_names(best)[1] else None


def _heads_values(record: Record, below: list[Record], request: Request) -> bool:
    """Say whether some cell is a word above a column of numbers, or above classes or files."""
    for at, cell in enumerate(record.cells):
        column = [other.cells[at] for other in below if at < len(other.cells)]
        if not cell.strip() or vocabulary.is_number(cell):
            continue
        if 2 * sum(map(vocabulary.is_number, column)) > len(below):
            return True
        values = sum(vocabulary.is_value(other, request.classes) for other in column)
        if 2 * values > len(below) and not vocabulary.is_value(cell, request.classes):
            return True
    return False
