"""Decides which pictures a comparison gets, and gives each its file names and its alt text.

The outcome may come from a fork, so the number of pictures and of their rows has fixed limits.
"""

import html
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from urllib.parse import quote

from backbench.records.comparisons import Comparison, Outcome
from backbench.records.metrics import LATENCY, THROUGHPUT
from backbench.records.profiles import Difference
from backbench.report.comparison_history import History, RecentRuns, recent_runs
from backbench.report.comparison_rows import caveats_of, change_text, clip, priority, rank
from backbench.wording import listing, number, printable, short

WIDTH = 830
"""The width of a picture on a page, in CSS pixels. A comment on GitHub is about as wide."""
FILE_NAME = re.compile(r"comparison-\d+-(ratios|case-\d+)-(light|dark)\.png")
_MOST_OUTCOMES = 3
_MOST_RATIOS = 20
_MOST_REGRESSIONS = 3
_MOST_OPERATORS = 5
_MOST_RATIOS_IN_ALT = 5


@dataclass(frozen=True)
class Picture:
    stem: str

    @property
    def alt(self) -> str:
        raise NotImplementedError

    def file_name(self, theme: str) -> str:
        return f"{self.stem}-{theme}.png"

    def html(self, images: Mapping[str, str]) -> str | None:
        """Write the element that shows the picture in the reader's theme, if it has both URLs."""
        urls = [images.get(self.file_name(theme)) for theme in ("light", "dark")]
        if not all(urls):
            return None
        # In `srcset`, a space or a comma would end the URL.
        light, dark = (html.escape(quote(url or "", safe=":/?=&%#@+")) for url in urls)
        return (
            "<p><picture>\n"
            f'<source media="(prefers-color-scheme: dark)" srcset="{dark}">\n'
            f'<source media="(prefers-color-scheme: light)" srcset="{light}">\n'
            f'<img src="{light}" width="{WIDTH}" alt="{html.escape(printable(self.alt))}">\n'
            "</picture></p>"
        )


@dataclass(frozen=True)
class RatioPicture(Picture):
    """The ratios of one outcome, worst first."""

    rows: list[Comparison]
    total: int
    """How many rows it would have without a limit."""

    @property
    def alt(self) -> str:
        worst = [
            f"{short(row.case_id, 80)}, {row.metric}{caveats_of(row)} {change_text(row)}, "
            f"{row.verdict}"
            for row in self.rows[:_MOST_RATIOS_IN_ALT]
        ]
        rest = [f"and {self.total - len(worst)} more"] if self.total > len(worst) else []
        return f"Chart of head's changes from base, worst first: {'; '.join(worst + rest)}."


@dataclass(frozen=True)
class RegressionPicture(Picture):
    """The operators behind one case's regression, and the case's history. Either may be missing."""

    row: Comparison
    recent: RecentRuns | None

    @property
    def operators(self) -> list[Difference]:
        return self.row.operators[:_MOST_OPERATORS]

    @property
    def alt(self) -> str:
        parts = [f"Chart of the regression in {self.row.metric} of {short(self.row.case_id, 80)}."]
        if self.operators:
            parts.append(f"{operator_text(self.operators[0])} slowed down most.")
        if self.recent:
            parts.append(self.recent.sentence)
        return " ".join(parts)


@dataclass(frozen=True)
class Pictures:
    """The pictures that one outcome can have."""

    ratios: RatioPicture | None = None
    regressions: Sequence[RegressionPicture] = ()


NO_PICTURES = Pictures()


def failing_first(outcomes: Iterable[Outcome]) -> list[Outcome]:
    return sorted(outcomes, key=lambda outcome: not outcome.fails)


def plan(outcomes: Sequence[Outcome], history: History) -> list[Pictures]:
    """List the pictures of each outcome, in the order of `failing_first`."""
    return [
        _pictures(f"comparison-{place}", outcome, history)
        if place <= _MOST_OUTCOMES
        else NO_PICTURES
        for place, outcome in enumerate(failing_first(outcomes), 1)
    ]


def operator_name(operator: Difference) -> str:
    return operator.node or "what maps to no node"


def operator_text(operator: Difference) -> str:
    new = "new, " if operator.base_ms is None else ""
    rise = f"{operator.op_type}, {new}+{number(operator.delta_ms)} ms"
    return clip(f"{operator_name(operator)} ({rise})")


def operators_text(row: Comparison) -> str:
    """Name the operators that slowed down most, and sum up the others that the row lists."""
    named = ", ".join(map(operator_text, row.operators[:_MOST_OPERATORS]))
    if not (others := row.operators[_MOST_OPERATORS:]):
        return named
    kinds = clip(listing(operator.op_type for operator in others))
    added = number(sum(operator.delta_ms for operator in others))
    return f"{named}. The JSON lists {len(others)} more ({kinds}, +{added} ms in all)"


def _pictures(stem: str, outcome: Outcome, history: History) -> Pictures:
    rows = sorted(filter(_is_plotted, outcome.comparisons), key=priority)
    if not rows:
        return NO_PICTURES
    ratios = RatioPicture(f"{stem}-ratios", sorted(rows[:_MOST_RATIOS], key=rank), len(rows))
    # A case gets one picture: that of the row with operators, or else that of its worst row.
    regressed = [row for row in rows if row.verdict == "regressed"]
    leading: dict[str, Comparison] = {}
    for row in regressed:
        if row.case_id not in leading or row.operators:
            leading[row.case_id] = row
    chosen = sorted(leading.values(), key=lambda row: not row.operators)[:_MOST_REGRESSIONS]
    regressions = [
        RegressionPicture(f"{stem}-case-{place}", row, recent_runs(outcome, row, history))
        for place, row in enumerate(sorted(chosen, key=rank), 1)
    ]
    return Pictures(ratios, regressions)


def _is_plotted(row: Comparison) -> bool:
    """Keep every case's speed, and any other metric that has changed or may have."""
    if row.is_identical or row.ratio is None or not 0 < row.ratio < math.inf:
        return False
    is_speed = row.metric in (LATENCY.name, THROUGHPUT.name)
    return is_speed or (row.verdict != "unchanged" and row.counts)
