"""Chooses a table's column of labels, and never goes on without labels in silence."""

import logging

from backbench.data.labels import Classes, fold, whole_number
from backbench.data.tables import vocabulary
from backbench.data.tables.columns import MAX_CATEGORIES, Column, Request, as_argument, quoted_names
from backbench.data.tables.table import Table
from backbench.errors import BackbenchError

_log = logging.getLogger(__name__)


def choose_label(table: Table, columns: list[Column], request: Request) -> Column | None:
    """Choose the only column of labels among those that are not inputs."""
    by_name = [c for c in columns if vocabulary.names_label(c.name) and _has_values(table, c)]
    plain = [column for column in by_name if vocabulary.names_plain_label(column.name)]
    if not request.is_classification:
        fitting = plain or by_name
    else:
        accepted = [c for c in by_name if c.is_mostly(c.labels)]
        others = [c for c in columns if c not in by_name and _holds_labels(table, c, request)]
        unlikely = [c for c in by_name if c.holds_categories or not c.holds_sentences]
        if accepted:
            # Beside numbers, a column that spells the same classes out is only a check on them.
            fitting = accepted + [c for c in plain if c not in accepted and not _is_gloss(c)]
            if not plain:
                fitting += [c for c in others if c.holds_class_names]
        else:
            fitting = (plain or unlikely) + others
    if not fitting:
        _warn_of_unused(table, columns)
        return None
    if len(fitting) > 1 and (place := _first_difference(table, fitting, request.classes)):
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


def _has_values(table: Table, column: Column) -> bool:
    if column.filled or column.nested:
        return True
    return any(cell is None or cell.strip() for _, (cell,) in table.rows([column.index]))


def _holds_labels(table: Table, column: Column, request: Request) -> bool:
    """Say whether the values alone make a column the labels. Ids and counts are numbers too."""
    if vocabulary.names_prediction(column.name):
        return False
    if column.holds_class_names:
        return True
    if vocabulary.names_id(column.name) or not column.is_mostly(column.labels):
        return False
    if _counts_up(column):
        return False
    if column.name.isdecimal() and len(table.columns) == 2:
        return True
    classes = len(request.classes.names)
    least, most = max(2, classes / 2), classes + 1 if classes else MAX_CATEGORIES
    values = set()
    for _, (cell,) in table.rows([column.index]):  # the rows may be sorted by their labels
        if cell and request.classes.accepts(cell):
            values.add(cell.strip())
        if len(values) > most or (classes and len(values) >= least):
            break
    return least <= len(values) <= most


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
        or (column.filled and not (vocabulary.names_id(column.name) or column.holds_sentences))
    ]
    if unused:
        _log.warning(
            "%s: found no labels of this model in %s; --label names their column",
            table.path,
            quoted_names(unused),
        )
