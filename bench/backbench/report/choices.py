"""What a picture of speed against quality shows: the cases of one ranking, and its answer."""

from dataclasses import dataclass, field, replace

from backbench.analysis import rankings, settling
from backbench.analysis.rankings import ModelResults, Ranking, ThroughputRanking
from backbench.grouping import group_by
from backbench.records.metrics import MAX_RATE, THROUGHPUT, Metric
from backbench.records.row import Row
from backbench.report import arrivals, task_figures
from backbench.report.answers import answer
from backbench.report.tables import figure_text, setting_text
from backbench.wording import count, is_too_wide, listing, number

_NONE_FITS = "No case passes the gate and keeps to the limits."
_OUTSIDE = "outside the limits"


@dataclass(frozen=True, kw_only=True)
class Point:
    row: Row
    name: str
    speed: float
    interval: tuple[float, float] | None
    is_winner: bool
    remark: str = ""
    """Why it is not the one to use, or may be as good, where its place doesn't show that."""

    def figures(self, unit: str) -> str:
        """Write its speed, its task's score, and what its place in the picture leaves unsaid."""
        row = self.row
        parts = [f"{'≥ ' if row.is_estimated else ''}{number(self.speed)} {unit}"]
        if row.task_score is not None:
            parts.append(f"{task_figures.unit_of(row).name} {task_figures.score(row)}")
        doubts = [
            self.remark,
            "verdict unsure" if settling.is_in_doubt(row) else "",
            "unconfirmed" if row.doubt else "",
        ]
        if row.status == "ok" and not row.is_judged:
            is_partly = row.cosine is not None and not row.lacks_task_score
            doubts.append("judged in part" if is_partly else "not judged")
        return "\n".join(filter(None, (", ".join(parts), ", ".join(filter(None, doubts)))))


@dataclass(frozen=True, kw_only=True)
class Choice:
    subject: str
    use: str | None
    lines: list[str]
    """What the winner costs, or why there is none."""
    machine: str
    points: list[Point]
    speed_title: str
    unit: str = "ms"
    is_more_better: bool = False
    limit: float | None = None
    """The longest time that the user allows."""
    left_out: list[str] = field(default_factory=list)
    """The cases that have no speed to draw."""

    @property
    def title(self) -> str:
        return f"{self.subject}: {f'use {self.use}' if self.use else 'no case to recommend'}"


def of_model(results: ModelResults) -> tuple[list[Choice], list[Choice]]:
    """Give the choices that lead the report, one for each workload, and those at other shapes.

    The largest shape that was measured leads. The others are the smallest and the middle one.
    """
    leading, others = [], []
    for alike in group_by(results.rankings, lambda ranking: ranking.workload).values():
        lead = max(reversed(alike), key=_was_measured)
        rest = [ranking for ranking in alike if ranking is not lead]
        choice = _by_latency(results, lead)
        leading.append(replace(choice, lines=choice.lines + _at_other_shapes(choice.use, rest)))
        shown = sorted({0, len(rest) // 2}) if rest else []
        others += [_by_latency(results, rest[at]) for at in shown]
    for some in group_by(results.by_throughput, lambda ranking: ranking.workload).values():
        leading.append(_by_throughput(results, some[-1], is_alone=len(some) == 1))
    for shape, cases in list(arrivals.by_shape(results.by_arrivals).items())[-1:]:
        leading += _by_arrivals(results, shape, cases)
    return leading, others


def _was_measured(ranking: Ranking) -> bool:
    return any(not (case.row.is_estimated or case.row.is_software) for case in ranking.cases)


def _at_other_shapes(use: str | None, others: list[Ranking]) -> list[str]:
    by_winner = group_by(others, lambda ranking: ranking.best.label if ranking.best else None)
    if len(by_winner) > 2:
        return ["The answer differs at other shapes; the table has them all."]
    sentences = []
    for label, some in by_winner.items():
        verdict = "the answer is the same" if label == use else f"use {label}"
        shapes = listing((ranking.shape for ranking in some), 2)
        sentences.append(f"At {shapes}, {verdict if label else 'there is no case to recommend'}.")
    return [" ".join(sentences)] if sentences else []


def _by_latency(results: ModelResults, ranking: Ranking) -> Choice:
    said, best, candidates = answer(results.title, ranking), ranking.best, ranking.candidates
    points = []
    for case in ranking.cases:
        row, remark = case.row, ""
        if row.is_trusted and ranking.constraints.breach(row):
            remark = _OUTSIDE
        elif best and case is not best and not row.is_estimated and case in candidates:
            remark = "too close to tell" if rankings.indistinct(best, case) else ""
        has_interval = row.has_interval and not row.is_estimated
        point = Point(
            row=row,
            name=case.label,
            speed=case.latency_ms,
            interval=_interval(row.latency_lo_ms, row.latency_hi_ms) if has_interval else None,
            is_winner=case is best,
            remark=remark,
        )
        points.append(point)
    tokens = ranking.cases[0].row.new_tokens
    return Choice(
        subject=f"{results.title}, {ranking.shape}",
        use=said.use,
        lines=[said.costs] if said.use else said.notes[:1],
        machine=results.machine,
        points=points,
        speed_title=f"time for {count(tokens, 'token')}, ms" if tokens else "latency, ms",
        limit=ranking.constraints.max_latency_ms,
    )


def _by_throughput(results: ModelResults, ranking: ThroughputRanking, is_alone: bool) -> Choice:
    best, candidates = ranking.best, ranking.candidates
    settings = [f"{row.shape},{row.variant_label}".split(",") for row in ranking.rows]
    shared = set(settings[0]).intersection(*settings) | {""}
    points = []
    for row, own in zip(ranking.rows, settings, strict=True):
        apart = ",".join(part for part in own if part not in shared)
        name = f"{row.target} {row.precision_label}" + (f" [{apart}]" if apart else "")
        points.append(_by_rate(THROUGHPUT, row, name, candidates))
    lines = [_NONE_FITS]
    if best:
        within = f", within a p99 of {ranking.budget_ms:,g} ms" if ranking.budget_ms else ""
        lines = [f"{figure_text(THROUGHPUT, best)} items per second at {best.shape}{within}"]
    shapes = "" if is_alone else f" at {listing((row.shape for row in ranking.rows), 2)}"
    return Choice(
        subject=f"{results.title}, {ranking.workload}{shapes}",
        use=setting_text(best) if best else None,
        lines=lines,
        machine=results.machine,
        points=points,
        speed_title="items per second",
        unit="per s",
        is_more_better=True,
    )


def _by_arrivals(
    results: ModelResults, shape: str, every: list[arrivals.ArrivalCase]
) -> list[Choice]:
    """Show the search for the highest rate or, without one, the highest rate that has an answer."""
    groups = list(group_by(every, lambda case: id(case.ranking)).values())
    cases = next((some for some in reversed(groups) if some[0].ranking.best), groups[0])
    ranking, is_search = cases[0].ranking, cases[0].is_search
    candidates, points, left_out = ranking.candidates, [], []
    for case in cases:
        row = case.row
        if not (row.max_rate_per_s if is_search else row.latency_ms):
            left_out.append(case.label)
        elif is_search:
            points.append(_by_rate(MAX_RATE, row, case.label, candidates))
        else:
            point = _by_rate(MAX_RATE, row, case.label, candidates)
            points.append(replace(point, speed=row.tail_ms, interval=None))
    tail = "p99" if all(point.row.p99_ms for point in points) else "p99 or the slowest request"
    load = "highest rate" if is_search else f"{ranking.rate_per_s:,g} requests per second"
    use = next((case.label for case in cases if case.is_best), None)
    within = f"The budget is a p99 of {ranking.budget_ms:,g} ms." if ranking.budget_ms else ""
    choice = Choice(
        subject=f"{results.title}, {shape}, {load}",
        use=use,
        lines=list(filter(None, ("" if use else _NONE_FITS, within))),
        machine=results.machine,
        points=points,
        speed_title="highest rate, requests per second" if is_search else f"{tail}, ms",
        unit="per s" if is_search else "ms",
        is_more_better=is_search,
        limit=None if is_search else ranking.budget_ms,
        left_out=left_out,
    )
    return [choice] if points else []


def _by_rate(metric: Metric, row: Row, name: str, candidates: list[Row]) -> Point:
    assert metric.interval
    is_candidate = any(row is one for one in candidates)
    return Point(
        row=row,
        name=name,
        speed=metric.value(row) or 0,
        interval=_interval(*(getattr(row, end) for end in metric.interval)),
        is_winner=is_candidate and row is candidates[0],
        remark=_OUTSIDE if row.is_trusted and not (is_candidate or row.is_software) else "",
    )


def _interval(lo: float | None, hi: float | None) -> tuple[float, float] | None:
    return None if lo is None or hi is None or is_too_wide(lo, hi) else (lo, hi)
