"""Computes the fp32 outputs that accuracy is judged against."""

from dataclasses import dataclass
from pathlib import Path

from backbench.backends import recipes
from backbench.backends.catalog import installed
from backbench.errors import CaseError
from backbench.files import content_key
from backbench.machine import describe_machine
from backbench.measure.loadable import make_loadable
from backbench.measure.probe import Probe
from backbench.scenario.cases import Case
from backbench.targets import backend_of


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
        if model.stored_precision == "int8":
            return CaseError("no_reference", "no accuracy figure: the model is already quantized")
        if not usual:
            noun = next(kind.noun for kind in installed().formats if kind.name == model.format)
            fix = "make it a target's `model` in a scenario of its ONNX model"
            return CaseError("no_reference", f"no accuracy figure for {noun} alone; {fix}")
        own = f"{backend_of(case.target)}:cpu"
        if model.format != "onnx":
            return self._on(own, case)
        found = self._on(usual, case)
        # A runtime that compiles ahead of time can't run ONNX on a CPU as it is.
        if isinstance(found, Reference) or self._probe.runtime(case.target).facts.compiles:
            return found
        return self._on(own, case)

    def _on(self, target: str, case: Case) -> Reference | CaseError:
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

        def outputs(folder: Path) -> list[Path]:
            return [folder / f"{index}.npz" for index in range(len(case.samples))]

        def build(folder: Path) -> None:
            stored = recipes.as_stored(model, workspace)
            loadable = make_loadable(case, stored, self._probe)
            workspace.helpers.stop()
            workspace.activity(f"computing the reference for {case.scenario} at {case.shape}")
            inputs = workspace.sample_files(case.samples)
            loadable.infer(zip(inputs, outputs(folder), strict=True), workspace.limits)

        identity = (model.digest, target, version, describe_machine(workspace.cache).hardware_id)
        samples = [sample.key for sample in case.samples]
        key = content_key(*identity, samples, workspace.versions["numpy"])
        folder = workspace.cache.get("reference", key, f"{model.source} at {case.shape}", build)
        name = f"{target} fp32"
        if model.stored_precision != "fp32":
            name = f"{target}, the {model.stored_precision} model as stored"
        if target != reference_target("onnx"):
            name += " (the same runtime: there is no ONNX reference)"
        return Reference(name, outputs(folder))
