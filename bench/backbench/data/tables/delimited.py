"""Reads a .csv or .tsv file as spreadsheets and people save it."""

import logging
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice, pairwise
from pathlib import Path

from backbench.data.tables import dialect, headers, text_lines, vocabulary
from backbench.data.tables.columns import Request
from backbench.data.tables.dialect import Record
from backbench.data.tables.table import Row, Table, check_extent, read_lines
from backbench.errors import BackbenchError
from backbench.wording import count, short

_SAMPLE_ROWS = 100
_TOTAL = re.compile(
    r"\W*((grand |sub ?)?totals?|sum|summe|gesamt|count)( rows| count)?[\W0-9]*", re.I
)
_log = logging.getLogger(__name__)


def read(path: Path, request: Request) -> Table:
    if next(read_lines(path), "").startswith('{"'):
        raise BackbenchError(f"{path}: its lines are JSON objects; name it .jsonl")
    found = dialect.find(path, request)
    sample = list(islice(dialect.records(path, found, request.classes), _SAMPLE_ROWS))
    if not sample:
        raise BackbenchError(f"{path}: the file is empty")
    check_extent(path, columns=max(record.width for record in sample))
    header = headers.find(path, sample, request)
    if header:
        cells = header.cells[: header.width]
        names = [cell.strip() or f"Unnamed: {at}" for at, cell in enumerate(cells)]
    else:
        names = [str(at + 1) for at in range(sample[0].width)]

    has_warned = False

    def rows(columns: Sequence[int]) -> Iterator[Row]:
        nonlocal has_warned
        records = dialect.records(path, found, request.classes)
        for place, cells in _body(path.name, records, header, len(names), found.delimiter):
            # With no number or label beside them, joined rows look like one text of several lines.
            if not has_warned and _is_only_text_on_lines(cells, request):
                _log.warning("%s: quotes join several lines into one sample", place)
                has_warned = True
            yield Row(place, [cells[column] for column in columns])

    table = Table(path, names, rows)
    if len(names) == 1:
        advice = "split it into columns, and save it with commas, semicolons or tabs between them"
        text_lines.refuse_joined_columns(table, request.classes, advice)
    return table


def _is_only_text_on_lines(cells: list[str], request: Request) -> bool:
    if not any("\n" in cell for cell in cells):
        return False
    return not any(vocabulary.is_value(cell, request.classes) for cell in cells)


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
        if len(cells) < width or (len(cells) > width and record.width > width):
            raise BackbenchError(f"{place}: {_explain_width(record, width, header, delimiter)}")
        previous = record.number
        yield place, cells


def _explain_width(record: Record, width: int, header: Record | None, delimiter: str) -> str:
    is_short = len(record.cells) < width
    found = count(len(record.cells) if is_short else record.width, "cell")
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
