"""Multiplies a scenario's targets, precisions, shapes and variants into its cases."""

import itertools
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Protocol

from backbench.machine import usable_cores
from backbench.models import decoder_files, sources
from backbench.models.cache import Cache
from backbench.models.checkpoints import Exporter
from backbench.models.generation.config import DecoderConfig
from backbench.models.model import Model
from backbench.precisions import ALL, AS_BUILT, QUANTIZED, arithmetic_of, with_weights
from backbench.records.row import FileRole
from backbench.records.schema import Selection
from backbench.scenario import generation, interfaces
from backbench.scenario.backend import AnyCatalog
from backbench.scenario.cases import Case
from backbench.scenario.generation_schema import Generate
from backbench.scenario.opening import OpenedScenario
from backbench.scenario.schema import Scenario, SuiteFilter
from backbench.scenario.shapes import ShapeProfile
from backbench.scenario.stage_cases import StagePlacer, check_feeds
from backbench.services import StartService
from backbench.targets import device_of
from backbench.validation import check_names
from backbench_runners.protocol import ANY_DEVICE, Interface
from backbench_runners.workloads import Workload

_log = logging.getLogger(__name__)


class Runtimes(Protocol):
    """What planning asks of the runtimes on this machine."""

    @property
    def start_service(self) -> StartService: ...

    def activity(self, text: str) -> None:
        """Tell the user what is going on."""

    def usable_targets(self) -> list[str]: ...

    def lacks_arithmetic(self, target: str, precision: str) -> bool:
        """Say whether a target is here, and is known not to compute in a precision."""

    def precisions(self, target: str) -> list[str]:
        """List those that a target has. If its device is not here, list those of its runtime."""

    def describe(self, targets: list[str], model_format: str, path: Path) -> Interface:
        """Have a format's runtime read a model, on one of these targets if any is its own."""


@dataclass(frozen=True)
class Expander:
    """Makes a scenario's cases, as the command line and this machine narrow them."""

    selection: Selection
    catalog: AnyCatalog
    cache: Cache
    runtimes: Runtimes

    def open_model(
        self, source: str, folder: Path, targets: list[str], generate: Generate | None = None
    ) -> Model:
        """Open a model, which these targets may run. To `generate`, open all that takes part."""
        describe = partial(self.runtimes.describe, targets)
        exporter = Exporter(self.runtimes.start_service, self.runtimes.activity)
        place = source, folder, self.cache, self.catalog.formats
        if not generate:
            return sources.open_model(*place, describe, exporter)
        config = DecoderConfig(decoder_files.decoder_config(*place))
        open_parts = partial(decoder_files.open_decoder, *place, describe, exporter)
        return generation.opened_model(source, generate, self.selection, config, open_parts)

    def expand(self, opened: OpenedScenario, profile: ShapeProfile) -> Iterator[Case]:
        """Yield the cases of single calls, still without their samples."""
        cases = self._multiplied(opened, profile)
        if not opened.scenario.stage:
            return cases
        check_feeds(opened, profile)
        placer = StagePlacer(
            opened, self.selection, self.catalog, self._own_precision, self.open_model
        )
        return placer.placed(cases)

    def _multiplied(self, opened: OpenedScenario, profile: ShapeProfile) -> Iterator[Case]:
        scenario, source, selection = opened.scenario, opened.model, self.selection
        targets = self._targets(opened)

        def counterpart(name: str, readers: list[str]) -> Model:
            other = self.open_model(name, opened.folder, readers, scenario.generate)
            if opened.file_names:
                interfaces.check_comparable(source, other, [one.shapes for one in profile.points])
            else:
                interfaces.check_same(source, other)
            return other

        variants = {name: counterpart(one.model, targets) for name, one in scenario.variant.items()}
        if opened.file_names and source.path:  # only now is it known which file an address names
            variants = {name: one for name, one in variants.items() if one.path != source.path}
        modes = {"static": [False], "dynamic": [True], "both": [False, True]}[scenario.shape_mode]
        if profile.bounds[0] == profile.bounds[-1] and scenario.shape_mode != "static":
            _log.warning("%s: no dimension has a range, so every shape is static", opened.origin)
            modes = [False]
        rules = _suite_filters(scenario, selection)
        if opened.file_names:  # a suite narrows the targets and shapes, and drops no file
            rules = [rule.replace(precisions=None, variants=None) for rule in rules]

        for target in targets:
            options = scenario.options_of(target)
            own = counterpart(options.model, [target]) if options.model else source
            models = {"": own} | variants
            file_names = dict(opened.file_names)
            if file_names and options.model:
                file_names[""] = Path(options.model).name
            find_setup = self.catalog.backend(target).setups(options, opened.folder, selection)
            for point, name, dynamic in itertools.product(profile.points, models, modes):
                model = models[name]
                if model.is_native:  # it was compiled one way, whatever the scenario says
                    if dynamic != modes[0]:
                        continue
                    dynamic = False
                stored = self._as_stored(target, model)
                roles = self._roles(opened, target, model, is_variant=bool(name))
                precisions = {
                    stored if _runs_as(one, stored) else one: role for one, role in roles.items()
                }
                converted = options.converted if options.model and not name else False
                if converted:
                    made, stored = options.precisions or [], ""
                    asked = {*(selection.precisions or made)}
                    precisions = {one: None for one in made if asked & {one, ALL}}
                for precision in sorted(precisions, key=self.catalog.precision_rank):
                    if name and not self.catalog.precisions[precision].fits_variants:
                        continue
                    case = Case(
                        scenario=opened.name,
                        target=target,
                        precision=precision,
                        is_as_stored=precision == stored,
                        converted=converted,
                        file_name=file_names.get(name),
                        file_role=precisions[precision],
                        point=point,
                        variant=_variant_label(name, dynamic),
                        definition=scenario,
                        source=source,
                        model=model,
                        dynamic=dynamic,
                        bounds=profile.bounds if dynamic else [point.shapes] * 3,
                        options=options,
                        workload=model.assembly.workload if model.assembly else Workload(),
                        threads=selection.threads or options.threads or usable_cores(),
                    )
                    if not rules or any(_keeps(rule, case, selection, profile) for rule in rules):
                        yield replace(case, setup=find_setup(model, precision))

    def _targets(self, opened: OpenedScenario) -> list[str]:
        """Take the named targets, or else this machine's. An emulated one must be asked for."""
        selection, catalog, backends = self.selection, self.catalog, self.catalog.backends.values()
        scenario, model = opened.scenario, opened.model
        targets = selection.targets or scenario.targets
        if not targets and model.is_native and not opened.file_names:
            targets = [*_of_one_device(catalog.owner(model.format).targets), *scenario.target]
        if not targets:
            usable = _of_one_device(self.runtimes.usable_targets())
            targets = [t for t in usable if catalog.backend(t).is_timed]
            targets += scenario.target
            asked = set(selection.precisions or scenario.precisions or ())
            for backend in backends:
                if not backend.is_timed and asked & backend.precisions.keys():
                    targets += backend.targets
        required = [t for backend in backends for t in backend.required_targets(selection)]
        return list(dict.fromkeys([*targets, *required]))

    def _as_stored(self, target: str, model: Model) -> str:
        """Name the case that runs a quantized or 16-bit file as it is. Return "" for any other."""
        storage, backend = model.storage, self.catalog.backend(target)
        if model.is_native or not storage or not backend.is_timed:
            return ""
        if storage.precision in QUANTIZED:
            return storage.precision if storage.precision in self.catalog.precisions else "int8"
        if storage.weights == "fp32" or storage.is_default:
            return ""
        name = with_weights(storage.weights)
        return "" if name in backend.default_precisions else name  # it builds that one its own way

    def _roles(
        self, opened: OpenedScenario, target: str, model: Model, is_variant: bool
    ) -> dict[str, FileRole | None]:
        """Give the precisions to ask for, each with its case's role if files are compared."""
        if not opened.file_names:
            if is_variant and interfaces.other_input_types(opened.model, model):
                return {self._own_precision(target, model): None}  # the samples can't calibrate it
            asked = self._precisions(opened, target, model)
            if is_variant and model.stored_precision in QUANTIZED and "int8" in asked:
                return {"int8": None}  # the other precisions are meant for the scenario's model
            return dict.fromkeys(asked)
        own, scenario = self._own_precision(target, model), opened.scenario
        if is_variant:
            return {own: "compared"}
        named = self.selection.precisions or scenario.options_of(target).precisions
        is_asked = named or scenario.precisions or not self.catalog.backend(target).is_timed
        conversions = self._precisions(opened, target, model) if is_asked else []
        others = (one for one in conversions if one != own and not _runs_as(one, own))
        roles: dict[str, FileRole | None] = dict.fromkeys(others, "converted")
        return roles | {own: "reference"}

    def _own_precision(self, target: str, model: Model) -> str:
        """Name the one case that runs a file as it is, in 16 bits where both can."""
        computed = model.stored_precision
        if model.is_native:
            return computed
        if computed in ("fp16", "bf16") and not self.runtimes.lacks_arithmetic(target, computed):
            return computed
        return self._as_stored(target, model) or ("int8" if computed in QUANTIZED else "fp32")

    def _precisions(self, opened: OpenedScenario, target: str, model: Model) -> Sequence[str]:
        backend, options = self.catalog.backend(target), opened.scenario.options_of(target)
        for_target = self.selection.precisions or options.precisions
        asked, defaults = for_target or opened.scenario.precisions, backend.default_precisions
        if opened.scenario.generate and backend.is_timed and not asked:
            defaults = generation.default_precisions(target, self._all_precisions(target, model))
        if asked and ALL in asked:
            asked = [*self._all_precisions(target, model), *(one for one in asked if one != ALL)]
            for_target = for_target and asked
        if not backend.is_timed:
            asked = asked or list(defaults)
        if extra := backend.extra_precisions(options, self.selection):
            asked = list(dict.fromkeys([*(asked or defaults), *extra]))
        if not model.is_native:
            if model.stored_precision in QUANTIZED:
                return asked or ["int8"]
            is_quantized = model.storage and model.storage.is_past_quantizing
            return asked or [one for one in defaults if not (is_quantized and one == "int8")]
        # A compiled model has one precision. The user's word counts only where the model hides it.
        if model.stored_precision != AS_BUILT:
            return (asked if model is opened.model else for_target) or [model.stored_precision]
        declared = asked if model is opened.model else options.precisions
        return declared if declared and len(declared) == 1 and declared != [ALL] else [AS_BUILT]

    def _all_precisions(self, target: str, model: Model) -> list[str]:
        """List what `all` stands for. A model that can't be converted gets its default cases."""
        storage = model.storage
        if model.is_native or model.stored_precision != "fp32":
            return []
        if storage and storage.is_past_quantizing:
            return []
        known = self.catalog.precisions
        return [one for one in self.runtimes.precisions(target) if known[one].fits_variants]


def _runs_as(asked: str, stored: str) -> bool:
    """Say whether asking for a precision runs the file as it is, as fp32 does with int8 weights."""
    return bool(stored) and asked in (stored, arithmetic_of(stored))


def _variant_label(model_variant: str, dynamic: bool) -> str:
    return ",".join(filter(None, (model_variant, "dynamic" if dynamic else "")))


def _suite_filters(scenario: Scenario, selection: Selection) -> list[SuiteFilter]:
    filters = scenario.suite.get(selection.suite or "", [])
    names = ("", *scenario.variant)
    labels = [_variant_label(name, dynamic) for name in names for dynamic in (False, True)]
    for rule in filters:
        check_names(rule.variants or [], labels, "`suite`: there is no variant")
    return filters


def _keeps(rule: SuiteFilter, case: Case, selection: Selection, profile: ShapeProfile) -> bool:
    """Apply a suite's filter, which never narrows what the command line names."""
    sizes, precisions = case.point.sizes, {case.precision, case.arithmetic}
    return (
        bool(selection.targets or not rule.targets or case.target in rule.targets)
        and bool(selection.targets or case.target not in (rule.except_targets or ()))
        and bool(selection.precisions or not rule.precisions or precisions & {*rule.precisions})
        and (rule.variants is None or case.variant in rule.variants)
        and all(dim in profile.named or sizes[dim] in kept for dim, kept in rule.dims.items())
    )


def _of_one_device(targets: list[str]) -> list[str]:
    """Leave out the targets whose runtime chooses the device, since they repeat another's case."""
    return [target for target in targets if device_of(target) != ANY_DEVICE]
