"""Ranks the cases with arrivals, each only against those at the same rate and inputs."""

from dataclasses import dataclass
from math import inf, prod

from backbench.analysis.constraints import Constraints
from backbench.grouping import group_by
from backbench.records.row import Row
from backbench.records.schema import CaseRecord
from backbench_runners.arrivals import HighestRate


@dataclass(frozen=True)
class ArrivalRanking:
    """The cases of one shape that were offered one rate, or that searched for their highest."""

    shape: str
    rate_per_s: float | None
    """The offered rate. It is None for the cases of `"max"`, which each have their own."""
    cases: list[CaseRecord]
    constraints: Constraints

    @property
    def rows(self) -> list[Row]:
        return [case.row for case in self.cases]

    @property
    def budget_ms(self) -> float | None:
        """The p99 to keep within. A highest rate holds only for the budget of its own search."""
        own = self.rows[-1].latency_budget_ms
        return own if self.rate_per_s is None else self.constraints.max_latency_ms or own

    @property
    def candidates(self) -> list[Row]:
        """The cases that may be recommended: the highest rate first, or the lowest tail.

        At a fixed rate the tail is the p99, or the slowest request where there is no p99.
        """
        trusted = [row for row in self.rows if row.is_trusted and not row.is_software]
        allowed = [row for row in trusted if not self.constraints.memory_breach(row)]
        if self.rate_per_s is None:
            limit_ms = self.constraints.max_latency_ms or inf
            found = [
                row
                for row in allowed
                if row.max_rate_per_s and (row.latency_budget_ms or 0) <= limit_ms
            ]
            return sorted(found, key=lambda row: -(row.max_rate_per_s or 0))
        steady = [row for row in allowed if row.latency_ms is not None]
        in_time = [row for row in steady if row.tail_ms <= (self.budget_ms or inf)]
        return sorted(in_time, key=lambda row: row.tail_ms)

    @property
    def best(self) -> Row | None:
        return next(iter(self.candidates), None)


def rank_arrivals(cases: list[CaseRecord], constraints: Constraints) -> list[ArrivalRanking]:
    """Group the cases, by the size of their inputs and then by rate. `"max"` comes last."""

    def rate(case: CaseRecord) -> float | None:
        return None if case.workload == HighestRate.name else case.row.rate_per_s

    def key(case: CaseRecord) -> tuple[str, float | None, str, float | None]:
        searched_ms = None if rate(case) else case.row.latency_budget_ms
        return case.row.shape, rate(case), case.timed_hash, searched_ms

    ordered = sorted(cases, key=lambda c: (sum(map(prod, c.input_shapes.values())), rate(c) or inf))
    return [
        ArrivalRanking(shape, offered, members, constraints)
        for (shape, offered, *_), members in group_by(ordered, key).items()
    ]
