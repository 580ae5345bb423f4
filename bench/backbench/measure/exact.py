"""Runs a model as its files say, in fp32.

A runtime's shortcuts for quantized and 16-bit files are off, or their error would be charged to
every other runtime.
"""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from backbench.backends import recipes
from backbench.backends.catalog import installed
from backbench.backends.workspace import Artifact, Workspace
from backbench.errors import CaseError
from backbench.measure.assembling import assemble, naming_part
from backbench.measure.loadable import Loadable, make_loadable
from backbench.measure.probe import Probe
from backbench.models.model import Model
from backbench.scenario.cases import Case
from backbench.scenario.parts import extreme_shapes, part_cases
from backbench.targets import backend_of
from backbench_runners.protocol import Shapes
from backbench_runners.worker import Service

if TYPE_CHECKING:
    from backbench.models.convert.exact import ExactService

_REWRITER: "Service[ExactService]" = Service("backbench.models.convert.exact:ExactService")
# Raise this when a reference's outputs change, so that old entries are not reused.
REVISION = 2


def reference_target(model_format: str) -> str | None:
    owner = installed().owner(model_format)
    return owner.reference_device and f"{owner.name}:{owner.reference_device}"


def is_exact_on(target: str, model: Model) -> bool:
    """Say whether a target can be trusted to compute just what the model's file says."""
    is_plain = model.storage.is_plain if model.storage else model.stored_precision == "fp32"
    return is_plain or bool(installed().backend(target).exact_options)


def exact_case(case: Case, target: str, model: Model) -> Case:
    """Return the case that runs one file exactly."""
    plain, options = case.as_reference(target, model), installed().backend(target).exact_options
    return replace(plain, options=plain.options.replace(options=dict(options)))


def exact_loadable(case: Case, probe: Probe) -> Loadable:
    """Prepare what `exact_case` gave."""
    return make_loadable(case, _exact_model(case.model, probe.workspace), probe)


@dataclass(frozen=True)
class ExactRun:
    """An assembly whose parts each run exactly, on the target that gives their reference."""

    whole: Case
    parts: Mapping[str, Case]
    probe: Probe

    @staticmethod
    def of(
        case: Case,
        model: Model,
        targets: Mapping[str, str],
        probe: Probe,
        other_shapes: Sequence[Shapes] = (),
    ) -> "ExactRun":
        """Run one of a case's models, with a target for each part, at its shape and the others."""
        whole = replace(case.as_reference(case.target, model), source=model)
        own = case.point.shapes
        least, most = (extreme_shapes(pick, [own, *other_shapes]) for pick in (min, max))
        whole = replace(whole, dynamic=least != most, bounds=[least, own, most])
        parts = {
            name: replace(
                exact_case(part, targets[name], part.model),
                dynamic=part.dynamic,
                bounds=part.bounds,
                is_as_stored=False,
            )
            for name, part in part_cases(whole).items()
        }
        return ExactRun(whole, parts, probe)

    @staticmethod
    def anywhere(case: Case, probe: Probe, other_shapes: Sequence[Shapes] = ()) -> "ExactRun":
        """Run the case's own model. A part that has no reference runs on its own target."""
        targets = {
            name: part_target(part.model, part.target, probe) or part.target
            for name, part in part_cases(case).items()
        }
        return ExactRun.of(case, case.model, targets, probe, other_shapes)

    def loadable(self) -> Loadable:
        loadables = {}
        for name, part in self.parts.items():
            with naming_part(name):
                loadables[name] = exact_loadable(part, self.probe)
        return assemble(self.whole, loadables, self.probe.workspace.cache)


def part_target(model: Model, runs_on: str, probe: Probe) -> str | None:
    """Choose where a part gives its reference: as usual, or else on its own runtime's CPU."""
    usual, own = reference_target(model.format), f"{backend_of(runs_on)}:cpu"
    if not usual:
        return None
    for target in (usual, own) if is_exact_on(own, model) else (usual,):
        with contextlib.suppress(CaseError):
            facts = probe.usable_runtime(target).facts
            if target == usual or (model.format in facts.formats and not facts.compiles):
                return target
    return usual


def _exact_model(model: Model, workspace: Workspace) -> Artifact:
    """Return the model's file, or a copy if the graph itself asks for narrow arithmetic."""
    if not (model.storage and model.storage.has_narrow_arithmetic):
        return recipes.as_stored(model, workspace)
    conversion = recipes.Conversion(
        kind="exact",
        description="fp32 arithmetic on the stored weights",
        size_ratio=2,
        convert=workspace.helpers.converter(_REWRITER).write,
        depends_on=REVISION,
    )
    return recipes.converted(model, conversion, workspace)
