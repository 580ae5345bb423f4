"""Profiles an assembly by its parts, each alone on what it gets in the fp32 run of the whole."""

import logging
import uuid
from collections.abc import Sequence
from dataclasses import replace

from backbench.backends.workspace import Workspace
from backbench.errors import BackbenchError
from backbench.jobs.profile import operators
from backbench.measure.forms import PreparedCase, PreparedPart
from backbench.measure.part_samples import sampled_parts
from backbench.measure.preparation import planned_parts
from backbench.measure.probe import Probe
from backbench.records.profiles import Op
from backbench.records.row import NO_RUN, Status
from backbench.scenario.cases import Case, CaseGroup
from backbench.scenario.plan import Plan
from backbench.wording import shell_word

_log = logging.getLogger(__name__)


def by_parts(plans: list[Plan], probe: Probe) -> list[Plan]:
    """Put the cases of an assembly's parts in its place, and leave out what can't be profiled."""
    kept, refusals = [], []
    for plan in plans:
        try:
            kept.append(_of_plan(plan, probe))
        except BackbenchError as error:
            refusals.append(str(error))
    if refusals and not kept:
        raise BackbenchError("\n".join(refusals))
    for refusal in refusals:
        _log.warning("%s", refusal)
    return kept


def _of_plan(plan: Plan, probe: Probe) -> Plan:
    groups = []
    for group in plan.groups:
        cases: dict[str, Case] = {}
        for case in group.cases:
            for one in _profiled_as(case, probe):
                cases.setdefault(one.id, one)
        groups.append(CaseGroup(group.point, list(cases.values())))
    return replace(plan, groups=groups)


def _profiled_as(case: Case, probe: Probe) -> list[Case]:
    if not (assembly := case.model.assembly) or case.workload.name != assembly.workload.name:
        return [case]
    parts = sampled_parts(case, probe)
    if varying := _varying_parts(case):
        name = max(varying, key=lambda name: parts[name].model.size_bytes)
        raise BackbenchError(
            f"{case.scenario}: the shapes of its {name} change from call to call, so no one "
            f"profile is true of it; to profile one call, run `{_command_for(parts[name])}`"
        )
    one_sample = case.definition.accuracy.replace(samples=None)
    definition = case.definition.replace(accuracy=one_sample, task=None)
    return [replace(part, definition=definition) for part in parts.values()]


def _varying_parts(case: Case) -> list[str]:
    """Name the parts whose shapes change within one call of the whole."""
    uses = case.model.assembly.uses(case.point.shapes) if case.model.assembly else {}
    return [name for name, use in uses.items() if use.least != use.most]


def _command_for(part: Case) -> str:
    """Write the command that profiles a part's file at the shapes of its typical call."""
    # A single call starts from an empty state, so it can't follow earlier tokens.
    has_state = any(one.indexes_state for one in part.model.inputs)
    shapes = part.bounds[0] if has_state else part.point.shapes
    sizes = {
        axis: size
        for one in part.model.inputs
        for axis, size in zip(one.shape or (), shapes[one.name], strict=False)
        if isinstance(axis, str)
    }
    flags = (f"--dim {shell_word(f'{axis}={size}')}" for axis, size in sizes.items())
    model = str(part.model.path or part.model.source)
    return " ".join(["backbench profile", shell_word(model), *flags])


def operators_of(sides: Sequence[PreparedCase], workspace: Workspace) -> list[list[Op]]:
    """Give each side's kernels, named by part, with their time in one call of the whole.

    A side has none if any of its parts has no measured profile.
    """
    each = [part for side in sides for part in side.prepared_parts.values()]
    if any(_varying_parts(side.case) for side in sides):
        return [[] for _ in sides]
    alone = [_alone(part, workspace) for part in each]
    profiled = iter(operators.profile_together(alone, operators.Brief(), workspace, NO_RUN))
    found = []
    for side in sides:
        profiles = {name: next(profiled).profile for name in side.prepared_parts}
        assembly, ops = side.case.model.assembly, list[Op]()
        if assembly and all(one.ops and one.timing == "measured" for one in profiles.values()):
            uses = assembly.uses(side.case.point.shapes)
            for name, profile in profiles.items():
                ops += (_in_whole(op, name, uses[name].calls) for op in profile.ops)
        found.append(ops)
    return found


def _alone(part: PreparedPart, workspace: Workspace) -> PreparedCase:
    return PreparedCase(
        case=part.case,
        parts=(*planned_parts(part.case), Status(status="ok")),
        loadable=part.loadable,
        first_outputs=workspace.scratch / f"{uuid.uuid4().hex}.npz",
        is_checked=False,
    )


def _in_whole(op: Op, part: str, calls: int) -> Op:
    return op.replace(
        node=op.node and f"{part}: {op.node}",
        nodes=[f"{part}: {node}" for node in op.nodes],
        time_ms=op.time_ms * calls,
    )
