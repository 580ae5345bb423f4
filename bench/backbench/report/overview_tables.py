"""A report's tables that span all its models and machines."""

from collections import defaultdict
from collections.abc import Sequence
from operator import itemgetter

from backbench.analysis.rankings import ModelResults
from backbench.records.row import Row
from backbench.report import task_columns
from backbench.report.tables import latency_text, peak_memory_text, row_style
from backbench.wording import UNKNOWN, Column, Table, cosine, number


def side_by_side(models: Sequence[ModelResults]) -> Table | None:
    """Show what to use on each machine, if there are several."""
    cells: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for results in models:
        for ranking in results.rankings:
            best = ranking.best
            text = f"{latency_text(best.row)}, {best.label}" if best else "none passes"
            cells[results.name, ranking.shape][results.machine] = text

    machines = dict.fromkeys(results.machine for results in models if results.rankings)
    rows = [[*key, *(use.get(name, UNKNOWN) for name in machines)] for key, use in cells.items()]
    titles = enumerate(["Scenario", "Shape", *machines])
    columns = [Column[list[str]](title, itemgetter(at), numeric=False) for at, title in titles]
    table = Table("Machines side by side", columns, rows, is_open=True)
    return table if len(machines) > 1 else None


def every_case(models: Sequence[ModelResults]) -> Table:
    """Put all cases in one flat table, to sort and filter."""
    machines = {row.machine_id: results.machine for results in models for row in results.rows}
    rows = [row for results in models for row in results.rows]
    columns: list[Column[Row]] = [
        Column("Scenario", lambda row: row.scenario, numeric=False),
        Column("Shape", lambda row: row.shape, numeric=False),
        Column("Target", _target, numeric=False),
        Column("Precision", lambda row: row.precision_label, numeric=False),
        Column("Variant", lambda row: row.variant_label, numeric=False),
        Column("Status", lambda row: row.status, numeric=False),
        Column("Latency", lambda row: UNKNOWN if row.latency_ms is None else latency_text(row)),
        *task_columns.of_any_model(rows),
        Column("Cosine", lambda row: cosine(row.cosine)),
        Column("File MiB", lambda row: number(row.file_mib)),
        Column("Peak MiB", peak_memory_text),
    ]
    if len(set(machines.values())) > 1:
        columns.insert(1, Column("Machine", lambda row: machines[row.machine_id], numeric=False))
    return Table("Every case", columns, rows, row_style, is_open=True)


def _target(row: Row) -> str:
    return f"{row.target} ({row.device_kind})" if row.is_software else row.target
