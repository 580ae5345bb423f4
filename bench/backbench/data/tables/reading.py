"""Turns a table's rows into examples, and refuses a row that can't be one."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from backbench.data import media
from backbench.data.examples import Dataset, Example, Medium
from backbench.data.labels import Classes, fold, whole_number
from backbench.data.tables import columns, label_column, vocabulary
from backbench.data.tables.columns import Column, Request
from backbench.data.tables.table import MAX_ROW_CHARACTERS, Table
from backbench.errors import BackbenchError
from backbench.files import in_order
from backbench.wording import printable, short

_HALF_CHARACTER = re.compile("[\ud800-\udfff]")
_NO_LABELS = ', or read the table without labels, with --label ""'


def open_table(table: Table, request: Request, prefers_files: bool) -> Dataset:
    """Choose the columns. With `prefers_files`, a column of files goes before one of texts."""
    inputs, label = _choose(table, request, prefers_files)
    medium = _medium_of(table, inputs)
    index = _class_reader(table, label, request) if label and request.is_classification else None
    wanted = [column.index for column in [*inputs, *filter(None, [label])]]

    def examples() -> Iterator[Example]:
        for place, cells in table.rows(wanted):
            texts = tuple(_value(place, *each) for each in zip(inputs, cells, strict=False))
            written = _value(place, label, cells[-1], _NO_LABELS).strip() if label else None
            class_index = index(place, written) if index and written else None
            if medium == "text":
                yield Example(place, texts, None, written, class_index)
            else:
                yield Example(
                    place, (), _file(table, place, texts[0], medium), written, class_index
                )

    return Dataset(medium, examples)


def named_files(table: Table) -> list[Path]:
    """List the images and sounds that a table names, and that exist."""
    wanted = [column.index for column in columns.survey(table, Classes(())) if column.holds_files]
    if not wanted:
        return []
    names = {cell for row in table.rows(wanted) for cell in row.cells if cell}
    paths = {_path(table, name) for name in names if media.is_media(name)}
    return in_order(filter(os.path.isfile, paths))  # unlike Path's, this check never raises


def _choose(
    table: Table, request: Request, prefers_files: bool
) -> tuple[list[Column], Column | None]:
    found = columns.survey(table, request.classes)
    label = None
    if request.label and request.wants_labels:
        label = columns.named(table, found, request.label, "--label")
    if request.inputs and table.path.suffix.casefold() != ".txt":
        inputs = [columns.named(table, found, name, "--input") for name in request.inputs]
    elif len(found) == 1 and found[0].filled and not vocabulary.names_label(found[0].name):
        inputs = found
    else:
        rest = [c for c in found if not request.label or fold(c.name) != fold(request.label)]
        inputs = [columns.choose_input(table, rest, prefers_files)]
    if label and label in inputs:
        raise BackbenchError(f"{table.path}: {label.name!r} is both the input and the labels")
    if request.wants_labels and not label:
        label = label_column.choose_label(table, [c for c in found if c not in inputs], request)
    return inputs, label


def _medium_of(table: Table, inputs: Sequence[Column]) -> Medium:
    files = [
        column
        for column in inputs
        if column.holds_files
        or (vocabulary.names_file(column.name) and not column.holds_sentences and column.filled)
    ]
    if not files:
        return "text"
    if len(inputs) > 1:
        raise BackbenchError(
            f"{table.path}: the column {short(files[0].name)!r} names files, and only texts make "
            "pairs; name one column with --input"
        )
    place, (cell,) = next(table.rows([files[0].index]))
    name = _value(place, files[0], cell)
    return media.medium_of(name, f"{place}: {short(name)!r}")


def _value(place: str, column: Column, cell: str | None, alternative: str = "") -> str:
    if cell is None:
        problem = "holds a list, an object or bytes; expected one text, path or number"
    elif not cell or cell.isspace():
        problem = f"is empty; fill it in or remove the row{alternative}"
    elif len(cell) > MAX_ROW_CHARACTERS:
        problem = f"is too long; a text has at most {MAX_ROW_CHARACTERS:,} characters"
    elif not cell.isascii() and _HALF_CHARACTER.search(cell):
        problem = "holds half of a character (a lone surrogate); remove it"
    else:
        return cell
    raise BackbenchError(f"{place}: the column {short(column.name)!r} {problem}")


def _path(table: Table, name: str) -> Path:
    return table.path.parent / name.strip().replace("\\", "/")


def _file(table: Table, place: str, name: str, medium: Medium) -> Path:
    found = f"{place}: {short(name, 80)!r}"
    if "://" in name:
        raise BackbenchError(f"{found} is an address; download the file, and give its path")
    if (own := media.medium_of(name, found)) != medium:
        raise BackbenchError(f"{found} is among {medium}s; keep the {own}s in another table")
    if not os.path.isfile(path := _path(table, name)):  # noqa: PTH113 - it never raises
        raise BackbenchError(
            f"{place}: no such file as {printable(str(path)[:500])}; "
            "a path starts from the table's folder"
        )
    return path


def _class_reader(table: Table, column: Column, request: Request) -> Callable[[str, str], int]:
    classes = request.classes
    advice = (
        f"\nThe labels are read from the column {short(column.name)!r}; "
        '--label names another, and --label "" none.'
    )
    # A data set may number its classes in another order than the model does.
    own_names = table.class_names.get(column.index, ())
    if not all(map(classes.is_name, own_names)):
        own_names = ()

    def spelled(label: str) -> str:
        number = whole_number(label) if own_names else None
        return own_names[number] if number is not None and 0 <= number < len(own_names) else label

    labels = ((place, spelled(cell or "")) for place, (cell,) in table.rows([column.index]))
    index = classes.reader(labels, advice)
    return lambda place, label: index(place, spelled(label))
