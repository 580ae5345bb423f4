"""What a report says of a pipeline: where its time goes, and how its error grows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from backbench.analysis.rankings import RankedCase, Ranking
from backbench.records.comparisons import Comparison, seems_worse
from backbench.records.metrics import LATENCY
from backbench.records.row import caveats
from backbench.records.schema import CaseRecord
from backbench.records.stages import HAND_OVERS, Stage, StageChange
from backbench.wording import UNKNOWN, Column, Table, cosine, is_too_wide, listing, number

CSV_FILE = "stages.csv"
_MOST_SIDE_BY_SIDE = 4  # stages in a terminal's columns
_ROUNDING = 1e-7
"""A cosine this close to 1 is no more than fp32's own rounding."""
_NOTABLE_FACTOR = 1.5


@dataclass(frozen=True)
class _Line:
    """A stage of a case or, without one, the case's hand-overs."""

    case: RankedCase
    stage: Stage | None


def cases_of(rankings: Sequence[Ranking]) -> list[RankedCase]:
    return [case for ranking in rankings for case in ranking.cases if case.record.stages]


def hand_over_share(record: CaseRecord) -> float:
    return max(1 - sum(stage.share or 0 for stage in record.stages), 0)


def percent(share: float | None) -> str:
    if share is None:
        return UNKNOWN
    return "<0.1%" if share < 0.001 else f"{share:.1%}" if share < 0.1 else f"{share:.0%}"


def with_repeats(stage: Stage) -> str:
    return f"{stage.stage} ×{stage.repeats}" if stage.repeats > 1 else stage.stage


def where_time_goes(record: CaseRecord) -> list[str]:
    """Name the slowest stage and the hand-overs' cost, if the case is a pipeline."""
    if not record.stages:
        return []
    slowest = max(record.stages, key=lambda stage: stage.latency_ms or 0)
    repeats = f" for {slowest.repeats} repeats" if slowest.repeats > 1 else ""
    time = "estimated time" if record.row.is_estimated else "time"
    return [
        f"The stage {slowest.stage} takes {percent(slowest.share)} of the {time}: "
        f"{number(slowest.latency_ms)} ms{caveats(slowest.timing)}{repeats}. The hand-overs take "
        f"{number(record.row.hand_over_ms)} ms ({percent(hand_over_share(record))})."
    ]


def how_error_grows(case: RankedCase, names_case: bool = True) -> list[str]:
    """Tell of each repeated stage whose error is more than rounding."""
    found = []
    opening = f"{case.label}: the" if names_case else "The"
    for stage in case.record.stages:
        values = stage.cosine or []
        if len(values) < 2 or (first := values[0]) is None or (last := values[-1]) is None:
            continue
        if min(first, last) >= 1 - _ROUNDING:
            continue
        text = (
            f"{opening} error of {stage.stage} {_growth(stage)} over {len(values)} "
            f"repeats, from a cosine of {cosine(first)} to {cosine(last)}."
        )
        gate = case.row.min_cosine
        if gate is not None and last < gate <= first:
            within = max(at for at, one in enumerate(values, 1) if one is not None and one >= gate)
            text += f" It is below {gate} from repeat {within + 1} on."
        found.append(text)
    return found


def _growth(stage: Stage) -> str:
    """Compare the relative RMS error after the last repeat with that after the first."""
    first, *_, last = stage.sqnr_db or [None, None]
    if first is None or last is None or (factor := 10 ** ((first - last) / 20)) > 1000:
        return "grows"
    if factor >= _NOTABLE_FACTOR:
        return f"grows {number(factor)}×"
    return "shrinks" if factor <= 1 / _NOTABLE_FACTOR else "stays about the same"


def for_answer(best: RankedCase) -> list[str]:
    return where_time_goes(best.record) + how_error_grows(best, names_case=False)


def footnotes(rankings: Sequence[Ranking]) -> list[str]:
    cases = cases_of(rankings)
    notes = [f"At {case.shape}, {line}" for case in cases for line in how_error_grows(case)]
    if any(case.row.is_estimated for case in cases):
        notes.append(
            "A pipeline with an emulated stage has an estimated latency: that stage's estimate "
            "times its repeats, plus the measured times of the other stages and the hand-overs. "
            "Its memory is that of the emulated stages alone."
        )
    return notes


def _time(line: _Line) -> str:
    if not (stage := line.stage):
        return number(line.case.row.hand_over_ms)
    if stage.is_estimated:
        return f"≥ {number(stage.latency_ms)} (estimated)"
    lo, hi = stage.latency_lo_ms, stage.latency_hi_ms
    has_interval = lo is not None and not is_too_wide(lo, hi)
    return number(stage.latency_ms) + (f" ({number(lo)}–{number(hi)})" if has_interval else "")


def _share(line: _Line) -> str:
    share = line.stage.share if line.stage else hand_over_share(line.case.record)
    return percent(share) + (" (est.)" if line.case.row.is_estimated else "")


def _cosines(stage: Stage) -> str:
    values = stage.cosine or [None]
    return " → ".join(map(cosine, values if len(values) == 1 else (values[0], values[-1])))


def _ran_as(stage: Stage) -> str:
    return f"{stage.ran_device or UNKNOWN} {stage.ran_precision or UNKNOWN}"


def _lines(cases: Sequence[RankedCase]) -> list[_Line]:
    return [_Line(case, stage) for case in cases for stage in (*case.record.stages, None)]


def _label(case: RankedCase) -> str:
    return case.label + caveats(case.row.timing, case.row.device_kind)


_CASE = Column[_Line]("Case", lambda line: _label(line.case), numeric=False)
_STAGE = Column[_Line]("Stage", lambda x: x.stage.stage if x.stage else HAND_OVERS, numeric=False)
_TIME, _SHARE = Column[_Line]("ms", _time), Column[_Line]("Share", _share)
_COLUMNS = (
    Column[_Line]("Shape", lambda line: line.case.shape, numeric=False),
    _CASE,
    _STAGE,
    Column[_Line](
        "Asked for",
        lambda line: f"{line.stage.target} {line.stage.precision}" if line.stage else "",
        numeric=False,
    ),
    Column[_Line]("Ran as", lambda line: _ran_as(line.stage) if line.stage else "", numeric=False),
    Column[_Line]("Repeats", lambda line: str(line.stage.repeats) if line.stage else ""),
    _TIME,
    _SHARE,
    Column[_Line]("Cosine, first → last repeat", lambda x: _cosines(x.stage) if x.stage else ""),
)


def tables(rankings: Sequence[Ranking]) -> list[Table]:
    cases = cases_of(rankings)
    return [Table("Stages", _COLUMNS, _lines(cases))] if cases else []


def brief_table(cases: Sequence[RankedCase]) -> Table:
    """Give a terminal one line for each case or, if there are many stages, for each stage."""
    stages = {stage.stage: stage for case in cases for stage in case.record.stages}
    if len(stages) > _MOST_SIDE_BY_SIDE:
        return Table("", (_CASE, _STAGE, _TIME, _SHARE), _lines(cases))
    columns = [Column[RankedCase]("Case", _label, numeric=False)]
    columns += [Column(with_repeats(s), partial(_brief_cell, name)) for name, s in stages.items()]
    return Table("", [*columns, Column(HAND_OVERS, _brief_hand_overs)], cases)


def _brief_cell(name: str, case: RankedCase) -> str:
    for stage in case.record.stages:
        if stage.stage == name:
            mark = " est." if stage.is_estimated else ""
            return f"{number(stage.latency_ms)}{mark} ({percent(stage.share)})"
    return ""


def _brief_hand_overs(case: RankedCase) -> str:
    return f"{number(case.row.hand_over_ms)} ({percent(hand_over_share(case.record))})"


def as_json(record: CaseRecord) -> list[dict[str, Any]]:
    ids = {"run_id": record.row.run_id, "case_id": record.row.case_id}
    return [ids | stage.model_dump(exclude={"emulation"}) for stage in record.stages]


def csv_rows(record: CaseRecord) -> list[dict[str, object]]:
    """Give a line for each stage. Its lists are joined with spaces."""
    return [{name: _flat(value) for name, value in row.items()} for row in as_json(record)]


def _flat(value: object) -> object:
    if isinstance(value, list):
        return " ".join("none" if item is None else str(item) for item in value)
    return value


def with_emulated_stages(record: CaseRecord) -> list[tuple[dict[str, str], CaseRecord]]:
    """List a case and its emulated stages with their ids, for their backends to describe."""
    ids = {"run_id": record.row.run_id, "case_id": record.row.case_id}
    emulated = (stage for stage in record.stages if stage.emulation)
    return [(ids, record), *((ids | {"stage": s.stage}, _as_case(record, s)) for s in emulated)]


def _as_case(whole: CaseRecord, stage: Stage) -> CaseRecord:
    """Present one repeat of a stage as a case. The worker's memory is not the stage's own."""
    own = stage.model_dump(include={"target", "precision", "recipe", "emulation_ms"})
    latency_ms = (stage.latency_ms or 0) / stage.repeats
    row = whole.row.replace(**own, latency_ms=latency_ms, peak_rss_mib=None)
    return whole.replace(row=row, emulation=stage.emulation, stages=[])


def behind_change(row: Comparison) -> str | None:
    """Name the stages that a change in latency comes from, unless it is within the threshold."""
    if not (row.stages and row.ratio):
        return None
    slower = max(row.ratio, 1 / row.ratio)
    if row.verdict == "unchanged" or not seems_worse(LATENCY, row.threshold or 0, slower):
        return None
    first = row.stages[0]
    if (first.delta_ms > 0) != (row.ratio > 1) or not first.delta_ms:
        return None  # the ratio is corrected for the machine's speed, and the stages are not
    moved = [one for one in row.stages if one.delta_ms / first.delta_ms > 0.1]
    verb = "seems to come" if row.verdict == "inconclusive" else "comes"
    return f"{verb} from {listing(map(_stage_change, moved), 3)}"


def _stage_change(change: StageChange) -> str:
    name = f"the stage {change.stage}" if change.stage else f"the {HAND_OVERS}"
    if change.base_ms is None or change.head_ms is None:
        state = "new" if change.base_ms is None else "removed"
        figures = f"{state}, {number(abs(change.delta_ms))} ms"
    else:
        figures = f"{number(change.base_ms)} → {number(change.head_ms)} ms"
    return f"{name} ({figures}{', estimated' if change.timing == 'estimated' else ''})"
