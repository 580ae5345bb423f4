"""What a report opens with: per scenario and shape, what to use and what that costs."""

from dataclasses import dataclass, field

from backbench.analysis import rankings, settling, timed_regions
from backbench.analysis.rankings import RankedCase, Ranking, Speedup, ThroughputRanking, speedup
from backbench.records.metrics import THROUGHPUT
from backbench.records.row import Row
from backbench.report import changed_samples, generation, pipelines, storage_notes, task_answers
from backbench.report.tables import figure_text, latency_text, setting_text, speedup_text
from backbench.wording import UNKNOWN, cosine, count, decibels, listing, number, whole


@dataclass(frozen=True, kw_only=True)
class Answer:
    scenario: str
    shape: str
    use: str | None = None
    latency: str = ""
    speedup: str = ""
    baseline: str = "fp32"
    """What the speed-up is over."""
    accuracy: str = ""
    memory: str = ""
    notes: list[str]
    on_others: list[str] = field(default_factory=list)
    """Those of the notes that only say how other cases fared."""
    row: Row | None = None
    """The recommended case."""
    has_task: bool = False
    task: list[str] = field(default_factory=list)
    """The lines on the recommended case's task, which come before all else."""
    changed: RankedCase | None = None
    """The case whose changed samples bear most on the choice."""

    @property
    def costs(self) -> str:
        gain = f"{self.speedup} over {self.baseline}" if self.speedup[:1].isdigit() else ""
        return "; ".join(filter(None, (self.latency, gain, f"peak {self.memory}")))


def answer(scenario: str, ranking: Ranking) -> Answer:
    cases = [case for case in ranking.cases if not case.row.is_software]
    if not cases:
        nouns = " and ".join(sorted({case.row.software_noun for case in ranking.cases}))
        note = f"Only {nouns or 'software'} ran, whose times say nothing of real hardware's."
        return Answer(scenario=scenario, shape=ranking.shape, notes=[note])
    measured = [case for case in cases if not case.row.is_estimated]
    estimated = [case for case in cases if case.row.is_estimated]
    scored = task_answers.rivals(ranking)
    has_task = any(case.row.task_drop is not None for case in cases)
    if not ranking.candidates:
        which = "measured case" if measured and estimated else "case"
        demands = f" with {ranking.constraints}" if str(ranking.constraints) else ""
        lead = f"No {which} passes the accuracy gate{demands}."
        notes = [lead, *task_answers.notes(ranking), *_passed_over(measured, ranking)]
        return Answer(
            scenario=scenario,
            shape=ranking.shape,
            notes=notes + _of_estimates(estimated),
            has_task=has_task,
            changed=changed_samples.in_question(scored + estimated),
        )
    best, *rivals = ranking.candidates
    if best.row.is_estimated:
        rivals = []
    floats = [case for case in rivals if case.row.is_baseline]
    gain = best.over_baseline
    if gain is None and not best.row.is_baseline and floats:
        gain = speedup(best.record, floats[0].record)

    notes = (
        task_answers.notes(ranking) + storage_notes.for_answer(best) + pipelines.for_answer(best)
    )
    notes += generation.notes(best, rivals) + cautions(best.row, [one.row for one in rivals])
    if guessed := best.row.guessed_inputs:
        filled = f"guesses ({best.row.guessed_values})" if best.row.guessed_values else "ones"
        named = f"inputs {guessed} were" if ", " in guessed else f"input {guessed} was"
        notes.append(f"The {named} filled with {filled}; the time may depend on that.")
    if best.row.resets_state and not best.row.new_tokens:
        notes.append("The model's state is reset before each call, so this is its first step.")
    if close := [rival for rival in rivals if rankings.indistinct(best, rival)]:
        proven = all(speedup(best.record, rival.record).ratio.lo is not None for rival in close)
        lead = "Within noise of" if proven else "Too few processes to tell it from"
        notes.append(f"{lead} {listing(rival.label for rival in close)}.")
    on_others = []
    if floats and floats[0] not in close and (gain is None or gain.baseline != floats[0].row):
        lead = speedup_text(speedup(best.record, floats[0].record))
        on_others.append(f"{lead} as fast as {floats[0].label}.")
    on_others += _passed_over([c for c in measured if c.latency_ms < best.latency_ms], ranking)
    limit_ms = ranking.constraints.max_latency_ms
    if limit_ms and (best.row.latency_hi_ms or 0) > limit_ms:
        notes.append(f"Its interval reaches past {limit_ms:,g} ms.")
    what = "No whole pipeline" if best.record.stages else "Nothing"
    if measured:
        on_others += _of_estimates(estimated)
    else:
        notes.append(f"{what} was measured at this shape.")
    return Answer(
        scenario=scenario,
        shape=ranking.shape,
        use=best.label,
        latency=generation.speed_text(best.row),
        speedup=_speedup(best.row, gain),
        baseline=_baseline_name(gain.baseline if gain else best.row),
        accuracy=_accuracy(best.row),
        memory=_memory(best.row, gain.baseline if gain else None),
        notes=notes + on_others,
        on_others=on_others,
        row=best.row,
        has_task=has_task,
        task=task_answers.lead(best.row),
        changed=changed_samples.in_question(
            [*scored, best] if best.row.is_baseline else [best, *scored]
        ),
    )


def cautions(best: Row, rivals: list[Row]) -> list[str]:
    """Say what is unconfirmed about a recommended case, and if its rivals were timed otherwise."""
    doubts = [f"Caution: {best.doubt}."] if best.doubt else []
    return doubts + timed_regions.notes([best, *rivals])


def _passed_over(cases: list[RankedCase], ranking: Ranking) -> list[str]:
    """Say why the fastest of some cases is not the one to use."""
    if not cases:
        return []
    case = min(cases, key=lambda case: case.latency_ms)
    if case.row.task_drop is not None:  # the notes on the task tell of it
        return []
    took = f"{case.label} takes {number(case.latency_ms)} ms"
    if case.row.is_trusted:
        return [f"{took}, but its {ranking.constraints.breach(case.row)}."]
    return [f"{took}, but {'it has ' if case.row.cosine is None else 'its '}{case.row.reason}."]


def _of_estimates(cases: list[RankedCase]) -> list[str]:
    """Say whether the model passes its gate on a target whose times are estimated."""
    judged = [c for c in cases if c.row.cosine is not None and not c.row.lacks_task_score]
    if not judged:
        return []
    if passing := [case for case in judged if case.row.status == "ok"]:
        case = min(passing, key=lambda case: case.latency_ms)
        but = f", but its {case.row.reason}" if case.row.unjudged_outputs else ""
        lead = f"{case.label} passes the gate, in {latency_text(case.row)}{but}"
        return [task_answers.with_figures(lead, case.row)]
    case = max(judged, key=lambda case: case.row.cosine or 0)
    if gated := [case for case in judged if settling.is_gated(case.row)]:
        case = min(gated, key=lambda case: case.row.task_drop or 0)
    lead = (
        f"On {case.target}, {case.row.precision} comes closest, but {task_answers.fault(case.row)}"
    )
    return [task_answers.with_figures(lead, case.row)]


def _baseline_name(baseline: Row) -> str:
    return baseline.model_file or "fp32"


def _speedup(row: Row, gain: Speedup | None) -> str:
    if gain is None and row.file_role:
        return "is the reference file" if row.is_baseline else "the reference was not measured"
    if gain is None:
        return f"is {row.precision_label}" if row.precision == "fp32" else "fp32 was not measured"
    elsewhere = gain.baseline.target != row.target
    return speedup_text(gain) + (f" on {gain.baseline.target}" if elsewhere else "")


def _accuracy(row: Row) -> str:
    if row.cosine is None:
        return row.reason or "not judged"
    if settling.matches_reference(row) and not row.unjudged_outputs:
        return ""  # the lines on its task say that already
    figures = f"cosine {cosine(row.cosine)}, SQNR {decibels(row.sqnr_db)} dB"
    if settling.is_gated(row):
        is_ungated = row.min_cosine is None and row.min_sqnr_db is None
        figures = f"raw outputs{', which no gate judges' if is_ungated else ''}: {figures}"
    if row.unjudged_outputs:
        figures += f"; not judged: {listing(row.unjudged_outputs.split(', '))}"
    return figures if row.task_drop is not None else figures + task_answers.of_synthetic(row)


def _memory(row: Row, baseline: Row | None) -> str:
    if row.is_estimated:
        return f"{number(row.device_mem_mib)} MiB on the device (estimated)"
    if row.peak_rss_mib is None:
        return UNKNOWN
    peak = f"{whole(row.peak_rss_mib)} MiB"
    if baseline and baseline.peak_rss_mib is not None:
        more_mib = round(row.peak_rss_mib - baseline.peak_rss_mib)
        peak += f" ({more_mib:+,} against {_baseline_name(baseline)})"
    if row.device_mem_mib is not None:
        peak += f", and {whole(row.device_mem_mib)} MiB on the device"
    return peak


def under_load(ranking: ThroughputRanking) -> str:
    """Say which setting gives the most items per second."""
    within = f" within a p99 of {ranking.budget_ms:,g} ms" if ranking.budget_ms else ""
    if not ranking.candidates:
        tail = number(min(row.tail_ms for row in ranking.rows))
        return f"No setting passes the gate and the limits{within}; the shortest tail is {tail} ms."
    best, *others = ranking.candidates
    which = "the p99 is" if best.p99_ms else f"the slowest of {best.samples} calls took"
    rate = f"{figure_text(THROUGHPUT, best)}, from {setting_text(best)} at {best.shape}"
    text = f"The most items per second{within} are {rate}; {which} {number(best.tail_ms)} ms."
    if best.resets_state:
        text += " The rate includes resetting the model's state before each call."
    text += of_overlap(best.throughput_lo_per_s, [row.throughput_hi_per_s for row in others])
    return " ".join([text, *cautions(best, others)])


def of_overlap(best_lo: float | None, others_hi: list[float | None]) -> str:
    """Say if the highest rate can't be told from the others, which come highest first."""
    if others_hi and not (best_lo and others_hi[0]):
        return " There were too few processes to tell it from the next."
    close = sum((hi or 0) >= (best_lo or 0) for hi in others_hi)
    return f" The intervals of {count(close, 'other')} overlap it." if close else ""
