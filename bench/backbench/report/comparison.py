"""Writes a comparison as text, since a comment on a pull request can't hold an image."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from backbench.files import write_text
from backbench.grouping import group_by
from backbench.records.comparisons import Comparison, Outcome, Verdict, worst
from backbench.records.metrics import LATENCY
from backbench.records.profiles import Difference
from backbench.records.row import caveats
from backbench.report import pipelines
from backbench.report.rendering import Fenced, render
from backbench.wording import (
    TOO_FEW,
    Column,
    change,
    cosine,
    count,
    decibels,
    is_too_wide,
    listing,
    number,
)

JSON_FILE = "comparison.json"
MAX_BYTES = 60_000
"""GitHub refuses a comment of over 65,536 characters."""
_MOST_ROWS = 60
_MOST_CHARACTERS = 240
_LEGEND = "Latency: o is the ratio, [==] its interval, : the threshold, and | no change."
_HALF = 15  # the chart's characters on each side of no change
_ENDS = (1.1, 1.25, 1.5, 2.0, 4.0)
_SIGNS = {"regressed": "-", "improved": "+", "inconclusive": "!"}
_METHODS = {
    "ab": "Base and head took turns, in fresh pairs of processes.",
    "compare": "The runs were measured apart, and their noise is taken from the history.",
}
_RULE = (
    "A verdict needs the whole interval beyond the threshold, or all of it within. "
    "The intervals hold together, over all cases, with 95% confidence."
)


def _figures(row: Comparison) -> str:
    if row.base is None:
        return "" if row.base_status == row.status else f"{row.base_status} → {row.status}"
    text = f"{number(row.base)} → {number(row.head)} {row.unit}{caveats(row.timing)}"
    # `compare` takes the machine's own change of speed out of the ratio.
    if row.head and row.ratio and not math.isclose(row.base * row.ratio, row.head, rel_tol=1e-3):
        text += f", or {number(row.base * row.ratio)} at the machine's speed in base"
    return text


def _has_useless_interval(row: Comparison) -> bool:
    return row.verdict == "inconclusive" and is_too_wide(row.ratio_lo, row.ratio_hi)


def _change(row: Comparison) -> str:
    if _has_useless_interval(row):
        return f"{change(row.ratio)} ({TOO_FEW})"
    return change(row.ratio, row.ratio_lo, row.ratio_hi)


COLUMNS: tuple[Column[Comparison], ...] = (
    Column("Verdict", lambda row: row.verdict, numeric=False),
    Column("Case", lambda row: clip(row.case_id), numeric=False),
    Column("Metric", lambda row: row.metric, numeric=False),
    Column("Change", _change),
    Column("Base → head", _figures),
    Column("Note", lambda row: clip(row.reason or ""), numeric=False),
)


@dataclass(frozen=True)
class ChartLine:
    text: str
    verdict: str | None = None

    @property
    def in_diff(self) -> Fenced:
        """The line for a `diff` block, which colours it by its first character."""
        return Fenced(f"{_SIGNS.get(self.verdict or '', ' ')} {self.text}")


class Section:
    """What every format says of one outcome."""

    def __init__(self, outcome: Outcome, most_rows: int) -> None:
        ranked, verdicts = sorted(outcome.comparisons, key=_rank), _tally([outcome])
        rows = [row for row in ranked if row.verdict != "unchanged" and row.counts]
        timed = [row for row in ranked if not row.is_identical]
        latencies = [row for row in timed if row.metric == LATENCY.name and row.ratio]
        self.rows, self.chart = rows[:most_rows], ratio_chart(latencies[:most_rows])
        base, head = (
            clip(side.label) + (f" ({side.commit[:10]})" if side.commit else "")
            for side in (outcome.base, outcome.head)
        )
        self.sides = f"{head} against {base}, on {clip(outcome.machine)}"
        self.tally = ", ".join(f"{verdicts[v]} {v}" for v in get_args(Verdict) if verdicts[v])
        self.warnings = [clip(text) for text in outcome.warnings[: most_rows + 3]]
        method = f"{_METHODS[outcome.method]} {_RULE}"
        self.method = f"{_LEGEND} {method}" if self.chart else method
        if ranked and not timed:
            self.method = "Each case was run once, to check that it works."
        notes = [
            f"The change in {clip(row.case_id)} {clip(cause)}."
            for row in self.rows
            if (cause := pipelines.behind_change(row))
        ]
        notes += [_slower_operators(row) for row in self.rows if row.operators]
        failing = [f"{name} ({why})" for name, why in outcome.failed.items()]
        lists = {"Failing in head": failing, "Added": outcome.added, "Removed": outcome.removed}
        most = max(most_rows // 3, 1)
        notes += [f"{lead}: {listing(map(clip, ids), most)}." for lead, ids in lists.items() if ids]
        if outcome.skipped:
            notes.append(f"{count(len(outcome.skipped), 'case')} can't run on this machine.")
        notes += _identical(outcome) + _undecided(outcome) + _drift(outcome)
        for what, shown in ("The chart", latencies), ("The table", rows):
            if len(shown) > most_rows:
                notes.append(f"{what} has the worst {most_rows} of {len(shown)}; the JSON has all.")
        self.notes = notes


def clip(text: str) -> str:
    half = _MOST_CHARACTERS // 2
    return text if len(text) <= _MOST_CHARACTERS else f"{text[:half]}…{text[-half:]}"


def headline(outcomes: Sequence[Outcome]) -> str:
    verdicts = _tally(outcomes)
    cases = count(verdicts.total(), "case")
    if regressed := verdicts["regressed"]:
        return f"Regressed: {regressed} of {cases}"
    if failed := sum(len(outcome.failed) for outcome in outcomes):
        return f"Failed: {count(failed, 'case')} in head"
    if not verdicts:
        return "Inconclusive: base and head have no case in common"
    if undecided := verdicts["inconclusive"]:
        return f"Inconclusive: no regression is shown, but {undecided} of {cases} can't be decided"
    if improved := verdicts["improved"]:
        return f"Improved: {improved} of {cases}, and none regressed"
    return f"Unchanged: {cases}"


def markdown(outcomes: Sequence[Outcome]) -> str:
    """Write a summary, with fewer rows and then fewer machines until it fits in a comment."""
    shown = sorted(outcomes, key=lambda outcome: not outcome.fails)
    most_rows = _MOST_ROWS
    while True:
        text = render(
            "comparison.md",
            headline=headline(outcomes),
            sections=[Section(outcome, most_rows) for outcome in shown],
            left_out=len(outcomes) - len(shown),
            columns=COLUMNS,
        )
        if len(text.encode()) <= MAX_BYTES:
            return text
        if most_rows > 1:
            most_rows //= 2
        else:
            shown = shown[: len(shown) // 2]


def _tally(outcomes: Sequence[Outcome]) -> Counter[Verdict]:
    """Count the cases by their worst verdict."""
    by_case = (group_by(outcome.comparisons, lambda row: row.case_id) for outcome in outcomes)
    return Counter(worst(rows) for cases in by_case for rows in cases.values())


def _rank(row: Comparison) -> tuple[int, float]:
    size = math.inf if row.metric == "status" else math.log(row.ratio or 1)
    if row.verdict in ("regressed", "improved"):
        size = abs(size)
    return get_args(Verdict).index(row.verdict), -size


def _slower_operators(row: Comparison) -> str:
    def named(op: Difference) -> str:
        rise = f"{op.op_type}, {'new, ' if op.base_ms is None else ''}+{number(op.delta_ms)} ms"
        return clip(f"{op.node or 'what maps to no node'} ({rise})")

    operators = ", ".join(map(named, row.operators[:5]))
    return f"Slower in {clip(row.case_id)}{caveats(row.timing)}: {operators}."


def _identical(outcome: Outcome) -> list[str]:
    if not (cases := {row.case_id for row in outcome.comparisons if row.is_identical}):
        return []
    return [f"Identical on both sides, and so not timed: {count(len(cases), 'case')}."]


def _undecided(outcome: Outcome) -> list[str]:
    if not (metrics := Counter(row.metric for row in outcome.comparisons if not row.counts)):
        return []
    where = ", ".join(f"{name} in {count(cases, 'case')}" for name, cases in metrics.items())
    return [f"Not shown to be worse, nor to be unchanged: {where}."]


def _drift(outcome: Outcome) -> list[str]:
    partial = group_by((row for row in outcome.comparisons if row.output_left_out), _left_out)
    return _moved(outcome) + [
        f"Not compared in {clip(listing((row.case_id for row in rows), 2))}: {clip(causes)}."
        for causes, rows in list(partial.items())[:5]
    ]


def _left_out(row: Comparison) -> str:
    return row.output_left_out or ""


def _moved(outcome: Outcome) -> list[str]:
    compared = [row for row in outcome.comparisons if not row.is_identical]
    known = [row for row in compared if row.output_sqnr_db is not None]
    if not (moved := [row for row in known if row.output_max_abs_err]):
        which = "comparable outputs" if any(map(_left_out, known)) else "outputs"
        return [f"Head's {which} equal base's in {count(len(known), 'case')}."] if known else []
    far = min(moved, key=lambda row: row.output_sqnr_db or 0)
    return [
        f"Head's outputs moved from base's in {len(moved)} of {count(len(known), 'case')}, "
        f"most in {clip(far.case_id)}: cosine {cosine(far.output_cosine)}, SQNR "
        f"{decibels(far.output_sqnr_db)} dB, by at most {far.output_max_abs_err:.3g}."
    ]


def ratio_chart(comparisons: Sequence[Comparison]) -> list[ChartLine]:
    """Draw ratios on a logarithmic axis. The names come last, where their length moves nothing."""
    if not comparisons:
        return []
    farthest = max(max(row.ratio or 1, 1 / (row.ratio or 1)) for row in comparisons)
    end = next((end for end in _ENDS if end >= farthest * 1.02), _ENDS[-1])
    left, right = f"{1 / end - 1:+.0%} faster", f"slower {end - 1:+.0%}"
    labels = [_change(row) for row in comparisons]
    width = max(map(len, labels))
    lines = [ChartLine(f"{left:<{_HALF}}|{right:>{_HALF}}")]
    for row, label in zip(comparisons, labels, strict=True):
        name = clip(row.case_id) + caveats(row.timing)
        lines.append(ChartLine(f"{_bar(row, end)}  {label:<{width}}  {name}", row.verdict))
    return lines


def _bar(row: Comparison, end: float) -> str:
    def place(ratio: float) -> int:
        return _HALF + round(_HALF * math.log(ratio) / math.log(end))

    def mark(at: int, character: str) -> None:
        inside = min(max(at, 0), 2 * _HALF)
        arrow = ">" if at > 0 else "<"
        cells[inside] = character if inside == at else arrow

    cells = [" "] * (2 * _HALF + 1)
    for bound in 1 + (row.threshold or 0), 1 / (1 + (row.threshold or 0)):
        if 0 <= place(bound) <= 2 * _HALF:
            mark(place(bound), ":")
    mark(_HALF, "|")
    if row.ratio_lo and row.ratio_hi and not _has_useless_interval(row):
        low, high = place(row.ratio_lo), place(row.ratio_hi)
        for at in range(max(low, 0), min(high, 2 * _HALF)):
            mark(at, "|" if at == _HALF else "=")
        mark(low, "[")
        mark(high, "]")
    mark(place(row.ratio or 1), "o")
    return "".join(cells)


def write(outcome: Outcome, folder: Path) -> Path:
    """Write an outcome as Markdown and as JSON, and return the Markdown's path."""
    write_text(page := folder / "comparison.md", markdown([outcome]))
    write_text(folder / JSON_FILE, outcome.model_dump_json(indent=2))
    return page
