"""A report's words and tables, before any format has escaped or laid them out."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from math import inf
from typing import Any

from backbench.analysis import settling, timed_regions
from backbench.analysis.arrival_rankings import ArrivalRanking
from backbench.analysis.baselines import baseline_name
from backbench.analysis.rankings import Constraints, ModelResults, RankedCase, by_model
from backbench.backends.catalog import installed
from backbench.backends.reporting import CaseSection
from backbench.grouping import group_by
from backbench.records.metrics import is_overloaded
from backbench.records.row import Row
from backbench.records.schema import Header, Run
from backbench.report import (
    arrivals,
    changed_samples,
    generation,
    optimize_hints,
    pipelines,
    sensors,
    storage_notes,
    task_answers,
)
from backbench.report.answers import answer, under_load
from backbench.report.task_figures import unit_of
from backbench.wording import UNKNOWN, count, listing


class Report:
    """What every format says of some runs."""

    _LEGEND = (
        "Brackets hold the 95% interval. Each process is one sample of it, and it takes three or "
        "more that roughly agree; --quick starts one, and a larger sampling.budget_s starts more. "
        "A speed-up is over {baseline} on the same target; an unpaired one "
        "compares cases that were not interleaved, so it includes any drift between them. "
        f"{UNKNOWN} means not known."
    )

    def __init__(self, runs: Sequence[Run], constraints: Constraints | None = None) -> None:
        constraints = constraints or Constraints()
        self.runs = runs
        self.all_models = by_model(runs, constraints)
        self.models = [results for results in self.all_models if results.timed_rows]
        rows = [row for results in self.all_models for row in results.rows]
        self.baseline = baseline_name(rows)
        self.legend = self._LEGEND.format(baseline=self.baseline)
        if nouns := {unit_of(row).drop_noun for row in rows if row.task_drop is not None}:
            change = " or a ".join(sorted(nouns))
            self.legend += f" A {change} above 0 is worse; its interval is over the data's samples."
        tally = ", ".join(f"{n} {status}" for status, n in Counter(r.status for r in rows).items())
        if overloaded := sum(map(is_overloaded, rows)):
            tally += f"; {overloaded} did not keep up with the requests"
        self.summary = f"{count(len(rows), 'case')}: {tally or 'none has ended'}."
        demands = f", with {constraints}" if str(constraints) else ""
        what = "file" if rows and all(row.file_role for row in rows) else "precision"
        self.rule = f"The fastest target and {what} that passes the accuracy gate{demands}."
        self.answers = [answer(m.title, ranking) for m in self.models for ranking in m.rankings]
        self.under_load = [
            f"{results.title}, {ranking.workload}: {under_load(ranking)}"
            for results in self.models
            for ranking in results.by_throughput
        ]
        self.under_load += [
            f"{results.title}, {line}"
            for results in self.models
            for line in arrivals.answers(results.by_arrivals)
        ]
        if any(results.by_arrivals for results in self.models):
            self.legend += f" {arrivals.KEY}"
        if any(row.ttft_ms is not None for row in rows):
            self.legend += f" {generation.KEY}"
        self.problems = _problems(runs, rows)
        skipped = group_by((row for row in rows if row.status == "skipped"), lambda row: row.reason)
        self.skipped = [_skipped(alike) for alike in skipped.values()]
        self.provenance = [provenance(run.header, run.rows) for run in runs]
        self.provenance += sensors.missing_energy(rows)
        self.hints = optimize_hints.hints(self.models, runs)

    def changed_case(self, results: ModelResults) -> RankedCase | None:
        """Pick the one case of a model whose changed samples are shown where space is short."""
        own = (answer.changed for answer in self.answers if answer.scenario == results.title)
        return next(filter(None, own), None)


@dataclass(frozen=True)
class BackendSection:
    """A backend's section on one case, and its place in the report."""

    row: Row
    subject: str
    title: str
    leads: bool
    """Whether it is at the largest shape that its case ran at, and so stands for the others."""
    body: CaseSection


def as_json(report: Report) -> dict[str, Any]:
    recommendations = []
    for results in report.models:
        for ranking in results.rankings:
            goal, best = ranking.workload or "latency", ranking.best.row if ranking.best else None
            faster = [case.row for case in task_answers.faster_than_best(ranking)]
            recommendations.append(_recommendation(goal, ranking.cases[0].row, best, faster))
        for some in results.by_throughput:
            rate = (some.best.throughput_per_s or 0) if some.best else 0
            faster = [row for row in some.rows if (row.throughput_per_s or 0) > rate]
            recommendations.append(_recommendation("throughput", some.rows[0], some.best, faster))
        recommendations += map(_for_arrivals, results.by_arrivals)
    cases = [case for run in report.runs for case in run.cases]
    found = {"cases": [case.row.model_dump() for case in cases], "recommendations": recommendations}
    emulations = [
        ids | record.emulation
        for case in cases
        for ids, record in pipelines.with_emulated_stages(case)
        if record.emulation
    ]
    if stages := [stage for case in cases for stage in pipelines.as_json(case)]:
        found["stages"] = stages
    found["settings"] = [
        {"run_id": case.row.run_id, "case_id": case.row.case_id, "settings": case.settings}
        for case in cases
    ]
    if changed := [sample for case in cases for sample in changed_samples.as_json(case)]:
        found["changed_samples"] = changed
    return found | {"emulations": emulations} if emulations else found


def _for_arrivals(ranking: ArrivalRanking) -> dict[str, Any]:
    best, rows = ranking.best, ranking.rows
    if ranking.rate_per_s is None:
        goal, rate = "max_rate", best.max_rate_per_s if best else None
        faster = [row for row in rows if (row.max_rate_per_s or 0) > (rate or 0)]
    else:
        goal, rate = "arrivals", ranking.rate_per_s
        limit_ms = best.tail_ms if best else ranking.budget_ms or inf
        faster = [row for row in rows if row.latency_ms is not None and row.tail_ms < limit_ms]
    load = {"rate_per_s": rate, "latency_budget_ms": ranking.budget_ms}
    return _recommendation(goal, rows[0], best, faster) | load


def _recommendation(goal: str, first: Row, best: Row | None, faster: list[Row]) -> dict[str, Any]:
    row = best or first
    where = row.model_dump(include={"scenario", "machine_id", "shape"})
    what = row.model_dump(include={"case_id", "target", "precision", "variant", "timing"})
    if row.model_file:
        what |= {"model_file": row.model_file, "file_role": row.file_role}
    what |= {
        "is_settled": settling.is_settled(row),
        "samples_to_settle": settling.samples_to_settle(row),
    }
    misses = [
        {"case_id": other.case_id, "samples_to_settle": settling.samples_to_settle(other)}
        for other in faster
        if other.status == "inaccurate" and settling.is_in_doubt(other)
    ]
    chosen = what if best else dict.fromkeys(what)
    return {"goal": goal} | where | chosen | {"unsettled_misses": misses}


def backend_sections(results: ModelResults) -> list[BackendSection]:
    largest = {case.label: case for case in results.ranked_cases}
    found, programs = [], []
    for case in results.ranked_cases:
        for ids, record in pipelines.with_emulated_stages(case.record):
            if "stage" in ids:  # cases that differ only in other stages share its program
                if (program := (ids["stage"], case.shape, record.emulation)) in programs:
                    continue
                programs.append(program)
            reporting = installed().backend(record.row.target).reporting
            if body := reporting.section(record):
                stage = f"the stage {ids['stage']} of " if "stage" in ids else ""
                title, leads = f"{stage}{case.label}, {case.shape}", largest[case.label] is case
                found.append(BackendSection(record.row, reporting.subject, title, leads, body))
    return found


def footnotes(results: ModelResults) -> list[str]:
    """Say what a model's figures rest on."""
    cases, rows = results.ranked_cases, results.timed_rows
    notes = [
        f"Weights are {listing(row.weights or 'unknown' for row in rows)}; "
        f"inputs are {listing(row.inputs or 'unknown' for row in rows)}."
    ]
    if references := [row.reference for row in rows if row.reference]:
        has_task = any(row.task_drop is not None for row in rows)
        figures = "Cosine and SQNR are" if has_task else "Accuracy is"
        notes.append(f"{figures} the worst output's, against {listing(references)}.")
    if any(row.padding_left_out for row in rows):
        notes.append("Only real positions are judged: the padding that the mask marks is left out.")
    notes += task_answers.footnotes(rows)
    if any(row.is_estimated for row in rows):
        notes.append(
            "An estimated latency is a roofline lower bound from a device profile, and estimated "
            "memory is the weights plus the peak of the live activations. Neither was measured."
        )
    notes += pipelines.footnotes(results.rankings)
    gates, remarks = defaultdict(list), defaultdict(list)
    for case in cases:
        row = case.row
        if gate := task_answers.gate_text(row):
            gates[gate].append(row.precision)
        if row.recipe and row.recipe != "as stored" and not row.is_estimated:
            remarks[row.recipe].append(case.label)
    notes += [f"The gate for {listing(names, 8)} is {gate}." for gate, names in gates.items()]
    ranked = {case.row.case_id for case in cases}
    for row in rows:
        if row.gpu_warning and row.case_id not in ranked:
            remarks[row.gpu_warning].append(row.case_id)
    notes += _worded(remarks) + caveats(cases)
    for shape, served in arrivals.by_shape(results.by_arrivals).items():
        notes += [f"At {shape}, {caveat}" for caveat in arrivals.caveats(served)]
    return notes


def caveats(cases: list[RankedCase]) -> list[str]:
    """List the warnings that go with these cases' figures, such as a fallback to the CPU."""
    remarks = defaultdict(list)
    for case in cases:
        row = case.row
        if row.is_software:
            remark = f"{row.software_noun}, whose times say nothing of real hardware's"
            remarks[remark].append(case.label)
        if arithmetic := storage_notes.of_arithmetic(row):
            remarks[arithmetic].append(case.label)
        if row.gpu_warning:
            remarks[row.gpu_warning].append(case.label)
        if row.fallback_ops:
            remarks[f"{row.fallback_ops} ran on another device"].append(case.label)
        if row.status == "ok" and row.reason:
            remarks[row.reason].append(case.label)
        elif row.doubt:
            remarks[row.doubt].append(case.label)
    regions = timed_regions.notes(case.row for case in cases)
    return _worded(remarks) + regions + task_answers.of_marks(cases)


def _worded(remarks: dict[str, list[str]]) -> list[str]:
    return [f"{listing(labels)}: {text}." for text, labels in remarks.items()]


def _problems(runs: Sequence[Run], rows: list[Row]) -> list[str]:
    """Tell of unfinished runs, then of failed cases and missed required gates, by cause."""
    found = [
        f"Run {run.header.run_id} is unfinished: it lacks {len(run.missing)} of its "
        f"{len(run.header.case_ids)} cases. `backbench run --resume` completes it."
        for run in runs
        if run.missing
    ]
    for reason, alike in group_by((r for r in rows if r.fails_run), lambda r: r.reason).items():
        found.append(f"{listing(row.case_id for row in alike)} failed: {reason}")
    return found


def _skipped(rows: list[Row]) -> str:
    targets = listing(row.target for row in rows)
    precisions = listing((row.precision for row in rows), 8)
    scenarios = listing(row.model_file or row.scenario for row in rows)
    cases = f"{count(len(rows), 'case')} of {scenarios}"
    return f"{targets} {precisions} ({cases}): {rows[0].reason}"


def provenance(header: Header, rows: Sequence[Row]) -> str:
    machine, git = header.machine, header.git
    threads = sorted({row.threads for row in rows if row.threads})
    facts = [
        header.imported_from and f"imported from {header.imported_from}",
        machine.label,
        f"threads: {listing(map(str, threads))}" if threads else None,
        f"{machine.memory_mib / 1024:.0f} GiB" if machine.memory_mib else None,
        machine.os,
        *(f"{t} is {name}" for t, name in header.devices.items() if not t.endswith(":cpu")),
        machine.power_mode and f"power mode {machine.power_mode}",
        "on battery" if machine.on_battery else None,
        *(f"{name} {version}" for name, version in header.versions.items()),
        f"commit {git.commit[:10]}{' with changes' if git.dirty else ''}" if git else None,
    ]
    return f"Run {header.run_id}: {', '.join(filter(None, facts))}."
