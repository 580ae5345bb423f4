"""What a report says of the cases with arriving requests: the answers, and the table."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from backbench.analysis import timed_regions
from backbench.analysis.arrival_rankings import ArrivalRanking
from backbench.analysis.case_labels import target_label
from backbench.analysis.rankings import LabelledCase
from backbench.grouping import group_by
from backbench.records.row import Row
from backbench.records.schema import CaseRecord
from backbench.report.answers import cautions, of_overlap
from backbench.report.tables import gate_text, row_style
from backbench.wording import TOO_FEW, UNKNOWN, Column, Table, count, is_too_wide, listing, number

KEY = (
    "With arrivals, latency counts from when a request was due, and Late is the share of requests "
    "over the budget. A p90 needs 29 requests, and a p99 299. An overloaded case has no latency, "
    "because its queue keeps growing."
)


@dataclass(frozen=True)
class ArrivalCase(LabelledCase):
    """A case with arrivals, named so that the name is the same at each of its rates."""

    record: CaseRecord
    ranking: ArrivalRanking
    target: str
    """Its target, with the variant and the threads where they tell cases apart."""

    @property
    def is_search(self) -> bool:
        return self.ranking.rate_per_s is None

    @property
    def is_overloaded(self) -> bool:
        return not self.is_search and self.row.latency_ms is None

    @property
    def is_best(self) -> bool:
        return self.row is self.ranking.best


def cases_of(rankings: Sequence[ArrivalRanking]) -> list[ArrivalCase]:
    found = [(record, ranking) for ranking in rankings for record in ranking.cases]
    repeats = Counter((record.row.case_id, record.timed_hash) for record, _ in found)
    show_threads = max(repeats.values(), default=0) > 1

    def target(row: Row) -> str:
        settings = (part for part in row.variant_label.split(",") if not part.startswith("rate="))
        return target_label(row, ",".join(settings), show_threads)

    return [ArrivalCase(record, ranking, target(record.row)) for record, ranking in found]


def by_shape(rankings: Sequence[ArrivalRanking]) -> dict[str, list[ArrivalCase]]:
    """Group the cases by their shape, and by their inputs where one shape has several."""
    groups = group_by(cases_of(rankings), lambda case: (case.row.shape, case.record.timed_hash))
    repeats = Counter(shape for shape, _ in groups)
    return {
        shape + (f" (inputs {inputs[:8]})" if repeats[shape] > 1 else ""): cases
        for (shape, inputs), cases in groups.items()
    }


def answers(rankings: Sequence[ArrivalRanking]) -> list[str]:
    """Say what to use at each shape and rate, in sentences that start with the shape."""
    found = []
    for shape, cases in by_shape(rankings).items():
        for rivals in group_by(cases, lambda case: id(case.ranking)).values():
            text = _of_highest_rate(rivals) if rivals[0].is_search else _of_rate(rivals)
            if any(case.row.resets_state for case in rivals):
                text += " Requests also wait while the model's state is reset."
            rows = [case.row for case in rivals]
            best = rivals[0].ranking.best
            notes = cautions(best, rows) if best else timed_regions.notes(rows)
            found.append(" ".join([f"{shape}: {text}", *notes]))
    return found


def _of_rate(cases: list[ArrivalCase]) -> str:
    ranking = cases[0].ranking
    lead, budget_ms = f"At {ranking.rate_per_s:,g} requests per second", ranking.budget_ms
    overloaded = [case.label for case in cases if case.is_overloaded]
    if len(overloaded) == len(cases):
        return f"{lead}, every case is overloaded: requests arrive faster than it serves them."
    note = f" Overloaded: {listing(overloaded)}." if overloaded else ""
    if best := next((case for case in cases if case.is_best), None):
        within = f", within the budget of {budget_ms:,g} ms" if budget_ms else ""
        text = f"{lead}, use {best.label}: {_tail(best.row)}{within}."
        if budget_ms and (others := len(ranking.candidates) - 1):
            text += f" The budget also holds for {count(others, 'other case')}."
        return text + note
    steady = [case for case in cases if not case.is_overloaded]
    closest = min(steady, key=lambda case: case.row.tail_ms)
    demand = f" with a p99 within {budget_ms:,g} ms" if budget_ms else ""
    text = f"{lead}, no case passes the gate and the limits{demand}."
    return f"{text} {closest.label} is quickest: {_tail(closest.row)}{_but(closest)}.{note}"


def _of_highest_rate(cases: list[ArrivalCase]) -> str:
    ranking = cases[0].ranking
    within = f"a p99 within {ranking.budget_ms:,g} ms"
    found = [case for case in cases if case.row.max_rate_per_s]
    if not found:
        return f"No rate was found with {within}. {' '.join(_remarks(cases))}".rstrip()
    if best := next((case for case in found if case.is_best), None):
        rate = _highest_rate(best.row, " requests per second")
        others_hi = [row.max_rate_hi_per_s for row in ranking.candidates[1:]]
        overlap = of_overlap(best.row.max_rate_lo_per_s, others_hi)
        text = f"The highest rate with {within} is {rate}, on {best.label}.{overlap}"
        if (best.row.p99_ms or 0) > (ranking.budget_ms or 0):
            text += f" Measured again at that rate, its p99 was {number(best.row.p99_ms)} ms."
        lacking = [case.label for case in cases if not case.row.max_rate_per_s]
        return f"{text} No rate was found for {listing(lacking)}." if lacking else text
    limit_ms = ranking.constraints.max_latency_ms
    if limit_ms and limit_ms < (ranking.budget_ms or 0):
        return f"The search was for {within}, so it gives no highest rate for {limit_ms:,g} ms."
    top = max(found, key=lambda case: case.row.max_rate_per_s or 0)
    reach = f"{top.label} reaches {number(top.row.max_rate_per_s)} requests per second{_but(top)}"
    return f"No case that passes the gate and the limits has {within}. {reach}."


def caveats(cases: list[ArrivalCase]) -> list[str]:
    """List the remarks that the table can't show, such as a queue that had not settled."""
    return _remarks([case for case in cases if not case.is_overloaded])


def _remarks(cases: list[ArrivalCase]) -> list[str]:
    def name(case: ArrivalCase) -> str:
        rate = "its highest rate" if case.is_search else f"{_rate(case)} per second"
        return f"{case.label} at {rate}" if case.row.rate_per_s else case.label

    by_reason = group_by((case for case in cases if case.row.reason), lambda c: c.row.reason)
    return [f"{listing(map(name, alike))}: {reason}." for reason, alike in by_reason.items()]


def _tail(row: Row) -> str:
    if row.p99_ms is None:
        requests = f"{count(row.samples or 0, 'request')} (too few for a p99)"
        return f"the slowest of {requests} took {number(row.max_ms)} ms"
    return f"its p99 is {number(row.p99_ms)} ms"


def _but(case: ArrivalCase) -> str:
    """Say what, other than its times, keeps a case from being recommended."""
    if case.row.is_software:
        return f", but it ran on {case.row.software_noun}"
    if case.row.status != "ok":
        return ", but it misses the gate"
    if not case.row.is_trusted:
        return ", but its accuracy is not known"
    breach = case.ranking.constraints.memory_breach(case.row)
    return f", but its {breach}" if breach else ""


def _highest_rate(row: Row, unit: str = "") -> str:
    lo, hi = row.max_rate_lo_per_s, row.max_rate_hi_per_s
    spread = TOO_FEW if lo is None or is_too_wide(lo, hi) else f"{number(lo)}–{number(hi)}"
    return f"{number(row.max_rate_per_s)}{unit} ({spread})"


def _rate(case: ArrivalCase) -> str:
    if not case.is_search:
        return f"{case.ranking.rate_per_s:,g}"
    return f"max {_highest_rate(case.row)}" if case.row.max_rate_per_s else "max: none"


def _median(case: ArrivalCase, with_interval: bool = True) -> str:
    if case.row.latency_ms is None:
        return "overloaded" if case.is_overloaded else UNKNOWN
    spread = f" ({case.row.spread})" if with_interval else ""
    return number(case.row.latency_ms) + spread


def _percent(value: float | None) -> str:
    """Write a share with three digits, so that a few late requests never read as none."""
    return UNKNOWN if value is None else f"{number(100 * value)}%"


def _late(case: ArrivalCase) -> str:
    """Write the late share, naming its budget if the report was asked for another."""
    row = case.row
    if row.late_share is None or row.latency_budget_ms == case.ranking.budget_ms:
        return _percent(row.late_share)
    return f"{_percent(row.late_share)} (over {row.latency_budget_ms:,g} ms)"


def _brief_rate(case: ArrivalCase) -> str:
    return f"max {number(rate)}" if (rate := case.row.max_rate_per_s) else _rate(case)


_CASE = Column[ArrivalCase]("Case", lambda case: case.label, numeric=False)
_TAILS: tuple[Column[ArrivalCase], ...] = (
    Column("p90 ms", lambda case: number(case.row.p90_ms)),
    Column("p99 ms", lambda case: number(case.row.p99_ms)),
    Column("Late", _late),
)
_GATE = Column[ArrivalCase]("Gate", lambda case: gate_text(case.row), numeric=False)
BRIEF: tuple[Column[ArrivalCase], ...] = (
    Column("Rate/s", _brief_rate),
    _CASE,
    Column("Median ms", partial(_median, with_interval=False)),
    *_TAILS,
    _GATE,
)
"""The columns that fit a terminal."""
_FULL: tuple[Column[ArrivalCase], ...] = (
    Column("Rate/s", _rate),
    _CASE,
    Column("Median ms", _median),
    *_TAILS,
    Column("Mean wait ms", lambda case: number(case.row.wait_ms)),
    Column("Utilization", lambda case: _percent(case.row.utilization)),
    _GATE,
)


def tables(rankings: Sequence[ArrivalRanking]) -> list[Table]:
    def style(case: ArrivalCase) -> str:
        return "best" if case.is_best else row_style(case.row)

    return [
        Table(f"Arrivals at {shape}", _FULL, cases, style, is_open=True)
        for shape, cases in by_shape(rankings).items()
    ]
