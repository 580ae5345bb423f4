"""A search's tables, and how a candidate's figures are written in every format."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import Any

from backbench.analysis import settling
from backbench.analysis.looser_gates import NO_COSINE
from backbench.precisions import MIXED
from backbench.records.metrics import FIRST_TOKEN, PER_TOKEN, highest_peak_mib
from backbench.records.row import OfCase, Row
from backbench.records.searches import FloatLayer, PartResult, Result, Search
from backbench.report import tables, task_figures
from backbench.report.tables import latency_text
from backbench.wording import UNKNOWN, Column, Table, cosine, decibels, number, whole

_OUTCOMES = {
    "passed": "passes",
    "missed": "misses",
    "hopeless": "dropped early",
    "untried": "out of time",
    "unusable": "did not run",
    "overloaded": "overloaded",
}
_FIGURES = {
    "latency_ms": ("median latency", "ms"),
    "throughput_per_s": ("throughput", "items per s"),
    "p99_ms": ("p99 latency", "ms"),
    "max_rate_per_s": ("highest rate", "requests per s"),
}
_PARTS: tuple[Column[PartResult], ...] = (
    Column("Part", lambda part: part.part, numeric=False),
    Column("Share", lambda part: task_figures.percent(part.share)),
    Column("Target", lambda part: part.target, numeric=False),
    Column("Precision", lambda part: part.precision, numeric=False),
    Column("Recipe", lambda part: part.variant, numeric=False),
    Column("Reason", lambda part: part.reason, numeric=False),
)
_FLOAT_LAYERS: tuple[Column[FloatLayer], ...] = (
    Column("Layer", lambda layer: layer.node, numeric=False),
    Column("Operator", lambda layer: layer.op_type, numeric=False),
    Column("Share of the error", lambda layer: task_figures.percent(layer.error_share)),
    Column("Would save ms", lambda layer: number(layer.saved_ms)),
    Column("Reason", lambda layer: layer.reason, numeric=False),
)


def case_label(case: OfCase) -> str:
    return f"{case.target} {case.precision}" + (f" [{case.variant}]" if case.variant else "")


def gain_text(result: Result) -> str:
    """Write a finalist's speed-up with its interval, however wide, as the chart draws it."""
    if result.speedup is None:
        return UNKNOWN
    lo, hi = result.speedup_lo, result.speedup_hi
    interval = "no interval" if lo is None or hi is None else f"{lo:.2f}–{hi:.2f}"
    return f"{result.speedup:.2f}× ({interval})"


def time_text(row: Row) -> str:
    """Write a finalist's latency. "Too few samples" would point to --samples, which is no help."""
    if row.latency_ms is None:
        return UNKNOWN
    return latency_text(row, "no interval" if row.latency_lo_ms is None else "noisy timing")


def is_under_load(search: Search) -> bool:
    return bool(search.winner.screened_as)


def screened_tokens(search: Search) -> int | None:
    """Count the tokens that a generation's candidates were timed on, if not the real number."""
    fewer = {one.case.row.new_tokens for one in search.tried} - {search.winner.case.row.new_tokens}
    return min(filter(None, fewer), default=None)


def figure_name(search: Search) -> str:
    """Name the figure that the finalists' speed-ups are of."""
    return _FIGURES[search.speedup_of][0]


def figure_text(row: Row, search: Search) -> str:
    value = getattr(row, search.speedup_of)
    return UNKNOWN if value is None else f"{number(value)} {_FIGURES[search.speedup_of][1]}"


def flat_settings(settings: Mapping[str, Any] | None) -> dict[tuple[str, ...], str]:
    """Write each of a runtime's settings as text, by the keys that lead to it."""
    found: dict[tuple[str, ...], str] = {}
    for key, value in (settings or {}).items():
        if isinstance(value, Mapping):
            found |= {(key, *path): text for path, text in flat_settings(value).items()}
        elif value not in (None, []):
            found[key,] = value if isinstance(value, str) else json.dumps(value)
    return found


def is_same(one: Result, other: Result) -> bool:
    return one.candidate_id == other.candidate_id


def plain_name(search: Search) -> str:
    """Name the baseline's precision, which is that of the model as it is stored.

    It is mixed only where the scenario sets the precisions of a pipeline's stages.
    """
    precision = search.baseline.case.row.precision
    return "as-written" if precision == MIXED else precision


def is_plain(result: Result, search: Search) -> bool:
    def precisions(one: Result) -> list[str]:
        return [one.case.row.precision, *(part.precision for part in one.parts)]

    return precisions(result) == precisions(search.baseline)


def numbers(search: Search) -> dict[str, int]:
    """Number the candidates by their ids, in the order in which they were tried."""
    results = [*search.tried, *search.finalists]
    ids = list(dict.fromkeys(one.candidate_id for one in results))
    return {one.case.row.case_id: ids.index(one.candidate_id) + 1 for one in results}


@dataclass(frozen=True)
class Tables:
    search: Search

    @property
    def front(self) -> Table:
        """The few columns that a terminal has room for. The winner is always among the rows."""
        search = self.search
        is_on_front = any(is_same(one, search.winner) for one in search.front)
        rows = search.front if is_on_front else [*search.front, search.winner]
        columns = [_CASE, self._speedup, *self._quality(is_brief=True), _PEAK, self._verdict]
        return Table("The front, on the held-out samples", columns, rows, self._style)

    @property
    def finalists(self) -> Table:
        def on_front(result: Result) -> str:
            return "yes" if any(is_same(one, result) for one in self.search.front) else ""

        figure = _of_row("Latency", time_text)
        if is_under_load(search := self.search):
            figure = _of_row(figure_name(search).capitalize(), lambda row: figure_text(row, search))
        columns = [
            *(self._number, _CASE, figure, self._speedup),
            *(*self._of_tokens, *self._quality(), _PEAK, _FILE, self._verdict),
            Column("Front", on_front, numeric=False),
        ]
        title = "The finalists: timed afresh, and judged on the held-out samples"
        return Table(title, columns, self.search.finalists, self._style, is_open=True)

    @property
    def float_layers(self) -> Table:
        title = "The winner's layers that stay in float"
        return Table(title, _FLOAT_LAYERS, self.search.winner.float_layers, is_open=True)

    @property
    def settings(self) -> Table:
        columns: list[Column[tuple[tuple[str, ...], str]]] = [
            Column("Setting", lambda pair: ": ".join(pair[0]), numeric=False),
            Column("Value", itemgetter(1), numeric=False),
        ]
        rows = list(flat_settings(self.search.winner.case.settings).items())
        return Table("The winner's settings", columns, rows)

    @property
    def tried(self) -> Table:
        def speedup(result: Result) -> str:
            return f"{result.speedup:.2f}×" if result.speedup else UNKNOWN

        columns = [
            *(self._number, _CASE, Column("Speed-up", speedup), *self._quality()),
            _of_row("Samples", lambda row: whole(row.task_samples or row.accuracy_samples)),
            *(_PEAK, _FILE),
            Column[Result]("Outcome", lambda result: _OUTCOMES[result.outcome], numeric=False),
            Column[Result]("Reason", lambda result: result.case.row.reason or "", numeric=False),
        ]
        title = "All that was tried (provisional: one process, and the search's own samples)"
        if is_under_load(self.search):
            title += ", timed in single calls"
        if tokens := screened_tokens(self.search):
            title += f", with speed-ups estimated from {tokens} new tokens"
        return Table(title, columns, self.search.tried, _row_style, is_open=True)

    @property
    def shown(self) -> list[Table]:
        """Those of a report's pages."""
        parts = Table("The winner's parts", _PARTS, self.search.winner.parts, is_open=True)
        every = self.finalists, parts, self.float_layers, self.settings, self.tried
        return [table for table in every if table.rows]

    @property
    def _of_tokens(self) -> list[Column[Result]]:
        if self.search.winner.case.row.ttft_ms is None:
            return []
        metrics = FIRST_TOKEN, PER_TOKEN
        return [_of_row(one.title, partial(tables.figure_text, one)) for one in metrics]

    @property
    def _number(self) -> Column[Result]:
        known = numbers(self.search)
        return _of_row("No.", lambda row: str(known[row.case_id]))

    @property
    def _speedup(self) -> Column[Result]:
        baseline = self.search.baseline
        return Column("Speed-up", lambda r: "baseline" if is_same(r, baseline) else gain_text(r))

    @property
    def _verdict(self) -> Column[Result]:
        def verdict(result: Result) -> str:
            text = _OUTCOMES[result.outcome]
            if is_same(result, self.search.winner):
                text = "winner" if result.outcome == "passed" else f"winner, {text}"
            return text + (" (unsure)" if settling.is_in_doubt(result.case.row) else "")

        return Column("Gate", verdict, numeric=False)

    def _quality(self, is_brief: bool = False) -> list[Column[Result]]:
        """Give the columns of accuracy or, in brief, only those that a gate judges."""
        row, columns = self.search.winner.case.row, []
        if row.task_drop is not None and (settling.is_gated(row) or not is_brief):
            unit = task_figures.unit_of(row)
            columns += [] if is_brief else [_of_row(unit.title, task_figures.score)]
            columns.append(_of_row(unit.drop_title, task_figures.drop_cell))
        has_cosine = row.min_cosine is not None and row.min_cosine != NO_COSINE
        if has_cosine or not is_brief or not (columns or row.min_sqnr_db is not None):
            columns.append(_of_row("Cosine", lambda row: cosine(row.cosine)))
        if row.min_sqnr_db is not None or not (is_brief or settling.is_gated(row)):
            columns.append(_of_row("SQNR dB", lambda row: decibels(row.sqnr_db)))
        return columns

    def _style(self, result: Result) -> str:
        return "best" if is_same(result, self.search.winner) else _row_style(result)


def _row_style(result: Result) -> str:
    return {"passed": "", "missed": "inaccurate"}.get(result.outcome, "skipped")


def _of_row(title: str, cell: Callable[[Row], str], numeric: bool = True) -> Column[Result]:
    return Column(title, lambda result: cell(result.case.row), numeric)


_CASE = _of_row("Case", case_label, numeric=False)
_PEAK = _of_row("Peak MiB", lambda row: whole(highest_peak_mib(row)))
_FILE = _of_row("File MiB", lambda row: number(row.file_mib))
