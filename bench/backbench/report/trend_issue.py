"""Writes the message that tells of new change points, and reads back what earlier ones told.

Each message ends in a hidden list of its marks. Telling and recording are thus one request, and
no job ever has to rewrite what another has recorded.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from urllib.parse import quote, unquote

from backbench.analysis.trend_entries import Entry
from backbench.analysis.trend_news import Mark, News
from backbench.grouping import group_by
from backbench.report import trend_mermaid
from backbench.report.comparison_rows import clip
from backbench.report.rendering import render
from backbench.report.trend_tables import sentences
from backbench.wording import count

TITLE = "backbench: change points in the benchmark history"
_MOST_BYTES = 60_000  # GitHub refuses more than 65,536 characters
_MOST_BYTES_OF_MARKS = 40_000
_MOST_ROWS = 30
_MOST_DRAWINGS = 3
_MARKS = re.compile(r"^<!-- backbench told\s(.*?)^-->", re.MULTILINE | re.DOTALL)


def that_fit(news: Sequence[News]) -> Sequence[News]:
    """Take as much of the news as one message can record. The rest stays news."""
    while len(news) > 1 and len(_hidden(news)) > _MOST_BYTES_OF_MARKS:
        news = news[: len(news) * 9 // 10]
    return news


def message(news: Sequence[News], is_first: bool, run_url: str | None) -> str:
    """Write the issue's body or a later comment, with as many rows as fit."""
    rows, hidden = [one.entry for one in news], _hidden(news)
    worse = sum(row.change.verdict == "regressed" for row in rows)
    headline = f"{count(len(rows), 'new change point')}, {worse} for the worse"
    most_rows = _MOST_ROWS
    while True:
        shown = rows[:most_rows]
        by_machine = group_by(shown, lambda row: clip(row.change.machine))
        text = render(
            "trend_issue.md",
            headline=headline,
            machines={
                machine: [(clip(row.change.case_id), sentences(row)) for row in own]
                for machine, own in by_machine.items()
            },
            left_out=len(rows) - len(shown),
            drawings=list(_drawings(shown))[:_MOST_DRAWINGS],
            key=trend_mermaid.KEY,
            is_first=is_first,
        )
        link = f"[The run that found them]({quote(run_url, safe=':/')})\n\n" if run_url else ""
        if len((text := text + link + hidden).encode()) <= _MOST_BYTES or not most_rows:
            return text
        most_rows //= 2


def marks_in(text: str) -> Iterator[Mark]:
    """Read the marks of a message. A line that someone has damaged is passed over."""
    for block in _MARKS.findall(text):
        for words in map(str.split, block.splitlines()):
            yield from (Mark(subject, *map(unquote, words[:2])) for subject in words[2:])


def _hidden(news: Iterable[News]) -> str:
    marks = (mark for one in news for mark in one.marks)
    by_runs = group_by(marks, lambda mark: (mark.started, mark.seen_until))
    lines = (
        " ".join([*(quote(time, safe=":+") for time in times), *(one.subject for one in alike)])
        for times, alike in by_runs.items()
    )
    return "\n".join(["<!-- backbench told", *lines, "-->\n"])


def _drawings(rows: Iterable[Entry]) -> Iterator[tuple[str, trend_mermaid.Drawing]]:
    """Draw the first metric of each series that has a row."""
    for row, *_ in group_by(rows, lambda row: id(row.series)).values():
        for track in row.series.tracks:
            if any(change is row.change for change in track.changes):
                yield clip(row.series.case_id), trend_mermaid.draw(row.series, track)
