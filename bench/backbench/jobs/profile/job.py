"""Runs `profile`: times the cases in turns, then adds their rooflines and layer errors."""

import contextlib
import logging
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from backbench.analysis import counterparts, profile_json
from backbench.backends.workspace import Limits
from backbench.errors import BackbenchError, CaseError, nothing_could
from backbench.exchange import importing
from backbench.exchange.importing import Labels
from backbench.grouping import group_by
from backbench.jobs.profile import layers, operators, parts
from backbench.jobs.run import Progress, Settings
from backbench.machine import describe_machine
from backbench.measure.footprint import watch_footprint
from backbench.measure.preparation import Preparer
from backbench.measure.probe import Probe, open_probe
from backbench.records import store
from backbench.records.profiles import OperatorProfile
from backbench.records.row import SOFTWARE_KINDS, OfRun
from backbench.records.schema import Selection
from backbench.scenario.cases import Case
from backbench.scenario.plan import Plan, cases_of

_log = logging.getLogger(__name__)
Sides = tuple[list[OperatorProfile], list[OperatorProfile]]
"""Head's profiles, and base's."""


@dataclass(frozen=True)
class Extras:
    accuracy: bool
    roofline: bool


def profile(
    selection: Selection,
    against: str | None,
    settings: Settings,
    extras: Extras,
    progress: Progress,
) -> Sides:
    """Profile the selection and its base, or read them if they are stored. Store what is new."""
    stored = list(filter(_is_stored, selection.scenarios))
    if stored and (stored != selection.scenarios or (against and not _is_stored(against))):
        raise BackbenchError("stored profiles go with stored ones, or after --against")
    labels = Labels(precision=selection.precisions[0] if len(selection.precisions) == 1 else None)
    heads = [found for name in stored for found in read_stored(Path(name), labels)]
    bases = read_stored(Path(against), Labels()) if against and _is_stored(against) else []
    if not stored:
        base = None
        if against and not bases:
            base = selection.replace(scenarios=[against], reference=None)
        head = selection.or_default_suite()
        heads, measured = _measure(head, base, settings.limits, extras, progress)
        bases += measured
        if any(found.ops for found in heads):
            profile_json.store(heads, settings.results)
    if all(head.status == "skipped" and not head.errors for head in heads):
        raise nothing_could("be profiled", (f"{head.target}: {head.reason}" for head in heads))
    return heads, bases


def read_stored(path: Path, labels: Labels) -> list[OperatorProfile]:
    """Read a profile.json, or the layer times that trtexec exported."""
    document = profile_json.load(path)
    if importing.is_profile(document):
        return [importing.read_profile(document, path, labels)]
    return profile_json.parse(document, path)


def _is_stored(name: str) -> bool:
    return name.casefold().endswith(".json")


def _measure(
    head: Selection, base: Selection | None, limits: Limits, extras: Extras, progress: Progress
) -> Sides:
    rule = operators.Brief() if head.quick else operators.Thorough()
    with open_probe(head, limits, progress.activity) as probe:
        workspace = probe.workspace
        head_plans = parts.by_parts(probe.plan(head), probe)
        base_plans = parts.by_parts(probe.plan(base), probe) if base else []
        preparer = Preparer(probe)
        preparer.check(cases_of(head_plans + base_plans))
        machine_id = describe_machine(workspace.cache).machine_id
        run = OfRun(run_id=store.new_run_id(), machine_id=machine_id)
        groups, found = _groups(head_plans, base_plans), {}
        progress.start(None, sum(map(len, groups)), 0)
        for group in groups:
            prepared = [preparer.prepare(case) for case in group]
            for done in operators.profile_together(prepared, rule, workspace, run):
                found[done.prepared.case] = _with_extras(done, extras, probe)
                progress.finished(done.record.row)
            workspace.remove_tensors()
    heads = [found[case] for case in cases_of(head_plans) if case in found]
    return heads, [found[case] for case in cases_of(base_plans) if case in found]


def _groups(head: list[Plan], base: list[Plan]) -> list[list[Case]]:
    """Group head's single-call cases as they were planned, each after its counterpart in base."""
    heads, bases = (
        [case for case in cases_of(plans) if not case.workload.name] for plans in (head, base)
    )
    matches, _ = counterparts.match(bases, heads)
    if len(bases) == len(heads) == 1:
        matches = list(zip(bases, heads, strict=True))
    group_of = {case: group for plan in head for group in plan.groups for case in group.cases}
    grouped = group_by(matches, lambda match: group_of[match[1]])
    return [[case for match in own for case in match if case] for own in grouped.values()]


def _with_extras(done: operators.Profiled, extras: Extras, probe: Probe) -> OperatorProfile:
    case, loadable, found = done.prepared.case, done.prepared.loadable, done.profile
    if found.ops and loadable and not done.prepared.compiled:
        with _optional(case, "chart of memory"):
            inputs = probe.workspace.sample_file(case.samples[0])
            memory = watch_footprint(loadable, inputs, probe.workspace.limits)
            found = found.replace(footprint=memory if memory.times_ms else None)
    if found.ops and extras.roofline and found.device_kind not in SOFTWARE_KINDS:
        found = found.replace(roof=operators.find_roof(case, found, probe))
    can_tell = found.ops or found.reason_code == "nan" or case.precision in ("fp16", "bf16")
    if extras.accuracy and can_tell:
        with _optional(case, "errors by layer"):
            found = found.replace(errors=layers.find(case, done.record, probe))
    return found


@contextlib.contextmanager
def _optional(case: Case, what: str) -> Iterator[None]:
    try:
        yield
    except CaseError as error:
        _log.warning("%s has no %s: %s", case.id, what, error.reason)
