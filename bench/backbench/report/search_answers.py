"""The sentences that say what a search has found, from the acceptance's figures alone."""

from dataclasses import dataclass

from backbench.analysis import looser_gates, settling
from backbench.records.metrics import FIRST_TOKEN, PER_TOKEN, highest_peak_mib
from backbench.records.row import Row
from backbench.records.searches import Result, Search
from backbench.report import search_notes, task_answers
from backbench.report.search_tables import (
    case_label,
    figure_name,
    figure_text,
    flat_settings,
    gain_text,
    is_plain,
    is_same,
    is_under_load,
    plain_name,
    time_text,
)
from backbench.wording import cosine, count, decibels, listing, number, whole


@dataclass(frozen=True, kw_only=True)
class SearchAnswer:
    subject: str
    verdict: str
    passes: bool
    findings: list[str]
    """The winner's speed, quality and memory, all from the acceptance."""
    details: list[str]
    notes: list[str]


def answer(search: Search) -> SearchAnswer:
    row, passes = search.winner.case.row, search.winner.outcome == "passed"
    speed, memory = _speed(search), _memory(search)
    goal, other = (speed, memory) if search.goal == "latency" else (memory, speed)
    return SearchAnswer(
        subject=f"{row.scenario}, {row.shape}",
        verdict=f"use {case_label(row)}" if passes else "nothing passes the gate",
        passes=passes,
        findings=[*_lead(search), goal, *_tokens(search), *_quality(search), other],
        details=[*_making(search.winner), *_settings(search), *_effort(search)],
        notes=search_notes.notes(search),
    )


def gate_text(row: Row) -> str:
    is_lifted = row.min_cosine == looser_gates.NO_COSINE
    return task_answers.gate_text(row.replace(min_cosine=None) if is_lifted else row)


def _lead(search: Search) -> list[str]:
    row = search.winner.case.row
    if search.winner.outcome != "passed":
        return [f"Even {case_label(row)} is not accepted: {search_notes.fault(row)}."]
    if not is_plain(search.winner, search):
        return []
    better = "faster" if search.goal == "latency" else "smaller in memory"
    return [
        f"Nothing was accepted as both {better} and within the gate, so the winner is "
        f"{plain_name(search)} with its best settings."
    ]


def _speed(search: Search) -> str:
    row, baseline = search.winner.case.row, search.baseline.case.row
    if is_under_load(search):
        return _speed_under_load(search)
    if is_same(search.winner, search.baseline):
        return f"It takes {time_text(row)}, and is the fastest {plain_name(search)} case."
    return (
        f"It is {gain_text(search.winner)} as fast as the fastest {plain_name(search)} case: "
        f"it takes {time_text(row)}, and {case_label(baseline)} takes {time_text(baseline)}."
    )


def _speed_under_load(search: Search) -> str:
    row, baseline, plain = search.winner.case.row, search.baseline.case.row, plain_name(search)
    load = f"With {count(row.requests or 1, 'call')} in flight"
    if search.speedup_of == "max_rate_per_s":
        load = f"Within a p99 of {number(row.latency_budget_ms)} ms"
    elif row.rate_per_s:
        load = f"At {row.rate_per_s:,g} requests per s"
    text = f"{load}, its {figure_name(search)} is {figure_text(row, search)}"
    if search.speedup_of == "latency_ms":
        text += " (too few requests arrived for a p99)"
    if is_same(search.winner, search.baseline):
        return f"{text}, the best of the {plain} cases."
    if search.winner.speedup is None:
        return f"{text}. There is no speed-up, since {plain} has no such figure: {baseline.reason}."
    fails = f", and fails the load: {baseline.reason}"
    return (
        f"{text}. In that figure it is {gain_text(search.winner)} as good as the best {plain} "
        f"case: {case_label(baseline)} has {figure_text(baseline, search)}"
        f"{fails if search.baseline.outcome == 'overloaded' else ''}."
    )


def _tokens(search: Search) -> list[str]:
    """Give a generation's two times, each beside the baseline's."""
    row, baseline, found = search.winner.case.row, search.baseline.case.row, []
    for metric, lead in (FIRST_TOKEN, "Its first token takes"), (PER_TOKEN, "each later one"):
        if (own := metric.value(row)) is not None:
            found.append(f"{lead} {number(own)} ms")
            if not is_same(search.winner, search.baseline):
                found[-1] += f" ({plain_name(search)}: {number(metric.value(baseline))})"
    return [f"{', and '.join(found)}."] if found else []


def _quality(search: Search) -> list[str]:
    row, found = search.winner.case.row, []
    if lines := task_answers.lead(row):
        found.append(f"On held-out data it has {lines[0]}: {lines[1]}.")
    gate = gate_text(row.replace(max_drop=None))
    if row.cosine is None:
        found.append(f"Its outputs were not judged: {row.reason or 'there is no reference'}.")
    elif gate or not settling.is_gated(row):
        samples = count(search.held_out_samples, "held-out sample")
        found.append(
            f"On {samples}, its worst output has a cosine of {cosine(row.cosine)} and an SQNR of "
            f"{decibels(row.sqnr_db)} dB{task_answers.of_synthetic(row)}"
            + (f"; the gate is {gate}." if gate else ".")
        )
    rows = [case.row for case in search.other_shapes]
    if passed := [other.shape for other in rows if other.is_trusted]:
        found.append(f"The same file passes the gate at {listing(passed)} too.")
    missed = (other for other in rows if not other.is_trusted)
    return found + [
        f"At {other.shape} it is not accepted: {search_notes.fault(other)}." for other in missed
    ]


def _memory(search: Search) -> str:
    row, baseline = search.winner.case.row, search.baseline.case.row

    def against(figure: str, is_known: object) -> str:
        is_shown = is_known and not is_same(search.winner, search.baseline)
        return f" ({plain_name(search)}: {figure})" if is_shown else ""

    text = "Its peak memory is not known"
    if peak := highest_peak_mib(row):
        theirs = highest_peak_mib(baseline)
        text = f"Its peak memory is {whole(peak)} MiB{against(whole(theirs), theirs)}"
    if row.file_mib is not None:
        size = f"{number(row.file_mib)} MiB{against(number(baseline.file_mib), baseline.file_mib)}"
        text += f", and its file has {size}"
    return f"{text}."


def _making(winner: Result) -> list[str]:
    row = winner.case.row
    found = [f"Recipe: {row.recipe}."] if row.recipe else []
    for part in winner.parts:
        recipe = f" [{part.variant}]" if part.variant else ""
        share = "" if part.share is None else f" (a share of {part.share:.0%})"
        found.append(
            f"{part.part}{share} gets {part.target} {part.precision}{recipe}: {part.reason}."
        )
    if layers := [layer.node for layer in winner.float_layers]:
        stay = "stays" if len(layers) == 1 else "stay"
        found.append(f"{count(len(layers), 'layer')} {stay} in float: {listing(layers, 3)}.")
    return found


def _settings(search: Search) -> list[str]:
    """Give the threads, and the settings in which the winner differs from its target's default."""
    winner = search.winner.case
    default = next((r.case for r in search.tried if r.case.row.target == winner.row.target), winner)
    usual = flat_settings(default.settings)
    found = [count(winner.row.threads, "thread")] if winner.row.threads else []
    for path, value in flat_settings(winner.settings).items():
        if usual.get(path) != value and not path[-1].casefold().endswith("num_threads"):
            part = f"{path[0]}: " if search.winner.parts else ""
            found.append(f"{part}{path[-1]}={value}")
    return [f"Settings: {listing(found, 6)}."] if found else []


def _effort(search: Search) -> list[str]:
    uses = f"{search.search_samples:,} for the search, and {search.held_out_samples:,} held out"
    if search.calibration_samples:
        uses = f"{search.calibration_samples:,} for calibration, {uses}"
    tried = count(len(search.tried), "candidate")
    spent = f"{search.seconds:,.0f} s of a budget of {search.budget_s:,g} s"
    return [f"Samples: {uses} for the acceptance.", f"Search: {tried}, in {spent}."]
