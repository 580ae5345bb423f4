"""What every step of a run shares, and how a case becomes something that a runner can load."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from backbench import targets
from backbench.errors import CaseError
from backbench.measure import machine, resources
from backbench.measure.prebuilt import Prebuilt
from backbench.measure.prepare import Artifact, Preparer
from backbench.measure.probe import Probe
from backbench.measure.worker import Limits
from backbench.models.cache import Cache, content_key
from backbench.precisions import AS_BUILT
from backbench.scenario.cases import Case
from backbench.scenario.loading import LoadedScenario, find
from backbench.scenario.plan import Plan, make_plans
from backbench.scenario.selection import Selection
from backbench.store.records import Machine
from backbench_runners.protocol import LoadSpec


@dataclass(frozen=True, kw_only=True)
class Bench:
    selection: Selection
    limits: Limits
    cache: Cache
    scratch: Path
    machine: Machine
    versions: dict[str, str]
    probe: Probe
    preparer: Preparer
    prebuilt: Prebuilt | None
    activity: Callable[[str], None]

    def plans(
        self, scenarios: list[LoadedScenario] | None = None, whole: bool = True
    ) -> list[Plan]:
        """Of the selection's scenarios, unless others are given. See `make_plans`."""
        probe, selection = self.probe, self.selection
        if scenarios is None:
            scenarios = find(selection.scenarios, selection.suite, Path())
        return make_plans(
            scenarios, selection, self.cache, probe.usable_targets, probe.describer, whole
        )

    def artifact(self, plan: Plan, case: Case, to_run: bool = True) -> Artifact:
        """Raises CaseError for a case that can't run as asked. Only running needs the device."""
        model, probe, target = case.model, self.probe, case.target
        if model.format not in (probe.backend if to_run else probe.runtime)(target).formats:
            raise CaseError("format_unsupported", f"{target} can't load {model.format} models")
        if model.unread:
            raise model.unread
        if model.is_native:
            if model.stored_precision not in (case.precision, AS_BUILT):
                stored = f"its precision is {model.stored_precision}"
                raise CaseError("unsupported", f"the target's model runs as it is, and {stored}")
            return self.preparer.source(model)
        if model.stored_precision == "int8" != case.precision:
            raise CaseError("unsupported", "the model is already quantized to int8")
        recipe = (probe.recipe if to_run else probe.untried_recipe)(target, case.precision)
        if case.dynamic and recipe.startswith("coreml-"):
            raise CaseError(
                "unsupported",
                "ONNX is converted to Core ML for one shape at a time; for flexible shapes, name "
                "a package of your own as the target's `model`",
            )
        if built := self.prebuilt and self.prebuilt.find(plan, case):
            return built
        return self.preparer.artifact(
            model, recipe, targets.device_of(target), plan.calibration, case.point.shapes
        )

    def require_space(self, plans: list[Plan], to_run: bool = True) -> None:
        new_bytes: dict[str, int] = {}
        for plan in plans:
            for case in plan.cases:
                with contextlib.suppress(CaseError):
                    new_bytes |= self.artifact(plan, case, to_run).new_bytes
        self.cache.require_space(sum(new_bytes.values()))

    def threads(self, case: Case) -> int:
        return self.selection.threads or case.options.threads or resources.usable_cores()

    def load_spec(self, plan: Plan, case: Case, path: Path) -> LoadSpec:
        shapes, (low, opt, high) = case.point.shapes, plan.bounds(case)
        sizes: dict[str, set[int]] = defaultdict(set)
        for one in case.model.inputs:
            for axis, least, most in zip(
                one.shape or (), low[one.name], high[one.name], strict=False
            ):
                if isinstance(axis, str):
                    sizes[axis] |= {least, most}
        compiled = None
        if case.options.compile_cache:
            key = content_key(case.model.digest, case.target)
            compiled = str(
                self.cache.folder("compiled", key, f"{case.model.source} on {case.target}")
            )
        return LoadSpec(
            model=str(path),
            device=targets.device_of(case.target),
            precision=case.precision,
            threads=self.threads(case),
            shapes=shapes,
            min_shapes=low,
            opt_shapes=opt,
            max_shapes=high,
            fixed_dims={axis: min(seen) for axis, seen in sizes.items() if len(seen) == 1},
            output_names=list(case.model.outputs),
            options=case.options.options,
            compile_cache=compiled,
            requests=case.load.requests if case.load else None,
            streams=case.load.streams if case.load else None,
        )

    def rest(self) -> None:
        """End the helper processes: nothing else runs, or holds memory, while cases are timed."""
        self.probe.rest()
        self.preparer.rest()


@contextlib.contextmanager
def open_bench(
    selection: Selection, limits: Limits, activity: Callable[[str], None]
) -> Iterator[Bench]:
    cache = Cache()
    with cache.lease() as scratch:
        cache.require_space(0)
        bench = Bench(
            selection=selection,
            limits=limits,
            cache=cache,
            scratch=scratch,
            machine=machine.describe(cache),
            versions=machine.versions(),
            probe=Probe(scratch, selection.pythons, selection.python),
            preparer=Preparer(cache, scratch, limits, resources.usable_cores(), activity),
            prebuilt=Prebuilt(Path(selection.artifacts)) if selection.artifacts else None,
            activity=activity,
        )
        try:
            yield bench
        finally:
            bench.rest()
