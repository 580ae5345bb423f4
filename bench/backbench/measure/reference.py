"""The fp32 outputs that accuracy is judged against."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path

from backbench import targets
from backbench.errors import CaseError
from backbench.measure.bench import Bench
from backbench.measure.loadable import make_loadable
from backbench.measure.worker import RUNNER_SERVICE, Worker
from backbench.models.cache import content_key
from backbench.scenario.cases import Case
from backbench.scenario.plan import Contest, Plan
from backbench.scenario.schema import TargetOptions

_FIRST_CHOICE = "onnxruntime:cpu"


@dataclass(frozen=True)
class Reference:
    name: str
    outputs: list[Path]
    """One file per sample."""


class References:
    """One contest's references. A CaseError from here means no accuracy figure, not a failure."""

    def __init__(self, bench: Bench, plan: Plan, contest: Contest) -> None:
        self._bench, self._plan, self._contest = bench, plan, contest
        self._known: dict[str, Reference | CaseError] = {}

    def find(self, case: Case) -> Reference | CaseError:
        model = self._plan.model
        if model.random_outputs.issuperset(model.outputs):
            return CaseError("random_outputs", "no accuracy figure: the model's outputs are random")
        if model.stored_precision == "int8":
            return CaseError("no_reference", "no accuracy figure: the model is already quantized")
        if model.format == "tensorrt":
            fix = "make it a target's `model` in a scenario of its ONNX model"
            return CaseError("no_reference", f"no accuracy figure for an engine alone; {fix}")
        own = f"{targets.backend_of(case.target)}:cpu"
        if model.format == "onnx" and self._bench.probe.runtime(case.target).compiles:
            own = _FIRST_CHOICE  # these runtimes can't run ONNX on a CPU as it is
        choices = [_FIRST_CHOICE, own] if model.format == "onnx" else [own]
        for target in dict.fromkeys(choices):
            if target not in self._known:
                try:
                    self._known[target] = self._run(target)
                except CaseError as error:
                    reason = (
                        f"no accuracy figure: the fp32 reference on {target} failed: {error.reason}"
                    )
                    self._known[target] = CaseError("no_reference", reason)
            if isinstance(found := self._known[target], Reference):
                break
        return found

    def _run(self, target: str) -> Reference:
        bench, plan, samples = self._bench, self._plan, self._contest.samples
        backend = bench.probe.backend(target)
        case = Case(
            scenario=plan.name,
            target=target,
            precision="fp32",
            point=self._contest.point,
            variant="",
            dynamic=False,
            model=plan.model,
            options=TargetOptions(),
        )

        def build(folder: Path) -> None:
            spec = make_loadable(bench, plan, case, bench.preparer.source(plan.model)).spec
            bench.rest()
            bench.activity(f"computing the reference for {plan.name} at {case.point.label}")
            with Worker(RUNNER_SERVICE, bench.limits, backend.python) as worker:
                worker.call("open", runner=backend.runner)
                worker.call("load", spec=dataclasses.asdict(spec))
                for index, sample in enumerate(samples):
                    inputs = bench.preparer.sample_file(sample)
                    worker.call("infer", inputs=inputs, outputs=folder / f"{index}.npz")

        identity = (plan.model.digest, target, backend.version, bench.machine.hardware_id)
        key = content_key(*identity, [sample.key for sample in samples], bench.versions["numpy"])
        folder = bench.cache.get(
            "reference", key, f"{plan.model.source} at {case.point.label}", build
        )
        name = f"{target} fp32"
        if plan.model.stored_precision != "fp32":
            name = f"{target}, the {plan.model.stored_precision} model as stored"
        if target != _FIRST_CHOICE:
            name += " (the same runtime: there is no ONNX reference)"
        return Reference(name, [folder / f"{index}.npz" for index in range(len(samples))])
