"""Describes a history in words and charts, and writes its files."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

from backbench.analysis.trend import Series, Track, machine_key
from backbench.analysis.trend_entries import entries
from backbench.files import write_json, write_text
from backbench.grouping import group_by
from backbench.records.metrics import FIRST_TOKEN, LATENCY, MAX_RATE, PER_TOKEN, THROUGHPUT
from backbench.report import trend_mermaid
from backbench.report.comparison_rows import clip
from backbench.report.rendering import render
from backbench.report.trend_chart import Chart
from backbench.report.trend_tables import FACT_COLUMNS, Machines, cpu_label, fact_rows
from backbench.wording import Table, count

_METHOD = (
    "A change point is a step that lasts for three runs or more, is beyond the threshold, and "
    "stands out from the series' own noise. Times and throughput are first corrected for the "
    "machine's speed, as far as they follow the anchor workload. What else changed there is a "
    "lead, not a proof."
)
_OWN_PAST = "Where one machine's name has several CPU models, each is judged against its own past."
_SPEEDS = LATENCY, THROUGHPUT, MAX_RATE, FIRST_TOKEN, PER_TOKEN
_MOST_CHARTS = 2000
_MOST_ROWS = 200
_MOST_DRAWINGS = 24
_MOST_MARKDOWN_BYTES = 500_000  # GitHub drops a step's whole summary if it is over 1 MiB


class History:
    """What every format says of some series. The latest change comes first."""

    def __init__(self, series: Sequence[Series], most_rows: int = _MOST_ROWS) -> None:
        self.series, self.machines = series, Machines(series)
        self.changes = [change for case in series for change in case.changes]
        rows = [entry for case in series for entry in entries(case)]
        rows.sort(key=lambda row: row.change.started, reverse=True)
        self._leading = {id(row.change) for row in rows}
        self.by_machine = group_by(rows[:most_rows], lambda row: self.machines.title(row.series))
        # An export that gives another hash every night must not crowd out the other changes.
        facts = [row for case in series for row in fact_rows(case)]
        facts.sort(key=lambda row: (row.has_amount, row.points[0].started), reverse=True)
        self._facts = group_by(facts[:most_rows], lambda row: self.machines.title(row.series))
        self.summary = f"{self._count_of_changes()} {_count_of_facts(series)}".strip()
        self.notes = [
            f"{most_rows} of {len(every)} rows of {noun} are listed; trend.json has all."
            for noun, every in (("change points", rows), ("changes to models", facts))
            if len(every) > most_rows
        ]
        self.notes.append(_METHOD)
        if any(map(self.machines.is_split, series)):
            self.notes.append(_OWN_PAST)

    def _count_of_changes(self) -> str:
        series = self.series
        total, worse = len(self.changes), sum(one.verdict == "regressed" for one in self.changes)
        lead = f"{count(total, 'change point')}, {worse} for the worse,"
        runs = count(len({result.run.run_id for case in series for result in case.results}), "run")
        cases = count(len({case.case_id for case in series}), "case")
        return f"{lead if total else 'No change point'} in {runs} of {cases} on {self.machines}."

    def tables(self) -> list[Table]:
        """Return each machine's change points, and then the changes to each one's models."""
        of_points = [
            Table(f"Changes on {machine}", self.machines.columns(rows), rows)
            for machine, rows in self.by_machine.items()
        ]
        of_facts = [
            Table(f"Models that changed on {machine}", FACT_COLUMNS, rows)
            for machine, rows in self._facts.items()
        ]
        return of_points + of_facts

    def cases(self) -> list[list[Series]]:
        """Gather each case's series under one machine's name, and put those that changed first.

        Among the others, those of the latest day come first, and the machines take turns.
        """
        by_machine = group_by(self.series, lambda case: machine_key(case.machine)).values()
        by_case = (group_by(some, lambda case: case.case_id).values() for some in by_machine)
        in_turns = (alike for turn in itertools.zip_longest(*by_case) for alike in turn if alike)
        return sorted(in_turns, key=_urgency, reverse=True)

    def cpu(self, case: Series) -> str:
        """Name the CPU of a series, if its machine's name has others too."""
        return cpu_label(case.machine) if self.machines.is_split(case) else ""

    def charts(self, case: Series) -> list[Chart]:
        """Chart the case's speed, and each other metric that has a row in the table."""
        tracks = [one for one in case.tracks if one.metric in _SPEEDS or self.has_row(one)]
        return [Chart(case, track) for track in tracks or case.tracks[:1]]

    def has_row(self, track: Track) -> bool:
        return any(id(change) in self._leading for change in track.changes)

    def key(self) -> str:
        """Say how to read the charts."""
        return (
            "A dot is a run, in its precision's colour, and a line is a level. Where the anchor "
            "corrects the runs, the faint dots are as measured. A triangle marks a run with a "
            "changed model. The axes are logarithmic, and don't start at 0. Latency, throughput "
            "and a generation's times always have a chart. Another metric has one if it has a row "
            "of its own in the table."
        )


def _count_of_facts(series: Sequence[Series]) -> str:
    cases = len({case.case_id for case in series if case.facts})
    return f"The model changed in {count(cases, 'case')}." if cases else ""


def _urgency(alike: list[Series]) -> tuple[str, bool, str, str]:
    """Rank a case by the day of its latest change point, or else of its model's latest change."""
    points = (change for case in alike for change in case.changes)
    changed = ((change.started[:10], change.verdict == "regressed") for change in points)
    day, is_worse = max(changed, default=("", False))
    of_model = max((point.started[:10] for case in alike for point in case.facts), default="")
    return day, is_worse, of_model, max(case.latest.run.started[:10] for case in alike)


def _drawable(history: History) -> Iterator[tuple[Series, Track]]:
    """Yield each case's metrics that have a row, or else its first, on each of its CPU models."""
    for alike in history.cases():
        tracks = [(case, track) for case in alike for track in case.tracks]
        changed = {track.metric for _, track in tracks if history.has_row(track)}
        wanted = changed or {track.metric for _, track in tracks[:1]}
        tracks.sort(key=lambda pair: not history.has_row(pair[1]))
        for case, track in tracks:
            if track.metric in wanted and trend_mermaid.can_draw(track):
                yield case, track


def markdown(series: Sequence[Series]) -> str:
    """Write the tables and some charts, with as many rows as fit in a job's summary."""
    history, most_rows = History(series), _MOST_ROWS
    tracks = list(_drawable(history))
    drawn = group_by(
        tracks[:_MOST_DRAWINGS],
        lambda pair: f"{clip(pair[0].case_id)} on {history.machines.title(pair[0])}",
    )
    values = {
        "drawings": {
            title: [trend_mermaid.draw(*pair) for pair in pairs] for title, pairs in drawn.items()
        },
        "left_out": len(tracks[_MOST_DRAWINGS:]),
        "key": trend_mermaid.KEY,
    }
    while True:
        text = render("trend.md", history=history, **values)
        if len(text.encode()) <= _MOST_MARKDOWN_BYTES or not most_rows:
            return text
        most_rows //= 2
        history = History(series, most_rows)


def as_json(series: Sequence[Series]) -> dict[str, object]:
    outlines = [
        {
            "machine_id": case.machine.machine_id,
            "machine": case.machine.label,
            "machine_name": case.machine.name,
            "case_id": case.case_id,
            "runs": len(case.results),
            "run_id": case.latest.run.run_id,
            "status": case.latest.row.status,
            "timing": case.latest.row.timing,
            "latency_ms": case.latest.row.latency_ms,
        }
        for case in series
    ]
    changes = [change.model_dump() for case in series for change in case.changes]
    facts = [point.model_dump() for case in series for point in case.facts]
    return {"series": outlines, "change_points": changes, "fact_changes": facts}


def write(series: Sequence[Series], folder: Path) -> Path:
    """Write the page, the Markdown and the JSON, and return the page's path."""
    history = History(series)
    shown = [case for alike in history.cases() for case in alike][:_MOST_CHARTS]
    machines, left_out = group_by(shown, history.machines.title), len(series) - len(shown)
    page = render("trend.html", history=history, machines=machines, left_out=left_out)
    write_text(folder / "index.html", page)
    write_text(folder / "trend.md", markdown(series))
    write_json(folder / "trend.json", as_json(series))
    return folder / "index.html"
