"""The sentences that say what a search has found, and what it has passed over."""

from dataclasses import dataclass

from backbench.analysis import looser_gates, settling
from backbench.records.row import Row
from backbench.records.searches import Result, Search
from backbench.report import task_answers, task_figures
from backbench.report.search_tables import case_label, flat_settings, gain_text, is_same, peak_mib
from backbench.report.tables import latency_text
from backbench.scenario.schema import MAX_SAMPLES
from backbench.wording import cosine, count, decibels, listing, number, whole

# How many times better than the winner a candidate must be, to be worth a looser gate.
_BETTER_THAN_FP32, _MUCH_BETTER = 1.03, 1.15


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
        findings=[*_lead(search), goal, *_quality(search), other],
        details=[*_making(search.winner), *_settings(search), *_effort(search)],
        notes=[*_cautions(row), *_turned_down(search), *_for_a_looser_gate(search), *_time(search)],
    )


def gate_text(row: Row) -> str:
    is_lifted = row.min_cosine == looser_gates.NO_COSINE
    return task_answers.gate_text(row.replace(min_cosine=None) if is_lifted else row)


def _is_plain(result: Result, search: Search) -> bool:
    """Say whether it has the baseline's precision, which is the model's as it is stored."""
    return result.case.row.precision == search.baseline.case.row.precision


def _fp32(search: Search) -> str:
    return search.baseline.case.row.precision


def _lead(search: Search) -> list[str]:
    row = search.winner.case.row
    if search.winner.outcome != "passed":
        return [f"Even {case_label(row)} is not accepted: {_fault(row)}."]
    if not _is_plain(search.winner, search):
        return []
    better = "faster" if search.goal == "latency" else "smaller in memory"
    return [
        f"Nothing was accepted as both {better} and within the gate, so the winner is "
        f"{_fp32(search)} with its best settings."
    ]


def _speed(search: Search) -> str:
    row, baseline = search.winner.case.row, search.baseline.case.row
    if is_same(search.winner, search.baseline):
        return f"It takes {latency_text(row)}, and is the fastest {_fp32(search)} case."
    return (
        f"It is {gain_text(search.winner)} as fast as the fastest {_fp32(search)} case: it takes "
        f"{latency_text(row)}, and {case_label(baseline)} takes {latency_text(baseline)}."
    )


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
    return found + [f"At {other.shape} it is not accepted: {_fault(other)}." for other in missed]


def _memory(search: Search) -> str:
    row, baseline = search.winner.case.row, search.baseline.case.row

    def against(figure: str, is_known: object) -> str:
        is_shown = is_known and not is_same(search.winner, search.baseline)
        return f" ({_fp32(search)}: {figure})" if is_shown else ""

    text = "Its peak memory is not known"
    if peak := peak_mib(row):
        theirs = peak_mib(baseline)
        text = f"Its peak memory is {whole(peak)} MiB{against(whole(theirs), theirs)}"
    if row.file_mib is not None:
        size = f"{number(row.file_mib)} MiB{against(number(baseline.file_mib), baseline.file_mib)}"
        text += f", and its file has {size}"
    return f"{text}."


def _making(winner: Result) -> list[str]:
    row = winner.case.row
    found = [f"Recipe: {row.recipe}."] if row.recipe else []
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
            found.append(f"{path[-1]}={value}")
    return [f"Settings: {listing(found, 6)}."] if found else []


def _effort(search: Search) -> list[str]:
    uses = f"{search.search_samples:,} for the search, and {search.held_out_samples:,} held out"
    if search.calibration_samples:
        uses = f"{search.calibration_samples:,} for calibration, {uses}"
    tried = count(len(search.tried), "candidate")
    spent = f"{search.seconds:,.0f} s of a budget of {search.budget_s:,g} s"
    return [f"Samples: {uses} for the acceptance.", f"Search: {tried}, in {spent}."]


def _cautions(row: Row) -> list[str]:
    found = task_answers.cautions(row)
    needed = task_answers.samples_needed(row)
    if needed and 2 * needed <= MAX_SAMPLES:
        found.append(
            f"Half of the samples are held out, so pass `--samples {2 * needed}`. The data must "
            "have that many, besides those that calibrate."
        )
    if row.inputs == "synthetic":
        found.append("The inputs were generated. Before you ship, search on real ones with --data.")
    if row.weights == "synthetic":
        found.append("The weights are synthetic, so trained ones may need another recipe.")
    if row.unjudged_outputs:
        found.append(f"These outputs were not judged: {listing(row.unjudged_outputs.split(', '))}.")
    if row.guessed_inputs:
        found.append(
            f"The values of {row.guessed_inputs} were guessed; the time may depend on them."
        )
    if row.fallback_ops:
        found.append(f"{row.fallback_ops} ran on another device.")
    return found


def _turned_down(search: Search) -> list[str]:
    """Tell of each favourite that the acceptance did not confirm."""
    by_id, found = {one.case.row.case_id: one for one in search.finalists}, []
    for result in (by_id[case_id] for case_id in search.rejected):
        row = result.case.row
        lead = f"The search preferred {case_label(row)}, but"
        if result.outcome == "passed":
            figure = _gain(result, search)
            found.append(f"{lead} measured afresh it {figure}, which is no clear gain.")
        elif result.outcome == "missed":
            verdict = f"{lead} on the held-out samples {_fault(row)}"
            found.append(task_answers.with_figures(verdict, row))
        else:
            found.append(f"{lead} it did not run again: {row.reason}.")
    has_missed = any(by_id[case_id].outcome == "missed" for case_id in search.rejected)
    if has_missed and not _is_plain(search.winner, search):
        found.append("The winner had a later try on the same samples, so its pass is less sure.")
    return found


def _for_a_looser_gate(search: Search) -> list[str]:
    """Say what the finalists offer that are better than the winner, but for the gate."""
    is_plain = _is_plain(search.winner, search)
    most = _cost(search.winner, search) / (_BETTER_THAN_FP32 if is_plain else _MUCH_BETTER)

    def better(results: list[Result]) -> list[Result]:
        found = (one for one in results if not _is_plain(one, search) and _cost(one, search) < most)
        return sorted(found, key=lambda one: -_cost(one, search))

    found = [_offer(one, search) for one in better(search.finalists)]
    if any(found) or not is_plain:
        return list(filter(None, found))
    finalists = {one.case.row.case_id for one in search.finalists}
    if unchecked := [one for one in better(search.tried) if one.case.row.case_id not in finalists]:
        return [
            f"In the search, {case_label(unchecked[-1].case.row)} looked better but did not pass. It "
            "was not measured afresh, so what a looser gate would buy is not known."
        ]
    if all(_is_plain(one, search) or _cost(one, search) == float("inf") for one in search.tried):
        return ["No reduced precision was measured, so what a looser gate would buy is not known."]
    if found:
        return []
    return [f"Nothing that was tried clearly beats {_fp32(search)}, even without a gate."]


def _offer(result: Result, search: Search) -> str | None:
    row = result.case.row
    searched = [one.case.row for one in search.tried if is_same(one, result)]
    if not (flags := _flags([row, *searched])):
        return None
    lead = f"With `{flags}`, {case_label(row)} should pass, and it {_gain(result, search)}."
    if row.case_id in search.rejected:  # its miss has been told
        return lead if result.outcome == "missed" else None
    if result.outcome == "passed":
        return (
            f"{lead} It passes on the held-out samples, but on the search's it missed the gate "
            "or came too near it."
        )
    verdict = f"{lead} On the held-out samples {_fault(row)}"
    return task_answers.with_figures(verdict, row)


def _flags(rows: list[Row]) -> str:
    gate, flags = looser_gates.admitting(rows), []
    if gate.max_drop is not None:
        is_share = task_figures.unit_of(rows[0]).drop_unit or gate.max_drop >= 1
        drop = f"{gate.max_drop * 100:.10g}%" if is_share else f"{gate.max_drop:.10g}"
        flags.append(f"--max-drop {drop}")
    if gate.min_cosine is not None:
        flags.append(f"--min-cosine {gate.min_cosine:.12g}")
    if gate.min_sqnr_db is not None:
        flags.append(f"--min-sqnr-db {gate.min_sqnr_db:g}")
    return " ".join(flags)


def _cost(result: Result, search: Search) -> float:
    if search.goal == "memory":
        return peak_mib(result.case.row) or float("inf")
    return 1 / result.speedup if result.speedup else float("inf")


def _gain(result: Result, search: Search) -> str:
    if search.goal == "latency":
        return f"is {gain_text(result)} as fast as {_fp32(search)}"
    peaks = (whole(peak_mib(one.case.row)) for one in (result, search.winner))
    return "has a peak of {} MiB against the winner's {}".format(*peaks)


def _fault(row: Row) -> str:
    """Say, as a clause, what keeps a case from being accepted."""
    if row.status != "inaccurate" or row.cosine is None:
        return row.reason or "its outputs were not judged"
    if settling.is_gated(row) and not settling.exceeds(row.task_drop or 0, row.max_drop or 0):
        return f"its {row.reason}"  # such as a miss at another shape
    fault = task_answers.fault(row)
    return fault if fault.startswith("its ") else f"it {fault}"


def _time(search: Search) -> list[str]:
    found = []
    if search.out_of_time:
        unfinished = [one.case.row for one in search.tried if one.outcome == "untried"]
        parts = ["Time ran out, so a larger --budget may find more."]
        if search.left_out:
            parts.append(f"Not tried: {listing(search.left_out)}.")
        if unfinished:
            parts.append(f"Not finished: {listing(map(case_label, unfinished))}.")
        if len(parts) == 1:
            parts.append("Every recipe was tried, but not every later step.")
        found.append(" ".join(parts))
    if search.resumed_trials:
        earlier = count(search.resumed_trials, "candidate")
        found.append(f"It resumed a search that was cut short, which had measured {earlier}.")
    return found
