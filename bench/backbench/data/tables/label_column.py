"""Chooses a table's column of labels, and never goes on without labels in silence."""

import logging

from backbench.data.labels import Classes, fold, whole_number
from backbench.data.tables import vocabulary
from backbench.data.tables.columns import (
    MAX_CATEGORIES,
    Column,
    Request,
    as_argument,
    quoted_names,
    refuse_equal_names,
)
from backbench.data.tables.table import Table
from backbench.errors import BackbenchError

_log = logging.getLogger(__name__)


def choose_label(table: Table, columns: list[Column], request: Request) -> Column | None:
    """Choose the only column of labels among those that are not inputs."""
    by_name = _with_values(table, [c for c in columns if vocabulary.names_label(c.name)])
    plain = [column for column in by_name if vocabulary.names_plain_label(column.name)]
    if not request.is_classification:
        fitting = plain or by_name
    else:
        accepted = [c for c in by_name if c.is_mostly(c.labels)]
        others = _labels_by_values(table, [c for c in columns if c not in by_name], request.classes)
        unlikely = [c for c in by_name if c.holds_categories or not c.holds_sentences]
        if accepted:
            # A column such as `label_text` may spell the classes in words that the model lacks.
            fitting = accepted + [c for c in plain if c not in accepted and not _is_gloss(c)]
            if not plain:
                fitting += [c for c in others if c.holds_class_names]
        else:
            fitting = (plain or unlikely) + others
    if not fitting:
        _warn_of_unused(table, columns)
        return None
    if len(fitting) > 1 and (place := _first_difference(table, fitting, request.classes)):
        refuse_equal_names(table, fitting)
        raise BackbenchError(
            f"{table.path}: the labels could be any of the columns {quoted_names(fitting)}, which "
            f"differ ({place}); name one, as in --label {as_argument(fitting[0])}, "
            'or none, with --label ""'
        )
    chosen = fitting[0]
    if not (chosen in by_name or chosen.holds_class_names or chosen.name.isdecimal()):
        _log.warning(
            '%s: the column %s is taken for the labels; if it is not, pass --label ""',
            table.path,
            quoted_names([chosen]),
        )
    return chosen


def _is_gloss(column: Column) -> bool:
    return fold(column.name).endswith(("name", "text", "str"))


def _with_values(table: Table, columns: list[Column]) -> list[Column]:
    """Leave out the columns that are empty to the table's end."""
    empty = {column.index for column in columns if not column.filled + column.nested}
    if wanted := sorted(empty):
        for _, cells in table.rows(wanted):
            pairs = zip(wanted, cells, strict=True)
            empty -= {index for index, cell in pairs if cell is None or cell.strip()}
    return [column for column in columns if column.index not in empty]


def _labels_by_values(table: Table, columns: list[Column], classes: Classes) -> list[Column]:
    """List the columns whose values alone suggest labels. Ids and counts are numbers too."""
    fitting, numbers = [], []
    for column in columns:
        if vocabulary.names_prediction(column.name):
            continue
        is_beside_input = column.name.isdecimal() and len(table.columns) == 2
        repeats = 0 < len(column.distinct) < min(column.filled, MAX_CATEGORIES)
        if column.holds_class_names or (is_beside_input and repeats):
            fitting.append(column)
        elif column.is_mostly(column.labels) and not _counts_up(column):
            if is_beside_input:
                fitting.append(column)
            elif not vocabulary.names_id(column.name):
                numbers.append(column)
    return fitting + _spanning_the_classes(table, numbers, classes) if numbers else fitting


def _spanning_the_classes(table: Table, columns: list[Column], classes: Classes) -> list[Column]:
    """Keep the columns that hold at least half of the classes. The rows may be sorted by them."""
    least = max(2, len(classes.names) / 2)
    most = 2 * len(classes.names) or MAX_CATEGORIES
    values: list[set[str]] = [set() for _ in columns]
    for _, cells in table.rows([column.index for column in columns]):
        for seen, cell in zip(values, cells, strict=True):
            if cell and cell not in seen and len(seen) <= most and classes.accepts(cell):
                seen.add(cell)
    return [c for c, seen in zip(columns, values, strict=True) if least <= len(seen) <= most]


def _counts_up(column: Column) -> bool:
    numbers = [number for number in map(whole_number, column.distinct) if number is not None]
    has_no_repeat = len(column.distinct) in (column.filled, 4 * MAX_CATEGORIES + 1)
    return has_no_repeat and len(numbers) > 2 and max(numbers) - min(numbers) == len(numbers) - 1


def _first_difference(table: Table, columns: list[Column], classes: Classes) -> str | None:
    def meaning(cell: str | None) -> int | str | None:
        try:
            return classes.index(cell or "")
        except ValueError:
            return cell

    for place, cells in table.rows([column.index for column in columns]):
        if len(set(map(meaning, cells))) > 1:
            return place
    return None


def _warn_of_unused(table: Table, columns: list[Column]) -> None:
    unused = [
        column
        for column in columns
        if vocabulary.names_label(column.name)
        or column.nested
        or (column.filled and not (vocabulary.names_id(column.name) or column.holds_sentences))
    ]
    if unused:
        _log.warning(
            "%s: found no labels of this model in %s; --label names their column",
            table.path,
            quoted_names(unused),
        )
