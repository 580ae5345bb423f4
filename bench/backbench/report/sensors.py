"""What a report says of energy, and of the state of the GPUs."""

from collections.abc import Callable, Sequence

from backbench.grouping import group_by
from backbench.records.metrics import ENERGY
from backbench.records.row import Row
from backbench.wording import UNKNOWN, Column, Table, listing, number, share, whole


def _energy(row: Row) -> str:
    if row.energy_above_idle_mj is None:
        return "within the noise"
    ends = f"{number(row.energy_above_idle_lo_mj)}–{number(row.energy_above_idle_hi_mj)}"
    return f"{number(row.energy_above_idle_mj)} ({ends}){ENERGY.caveat(row)}"


_CASE = Column[Row]("Case", lambda row: row.case_id, numeric=False)
_ENERGY: tuple[Column[Row], ...] = (
    Column(ENERGY.title, _energy),
    Column("Idle W", lambda row: number(row.idle_power_w) + ENERGY.caveat(row)),
    Column("Source", lambda row: row.energy_source or UNKNOWN, numeric=False),
)
_GPU: tuple[Column[Row], ...] = (
    Column("Clock MHz", lambda row: whole(row.gpu_clock_mhz)),
    Column("Lowest", lambda row: whole(row.gpu_lowest_clock_mhz)),
    Column("Highest possible", lambda row: whole(row.gpu_max_clock_mhz)),
    Column("Memory MHz", lambda row: whole(row.gpu_memory_clock_mhz)),
    Column("Turns throttled", lambda row: share(row.throttled_share)),
    Column("Other programs", lambda row: whole(row.gpu_tenants)),
)


def tables(rows: Sequence[Row], style: Callable[[Row], str]) -> list[Table]:
    metered = [row for row in rows if row.energy_source]
    watched = [row for row in rows if any(column.cell(row) != UNKNOWN for column in _GPU)]
    return [
        Table("Energy per call", [_CASE, *_ENERGY], metered, style),
        Table("The GPU during the timing", [_CASE, *_GPU], watched, style),
    ]


def missing_energy(rows: Sequence[Row]) -> list[str]:
    """Give each reason why energy could not be read, once for the whole report."""
    unread = [row for row in rows if row.energy_note and not row.energy_source]
    return [
        f"No energy above idle for {listing(row.target for row in alike)}: {note}."
        for note, alike in group_by(unread, lambda row: row.energy_note).items()
    ]
