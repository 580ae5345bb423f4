"""The columns of a task's figures, for the tables whose cases have some."""

from collections.abc import Callable, Sequence

from backbench.analysis.rankings import RankedCase
from backbench.records.row import Row
from backbench.report import task_figures as figures
from backbench.wording import UNKNOWN, Column, decibels

PSNR = Column[RankedCase]("PSNR dB", lambda case: decibels(case.row.psnr_db))
AGREEMENT = Column[RankedCase]("Agreement", lambda case: figures.percent(case.row.agreement))


def of_cases(cases: Sequence[RankedCase]) -> list[Column[RankedCase]]:
    """Give a score and a drop for each metric, since merged runs may have used several."""
    rows = [case.row for case in cases if case.row.task_drop is not None]
    units = {row.task_metric: figures.unit_of(row) for row in rows}
    columns = []
    for metric, unit in units.items():
        columns.append(_column(unit.title if len(units) == 1 else unit.name, metric, figures.score))
        columns.append(_column(unit.drop_title, metric, figures.drop_cell))
    if any(row.psnr_db is not None for row in rows):
        columns.append(PSNR)
    if any(row.agreement is not None and row.task_metric != "agreement" for row in rows):
        columns.append(AGREEMENT)
    return columns


def of_any_model(rows: Sequence[Row]) -> list[Column[Row]]:
    """Give the columns for a table that mixes models, in which each row names its metric."""
    if all(row.task_drop is None for row in rows):
        return []

    def metric(row: Row) -> str:
        return UNKNOWN if row.task_drop is None else figures.unit_of(row).name

    def drop(row: Row) -> str:
        return UNKNOWN if row.task_drop is None else figures.drop_with_unit(row)

    return [
        Column("Metric", metric, numeric=False),
        Column("Score", figures.score),
        Column("Drop", drop),
    ]


def _column(title: str, metric: str | None, cell: Callable[[Row], str]) -> Column[RankedCase]:
    return Column(title, lambda case: cell(case.row) if case.row.task_metric == metric else UNKNOWN)
