"""Takes a case to the point where a runner can load it."""

import contextlib
import uuid
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

from backbench.backends import recipes
from backbench.backends.base import EstimatingBackend
from backbench.backends.catalog import installed
from backbench.backends.workspace import Artifact
from backbench.errors import CaseError
from backbench.files import content_key
from backbench.measure.assembling import (
    assemble,
    naming_part,
    of_each_part,
    require_one_interpreter,
)
from backbench.measure.forms import PreparedCase, PreparedPart
from backbench.measure.loadable import Loadable, load_spec, make_loadable
from backbench.measure.part_samples import PartInputs, sampled_parts
from backbench.measure.prebuilt import Prebuilt
from backbench.measure.probe import Probe
from backbench.measure.reference import References
from backbench.measure.tasks.scoring import planned_score
from backbench.models.storage import Storage
from backbench.precisions import AS_BUILT, QUANTIZED
from backbench.records.row import (
    NO_RUN,
    Accuracy,
    Basis,
    Latency,
    Provenance,
    ReadBack,
    Record,
    Row,
    Status,
)
from backbench.scenario.cases import Case
from backbench.scenario.parts import single_cases
from backbench.targets import device_of


class Preparer:
    def __init__(self, probe: Probe, artifacts: str | None = None) -> None:
        """Prepare with the probe's runtimes, or take what `backbench build` left in `artifacts`."""
        self.probe, self._references = probe, References(probe)
        self._prebuilt = Prebuilt(Path(artifacts), probe.workspace) if artifacts else None

    def artifact(self, case: Case, to_run: bool = True) -> Artifact:
        """Plan a case's model file, or raise a CaseError. Only running it needs the device."""
        model, target, probe = case.model, case.target, self.probe
        runtime = probe.usable_runtime(target) if to_run else probe.runtime(target)
        if model.format not in runtime.facts.formats:
            raise CaseError("format_unsupported", f"{target} can't load {model.format} models")
        if model.unread:
            raise model.unread
        if case.decoder and not runtime.facts.generates:
            reason = f"{target} can't generate tokens: its runner keeps no cache between calls"
            raise CaseError("unsupported", reason)
        if case.converted:
            (probe.recipe if to_run else probe.untried_recipe)(target, case.arithmetic)
            return recipes.as_stored(model, probe.workspace)
        if model.is_native:
            if model.stored_precision not in (case.precision, AS_BUILT):
                stored = f"its precision is {model.stored_precision}"
                raise CaseError("unsupported", f"the target's model runs as it is, and {stored}")
            return recipes.as_stored(model, probe.workspace)
        is_quantized = model.stored_precision in QUANTIZED
        if is_quantized and case.arithmetic != "int8":
            reason = f"the model is already quantized to {model.stored_precision}"
            raise CaseError("unsupported", reason)
        recipe = (probe.recipe if to_run else probe.untried_recipe)(target, case.arithmetic)
        if recipe in recipes.CALIBRATED_RECIPES:
            if is_quantized:
                recipe = "named-dims"
            else:
                recipes.require_unquantized_weights(model)
        catalog = installed()
        backend = catalog.backend(target) if model.format == "onnx" else catalog.owner(model.format)
        planned = backend.prepare(recipe, case, probe.workspace)
        return self._prebuilt.find(case, planned) if self._prebuilt else planned

    def part_artifacts(self, case: Case, to_run: bool = True) -> dict[str, tuple[Case, Artifact]]:
        """Plan the file of each part of an assembly. A CaseError names the part."""
        planned = {}
        for name, part in sampled_parts(case, self.probe).items():
            with naming_part(name):
                try:
                    planned[name] = part, self.artifact(part, to_run)
                except CaseError as error:
                    if error.code != "no_calibration" or not case.calibration:
                        raise
                    reason = "it is not called at this shape, so it has no inputs to calibrate on"
                    raise CaseError(error.code, reason) from error
        if to_run:
            runtimes = {name: self.probe.runtime(one.target) for name, (one, _) in planned.items()}
            require_one_interpreter(runtimes)
        return planned

    def check(self, cases: list[Case], to_run: bool = True) -> set[Case]:
        """Check the disk's space and --artifacts, and return the cases that are not ruled out."""
        if self._prebuilt:
            self._prebuilt.require_any(one for case in cases for one in single_cases(case))
        new_bytes: dict[str, int] = {}
        possible = set()
        for case in cases:
            with contextlib.suppress(CaseError):
                new_bytes |= self._new_bytes(case, to_run)
                possible.add(case)
        self.probe.workspace.cache.require_space(sum(new_bytes.values()))
        return possible

    def _new_bytes(self, case: Case, to_run: bool) -> dict[str, int]:
        if not case.model.assembly:
            return self.artifact(case, to_run).new_bytes
        artifacts = (artifact for _, artifact in self.part_artifacts(case, to_run).values())
        new = {key: size for artifact in artifacts for key, size in artifact.new_bytes.items()}
        if new and case.calibration:
            new |= PartInputs(case, case.calibration, self.probe).new_bytes
        return new

    def prepare(self, case: Case) -> PreparedCase:
        """Convert and compile a case's model, and compute its reference. A failure is kept."""
        workspace, backend = self.probe.workspace, installed().backend(case.target)
        parts, first_outputs = planned_parts(case), workspace.scratch / f"{uuid.uuid4().hex}.npz"
        prepared = partial(PreparedCase, case=case, first_outputs=first_outputs)
        try:
            if case.model.assembly:
                return self._prepare_assembly(prepared(parts=tuple(parts)))
            artifact, runtime = self.artifact(case), self.probe.usable_runtime(case.target)
            version = runtime.facts.version
            if isinstance(backend, EstimatingBackend):
                compiled = backend.compile(case, artifact, version, workspace)
                parts.append(Provenance(recipe=compiled.description, runtime_version=version))
                prepared = partial(prepared, compiled=compiled, estimate=backend.estimate(compiled))
                spec = load_spec(case, compiled.program, workspace.cache)
                loadable = Loadable(runtime, spec, artifact.key, [])
            else:
                parts.append(Provenance(recipe=artifact.description, runtime_version=version))
                parts.append(ReadBack(device_name=runtime.facts.devices[device_of(case.target)]))
                loadable = make_loadable(case, artifact, self.probe)
                parts.append(loadable.costs)
                parts.append(Provenance(file_mib=loadable.file_mib))
                if loadable.storage:
                    parts.append(Provenance(stored_weights=loadable.storage.weights))
        except CaseError as error:
            return prepared(parts=tuple(parts), error=error)
        return prepared(
            parts=tuple(parts), loadable=loadable, reference=self._references.find(case)
        )

    def _prepare_assembly(self, planned: PreparedCase) -> PreparedCase:
        case, parts = planned.case, {}
        assert case.model.assembly
        uses = case.model.assembly.uses(case.point.shapes)
        for name, (part, artifact) in self.part_artifacts(case).items():
            with naming_part(name):
                parts[name] = self._prepare_part(part, artifact, uses[name].calls, case)
        loadables = {name: part.loadable for name, part in parts.items()}
        loadable = assemble(case, loadables, self.probe.workspace.cache)
        versions = {name: one.runtime.facts.version for name, one in loadables.items()}
        storage = _main_storage(parts.values())
        provenance = Provenance(
            recipe=of_each_part({name: part.recipe for name, part in parts.items()}),
            runtime_version=of_each_part(versions),
            file_mib=loadable.file_mib,
            stored_weights=storage.weights if storage else None,
        )
        devices = of_each_part({name: part.device_name for name, part in parts.items()})
        return replace(
            planned,
            parts=(*planned.parts, provenance, ReadBack(device_name=devices), loadable.costs),
            loadable=loadable,
            prepared_parts=parts,
            reference=self._references.find(case),
        )

    def _prepare_part(self, part: Case, source: Artifact, calls: int, whole: Case) -> PreparedPart:
        runtime, workspace = self.probe.usable_runtime(part.target), self.probe.workspace
        device_name = runtime.facts.devices[device_of(part.target)]
        prepared = partial(PreparedPart, case=part, device_name=device_name, calls=calls)
        if not isinstance(backend := installed().backend(part.target), EstimatingBackend):
            loadable = make_loadable(part, source, self.probe)
            return prepared(loadable=loadable, recipe=source.description)
        if not whole.workload.replaying([]):
            reason = f"{part.target} can't be timed, so it runs only single calls and pipelines"
            raise CaseError("unsupported", reason)
        compiled = backend.compile(part, source, runtime.facts.version, workspace)
        estimate = Row.of(part.names, NO_RUN, Status(status="ok"), *backend.estimate(compiled))
        key = content_key(compiled.digest, estimate.latency_ms)
        return prepared(
            loadable=Loadable(runtime, load_spec(part, compiled.program, workspace.cache), key, []),
            recipe=compiled.description,
            compiled=compiled,
            estimate=estimate,
        )


def _main_storage(parts: Iterable[PreparedPart]) -> Storage | None:
    """Say how the part with the largest model holds its weights."""
    largest = max(parts, key=lambda part: part.case.model.size_bytes)
    return largest.loadable.storage or _given_storage(largest.case)


def _given_storage(case: Case) -> Storage | None:
    # Weights that a conversion compresses are known only once its file has been read.
    is_given = case.is_as_stored or case.converted or not case.precision.endswith("-weights")
    return case.model.storage if is_given else None


def _guesses(case: Case) -> Latency:
    guessed = (one for one in case.source.inputs if one.name in case.guessed_inputs)
    values = {one.name: one.control_text or "1" for one in guessed}
    written = ", ".join(f"{name}={value}" for name, value in values.items())
    return Latency(
        guessed_inputs=", ".join(case.guessed_inputs) or None,
        guessed_values=written if set(values.values()) - {"1"} else None,
    )


def _compared_file(case: Case) -> Provenance:
    """Name the file of a comparison, with its size even if no runner gets to load it."""
    named = Provenance(model_file=case.file_name, file_role=case.file_role)
    if case.runs_named_file and case.model.files and installed().backend(case.target).is_timed:
        return named.replace(file_mib=case.model.size_bytes / 2**20)
    return named


def _facts(case: Case) -> Provenance:
    model, macs = case.model, case.model.analyse(case.point.shapes).macs
    return Provenance(
        gmacs=model.native_gmacs if macs is None else macs / 1e9,
        parameters=model.parameters,
        model_mib=model.size_bytes / 2**20,
        model_hash=model.digest,
    )


def planned_parts(case: Case) -> list[Record]:
    gate = case.gate
    is_builtin = case.model.is_builtin or case.source.is_builtin
    # That a quantized file misses the gate is what a comparison of files is there to find.
    names = {case.precision} if case.file_role else {case.precision, case.arithmetic}
    if case.judged_precision != case.precision:
        names = {case.judged_precision}
    is_required = bool(names & {*case.definition.accuracy.required})
    storage = _given_storage(case)
    return [
        case.names,
        case.of_workload,
        Provenance(stored_weights=storage.weights if storage else None),
        _compared_file(case),
        Basis(
            weights="synthetic" if is_builtin else case.definition.weights,
            inputs="real" if case.samples[0].real else "synthetic",
        ),
        _guesses(case),
        planned_score(case),
        Accuracy(min_cosine=gate.min_cosine, min_sqnr_db=gate.min_sqnr_db, required=is_required),
        _facts(case),
    ]
