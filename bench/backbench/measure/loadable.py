"""Tells a runner what to load, and compiles the model first if the runtime does that ahead."""

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from backbench.backends.catalog import installed
from backbench.backends.workspace import Artifact, Limits
from backbench.errors import CaseError
from backbench.files import content_key, files_of, write_json
from backbench.measure.probe import Probe, Runtime
from backbench.measure.worker import Worker
from backbench.models.cache import Cache
from backbench.models.model import ModelFile, format_of
from backbench.models.storage import Storage
from backbench.precisions import UNCALIBRATED, with_weights
from backbench.records.row import Costs
from backbench.scenario.cases import Case
from backbench.scenario.interfaces import other_input_types
from backbench.targets import device_of
from backbench_runners.assemblies import AssemblySpec
from backbench_runners.protocol import LoadSpec
from backbench_runners.service import RunnerService

_FACTS = "build.json"
# Raise this when a runner's `build` changes its output, so that old entries are not reused.
_REVISION = 2


@dataclass(frozen=True)
class Loadable:
    runtime: Runtime
    spec: LoadSpec
    key: str
    files: list[Path]
    """The model and its weights."""
    toolchain: str | None = None
    compile_ms: float | None = None
    """The time that the run which compiled it took."""
    reused: bool | None = None
    storage: Storage | None = None
    """How the file holds its weights, where a conversion was to compress them."""
    timing_cache_hit: bool | None = None

    @property
    def costs(self) -> Costs:
        return Costs(compile_ms=self.compile_ms, timing_cache_hit=self.timing_cache_hit)

    @property
    def file_mib(self) -> float:
        return sum(file.stat().st_size for file in self.files) / 2**20

    def start(self, limits: Limits, *, preloaded: bool) -> Worker[RunnerService]:
        """Start a worker for the model. Only one for a CPU is ever preloaded."""
        spec = self.spec
        specs = [part.spec for part in spec.parts] if isinstance(spec, AssemblySpec) else [spec]
        is_on_cpu = all(one.device == "cpu" for one in specs)
        return self.runtime.start(limits, preloaded=preloaded and is_on_cpu)

    def evaluate(self, files: Iterable[tuple[Path, Path]], limits: Limits) -> None:
        """Load the model in a worker of its own, and run it from each input file to its output."""
        with self.start(limits, preloaded=True) as worker:
            worker.remote.load(self.spec)
            for inputs, outputs in files:
                worker.remote.evaluate(inputs, outputs)


def as_prepared(case: Case, artifact: Artifact, runtime: Runtime, cache: Cache) -> Loadable:
    path = artifact.make()
    if path == case.model.path:
        files = list(case.model.files)
    elif (kind := format_of(path, installed().formats)) and kind.is_native:
        files = files_of(path)
    else:
        files = cache.files(path.parent)
    spec, storage = load_spec(case, path, cache), _converted_storage(case, path)
    if facts := _facts_of(storage):
        spec = replace(spec, model_facts=facts)
    return Loadable(runtime, spec, artifact.key, files, storage=storage)


def _converted_storage(case: Case, path: Path) -> Storage | None:
    """Read back the weights of a compressed file. Raise a CaseError if they are not as asked."""
    kind = format_of(path, installed().formats)
    if kind and kind.is_native and case.precision.endswith("-weights"):
        weights = installed().backend(case.target).stored_weights(path)
        return Storage(weights=weights) if weights else None
    if case.is_as_stored or case.precision not in UNCALIBRATED or not kind or kind.is_native:
        return None
    storage = kind.read(ModelFile(str(path), path, kind.name, hash_one=lambda _: "")).storage
    names_weights = case.precision.endswith("-weights") and not case.is_mixed
    if storage and names_weights and with_weights(storage.weights) != case.precision:
        reason = f"after the conversion, the weights are mostly {storage.weights}"
        raise CaseError("precision_fallback", reason)
    return storage


def make_loadable(case: Case, artifact: Artifact, probe: Probe) -> Loadable:
    runtime, workspace = probe.runtime(case.target), probe.workspace
    prepared = as_prepared(case, artifact, runtime, workspace.cache)
    spec, suffix = prepared.spec, Path(prepared.spec.model).suffix.casefold()
    is_compiled = any(suffix in kind.compiled_suffixes for kind in installed().formats)
    backend = installed().backend(case.target)
    read, plugins = backend.model_facts(Path(spec.model)), backend.plugins(probe.selection)
    spec = replace(spec, model_facts=read or spec.model_facts, plugins=plugins)
    if is_compiled or not runtime.facts.compiles:
        return replace(prepared, spec=spec)

    def build(folder: Path) -> None:
        workspace.helpers.stop()  # the compile time is a measurement
        with runtime.start(workspace.helpers.limits) as worker:
            name, compile_ms = worker.remote.build(spec, folder)
            hit = worker.remote.timing_cache_hit()
        facts = {"file": name, "compile_ms": compile_ms, "timing_cache_hit": hit}
        write_json(folder / _FACTS, facts)

    toolchain = probe.toolchain(case.target)
    made_for = None if case.model.is_native else (spec.precision, case.bounds)
    options = {key: text for key, text in spec.options.items() if key not in backend.run_options}
    further = [workspace.cache.digest(Path(library)) for library in plugins]
    further += ["compile_cache"] if spec.compile_cache and backend.has_timing_cache else []
    key = content_key(artifact.key, toolchain, made_for, options, _REVISION, *further)
    reused = workspace.cache.has("built", key)
    label = f"{case.model.source} in {case.precision}, with {toolchain}"
    folder = workspace.entry("built", key, label, build)
    facts = json.loads((folder / _FACTS).read_bytes())
    path = folder / facts["file"]
    built = replace(spec, model=str(path), built_from=spec.model)
    compiled = Loadable(runtime, built, key, files_of(path), toolchain, facts["compile_ms"], reused)
    hit = facts.get("timing_cache_hit")
    return replace(compiled, storage=prepared.storage, timing_cache_hit=hit)


def load_spec(case: Case, path: Path, cache: Cache) -> LoadSpec:
    low, opt, high = case.bounds
    # A native model may spell its tensors otherwise. Its runner matches them to the source's.
    named = case.source if case.model.is_native else case.model
    sizes: dict[str, set[int]] = defaultdict(set)
    for one in named.inputs:
        for axis, least, most in zip(one.shape or (), low[one.name], high[one.name], strict=False):
            if isinstance(axis, str):
                sizes[axis] |= {least, most}
    compile_cache = None
    if case.options.compile_cache:
        key = content_key(case.model.digest, case.target)
        label = f"{case.model.source} on {case.target}"
        compile_cache = str(cache.folder("compiled", key, label))
    spec = LoadSpec(
        model=str(path),
        device=device_of(case.target),
        precision=case.arithmetic,
        threads=case.threads,
        shapes=case.point.shapes,
        min_shapes=low,
        opt_shapes=opt,
        max_shapes=high,
        fixed_dims={axis: min(seen) for axis, seen in sizes.items() if len(seen) == 1},
        output_names=list(named.outputs),
        input_types=other_input_types(case.source, case.model),
        options=case.options.options,
        compile_cache=compile_cache,
        model_facts=_facts_of(case.model.storage),
    )
    return case.workload.adapt(spec)


def _facts_of(storage: Storage | None) -> dict[str, Any]:
    """Give what a runner can't find out about an ONNX file, since it doesn't read the graph."""
    if not storage:
        return {}
    facts = {
        "accuracy_levels": dict(storage.accuracy_levels),
        "in_place_caches": list(storage.in_place_caches),
    }
    return {name: fact for name, fact in facts.items() if fact}
