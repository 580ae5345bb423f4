"""Writes a comparison as Markdown: its verdict, a chart, the changed facts, a table and details."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from backbench.files import write_text, writing
from backbench.grouping import group_by
from backbench.records.comparisons import Comparison, Outcome, Verdict, worst
from backbench.records.metrics import LATENCY
from backbench.records.row import caveats
from backbench.report import agreements, comparison_history, fact_changes, pipelines
from backbench.report.comparison_history import History
from backbench.report.comparison_pictures import (
    FILE_NAME,
    NO_PICTURES,
    Pictures,
    failing_first,
    operators_text,
    plan,
)
from backbench.report.comparison_rows import caveats_of, change_text, rank, sides_text
from backbench.report.comparison_rows import clip as clip
from backbench.report.comparison_text_chart import LEGEND, ratio_chart
from backbench.report.rendering import render
from backbench.wording import Column, cosine, count, decibels, listing, number

JSON_FILE = "comparison.json"
MAX_BYTES = 60_000
"""GitHub refuses a comment of over 65,536 characters."""
_MOST_ROWS = 60
_MOST_OPEN_ROWS = 10
"""A longer table has its other rows folded away, so that the details stay in sight."""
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
    unit = clip(row.unit or "")
    text = f"{number(row.base)} → {number(row.head)} {unit}{caveats(row.timing)}"
    # `compare` takes the machine's own change of speed out of the ratio.
    if row.head and row.ratio and not math.isclose(row.base * row.ratio, row.head, rel_tol=1e-3):
        text += f", or {number(row.base * row.ratio)} at the machine's speed in base"
    return text


COLUMNS: tuple[Column[Comparison], ...] = (
    Column("Verdict", lambda row: row.verdict, numeric=False),
    Column("Case", lambda row: clip(row.case_id), numeric=False),
    Column("Metric", lambda row: row.metric, numeric=False),
    Column("Change", change_text),
    Column("Base → head", _figures),
    Column("Note", lambda row: clip(row.reason or ""), numeric=False),
)


@dataclass(frozen=True)
class Detail:
    """A regression that has a picture of its own."""

    title: str
    picture: str
    notes: list[str]


class Section:
    """What every format says of one outcome. Without `images`, its chart is made of text."""

    def __init__(
        self,
        outcome: Outcome,
        most_rows: int,
        pictures: Pictures = NO_PICTURES,
        images: Mapping[str, str] | None = None,
    ) -> None:
        ranked, verdicts = sorted(outcome.comparisons, key=rank), _tally([outcome])
        judged = [row for row in ranked if not row.untracked_model]
        rows = [row for row in judged if row.verdict != "unchanged" and row.counts]
        timed = [row for row in ranked if not row.is_identical]
        self.picture = pictures.ratios.html(images or {}) if pictures.ratios else None
        latencies = [row for row in timed if row.metric == LATENCY.name and row.ratio]
        charted = [] if self.picture else latencies
        self.rows, self.chart = rows[:most_rows], ratio_chart(charted[:most_rows])
        self.columns = [column for column in COLUMNS if any(map(column.cell, self.rows))]
        self.sides = sides_text(outcome)
        self.tally = ", ".join(f"{verdicts[v]} {v}" for v in get_args(Verdict) if verdicts[v])
        self.warnings = [clip(text) for text in outcome.warnings[: most_rows + 3]]
        method = f"{_METHODS[outcome.method]} {_RULE}"
        self.method = f"{LEGEND} {method}" if self.chart else method
        if ranked and not timed:
            self.method = "Each case was run once, to check that it works."
        most = max(most_rows // 3, 1)
        failing = [f"{name} ({why})" for name, why in outcome.failed.items()]
        self.failures = _listed("Failing in head", failing, most) + _untracked(outcome, most)
        self.facts = fact_changes.sentences(outcome, most) + agreements.sentences(outcome)
        self.facts += _moved(outcome)
        self.details = [
            Detail(_title(case.row), element, _causes(case.row))
            for case in pictures.regressions
            if (element := case.html(images or {}))
        ]
        told = {note for detail in self.details for note in detail.notes}
        notes = [note for row in self.rows for note in _causes(row) if note not in told]
        notes += _listed("Added", outcome.added, most) + _listed("Removed", outcome.removed, most)
        if outcome.skipped:
            notes.append(f"{count(len(outcome.skipped), 'case')} can't run on this machine.")
        notes += _identical(outcome) + _undecided(outcome) + _not_compared(outcome)
        for what, shown in ("The chart", charted), ("The table", rows):
            if len(shown) > most_rows:
                notes.append(f"{what} has the worst {most_rows} of {len(shown)}; the JSON has all.")
        self.remarks = notes

    @property
    def notes(self) -> list[str]:
        """All of the sentences, for a format that has one place for them."""
        return self.failures + self.facts + self.remarks


def headline(outcomes: Sequence[Outcome]) -> str:
    return fact_changes.headline(_of_verdicts(outcomes), outcomes)


def _of_verdicts(outcomes: Sequence[Outcome]) -> str:
    verdicts = _tally(outcomes)
    cases = count(verdicts.total(), "case")
    disagreeing, of_outputs = agreements.failures(outcomes)
    if regressed := verdicts["regressed"]:
        return "; ".join([f"Regressed: {regressed} of {cases}", *of_outputs])
    if failed := sum(len(outcome.failed) for outcome in outcomes) - disagreeing:
        return "; ".join([f"Failed: {count(failed, 'case')} in head", *of_outputs])
    if disagreeing:
        return f"Failed: {'; '.join(of_outputs)}"
    if not verdicts:
        return "Inconclusive: base and head have no case in common"
    if undecided := verdicts["inconclusive"]:
        return f"Inconclusive: no regression is shown, but {undecided} of {cases} can't be decided"
    if improved := verdicts["improved"]:
        return f"Improved: {improved} of {cases}, and none regressed"
    return f"Unchanged: {cases}"


def markdown(
    outcomes: Sequence[Outcome], images: Mapping[str, str] | None = None, history: History = ()
) -> str:
    """Write a summary, with fewer rows and then fewer machines until it fits in a comment.

    `images` has the URLs of the files from `comparison_charts.draw`, by their names. `history` is
    the one that they were drawn with, which their alt texts describe.
    """
    pictures = plan(outcomes, history) if images else [NO_PICTURES] * len(outcomes)
    shown = list(zip(failing_first(outcomes), pictures, strict=True))
    title, most_rows = headline(outcomes), _MOST_ROWS
    while True:
        text = render(
            "comparison.md",
            headline=title,
            sections=[Section(outcome, most_rows, own, images) for outcome, own in shown],
            left_out=len(outcomes) - len(shown),
            most_open_rows=_MOST_OPEN_ROWS,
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


def _listed(lead: str, names: Sequence[str], most: int) -> list[str]:
    return [f"{lead}: {listing(map(clip, names), most)}."] if names else []


def _title(row: Comparison) -> str:
    return f"{clip(row.case_id)}: {row.metric}{caveats_of(row)} {change_text(row)}"


def _causes(row: Comparison) -> list[str]:
    """Name the stages and the operators behind a row's change."""
    found = []
    if stages := pipelines.behind_change(row):
        found.append(f"The change in {clip(row.case_id)} {clip(stages)}.")
    if row.operators:
        found.append(f"Slower in {clip(row.case_id)}{caveats(row.timing)}: {operators_text(row)}.")
    return found


def _untracked(outcome: Outcome, most: int) -> list[str]:
    """Give the reason once for each model, in place of a row for each case and metric."""
    rows = (row for row in outcome.comparisons if row.untracked_model)
    return [
        f"Can't be decided in {clip(listing((row.case_id for row in alike), 2))}: {clip(reason)}."
        for reason, alike in list(group_by(rows, lambda row: row.reason or "").items())[:most]
    ]


def _identical(outcome: Outcome) -> list[str]:
    known = (row for row in outcome.comparisons if not row.untracked_model)
    if not (cases := {row.case_id for row in known if row.is_identical}):
        return []
    return [f"Identical on both sides, and so not timed: {count(len(cases), 'case')}."]


def _undecided(outcome: Outcome) -> list[str]:
    known = (row for row in outcome.comparisons if not row.untracked_model)
    if not (metrics := Counter(row.metric for row in known if not row.counts)):
        return []
    where = ", ".join(f"{name} in {count(cases, 'case')}" for name, cases in metrics.items())
    return [f"Not shown to be worse, nor to be unchanged: {where}."]


def _not_compared(outcome: Outcome) -> list[str]:
    partial = group_by((row for row in outcome.comparisons if row.output_left_out), _left_out)
    return [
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
    text = (
        f"Head's outputs moved from base's in {len(moved)} of {count(len(known), 'case')}, "
        f"most in {clip(far.case_id)}: cosine {cosine(far.output_cosine)}, SQNR "
        f"{decibels(far.output_sqnr_db)} dB, by at most {far.output_max_abs_err:.3g}."
    )
    if scaled := [clip(row.case_id) for row in moved if _is_rescaled(row)]:
        text += f" Their scale changed in {listing(scaled, 2)}, which a cosine doesn't see."
    return [text]


def _is_rescaled(row: Comparison) -> bool:
    """Say whether the outputs moved by over 1%, and by far more than their angle accounts for."""
    similarity, sqnr_db = row.output_cosine, row.output_sqnr_db
    if similarity is None or sqnr_db is None or similarity <= 0 or sqnr_db >= 40:
        return False
    of_angle = 1 - min(similarity, 1) ** 2  # the share of power that no rescaling would explain
    return of_angle <= 0 or sqnr_db < -10 * math.log10(of_angle) - 10


def write(outcome: Outcome, folder: Path, results: Path | None = None) -> Path:
    """Write an outcome as JSON, pictures and Markdown, and return the Markdown's path.

    The history under a regression comes from the folder `results`.
    """
    from backbench.report.comparison_charts import draw  # Matplotlib is slow to import

    write_text(folder / JSON_FILE, outcome.model_dump_json(indent=2))
    has_regressed = outcome.verdict == "regressed"
    history = comparison_history.read([results]) if results and has_regressed else []
    files = draw([outcome], history)
    for path in folder.glob("comparison-*.png"):
        if FILE_NAME.fullmatch(path.name):
            path.unlink()  # it shows an earlier comparison
    for name, image in files.items():
        with writing(folder / name):
            (folder / name).write_bytes(image)
    page = folder / "comparison.md"
    write_text(page, markdown([outcome], {name: name for name in files}, history))
    return page
