"""Finds the row of a .csv or .tsv file that names its columns, if there is one."""

import logging
import re
from pathlib import Path

from backbench.data.tables import vocabulary
from backbench.data.tables.columns import Request
from backbench.data.tables.dialect import MAX_TITLE_ROWS, Record
from backbench.errors import BackbenchError
from backbench.wording import shell_word, short

_DATE = re.compile(r"\s*[0-9]+[-/.][0-9]+[-/.][0-9]+")
_log = logging.getLogger(__name__)


def find(path: Path, sample: list[Record], request: Request) -> Record | None:
    """Find the row that names the columns. None says that the first row is already a sample."""
    header = _header_by_names(sample, request) or _header_by_values(path, sample, request)
    if header and _is_doubtful(header, sample, request):
        _log.warning(
            "%s, row %d: %r is taken for the header, and the samples start below it",
            path.name,
            header.number,
            short(header.source.strip()),
        )
    return header


def _is_doubtful(header: Record, sample: list[Record], request: Request) -> bool:
    """Say whether the header, or a row above it, might be a sample after all."""
    if any(len(record.filled) >= len(header.filled) for record in sample[: sample.index(header)]):
        return True
    return not any(
        _is_sure_name(cell, request) or vocabulary.is_number(cell) for cell in header.filled
    )


def _is_sure_name(cell: str, request: Request) -> bool:
    """Say whether a cell is surely a column's name. "good review" may be a sample too."""
    return request.has_named(cell) or (request.knows(cell) and len(cell.split()) == 1)


def _header_by_values(path: Path, sample: list[Record], request: Request) -> Record | None:
    """Find a header of unusual names by how it differs from the rows below it."""
    start = next((at for at, record in enumerate(sample) if len(record.filled) > 1), 0)
    if 0 < start <= MAX_TITLE_ROWS and _heads_values(sample[start], sample[start + 1 :], request):
        return sample[start]
    first, cells = sample[0], sample[0].filled
    if [cell.strip() for cell in cells] == [str(at) for at in range(len(cells))]:
        return first  # as pandas writes columns without names
    if any(vocabulary.is_value(cell, request.classes) for cell in cells):
        return None
    are_names = all(map(vocabulary.could_be_name, cells))
    is_over_values = _heads_values(first, sample[1:], request)
    recurs = any(set(record.filled) & set(cells) for record in sample[1:])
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
    is_wide = 2 * sum(len(record.filled) > 1 for record in sample) > len(sample)

    def known_names(record: Record) -> tuple[bool, int]:
        cells = record.filled
        known = [cell for cell in cells if request.knows(cell)]
        others = [cell for cell in cells if cell not in known]
        if not known:
            return False, 0
        is_sure = any(_is_sure_name(cell, request) for cell in known)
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
        numbers = sum(vocabulary.is_number(other) or bool(_DATE.match(other)) for other in column)
        if 2 * numbers > len(below) and not _DATE.match(cell):
            return True
        values = sum(vocabulary.is_value(other, request.classes) for other in column)
        if 2 * values > len(below) and not vocabulary.is_value(cell, request.classes):
            return True
    return False
