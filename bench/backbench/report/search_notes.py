"""The notes on a search's winner: how sure it is, and what was passed over or left untried."""

from backbench.analysis import looser_gates, settling
from backbench.records.metrics import highest_peak_mib
from backbench.records.row import Row
from backbench.records.searches import Result, Search
from backbench.report import answers, task_answers, task_figures
from backbench.report.search_tables import (
    case_label,
    gain_text,
    is_plain,
    is_same,
    plain_name,
)
from backbench.scenario.schema import MAX_SAMPLES
from backbench.wording import count, listing, whole

# How many times better than the winner a candidate must be, to be worth a looser gate.
_BETTER_THAN_FP32, _MUCH_BETTER = 1.03, 1.15


def notes(search: Search) -> list[str]:
    passed_over = [*_turned_down(search), *_for_a_looser_gate(search), *_of_unusable(search)]
    winner = search.winner.case.row
    unconfirmed = answers.cautions(winner, [one.case.row for one in search.finalists])
    return [*unconfirmed, *_cautions(winner), *passed_over, *_time(search)]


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
            note = f"{lead} measured afresh it {figure}, which is no clear gain."
            if search.goal == "latency" and (result.speedup or 0) >= _MUCH_BETTER:
                note += " The timings varied widely, so search again while the machine is idle."
            found.append(note)
        elif result.outcome == "missed":
            verdict = f"{lead} on the held-out samples {fault(row)}"
            found.append(task_answers.with_figures(verdict, row))
        elif result.outcome == "overloaded":
            found.append(f"{lead} it fails the load: {row.reason}.")
        else:
            found.append(f"{lead} it did not run again: {row.reason}.")
    has_missed = any(by_id[case_id].outcome == "missed" for case_id in search.rejected)
    if has_missed and not is_plain(search.winner, search):
        found.append("The winner had a later try on the same samples, so its pass is less sure.")
    return found


def _for_a_looser_gate(search: Search) -> list[str]:
    """Say what the finalists offer that are better than the winner, but for the gate."""
    is_fp32 = is_plain(search.winner, search)
    most = _cost(search.winner, search) / (_BETTER_THAN_FP32 if is_fp32 else _MUCH_BETTER)

    def better(results: list[Result]) -> list[Result]:
        found = (one for one in results if not is_plain(one, search) and _cost(one, search) < most)
        return sorted(found, key=lambda one: -_cost(one, search))

    found = [_offer(one, search) for one in better(search.finalists)]
    if any(found) or not is_fp32:
        return list(filter(None, found))
    finalists = {one.candidate_id for one in search.finalists}
    if unchecked := [one for one in better(search.tried) if one.candidate_id not in finalists]:
        best = unchecked[-1]
        if best.outcome == "passed":  # the gate did not keep it out
            label = case_label(best.case.row)
            return [
                f"In the search, {label} passed and looked better, but was not measured afresh."
            ]
        miss = " but did not pass" if best.outcome == "missed" else ""
        return [
            f"In the search, {case_label(best.case.row)} looked better{miss}. "
            "It was not measured afresh, so what a looser gate would buy is not known."
        ]
    if all(is_plain(one, search) or _cost(one, search) == float("inf") for one in search.tried):
        return ["No reduced precision was measured, so what a looser gate would buy is not known."]
    if found:
        return []
    return [f"Nothing that was tried clearly beats {plain_name(search)}, even without a gate."]


def _offer(result: Result, search: Search) -> str | None:
    if result.outcome == "overloaded":
        return None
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
    verdict = f"{lead} On the held-out samples {fault(row)}"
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
        return highest_peak_mib(result.case.row) or float("inf")
    return 1 / result.speedup if result.speedup else float("inf")


def _gain(result: Result, search: Search) -> str:
    if search.goal == "latency":
        return f"is {gain_text(result)} as fast as {plain_name(search)}"
    peaks = (whole(highest_peak_mib(one.case.row)) for one in (result, search.winner))
    return "has a peak of {} MiB against the winner's {}".format(*peaks)


def fault(row: Row) -> str:
    """Say, as a clause, what keeps a case from being accepted."""
    if row.status != "inaccurate" or row.cosine is None:
        return row.reason or "its outputs were not judged"
    if settling.is_gated(row) and not settling.exceeds(row.task_drop or 0, row.max_drop or 0):
        return f"its {row.reason}"  # such as a miss at another shape
    cause = task_answers.fault(row)
    return cause if cause.startswith("its ") else f"it {cause}"


def _of_unusable(search: Search) -> list[str]:
    rows = [one.case.row for one in search.tried if one.outcome == "unusable"]
    told = [row for row in rows if row.status == "failed"]
    # That a device lacks some precision is usual, and matters only if nothing else was left.
    if all(is_plain(one, search) or one.outcome == "unusable" for one in search.tried):
        told = told or [row for row in rows if row.precision != plain_name(search)]
    if not told:
        return []
    others = f" The report has {count(len(told) - 1, 'other')}." if told[1:] else ""
    return [f"{case_label(told[0])} could not be used: {told[0].reason}.{others}"]


def _time(search: Search) -> list[str]:
    found = []
    if search.out_of_time:
        unfinished = [one.case.row for one in search.tried if one.outcome == "untried"]
        parts = ["The search ran out of time, so a larger --budget may find more."]
        if search.left_out:
            parts.append(f"Not tried: {listing(search.left_out)}.")
        if unfinished:
            parts.append(f"Not finished: {listing(map(case_label, unfinished))}.")
        if len(parts) == 1:
            parts.append("It left out some later steps, but no promising recipe.")
        found.append(" ".join(parts))
    if search.resumed_trials:
        earlier = count(search.resumed_trials, "candidate")
        found.append(f"It resumed a search that was cut short, which had measured {earlier}.")
    return found
