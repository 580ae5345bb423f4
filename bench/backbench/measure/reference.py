"""Computes the outputs that accuracy is judged against: what the model's file says, in fp32.

A runtime's shortcuts for quantized and 16-bit files are off, or their error would be charged to
every other runtime.
"""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from backbench.backends import recipes
from backbench.backends.catalog import installed
from backbench.backends.workspace import Artifact, Workspace
from backbench.errors import CaseError
from backbench.files import content_key
from backbench.machine import hardware_id
from backbench.measure.loadable import make_loadable
from backbench.measure.probe import Probe
from backbench.models.model import Model
from backbench.precisions import AS_BUILT, QUANTIZED
from backbench.scenario.cases import Case
from backbench.targets import backend_of
from backbench_runners.worker import Service

if TYPE_CHECKING:
    from backbench.models.convert.exact import ExactService

_REWRITER: "Service[ExactService]" = Service("backbench.models.convert.exact:ExactService")
# Raise this when a reference's outputs change, so that old entries are not reused.
_REVISION = 2


@dataclass(frozen=True)
class Reference:
    name: str
    outputs: list[Path]
    """One file for each sample."""


def reference_target(model_format: str) -> str | None:
    owner = installed().owner(model_format)
    return owner.reference_device and f"{owner.name}:{owner.reference_device}"


class References:
    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._known: dict[str, Reference | CaseError] = {}

    def find(self, case: Case) -> Reference | CaseError:
        """Find a case's reference, or why it has none. The case is measured all the same."""
        model, usual = case.source, reference_target(case.source.format)
        if model.random_outputs.issuperset(model.outputs):
            return CaseError("random_outputs", "no accuracy figure: the model's outputs are random")
        if not usual:
            noun = next(kind.noun for kind in installed().formats if kind.name == model.format)
            fix = "make it a target's `model` in a scenario of its ONNX model"
            return CaseError("no_reference", f"no accuracy figure for {noun} alone; {fix}")
        own = f"{backend_of(case.target)}:cpu"
        if model.format != "onnx":
            is_owner = backend_of(own) == backend_of(usual)
            return self._on(own if is_owner or case.model is model else usual, case)
        found = self._on(usual, case)
        # A runtime that compiles ahead of time can't run ONNX on a CPU as it is.
        if isinstance(found, Reference) or self._probe.runtime(case.target).facts.compiles:
            return found
        return self._on(own, case) if _is_exact_on(own, model) else found

    def _on(self, target: str, case: Case) -> Reference | CaseError:
        stored = case.source.stored_precision
        if stored != AS_BUILT and not _is_exact_on(target, case.source):
            if stored in QUANTIZED:
                reason = "the model is already quantized"
                return CaseError("no_reference", f"no accuracy figure: {reason}")
            if case.target == target and case.model is case.source:
                reason = f"its own run in {stored} is the only reference"
                return CaseError("no_reference", f"no accuracy figure: {reason}")
        key = content_key(case.source.digest, target, [sample.key for sample in case.samples])
        if key not in self._known:
            try:
                self._known[key] = self._compute(case.as_reference(target, case.source))
            except CaseError as error:
                reason = f"the fp32 reference on {target} failed: {error.reason}"
                self._known[key] = CaseError("no_reference", f"no accuracy figure: {reason}")
        return self._known[key]

    def _compute(self, case: Case) -> Reference:
        workspace, model, target = self._probe.workspace, case.model, case.target
        version = self._probe.usable_runtime(target).facts.version
        options = dict(installed().backend(target).exact_options)
        case = replace(case, options=case.options.replace(options=options))

        def outputs(folder: Path) -> list[Path]:
            return [folder / f"{index}.npz" for index in range(len(case.samples))]

        def build(folder: Path) -> None:
            loadable = make_loadable(case, _exact_model(model, workspace), self._probe)
            workspace.helpers.stop()
            workspace.activity(f"computing the reference for {case.scenario} at {case.shape}")
            inputs = workspace.sample_files(case.samples)
            loadable.infer(zip(inputs, outputs(folder), strict=True), workspace.limits)

        identity = (model.digest, target, version, hardware_id(workspace.cache))
        samples = [sample.key for sample in case.samples]
        key = content_key(*identity, samples, workspace.versions["numpy"], options, _REVISION)
        folder = workspace.cache.get("reference", key, f"{model.source} at {case.shape}", build)
        return Reference(_name(target, model), outputs(folder))


def _is_exact_on(target: str, model: Model) -> bool:
    """Say whether a target can be trusted to compute just what the model's file says."""
    is_plain = model.storage.is_plain if model.storage else model.stored_precision == "fp32"
    return is_plain or bool(installed().backend(target).exact_options)


def _exact_model(model: Model, workspace: Workspace) -> Artifact:
    """Return the model's file, or a copy if the graph itself asks for narrow arithmetic."""
    if not (model.storage and model.storage.has_narrow_arithmetic):
        return recipes.as_stored(model, workspace)
    conversion = recipes.Conversion(
        kind="exact",
        description="fp32 arithmetic on the stored weights",
        size_ratio=2,
        convert=workspace.helpers.converter(_REWRITER).write,
        depends_on=_REVISION,
    )
    return recipes.converted(model, conversion, workspace)


def _name(target: str, model: Model) -> str:
    storage = model.storage
    stored = storage.label if storage and not storage.is_default else model.stored_precision
    name = f"{target} fp32" if stored == "fp32" else f"{target}, the {stored} model as stored"
    if stored != "fp32" and _is_exact_on(target, model):
        name += ", computed exactly"
    if target != reference_target("onnx"):
        name += " (the same runtime: there is no ONNX reference)"
    return name
