"""Measures base against head now, case by case in fresh pairs of processes, and records both."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from backbench.analysis import counterparts, operator_totals, verdicts
from backbench.analysis.verdicts import Pair
from backbench.backends.catalog import installed
from backbench.backends.workspace import Workspace
from backbench.errors import BackbenchError
from backbench.exchange.build_command import BuildCommand
from backbench.jobs.ab_models import undecided
from backbench.jobs.ab_sides import Side, open_sides
from backbench.jobs.agreement import AgreementGate
from backbench.jobs.pair_rule import PairRule
from backbench.jobs.profile import operators, parts
from backbench.jobs.run import Progress, Settings
from backbench.measure import outputs
from backbench.measure.forms import PreparedCase
from backbench.measure.helpers import open_workspace
from backbench.measure.preparation import Preparer, planned_parts
from backbench.measure.probe import Probe
from backbench.measure.processes import check_untimed, measure_each
from backbench.measure.recording import describe_run, to_record
from backbench.measure.stop_rules import Once
from backbench.records import store
from backbench.records.comparisons import IDENTICAL, Comparison, Outcome
from backbench.records.metrics import LATENCY
from backbench.records.profiles import Op
from backbench.records.row import NO_RUN, OfRun, Row, Status, TimingName
from backbench.records.schema import CaseRecord, Event, Header, Run, Selection
from backbench.scenario.cases import Case
from backbench.scenario.plan import cases_of
from backbench.scenario.selection import with_interpreters
from backbench.wording import listing
from backbench_runners.assemblies import AssemblySpec
from backbench_runners.protocol import LoadSpec

FOLDER = "ab"
"""Its folder within the results. These records are no part of the history."""
_SIDES = "base", "head"
_MOST_OPERATORS = 50
"""A change to one layer of a transformer shows once in each of its layers."""


def ab(
    selection: Selection,
    ref: str | None,
    rule: PairRule,
    settings: Settings,
    pythons: tuple[list[str], list[str]] = ([], []),
    explains: bool = True,
    progress: Progress | None = None,
    times_identical: bool = False,
    build: BuildCommand | None = None,
    min_agreement: float | None = None,
) -> tuple[Outcome, Run]:
    """Compare the working tree with its merge base with `ref`, or else two named scenarios.

    `pythons` holds base's own interpreters and head's. With `ref`, `build` first runs on each side.
    Return the outcome, and head's run.
    """
    base = with_interpreters(installed(), selection, "--base-python", pythons[0])
    head = with_interpreters(installed(), selection, "--head-python", pythons[1])
    progress, stem = progress or Progress(), store.new_run_id()
    paths = [settings.results / FOLDER / f"{stem}-{side}{store.SUFFIX}" for side in _SIDES]
    pairs, comparisons, gate = [], list[Comparison](), AgreementGate(min_agreement)
    with contextlib.ExitStack() as stack:
        before, after = stack.enter_context(open_sides(base, head, ref, build))
        workspace = stack.enter_context(open_workspace(settings.limits, progress.activity))
        head_header, head_cases, head_preparer = _plan(after, paths[1].stem, workspace)
        base_header, base_cases, base_preparer = _plan(before, paths[0].stem, workspace)
        matches, removed = counterparts.match(base_cases, head_cases, before.from_git)
        if not before.from_git and not any(old for old, _ in matches):
            has = (listing((case.id for case in cases), 2) for cases in (base_cases, head_cases))
            raise BackbenchError("no case is in both sides: base has {}; head has {}".format(*has))
        doubts = {new: before.doubt(old, new) for old, new in matches if old}
        not_run = [Row.of(*planned_parts(old), NO_RUN, Status(status="skipped")) for old in removed]
        may_run = head_preparer.check(head_cases)
        base_preparer.check(base_cases)
        judged = sum(new in may_run for old, new in matches if old)
        rule = replace(rule, alpha=rule.alpha / max(judged, 1))
        to_base, to_head = (stack.enter_context(store.appending(path)) for path in paths)
        to_base(base_header.replace(case_ids=[old.id for old, _ in matches if old]))
        to_head(head_header)
        of_runs = base_header.of_run, head_header.of_run
        progress.start(paths[1], len(matches), 0)
        for old, new in matches:
            if old:
                sides = gate.watch(base_preparer.prepare(old), head_preparer.prepare(new))
                is_identical = before.from_git and not times_identical and _are_identical(*sides)
                if is_identical:
                    pair, found = _check_identical(*sides, rule, workspace, of_runs)
                else:
                    pair, found = measure_pair(*sides, rule, workspace, of_runs)
                if doubt := doubts[new]:
                    found = undecided(found, doubt)
                to_base(pair.base)
                gate.check(sides, pair, is_identical, doubt)
                pairs.append(pair)
                if explains:
                    found = [_explained(each, sides, workspace) for each in found]
                comparisons += found
                record = pair.head
            else:
                added = head_preparer.prepare(new)
                record = check_added_case(added, head_header.of_run, workspace)
            workspace.remove_tensors()
            to_head(record)
            progress.finished(record.row)
        to_base(Event(kind="finished"))
        to_head(Event(kind="finished"))
    runs = store.read_run(paths[0]), store.read_run(paths[1])
    labels = before.label, after.label
    outcome = verdicts.conclude("ab", runs, labels, pairs, comparisons, not_run)
    outcome = gate.apply(outcome, runs[1].rows, not_run)
    return outcome.replace(warnings=before.warnings + outcome.warnings), runs[1]


def measure_pair(
    base: PreparedCase,
    head: PreparedCase,
    rule: PairRule,
    workspace: Workspace,
    runs: tuple[OfRun, OfRun] = (NO_RUN, NO_RUN),
) -> tuple[Pair, list[Comparison]]:
    """Let the two sides take turns, and return their records and each metric's verdict."""
    before, after = measure_each([base, head], rule, workspace)
    pair = Pair(to_record(before, runs[0]), to_record(after, runs[1]))
    if pair.is_skipped:
        return pair, []
    same_inputs = pair.base.timed_hash == pair.head.timed_hash
    moved = outputs.change(base, head) if same_inputs and pair.both(LATENCY) else None
    evidence = partial(rule.evidence, before, after)
    return pair, verdicts.compare(pair, evidence, rule.thresholds, moved)


def _are_identical(base: PreparedCase, head: PreparedCase) -> bool:
    return not (base.error or head.error) and _ingredients(base) == _ingredients(head)


def _ingredients(prepared: PreparedCase) -> list[object]:
    """List all that shapes a case's figures, apart from where its files lie."""
    case, loadable = prepared.case, prepared.loadable
    assert loadable
    return [
        (loadable.key, case.model.digest, case.source.digest),
        _without_paths(loadable.spec),
        (loadable.runtime.python, loadable.toolchain),
        [[sample.key for sample in samples] for samples in (case.samples, case.calibration)],
        (case.workload, case.of_workload, case.gate, case.task, case.max_drop),
        (prepared.parts, prepared.estimate),
        prepared.compiled and prepared.compiled.digest,
    ]


def _without_paths(spec: LoadSpec) -> LoadSpec:
    if isinstance(spec, AssemblySpec):
        own = [replace(part, spec=_without_paths(part.spec)) for part in spec.parts]
        spec = replace(spec, parts=own)
    return replace(spec, model="", built_from=None)


def _check_identical(
    base: PreparedCase,
    head: PreparedCase,
    rule: PairRule,
    workspace: Workspace,
    runs: tuple[OfRun, OfRun],
) -> tuple[Pair, list[Comparison]]:
    """Run one of two identical sides once, since a case that fails on both still fails `ab`."""
    checked = replace(check_untimed(head, workspace), stop_reason=IDENTICAL)
    pair = Pair(to_record(replace(checked, prepared=base), runs[0]), to_record(checked, runs[1]))
    if pair.is_skipped:
        return pair, []
    moved = None if checked.error else outputs.change(head, head)
    return pair, verdicts.of_identical(pair, rule.thresholds, moved)


def check_added_case(prepared: PreparedCase, run: OfRun, workspace: Workspace) -> CaseRecord:
    """Run a case that only head has, to check that it works."""
    return to_record(measure_each([prepared], Once(), workspace)[0], run)


def _plan(side: Side, run_id: str, workspace: Workspace) -> tuple[Header, list[Case], Preparer]:
    workspace.activity(f"reading {side.label}")
    probe = Probe(workspace, side.selection)
    plans = probe.plan(side.selection, side.scenarios, whole=not side.from_git)
    header = describe_run(plans, side.selection, probe, run_id)
    return header.replace(git=side.git), cases_of(plans), Preparer(probe)


def _explained(
    comparison: Comparison, sides: Sequence[PreparedCase], workspace: Workspace
) -> Comparison:
    """Add the operators that slowed down. They are profiled after the verdict, in new processes."""
    if (comparison.metric, comparison.verdict) != (LATENCY.name, "regressed"):
        return comparison
    before, after = _operators(sides, comparison.timing, workspace)
    if not (before and after):
        return comparison
    found = operator_totals.differences(before, after)
    least_ms = max([0, *(operator.delta_ms / 10 for operator in found)])
    slower = [operator for operator in found[:_MOST_OPERATORS] if operator.delta_ms > least_ms]
    return comparison.replace(operators=slower)


def _operators(
    sides: Sequence[PreparedCase], timing: TimingName | None, workspace: Workspace
) -> list[list[Op]]:
    """Profile both sides. Estimates can't account for a measurement, nor the reverse."""
    if any(side.case.model.assembly for side in sides):
        return parts.operators_of(sides, workspace) if timing == "measured" else [[], []]
    profiled = operators.profile_together(sides, operators.Brief(), workspace, NO_RUN)
    return [side.profile.ops if side.profile.timing == timing else [] for side in profiled]
