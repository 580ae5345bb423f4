"""The sentences that say how well a case does its task, and how sure the verdict is."""

import math

from backbench.analysis import settling
from backbench.analysis.rankings import RankedCase, Ranking
from backbench.grouping import group_by
from backbench.records.row import Row
from backbench.report import task_figures as figures
from backbench.report.task_figures import unit_of
from backbench.scenario.schema import MAX_SAMPLES
from backbench.wording import decibels, number

_MOST_RIVALS = 3
_UNSURE = "Unsure means that the interval includes the gate: more samples may change the verdict."


def lead(row: Row) -> list[str]:
    """Give the lines that an answer opens with: the score, then the drop and the gate."""
    if row.task_drop is None:
        return []
    unit, samples = unit_of(row), _samples(row) + of_synthetic(row)
    allowed = f"; the gate allows {figures.gate(row)}" if settling.is_gated(row) else ""
    if settling.matches_reference(row):
        score = f"{unit.name} {figures.score(row)} on {samples}"
        cause = "its outputs are the reference's" + (" but for rounding" if row.max_abs_err else "")
        return [score, f"no {unit.drop_noun}, since {cause}{allowed}"]
    against = "reference" if unit.is_similarity else f"reference's {figures.reference_score(row)}"
    scores = f"{_score(row)} against the {against}, on {samples}"
    return [scores, _drop(row, "95% interval ") + allowed]


def of_synthetic(row: Row) -> str:
    """Give the warning that must follow a figure of accuracy from made-up weights or inputs."""
    synthetic = " and ".join(p for p in ("weights", "inputs") if getattr(row, p) == "synthetic")
    return f" (only indicative: synthetic {synthetic})" if synthetic else ""


def notes(ranking: Ranking) -> list[str]:
    """Say how sure the choice is, what the other cases scored, and what to do about it."""
    best, others = ranking.best.row if ranking.best else None, rivals(ranking)
    rows = [case.row for case in ranking.cases]
    found = _of_reason(best) + _doubts(best) if best else []
    found += [_of_rival(case, ranking) for case in others]
    estimated = [row for row in rows if row.is_estimated and row is not best]
    found += _advice(best, [case.row for case in others] or estimated)
    if ranking.constraints.max_drop is not None and all(row.task_drop is None for row in rows):
        found.append("No task was scored here, so --max-drop changes nothing.")
    return found + _of_cut(max(rows, key=lambda row: row.cut_samples or 0))


def cautions(best: Row) -> list[str]:
    """Give the notes on a chosen case that need no other case."""
    return _of_reason(best) + _doubts(best) + _of_cut(best)


def _doubts(best: Row) -> list[str]:
    """Say so if the recommended case's pass may be a miss."""
    if not settling.is_in_doubt(best):
        return []
    cause = "The interval reaches past the gate"
    if best.task_drop_hi is None:
        cause = "There is no interval"
    return [f"{cause}, so this pass may be a miss. {_to_settle(best)}"]


def rivals(ranking: Ranking) -> list[RankedCase]:
    """Pick the scored cases that a reader will ask about, since they were not recommended.

    These are the faster ones. If fp32 wins, a slower reduced precision is of interest too.
    """
    best, faster = ranking.best, faster_than_best(ranking)
    chosen = faster[:1] + sorted(faster[1:], key=lambda case: not settling.is_in_doubt(case.row))
    if best and best.row.is_baseline:
        told = {best.row.precision, *(case.row.precision for case in faster)}
        by_precision = group_by(_scored(ranking), lambda case: case.row.precision)
        for precision, cases in by_precision.items():
            if precision not in told:
                chosen.append(min(cases, key=lambda case: not case.row.is_trusted))
    return chosen[:_MOST_RIVALS]


def faster_than_best(ranking: Ranking) -> list[RankedCase]:
    best_ms = ranking.best.latency_ms if ranking.best else math.inf
    return [case for case in _scored(ranking) if case.latency_ms < best_ms]


def _scored(ranking: Ranking) -> list[RankedCase]:
    """List the cases that have a task's score and a time from real hardware, fastest first."""
    real = [c for c in ranking.cases if not c.row.is_software and not c.row.is_estimated]
    scored = [case for case in real if case.row.task_drop is not None]
    return sorted(scored, key=lambda case: case.latency_ms)


def _of_rival(case: RankedCase, ranking: Ranking) -> str:
    """Say what a case scored, and why it is not the one to use."""
    row, best = case.row, ranking.best
    is_slower = best is not None and case.latency_ms >= best.latency_ms
    took = f"{case.label} takes {number(case.latency_ms)} ms"
    if row.is_trusted and is_slower:
        verdict = f"{took}, so it is no faster, though it passes the gate"
    elif row.is_trusted:
        verdict = f"{took}, but its {ranking.constraints.breach(row)}"
    else:
        joint = ", so it is no faster, and" if is_slower else ", but"
        verdict = f"{took}{joint} {fault(row)}"
    return with_figures(verdict, row)


def with_figures(verdict: str, row: Row) -> str:
    """End a sentence on a case's verdict with its task's figures, if any, and with any doubt."""
    if row.task_drop is None:
        return f"{verdict}."
    if settling.matches_reference(row):
        return f"{verdict}: {_score(row)}, the same as the reference."
    text = f"{verdict}: {_score(row)}, {_drop(row)}."
    if settling.is_in_doubt(row) and row.status == "inaccurate":
        cause = (
            "It has no interval"
            if row.task_drop_lo is None
            else "Its interval reaches inside the gate"
        )
        return f"{text} {cause}, so this miss may be a pass. {_to_settle(row)}"
    if settling.is_in_doubt(row):
        return f"{text} That pass may be a miss. {_to_settle(row)}"
    return text


def _advice(best: Row | None, others: list[Row]) -> list[str]:
    """Say what the task's figures rest on, and which flag answers what they leave open."""
    rows = [row for row in (best, *others) if row and row.task_drop is not None]
    if not rows:
        return []
    first, unit, notes = rows[0], unit_of(rows[0]), []
    if best is None or best.task_drop is None:
        theirs = f", where the reference's is {figures.reference_score(first)}"
        notes.append(
            f"That {unit.name} is on {_samples(first)}{'' if unit.is_similarity else theirs}."
        )
    if doubted := [row for row in rows if settling.is_in_doubt(row)]:
        needed = next(filter(None, map(samples_needed, doubted)), "N")
        notes.append(
            f"To judge more, pass --samples {needed}. The data must have that many, besides those "
            "that calibrate."
        )
    if first.inputs == "synthetic":
        notes.append(
            f"On generated inputs, {unit.name} says too little to replace the gate on the raw "
            "outputs. Give real ones with --data."
        )
    elif any(row.status == "inaccurate" and row.max_drop is None for row in rows):
        notes.append(
            f"The gate is on the raw outputs. --max-drop {'1%' if unit.drop_unit else '0.01'} "
            f"gates on {unit.name} instead; `backbench report` takes it without measuring again."
        )
    elif best and best.task_drop is not None and best.max_drop is None and best.min_cosine:
        notes.append(f"The gate is a cosine of {best.min_cosine}; --max-drop gates on {unit.name}.")
    if first.task_metric == "agreement":
        notes.append(
            "Agreement is not accuracy: without labels, it counts the samples whose top class "
            "is the reference's, right or wrong."
        )
    return notes


def _of_cut(row: Row) -> list[str]:
    if not row.cut_samples:
        return []
    were = "was" if row.cut_samples == 1 else "were"
    if row.new_tokens:  # no flag sets this length
        return [f"{row.cut_samples:,} of the texts {were} too long, so only the start was judged."]
    return [
        f"{row.cut_samples:,} of the samples {were} cut to fit the shape, for the reference too. "
        "To cut less, give a larger size with --dim, as far as the model allows."
    ]


def gate_text(row: Row) -> str:
    """Name all that a case must meet, or nothing if it has no gate."""
    parts = []
    if settling.is_gated(row):
        unit = unit_of(row)
        parts.append(f"a {unit.drop_noun} in {unit.name} of at most {figures.gate(row)}")
    if row.min_cosine is not None:
        parts.append(f"cosine {row.min_cosine}")
    if row.min_sqnr_db is not None:
        parts.append(f"SQNR {row.min_sqnr_db:g} dB")
    return " and ".join(parts)


def footnotes(rows: list[Row]) -> list[str]:
    """Explain a model's columns of task figures."""
    notes = []
    for row in (row for row in rows if row.task_drop is not None):
        unit = unit_of(row)
        basis = f"the reference's own is {figures.reference_score(row)}"
        if unit.is_similarity:
            basis = "it measures likeness to the reference"
        notes.append(f"At {row.shape}, {unit.name} is over {_samples(row)}, and {basis}.")
    return list(dict.fromkeys(notes))


def of_marks(cases: list[RankedCase]) -> list[str]:
    """Explain the mark in the column of gates, if some case has it."""
    return [_UNSURE] if any(settling.is_in_doubt(case.row) for case in cases) else []


def _of_reason(best: Row) -> list[str]:
    """Repeat what the run found to doubt in the recommended case's score, such as its labels."""
    is_of_task = best.task_drop is not None or best.reason_code == "task_unscored"
    if not (is_of_task and best.reason):
        return []
    lead = "Its " if best.reason_code == "task_unscored" else "Caution: "
    return [f"{lead}{best.reason}."]


def _samples(row: Row) -> str:
    if row.task_samples is None:
        return "an unknown number of samples"
    return "1 sample" if row.task_samples == 1 else f"{row.task_samples:,} samples"


def _score(row: Row) -> str:
    psnr = "" if row.psnr_db is None else f" (PSNR {decibels(row.psnr_db)} dB)"
    return f"{unit_of(row).name} {figures.score(row)}{psnr}"


def _drop(row: Row, interval_name: str = "") -> str:
    """Put the drop in words. One below 0 is said to be better, and so are its interval's ends."""
    unit, amount, ends = unit_of(row), figures.drop(row), figures.ends(row)
    is_better = amount.startswith("-")
    if ends and is_better:
        lo, hi = ends[0].removeprefix("-"), ends[1].removeprefix("-")
        is_all_better = ends[1].startswith("-")
        span = f"{hi} to {lo} better" if is_all_better else f"{lo} better to {hi} worse"
    else:
        span = figures.interval(row)
    interval = interval_name + span if ends else "no interval"
    if is_better:
        return f"{amount[1:]}{unit.drop_unit} better ({interval})"
    return f"a {unit.drop_noun} of {amount}{unit.drop_unit} ({interval})"


def fault(row: Row) -> str:
    """Say what keeps a case from being trusted."""
    misses_task = row.status == "inaccurate" and settling.is_gated(row)
    if misses_task and not settling.misses_other_gate(row):
        return f"misses the gate of {figures.gate(row)}"
    return f"its {row.reason}"


def samples_needed(row: Row) -> int | None:
    """Round the estimate up to two digits. None if no run could judge that many."""
    needed = settling.samples_to_settle(row)
    if needed is None or needed > MAX_SAMPLES:
        return None
    step: int = 10 ** max(0, len(str(needed)) - 2)
    return math.ceil(needed / step) * step


def _to_settle(row: Row) -> str:
    if needed := samples_needed(row):
        return f"About {needed:,} samples would settle it."
    if row.task_drop_lo is None:
        return "It takes more samples to tell."
    noun = unit_of(row).drop_noun
    return f"The {noun} is too near the gate to say how many samples would settle it."
