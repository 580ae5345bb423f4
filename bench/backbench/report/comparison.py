"""A comparison's words, and its summary for a pull request."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

from backbench.changes.records import Comparison, Outcome, worst
from backbench.errors import listing
from backbench.profiling.records import Difference
from backbench.report import ratio_chart, wording
from backbench.report.rendering import render
from backbench.report.wording import Column
from backbench.stats.verdict import Verdict

MAX_BYTES = 60_000
"""GitHub refuses a comment of over 65,536 characters."""
_MOST_ROWS = 60
_MOST_CHARACTERS = 240
_METHODS = {
    "ab": "Base and head took turns, in fresh pairs of processes.",
    "compare": "The runs were measured apart, and their noise is taken from the history.",
}
_RULE = (
    "A verdict needs the whole interval beyond the threshold, or all of it within. "
    "The intervals hold together, over all cases, with 95% confidence."
)


def _figures(one: Comparison) -> str:
    if one.base is None:
        return "" if one.base_status == one.status else f"{one.base_status} → {one.status}"
    estimated = " (estimated)" * (one.timing == "estimated")
    return f"{wording.number(one.base)} → {wording.number(one.head)} {one.unit}{estimated}"


COLUMNS: tuple[Column[Comparison], ...] = (
    Column("Verdict", lambda one: one.verdict, numeric=False),
    Column("Case", lambda one: clip(one.case_id), numeric=False),
    Column("Metric", lambda one: one.metric, numeric=False),
    Column("Change", lambda one: wording.change(one.ratio, one.ratio_lo, one.ratio_hi)),
    Column("Base → head", _figures),
    Column("Note", lambda one: clip(one.reason or ""), numeric=False),
)


@dataclass(frozen=True, kw_only=True)
class Section:
    sides: str
    tally: str
    warnings: list[str]
    chart: list[ratio_chart.Line]
    rows: list[Comparison]
    """All but the unchanged, worst first."""
    notes: list[str]
    method: str


def clip(text: str) -> str:
    half = _MOST_CHARACTERS // 2
    return text if len(text) <= _MOST_CHARACTERS else f"{text[:half]}…{text[-half:]}"


def headline(outcomes: Sequence[Outcome]) -> str:
    verdicts = [verdict for outcome in outcomes for verdict in _by_case(outcome)]
    cases = wording.count(len(verdicts), "case")
    failed = sum(len(outcome.failed) for outcome in outcomes)
    if "regressed" in verdicts:
        return f"Regressed: {verdicts.count('regressed')} of {cases}"
    if failed:
        return f"Failed: {wording.count(failed, 'case')} in head"
    if not verdicts:
        return "Inconclusive: base and head have no case in common"
    if undecided := verdicts.count("inconclusive"):
        return f"Inconclusive: no regression is shown, but {undecided} of {cases} can't be decided"
    if "improved" in verdicts:
        return f"Improved: {verdicts.count('improved')} of {cases}, and none regressed"
    return f"Unchanged: {cases}"


def section(outcome: Outcome, most_rows: int) -> Section:
    ranked = sorted(outcome.comparisons, key=_rank)
    rows = [one for one in ranked if one.verdict != "unchanged"]
    latencies = [one for one in ranked if one.metric == "latency" and one.ratio]
    verdicts = _by_case(outcome)
    sides = [
        clip(side.label) + (f" ({side.commit[:10]})" if side.commit else "")
        for side in (outcome.base, outcome.head)
    ]
    notes = [_culprits(one) for one in rows[:most_rows] if one.operators]
    notes += [
        f"{lead}: {listing(map(clip, ids), max(most_rows // 3, 1))}."
        for lead, ids in (
            ("Failing in head", [f"{name} ({why})" for name, why in outcome.failed.items()]),
            ("Added", outcome.added),
            ("Removed", outcome.removed),
        )
        if ids
    ]
    if outcome.skipped:
        notes.append(f"{wording.count(len(outcome.skipped), 'case')} can't run on this machine.")
    notes += _drift(outcome)
    for what, shown in ("The chart", latencies), ("The table", rows):
        if len(shown) > most_rows:
            notes.append(f"{what} has the worst {most_rows} of {len(shown)}; the JSON has all.")
    return Section(
        sides=f"{sides[1]} against {sides[0]}, on {clip(outcome.machine)}",
        tally=", ".join(f"{verdicts.count(v)} {v}" for v in get_args(Verdict) if v in verdicts),
        warnings=[clip(text) for text in outcome.warnings[: most_rows + 3]],
        chart=ratio_chart.draw(latencies[:most_rows], clip),
        rows=rows[:most_rows],
        notes=notes,
        method=f"{_METHODS[outcome.method]} {_RULE}",
    )


def markdown(outcomes: Sequence[Outcome]) -> str:
    """With fewer and fewer rows, and then fewer machines, until it fits in a comment."""
    shown = sorted(outcomes, key=lambda outcome: not outcome.fails)
    most_rows = _MOST_ROWS
    while True:
        text = render(
            "comparison.md",
            headline=headline(outcomes),
            sections=[section(outcome, most_rows) for outcome in shown],
            left_out=len(outcomes) - len(shown),
            columns=COLUMNS,
            legend=ratio_chart.LEGEND,
        )
        if len(text.encode()) <= MAX_BYTES:
            return text
        if most_rows > 1:
            most_rows //= 2
        else:
            shown = shown[: len(shown) // 2]


def _by_case(outcome: Outcome) -> list[Verdict]:
    verdicts = defaultdict(list)
    for one in outcome.comparisons:
        verdicts[one.case_id].append(one.verdict)
    return [worst(some) for some in verdicts.values()]


def _rank(one: Comparison) -> tuple[int, float]:
    size = math.inf if one.metric == "status" else math.log(one.ratio or 1)
    if one.verdict == "improved" and one.ratio:
        size = -size
    return get_args(Verdict).index(one.verdict), -size


def _culprits(one: Comparison) -> str:
    def named(op: Difference) -> str:
        change = f"{op.op_type}, {'new, ' * (op.base_ms is None)}+{wording.number(op.delta_ms)} ms"
        return clip(f"{op.node or 'what maps to no node'} ({change})")

    operators = ", ".join(map(named, one.operators[:5]))
    return (
        f"Slower in {clip(one.case_id)}{' (estimated)' * (one.timing == 'estimated')}: {operators}."
    )


def _drift(outcome: Outcome) -> list[str]:
    known = [one for one in outcome.comparisons if one.output_sqnr_db is not None]
    if not (moved := [one for one in known if one.output_max_abs_err]):
        return [f"Head's outputs equal base's in {wording.count(len(known), 'case')}."] * bool(
            known
        )
    far = min(moved, key=lambda one: one.output_sqnr_db or 0)
    return [
        f"Head's outputs moved from base's in {len(moved)} of {wording.count(len(known), 'case')}, "
        f"most in {clip(far.case_id)}: cosine {wording.cosine(far.output_cosine)}, SQNR "
        f"{wording.decibels(far.output_sqnr_db)} dB, by at most {far.output_max_abs_err:.3g}."
    ]
