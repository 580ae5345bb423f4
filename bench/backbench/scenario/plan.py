"""Plans a run, and finds every mistake in it that can be found before the long work."""

import contextlib
import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from backbench.errors import BackbenchError, suggest
from backbench.models import sources
from backbench.models.cache import Cache, content_key
from backbench.models.model import Analysis, Model
from backbench.models.native_reader import Describer
from backbench.precisions import EMULATED_ONLY
from backbench.scenario import generate, profile, ranges, samples, signature
from backbench.scenario.cases import Case, expand, under_load
from backbench.scenario.inputs import Inputs, Sample
from backbench.scenario.loading import LoadedScenario
from backbench.scenario.profile import Point, Profile
from backbench.scenario.schema import Dim, Scenario, Throughput
from backbench.scenario.selection import Selection
from backbench.scenario.signature import Signature, Sizes
from backbench.targets import EMULATOR, WELL_KNOWN, backend_of
from backbench_runners.protocol import Shapes

_log = logging.getLogger(__name__)
_MAX_CASES = 10_000


@dataclass(frozen=True)
class Contest:
    """The cases that a report compares: those of one scenario at one shape."""

    point: Point
    cases: list[Case]
    samples: list[Sample]
    analysis: Analysis
    calibration: list[Sample]
    """For the emulated NPU, whose programs are compiled for one shape."""


@dataclass(frozen=True, kw_only=True)
class Plan:
    name: str
    scenario: Scenario
    model: Model
    signature: Signature
    profile: Profile
    contests: list[Contest]
    calibration: list[Sample]

    @property
    def cases(self) -> list[Case]:
        return [case for contest in self.contests for case in contest.cases]

    def bounds(self, case: Case) -> list[Shapes]:
        """The min, opt and max shapes that a case is compiled for."""
        ends = self.profile.min, self.profile.opt, self.profile.max
        return [self.signature.shapes(s) if case.dynamic else case.point.shapes for s in ends]

    @property
    def digest(self) -> str:
        """Changes with anything in the scenario, its models or its samples."""
        used = [s for contest in self.contests for s in (*contest.samples, *contest.calibration)]
        keys = [sample.key for sample in (*self.calibration, *used)]
        models = [self.model.digest, *(case.model.digest for case in self.cases)]
        npus = [case.npu.digest for case in self.cases if case.npu]
        return content_key(self.scenario.model_dump(), models, keys, npus)


def make_plans(
    scenarios: list[LoadedScenario],
    selection: Selection,
    cache: Cache,
    usable_targets: Callable[[], list[str]],
    describer: Describer = lambda _: None,
    whole: bool = True,
) -> list[Plan]:
    """Unless the scenarios are the `whole` selection, a flag may be meant for another one."""
    opened = []
    for loaded in scenarios:
        with _naming(loaded):
            opened.append(_open(loaded, selection, cache, describer))
    if whole and not any(one.model.unread for one in opened):
        _check_flags(selection, [one.signature for one in opened])
    plans = []
    for one in opened:
        with _naming(one.loaded):
            plans.append(_plan(one, selection, cache, usable_targets, describer))
    count = sum(len(plan.cases) for plan in plans)
    if count > _MAX_CASES or (whole and not count):
        raise BackbenchError(f"that selects {count} cases; expected 1 to {_MAX_CASES}")
    return plans


@contextlib.contextmanager
def _naming(loaded: LoadedScenario) -> Iterator[None]:
    """Start each message with the file that the user named, unless it is there already."""
    try:
        yield
    except BackbenchError as error:
        if loaded.origin in str(error):
            raise
        raise BackbenchError(f"{loaded.origin}: {error}") from error


@dataclass(frozen=True)
class _Opened:
    loaded: LoadedScenario
    model: Model
    data: list[samples.SampleFile]
    signature: Signature


def _open(
    loaded: LoadedScenario, selection: Selection, cache: Cache, describer: Describer
) -> _Opened:
    scenario, folder = loaded.scenario, loaded.folder
    describe = describer(selection.targets or scenario.targets or [])
    model = sources.open_model(scenario.model, folder, cache, describe)
    if model.unread:
        if not model.unread.skips:
            raise BackbenchError(f"{model.path}: {model.unread.reason}")
        # Its cases will be skipped, and what the scenario says of its inputs can't be checked.
        blank = Scenario(model=scenario.model)
        keys = "dims", "inputs", "suite", "data", "calibration", "shape_mode", "shape_ranges"
        scenario = scenario.model_copy(update={key: getattr(blank, key) for key in keys})
        loaded = replace(loaded, scenario=scenario)
    scenario = ranges.applied(loaded, model)
    loaded = replace(loaded, scenario=scenario)
    data = samples.scan(folder / Path(scenario.data).expanduser(), model) if scenario.data else []
    ranks = {name: len(shape) for file in data[:1] for name, shape in file.shapes.items()}
    resolved = signature.resolve(scenario, model, selection, ranks)
    if scenario.throughput and not model.unread:
        loaded = replace(loaded, scenario=_with_batches(scenario, scenario.throughput, resolved))
    return _Opened(loaded, model, data, resolved)


def _with_batches(scenario: Scenario, sweep: Throughput, resolved: Signature) -> Scenario:
    usual = (dim for dim in resolved.dims if dim.casefold() in ("batch", "batch_size"))
    dim = sweep.batch_dim or next(usual, None)
    if (dim or sweep.batch) and dim not in resolved.dims:
        advice = suggest(dim or "batch", resolved.dims)
        raise BackbenchError(f"`throughput.batch_dim` must name a dynamic dimension; {advice}")
    dims = dict(scenario.dims)
    if dim and sweep.batch:
        own = dims.get(dim)
        if own and (own.measure or not all(map(own.allows, sweep.batch))):
            raise BackbenchError(
                f"`throughput.batch` is outside `dims.{dim}`, or repeats its `measure`"
            )
        dims[dim] = (
            own.model_copy(update={"measure": sweep.batch}) if own else Dim(measure=sweep.batch)
        )
    sweep = sweep.model_copy(update={"batch_dim": dim})
    return scenario.model_copy(update={"dims": dims, "throughput": sweep})


def _check_flags(selection: Selection, signatures: list[Signature]) -> None:
    dims = [dim for one in signatures for dim in one.dims]
    inputs = [name for one in signatures for name in one.inputs]
    for flag, kind, given, known in (
        ("--dim", "dynamic dimension", selection.dims, dims),
        ("--shape", "input", selection.shapes, inputs),
    ):
        for name in given:
            if name not in known:
                raise BackbenchError(f"{flag}: there is no {kind} {name!r}; {suggest(name, known)}")


def _plan(
    opened: _Opened,
    selection: Selection,
    cache: Cache,
    usable_targets: Callable[[], list[str]],
    describer: Describer,
) -> Plan:
    loaded, model, resolved = opened.loaded, opened.model, opened.signature
    scenario = loaded.scenario
    inputs = Inputs(scenario, loaded.folder, model, resolved, opened.data)
    bound = profile.bind(
        scenario, resolved, selection, inputs.data_sizes or _default_sizes(model, resolved)
    )

    targets = _targets(scenario, model, selection, usable_targets)
    cases = expand(loaded, model, targets, bound, selection, cache, describer)
    points = [point for point in bound.points if any(case.point is point for case in cases)]
    if selection.quick:
        points = _smallest(points, bound.named)

    quantizes = any(c.precision == "int8" != c.model.stored_precision for c in cases)
    emulates = any(case.npu for case in cases)
    if quantizes or emulates:
        inputs.set_aside_calibration(bound)
    contests = [
        Contest(
            point,
            [case for case in cases if case.point is point],
            inputs.judged(point),
            model.analyse(point.shapes),
            inputs.calibration_at(point, bound) if emulates else [],
        )
        for point in points
    ]
    _warn_of_guesses(loaded, resolved, contests)
    if sweep := scenario.throughput:  # their long turns would leave the single calls few rounds
        for contest in list(contests):
            if more := [one for c in contest.cases for one in under_load(c, sweep, selection)]:
                contests.append(replace(contest, cases=more))
    return Plan(
        name=loaded.name,
        scenario=scenario,
        model=model,
        signature=resolved,
        profile=bound,
        contests=contests,
        calibration=inputs.calibration(bound) if quantizes else [],
    )


def _default_sizes(model: Model, resolved: Signature) -> list[Sizes]:
    """A vendor's model binds the dimensions that nothing else does, as a sample would."""
    sizes = {
        axis: size
        for name, shape in model.default_shapes.items()
        for axis, size in zip(resolved.inputs[name].axes, shape, strict=True)
        if isinstance(axis, str)
    }
    return [sizes] if sizes else []


def _targets(
    scenario: Scenario, model: Model, selection: Selection, usable_targets: Callable[[], list[str]]
) -> list[str]:
    """The emulator is no part of this machine, so it runs only where something asks for it."""
    targets = selection.targets or scenario.targets
    if not targets and model.is_native:
        targets = [name for name in WELL_KNOWN if backend_of(name) == model.format]
        targets += scenario.target
    if not targets:
        targets = [*(name for name in usable_targets() if name != EMULATOR), *scenario.target]
        if set(selection.precisions or scenario.precisions or ()) & set(EMULATED_ONLY):
            targets.append(EMULATOR)
    if selection.quant_config:
        if selection.targets and EMULATOR not in targets:
            raise BackbenchError(f"--quant-config is for {EMULATOR}; add that target")
        if selection.precisions and "config" not in selection.precisions:
            raise BackbenchError("--quant-config is for the precision `config`; add `-p config`")
        targets = [*targets, EMULATOR]
    return list(dict.fromkeys(targets))


def _smallest(points: list[Point], named: set[str]) -> list[Point]:
    """The first shape for each choice of the named dimensions."""
    kept: dict[tuple[int, ...], Point] = {}
    for point in points:
        kept.setdefault(tuple(point.sizes[dim] for dim in sorted(named)), point)
    return list(kept.values())


def _warn_of_guesses(loaded: LoadedScenario, resolved: Signature, contests: list[Contest]) -> None:
    generated = [contest.point.label for contest in contests if not contest.samples[0].real]
    if generated and loaded.scenario.data:
        _log.warning(
            "%s: `data` has no sample at %s, so the inputs there are generated",
            loaded.origin,
            "; ".join(generated),
        )
    for name in generate.guessed(resolved) if generated else ():
        _log.warning(
            "%s: nothing shows what the integer input %r means, so it is filled with ones; if that "
            'is wrong, set `inputs.%s.fill` in a scenario, for a length to "size"',
            *(loaded.origin, name, name),
        )
