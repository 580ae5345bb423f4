"""Cases under load, and the best setting among them."""

from collections.abc import Sequence

from backbench.report import wording
from backbench.report.constraints import Constraints
from backbench.report.wording import Column, number
from backbench.store.records import Row


def tail_ms(row: Row) -> float:
    """The p99 or, where the samples are too few to carry one, the slowest call."""
    return row.p99_ms or row.max_ms or 0


def setting(row: Row) -> str:
    return f"{row.target} {row.precision} [{row.variant}]"


def budget_ms(rows: Sequence[Row], constraints: Constraints) -> float | None:
    return constraints.max_latency_ms or rows[-1].latency_budget_ms


def ranked(rows: Sequence[Row], constraints: Constraints) -> list[Row]:
    """Those that may be recommended, the best first."""
    budget = budget_ms(rows, constraints)
    fit = [
        row
        for row in rows
        if row.is_trusted
        and not (row.is_software or constraints.memory_breach(row))
        and (not budget or tail_ms(row) <= budget)
    ]
    return sorted(fit, key=lambda row: -(row.throughput_per_s or 0))


def advice(rows: Sequence[Row], constraints: Constraints) -> str:
    budget, fit = budget_ms(rows, constraints), ranked(rows, constraints)
    within = f" within a p99 of {budget:,g} ms" if budget else ""
    if not fit:
        least = number(min(map(tail_ms, rows)))
        return (
            f"No setting passes the gate and the limits{within}; the shortest tail is {least} ms."
        )
    best, *others = fit
    which = "the p99 is" if best.p99_ms else f"the slowest of {best.samples} calls took"
    text = (
        f"The most items per second{within} are {rate(best)}, from {setting(best)} at "
        f"{best.shape}; {which} {number(tail_ms(best))} ms."
    )
    if others and not (best.throughput_lo_per_s and others[0].throughput_hi_per_s):
        return f"{text} There were too few processes to tell it from the next."
    close = [o for o in others if (o.throughput_hi_per_s or 0) >= (best.throughput_lo_per_s or 0)]
    return text + f" The intervals of {wording.count(len(close), 'other')} overlap it." * bool(
        close
    )


def rate(row: Row) -> str:
    ends = row.throughput_lo_per_s, row.throughput_hi_per_s
    spread = "no interval" if None in ends else "–".join(map(number, ends))
    return f"{number(row.throughput_per_s)} ({spread})"


def tail(row: Row) -> str:
    return number(tail_ms(row)) + f" (slowest of {row.samples})" * (row.p99_ms is None)


COLUMNS: tuple[Column[Row], ...] = (
    Column("Shape", lambda row: row.shape, numeric=False),
    Column("Setting", setting, numeric=False),
    Column("Items per s", rate),
    Column("Median", wording.latency),
    Column("p99 ms", tail),
    Column("Gate", wording.gate, numeric=False),
    Column("Peak MiB", wording.peak_memory),
)
