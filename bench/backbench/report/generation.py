"""What a report says of generations: their table, and their figures in an answer."""

from collections.abc import Sequence
from functools import partial

from backbench.analysis.rankings import ModelResults, RankedCase
from backbench.records.metrics import (
    FIRST_TOKEN,
    KV_CACHE,
    LOOP_SHARE,
    PER_TOKEN,
    TOKEN_RATE,
    Metric,
)
from backbench.records.row import Row
from backbench.report import task_columns
from backbench.report.tables import figure_text, gate_text, latency_text, row_style
from backbench.wording import UNKNOWN, Column, Table, count, number, whole
from backbench_runners.generation.loop import ENCODER

KEY = (
    "A generation's latency is that of all its tokens, and decides what to use. The time per token "
    "and the tokens per second leave out the first token."
)

_OF_COPYING = (
    "The encoder gets each text too, so this is the perplexity of copying it. It compares this "
    "model's precisions, and not one model with another."
)


def _column(metric: Metric) -> Column[RankedCase]:
    return Column(metric.title, lambda case: figure_text(metric, case.row))


def _plain(metric: Metric, case: RankedCase) -> str:
    return metric.write(metric.value(case.row))


def _loop_share(case: RankedCase) -> str:
    return UNKNOWN if case.row.loop_share is None else f"{case.row.loop_share:.1%}"


_CASE = Column[RankedCase]("Case", lambda case: case.label, numeric=False)
_TIMES = _column(FIRST_TOKEN), _column(PER_TOKEN)
_RATE = Column(TOKEN_RATE.title, partial(_plain, TOKEN_RATE))
"""It follows from the time per token, so its interval would only take up room."""


def cases_of(cases: Sequence[RankedCase]) -> list[RankedCase]:
    return [case for case in cases if case.row.ttft_ms is not None]


def brief_columns(cases: Sequence[RankedCase]) -> list[Column[RankedCase]]:
    """Give the columns that a terminal shows below the ranking, which has the perplexity."""
    agreement = [c for c in task_columns.of_cases(cases) if c is task_columns.AGREEMENT]
    return [_CASE, *_TIMES, _RATE, _column(KV_CACHE), *agreement]


def tables(results: ModelResults) -> list[Table]:
    if not (cases := cases_of(results.ranked_cases)):
        return []
    best = {id(ranking.best) for ranking in results.rankings}
    columns: list[Column[RankedCase]] = [
        Column("Prompt", lambda case: whole(case.row.prompt_tokens)),
        Column("New", lambda case: whole(case.row.new_tokens)),
        _CASE,
        *_TIMES,
        _RATE,
        _column(KV_CACHE),
        Column(LOOP_SHARE.title, _loop_share),
        *task_columns.of_cases(cases),
        Column("Gate", lambda case: gate_text(case.row), numeric=False),
    ]

    def style(case: RankedCase) -> str:
        return "best" if id(case) in best else row_style(case.row)

    return [Table("Generation", columns, cases, style, is_open=True)]


def speed_text(row: Row) -> str:
    """Write a case's latency. A generation's comes after the figures that it is made of."""
    if row.ttft_ms is None:
        return latency_text(row)
    text = f"first token in {number(row.ttft_ms)} ms"
    if row.tpot_ms is not None:
        text += f", then {number(row.tpot_ms)} ms per token ({number(row.tokens_per_s)} per s)"
    return f"{text}; {count(row.new_tokens or 0, 'token')} in {latency_text(row)}"


def notes(best: RankedCase, rivals: Sequence[RankedCase]) -> list[str]:
    """Say what an encoder-decoder's perplexity is of, and name a rival that may suit other lengths.

    Such a rival passes, and is surely quicker in one of the two times.
    """
    found = []
    if best.row.task_metric == "perplexity" and ENCODER in (best.record.settings or {}):
        found.append(_OF_COPYING)
    for metric, when in (FIRST_TOKEN, "to the first token"), (PER_TOKEN, "per token"):
        quicker = [rival for rival in rivals if _is_surely_lower(metric, rival.row, best.row)]
        if quicker:
            rival = min(quicker, key=lambda case: metric.value(case.row) or 0)
            figures = f"{_plain(metric, rival)} ms against {_plain(metric, best)}"
            found.append(f"{rival.label} also passes, and is quicker {when}: {figures}.")
    return found


def _is_surely_lower(metric: Metric, one: Row, other: Row) -> bool:
    assert metric.interval
    highest, lowest = getattr(one, metric.interval[1]), getattr(other, metric.interval[0])
    return bool(highest and lowest and highest < lowest)
