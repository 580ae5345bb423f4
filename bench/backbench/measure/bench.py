"""What every step of a run shares, and how a case becomes something that a runner can load."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from backbench import targets
from backbench.errors import CaseError
from backbench.measure import machine
from backbench.measure.prepare import Artifact, Preparer
from backbench.measure.probe import Probe
from backbench.measure.worker import Limits
from backbench.models.cache import Cache, content_key
from backbench.scenario.cases import Case
from backbench.scenario.plan import Plan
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
    activity: Callable[[str], None]

    def artifact(self, plan: Plan, case: Case) -> Artifact:
        """Raises CaseError for a case that can't run as asked."""
        model = case.model
        if model.format not in self.probe.backend(case.target).formats:
            raise CaseError("format_unsupported", f"{case.target} can't load {model.format} models")
        if model.stored_precision == "int8" != case.precision:
            raise CaseError("unsupported", "the model is already quantized to int8")
        recipe = self.probe.recipe(case.target, case.precision)
        return self.preparer.artifact(
            model, recipe, targets.device_of(case.target), plan.calibration
        )

    def threads(self, case: Case) -> int:
        return self.selection.threads or case.options.threads or self.machine.usable_cores

    def load_spec(self, plan: Plan, case: Case, path: Path) -> LoadSpec:
        profile, shapes = plan.profile, case.point.shapes
        low, opt, high = (
            plan.signature.shapes(sizes) if case.dynamic else shapes
            for sizes in (profile.min, profile.opt, profile.max)
        )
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
        this_machine = machine.describe(cache)
        bench = Bench(
            selection=selection,
            limits=limits,
            cache=cache,
            scratch=scratch,
            machine=this_machine,
            versions=machine.versions(),
            probe=Probe(scratch, selection.pythons),
            preparer=Preparer(cache, scratch, limits, this_machine.usable_cores, activity),
            activity=activity,
        )
        try:
            yield bench
        finally:
            bench.rest()
