"""A case is scenario x target x precision x shape x variant."""

import dataclasses
import itertools
import logging
from dataclasses import dataclass

from backbench.errors import BackbenchError, suggest
from backbench.models import sources
from backbench.models.cache import Cache
from backbench.models.model import Model
from backbench.models.native_reader import Describer
from backbench.precisions import AS_BUILT, default_precisions, precision_rank
from backbench.scenario.loading import LoadedScenario
from backbench.scenario.npu_setup import NpuSetup, NpuSetups
from backbench.scenario.profile import Point, Profile
from backbench.scenario.schema import SuiteFilter, TargetOptions, Throughput
from backbench.scenario.selection import Selection
from backbench.targets import EMULATOR, backend_of
from backbench_runners.compiling import match_names

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Load:
    requests: int
    streams: int | None


@dataclass(frozen=True, kw_only=True)
class Case:
    scenario: str
    target: str
    precision: str
    point: Point
    variant: str
    dynamic: bool
    model: Model
    options: TargetOptions
    npu: NpuSetup | None = None
    load: Load | None = None

    @property
    def shape(self) -> str:
        return self.point.label

    @property
    def id(self) -> str:
        parts = (self.scenario, self.target, self.precision, self.point.label, self.variant)
        return "/".join(filter(None, parts))


def expand(
    loaded: LoadedScenario,
    model: Model,
    targets: list[str],
    bound: Profile,
    selection: Selection,
    cache: Cache,
    describer: Describer,
) -> list[Case]:
    scenario = loaded.scenario

    def counterpart(source: str, readers: list[str]) -> Model:
        other = sources.open_model(source, loaded.folder, cache, describer(readers))
        _check_same_interface(model, other)
        return other

    variants = {name: counterpart(one.model, targets) for name, one in scenario.variant.items()}
    modes = {"static": [False], "dynamic": [True], "both": [False, True]}[scenario.shape_mode]
    if bound.min == bound.max and scenario.shape_mode != "static":
        _log.warning("%s: no dimension has a range, so every shape is static", loaded.origin)
        modes = [False]
    filters = scenario.suite.get(selection.suite or "")
    labels = [
        _variant_label(name, dynamic) for name in ("", *variants) for dynamic in (False, True)
    ]
    for label in (label for rule in filters or [] for label in rule.variants or []):
        if label not in labels:
            raise BackbenchError(
                f"`suite`: there is no variant {label!r}; {suggest(label, labels)}"
            )

    cases = []
    for target in targets:
        options = scenario.target.get(target, TargetOptions())
        models = {"": counterpart(options.model, [target]) if options.model else model} | variants
        asked = selection.precisions or options.precisions or scenario.precisions
        setups = None
        if target == EMULATOR:
            setups = NpuSetups(options, loaded.folder, selection.quant_config)
            added = ["config"] if setups.config_path and not selection.precisions else []
            asked = list(dict.fromkeys([*(asked or default_precisions("npu")), *added]))
        for point, name, dynamic in itertools.product(bound.points, models, modes):
            if models[name].is_native:
                if dynamic != modes[0]:  # it was compiled one way, whatever the scenario says
                    continue
                dynamic, is_main = False, models[name] is model
                precisions = _as_stored(
                    models[name],
                    named=asked if is_main else selection.precisions or options.precisions,
                    declared=asked if is_main else options.precisions,
                )
            elif models[name].stored_precision == "int8":
                precisions = asked or ["int8"]
            else:
                precisions = asked or default_precisions(backend_of(target))
            for precision in sorted(precisions, key=precision_rank):
                if name and precision == "config":  # its node names are those of one graph
                    continue
                case = Case(
                    scenario=loaded.name,
                    target=target,
                    precision=precision,
                    point=point,
                    variant=_variant_label(name, dynamic),
                    dynamic=dynamic,
                    model=models[name],
                    options=options,
                )
                if not filters or any(_keeps(rule, case, selection, bound) for rule in filters):
                    npu = setups.find(case.model, precision) if setups else None
                    cases.append(dataclasses.replace(case, npu=npu))
    return cases


def under_load(case: Case, sweep: Throughput, selection: Selection) -> list[Case]:
    if case.target == EMULATOR:  # which is not timed
        return []
    threads = None if selection.threads else sweep.threads
    streams = sweep.streams if backend_of(case.target) == "openvino" else None
    found = []
    for setting in itertools.product(sweep.requests, threads or [0], streams or [0]):
        named = zip(("requests", "threads", "streams"), setting, strict=True)
        label = ",".join(filter(None, [case.variant, *(f"{k}={v}" for k, v in named if v)]))
        options = case.options.model_copy(update={"threads": setting[1] or case.options.threads})
        load = Load(setting[0], setting[2] or None)
        found.append(dataclasses.replace(case, variant=label, options=options, load=load))
    return found


def _as_stored(model: Model, named: list[str] | None, declared: list[str] | None) -> list[str]:
    """A vendor's model has one precision. Only where it hides that does the user's word count."""
    if model.stored_precision != AS_BUILT:
        return named or [model.stored_precision]
    return declared if declared and len(declared) == 1 else [AS_BUILT]


def _variant_label(model_variant: str, dynamic: bool) -> str:
    return ",".join(filter(None, (model_variant, "dynamic" if dynamic else "")))


def _keeps(rule: SuiteFilter, case: Case, selection: Selection, bound: Profile) -> bool:
    """What the command line names is never narrowed."""
    sizes = case.point.sizes
    return (
        bool(selection.targets or not rule.targets or case.target in rule.targets)
        and bool(selection.targets or case.target not in (rule.except_targets or ()))
        and bool(selection.precisions or not rule.precisions or case.precision in rule.precisions)
        and (rule.variants is None or case.variant in rule.variants)
        and all(dim in bound.named or sizes[dim] in kept for dim, kept in rule.dims.items())
    )


def _check_same_interface(model: Model, other: Model) -> None:
    def interface(one: Model) -> list[str]:
        return sorted(f"{tensor.name} ({tensor.dtype})" for tensor in one.inputs)

    if model.unread or other.unread:
        return
    if other.is_native:  # whose runner converts the inputs' types
        try:
            wanted, present = ([one.name for one in m.inputs] for m in (model, other))
            match_names(wanted, present, "input")
            match_names(model.outputs, other.outputs, "output")
        except ValueError as error:
            raise BackbenchError(f"{other.source}: {error}") from error
        return
    if interface(other) != interface(model):
        found, expected = ", ".join(interface(other)), ", ".join(interface(model))
        raise BackbenchError(f"{other.source} has the inputs {found}; expected {expected}")
    if missing := [name for name in model.outputs if name not in other.outputs]:
        raise BackbenchError(
            f"{other.source} has no output {missing[0]!r}; {suggest(missing[0], other.outputs)}"
        )
