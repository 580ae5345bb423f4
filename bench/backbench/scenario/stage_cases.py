"""Gives a pipeline's cases their stages' targets and precisions, and names that show them."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from backbench.errors import BackbenchError
from backbench.machine import usable_cores
from backbench.models.model import Model
from backbench.precisions import QUANTIZED
from backbench.records.schema import Selection
from backbench.scenario import interfaces
from backbench.scenario.backend import AnyCatalog, FindSetup
from backbench.scenario.cases import Case, PartChoice
from backbench.scenario.opening import OpenedScenario
from backbench.scenario.shapes import ShapeProfile
from backbench.scenario.stage_schema import Stage

_log = logging.getLogger(__name__)
_Places = dict[str, tuple[str, str]]
"""Each stage's target and precision."""


def check_feeds(opened: OpenedScenario, profile: ShapeProfile) -> None:
    """Refuse a feed that doesn't fit at a shape that is measured or compiled for."""
    assert opened.model.assembly
    places = [(f"at {one.label}: " if one.sizes else "", one.shapes) for one in profile.points]
    if opened.scenario.shape_mode != "static":
        ends = (f"at the profile's {end}: " for end in ("min", "opt", "max"))
        places += zip(ends, profile.bounds, strict=True)
    for at, shapes in places:
        try:
            opened.model.assembly.uses(shapes)
        except BackbenchError as error:
            raise BackbenchError(f"{at}{error}") from error


@dataclass(frozen=True)
class StagePlacer:
    opened: OpenedScenario
    selection: Selection
    catalog: AnyCatalog
    stored_precision: Callable[[str, Model], str]
    """Names the one precision in which a target runs a file as it is."""
    open_model: Callable[[str, Path, list[str]], Model]

    def placed(self, cases: Iterable[Case]) -> Iterator[Case]:
        """Yield one case for each way to run the stages. Cases that differ only in name are one."""
        self._warn_of_unused_flags()
        seen = set()
        for case in cases:
            places = {stage.name: self._place(stage, case) for stage in self._stages}
            if (key := (case.shape, case.variant, *places.values())) not in seen:
                seen.add(key)
                yield self._with_choices(self._renamed(case, places), places)

    @cached_property
    def _models(self) -> dict[str, Model]:
        assert self.opened.model.assembly
        models = {part.name: part.model for part in self.opened.model.assembly.parts}
        for stage in self.opened.scenario.stage:
            if stage.own_model:
                readers = [stage.target] if stage.target else self.selection.targets
                try:
                    own = self.open_model(stage.own_model, self.opened.folder, readers)
                    interfaces.check_same(models[stage.name], own)
                except BackbenchError as error:
                    raise BackbenchError(f"stage {stage.name!r}: {error}") from error
                models[stage.name] = own
        return models

    @cached_property
    def _stages(self) -> list[Stage]:
        named = {stage.name: stage for stage in self.opened.scenario.stage}
        return [named[name] for name in self._models]

    @cached_property
    def _setups(self) -> dict[str, FindSetup]:
        return {}

    def _place(self, stage: Stage, case: Case) -> tuple[str, str]:
        target, model = stage.target or case.target, self._models[stage.name]
        if stage.precision:
            return target, stage.precision
        if model.is_native or model.stored_precision in QUANTIZED:  # it can't be converted
            return target, self.stored_precision(target, model)
        backend, of_case = self.catalog.backend(target), self.catalog.backend(case.target)
        if backend is not of_case:
            # An emulator has no floats, and other backends lack its integers.
            has = case.precision in (*backend.default_precisions, *backend.precisions)
            if not has and (not backend.is_timed or case.precision in of_case.precisions):
                return target, backend.default_precisions[0]
        return target, case.precision

    def _renamed(self, case: Case, places: _Places) -> Case:
        """Name a case for its largest stage, where no stage has the case's target or precision."""
        by_size = sorted(places, key=lambda name: -self._models[name].size_bytes)
        targets, precisions = zip(*(places[name] for name in by_size), strict=True)
        if all(stage.target for stage in self._stages):
            timed = (one for one in targets if self.catalog.backend(one).is_timed)
            options = case.definition.options_of(target := next(timed, targets[0]))
            threads = self.selection.threads or options.threads or usable_cores()
            case = replace(case, target=target, options=options, threads=threads)
        if all(stage.precision for stage in self._stages) or case.precision not in precisions:
            case = replace(case, precision=precisions[0], is_as_stored=False)
        return case

    def _with_choices(self, case: Case, places: _Places) -> Case:
        choices, labels = {}, []
        for stage in self._stages:
            target, precision = places[stage.name]
            options = case.definition.options_of(target)
            if target not in self._setups:
                backend, folder = self.catalog.backend(target), self.opened.folder
                self._setups[target] = backend.setups(options, folder, self.selection)
            with_own = options.replace(options=options.options | stage.options)
            is_own = stage.precision or precision != case.precision
            choices[stage.name] = PartChoice(
                target=stage.target,
                precision=precision if is_own else None,
                options=with_own if stage.target else None,
                model=self._models[stage.name] if stage.own_model else None,
                converted=stage.converted,
                setup=self._setups[target](self._models[stage.name], precision),
            )
            own = [one for one in (target, precision) if one not in (case.target, case.precision)]
            if own:
                labels.append(f"{stage.name}={'+'.join(own)}")
        case = replace(case, part_choices=choices)
        if case.is_mixed:  # the row's precision no longer names that of the other stages
            labels.append(f"others={case.precision}")
        return replace(case, variant=",".join(filter(None, [case.variant, *labels])))

    def _warn_of_unused_flags(self) -> None:
        asked = {"target": self.selection.targets, "precision": self.selection.precisions}
        for key, values in asked.items():
            own = {getattr(stage, key) for stage in self._stages}
            if None not in own and not own >= {*values}:
                message = "%s: every stage has its own `%s`, so --%s changes nothing"
                _log.warning(message, self.opened.origin, key, key)
