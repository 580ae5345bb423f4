"""Computes the outputs that accuracy is judged against: what the model's file says, in fp32."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

from backbench.backends.catalog import installed
from backbench.errors import CaseError
from backbench.files import content_key
from backbench.grouping import group_by
from backbench.machine import hardware_id
from backbench.measure import exact
from backbench.measure.assembling import of_each_part
from backbench.measure.exact import ExactRun, is_exact_on, reference_target
from backbench.measure.loadable import Loadable
from backbench.measure.probe import Probe
from backbench.models.model import Model
from backbench.precisions import AS_BUILT, QUANTIZED
from backbench.scenario.cases import Case
from backbench.scenario.parts import part_cases
from backbench.targets import backend_of


@dataclass(frozen=True)
class Reference:
    name: str
    outputs: list[Path]
    """One file for each sample."""
    prepare: Callable[[], Loadable]
    """Gives the model that made them, to follow it through its parts."""


class References:
    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._known: dict[str, Reference | CaseError] = {}

    def find(self, case: Case) -> Reference | CaseError:
        """Find a case's reference, or why it has none. The case is measured all the same."""
        model, usual = case.source, reference_target(case.source.format)
        if model.random_outputs.issuperset(model.outputs):
            return CaseError("random_outputs", "no accuracy figure: the model's outputs are random")
        if model.assembly:
            return self._of_assembly(case)
        if not usual:
            fix = "make it a target's `model` in a scenario of its ONNX model"
            return CaseError("no_reference", f"no accuracy figure for {_noun(model)} alone; {fix}")
        own = f"{backend_of(case.target)}:cpu"
        if model.format != "onnx":
            is_owner = backend_of(own) == backend_of(usual)
            return self._on(own if is_owner or case.model is model else usual, case)
        found = self._on(usual, case)
        # A runtime that compiles ahead of time can't run ONNX on a CPU as it is.
        if isinstance(found, Reference) or self._probe.runtime(case.target).facts.compiles:
            return found
        return self._on(own, case) if is_exact_on(own, model) else found

    def _on(self, target: str, case: Case) -> Reference | CaseError:
        if reason := _why_none(target, case.source, case):
            return _no_reference(reason)
        return self._remembered(case, [target], partial(self._of_file, case, target))

    def _of_assembly(self, case: Case) -> Reference | CaseError:
        assert case.source.assembly
        running, targets = part_cases(case), {}
        for part in case.source.assembly.parts:
            own = running.get(part.name, case)
            if not (target := exact.part_target(part.model, own.target, self._probe)):
                return _no_reference(f"{part.name} is {_noun(part.model)}, which has no reference")
            if reason := _why_none(target, part.model, own):
                return _no_reference(f"{part.name}: {reason}")
            targets[part.name] = target
        run = ExactRun.of(case, case.source, targets, self._probe)

        def compute() -> Reference:
            names = {name: _name(one.target, one.model) for name, one in run.parts.items()}
            outputs = self._outputs(run.whole, list(run.parts.values()), run.loadable)
            return Reference(of_each_part(names), outputs, run.loadable)

        return self._remembered(case, list(targets.values()), compute)

    def _remembered(
        self, case: Case, targets: list[str], compute: Callable[[], Reference]
    ) -> Reference | CaseError:
        key = content_key(case.source.digest, targets, _sample_keys(case), case.point.sizes)
        if key not in self._known:
            try:
                self._known[key] = compute()
            except CaseError as error:
                where = ", ".join(dict.fromkeys(targets))
                reason = f"the fp32 reference on {where} failed: {error.reason}"
                self._known[key] = _no_reference(reason)
        return self._known[key]

    def _of_file(self, case: Case, target: str) -> Reference:
        plain = exact.exact_case(case, target, case.source)
        prepare = partial(exact.exact_loadable, plain, self._probe)
        return Reference(
            _name(target, case.source), self._outputs(plain, [plain], prepare), prepare
        )

    def _outputs(
        self, case: Case, files: Sequence[Case], prepare: Callable[[], Loadable]
    ) -> list[Path]:
        """Find or compute a case's outputs. `files` has the case of each file that it runs.

        Those of the samples that have their own shapes are kept apart, for every shape to share.
        """
        paths: dict[str, Path] = {}
        for samples in group_by(case.samples, lambda sample: sample.has_own_shape).values():
            found = self._cached_outputs(replace(case, samples=samples), files, prepare)
            paths |= {sample.key: path for sample, path in zip(samples, found, strict=True)}
        return [paths[sample.key] for sample in case.samples]

    def _cached_outputs(
        self, case: Case, files: Sequence[Case], prepare: Callable[[], Loadable]
    ) -> list[Path]:
        workspace, model = self._probe.workspace, case.model

        def outputs(folder: Path) -> list[Path]:
            return [folder / f"{index}.npz" for index in range(len(case.samples))]

        def build(folder: Path) -> None:
            loadable = prepare()
            workspace.helpers.stop()
            workspace.activity(f"computing the reference for {case.scenario} at {case.shape}")
            inputs = workspace.sample_files(case.samples)
            loadable.evaluate(zip(inputs, outputs(folder), strict=True), workspace.limits)

        runtimes = [
            text
            for one in files
            for text in (one.target, self._probe.usable_runtime(one.target).facts.version)
        ]
        identity = (model.digest, *runtimes, hardware_id(workspace.cache), _sample_keys(case))
        settings: list[object] = [one.options.options for one in files]
        settings += [asdict(cpu) for one in files if (cpu := workspace.other_cpu(one.target))]
        # An assembly's wiring follows from the shapes, which its samples need not have.
        if model.assembly and not case.samples[0].has_own_shape:
            settings.append(case.point.shapes)
        key = content_key(*identity, workspace.versions["numpy"], *settings, exact.REVISION)
        label = f"{model.source} at {case.shape}"
        return outputs(workspace.cache.get("reference", key, label, build))


def _sample_keys(case: Case) -> list[str]:
    return [sample.key for sample in case.samples]


def _no_reference(reason: str) -> CaseError:
    return CaseError("no_reference", f"no accuracy figure: {reason}")


def _noun(model: Model) -> str:
    return next(kind.noun for kind in installed().formats if kind.name == model.format)


def _why_none(target: str, source: Model, case: Case) -> str | None:
    """Say why a file's run on a target can't be the reference of a case, if that is so."""
    stored = source.stored_precision
    if stored == AS_BUILT or is_exact_on(target, source):
        return None
    if stored in QUANTIZED:
        return "the model is already quantized"
    if case.target == target and case.model is source:
        return f"its own run in {stored} is the only reference"
    return None


def _name(target: str, model: Model) -> str:
    storage = model.storage
    stored = storage.label if storage and not storage.is_default else model.stored_precision
    name = f"{target} fp32" if stored == "fp32" else f"{target}, the {stored} model as stored"
    if stored != "fp32" and is_exact_on(target, model):
        name += ", computed exactly"
    if target != reference_target("onnx"):
        name += " (the same runtime: there is no ONNX reference)"
    return name
