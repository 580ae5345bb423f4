"""The last step before a runner loads a model: compiling it, where that is done ahead of time."""

import dataclasses
import json
from dataclasses import dataclass
from pathlib import Path

from backbench.measure.bench import Bench
from backbench.measure.prepare import Artifact
from backbench.measure.worker import RUNNER_SERVICE, Worker
from backbench.models import sources
from backbench.models.cache import content_key
from backbench.models.native_reader import COMPILED, FORMATS
from backbench.scenario.cases import Case
from backbench.scenario.plan import Plan
from backbench_runners.protocol import LoadSpec

_FACTS = "build.json"
# Raise this when a runner's `build` changes its output, so that old entries are not reused.
_REVISION = 1


@dataclass(frozen=True)
class Loadable:
    spec: LoadSpec
    key: str
    files: list[Path]
    """The model and its weights."""
    toolchain: str | None = None
    compile_ms: float | None = None
    """Of the run that compiled it."""
    reused: bool | None = None


def as_prepared(bench: Bench, plan: Plan, case: Case, artifact: Artifact) -> Loadable:
    path = artifact.make()
    if path == case.model.path:
        files = list(case.model.files)
    elif path.suffix.casefold() in FORMATS:
        files = sources.files_of(path)
    else:
        files = bench.cache.files(path.parent)
    return Loadable(bench.load_spec(plan, case, path), artifact.key, files)


def make_loadable(bench: Bench, plan: Plan, case: Case, artifact: Artifact) -> Loadable:
    backend = bench.probe.runtime(case.target)
    prepared = as_prepared(bench, plan, case, artifact)
    spec = prepared.spec
    if not backend.compiles or Path(spec.model).suffix.casefold() in COMPILED:
        return prepared

    def build(folder: Path) -> None:
        bench.rest()  # the compile time is a measurement
        with Worker(RUNNER_SERVICE, bench.preparer.limits, backend.python) as worker:
            worker.call("open", runner=backend.runner)
            facts = worker.call("build", spec=dataclasses.asdict(spec), folder=folder)
        (folder / _FACTS).write_text(json.dumps(facts), encoding="utf-8")

    toolchain = bench.probe.toolchain(case.target)
    made_for = None if case.model.is_native else (spec.precision, plan.bounds(case))
    key = content_key(artifact.key, toolchain, made_for, spec.options, _REVISION)
    label = f"{case.model.source} in {case.precision}, with {toolchain}"
    reused = bench.cache.has("built", key)
    folder = bench.preparer.entry("built", key, label, build)()
    facts = json.loads((folder / _FACTS).read_bytes())
    path = folder / facts["file"]
    spec = dataclasses.replace(spec, model=str(path), built_from=spec.model)
    return Loadable(spec, key, sources.files_of(path), toolchain, facts["compile_ms"], reused)
