"""Wires a scenario's stages together, and makes the one `Model` that stands for them all."""

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from backbench.errors import BackbenchError
from backbench.models.assembled import assembled
from backbench.models.assemblies import Part
from backbench.models.model import Model
from backbench.models.pipeline import Pipeline, check_feed
from backbench.precisions import QUANTIZED
from backbench.scenario.loading import LoadedScenario
from backbench.scenario.stage_inputs import mentioned_inputs, pipeline_inputs
from backbench.scenario.stage_order import split_source, unread
from backbench.scenario.stage_schema import Stage, in_run_order, needs_of
from backbench.tensors import ModelInput
from backbench.validation import check_names
from backbench.wording import toml_key
from backbench_runners.handovers import Feed, Schedule, StageWiring

_log = logging.getLogger(__name__)


def open_pipeline(
    loaded: LoadedScenario, shaped: Collection[str], open_stage: Callable[[Stage], Model]
) -> Model:
    """Open a scenario's stages, and check their feeds. `shaped` has the names in `--shape`."""
    stages, models = in_run_order(loaded.scenario.stage), {}
    for stage in stages:
        try:
            models[stage.name] = model = open_stage(stage)
        except BackbenchError as error:
            raise BackbenchError(f"stage {stage.name!r}: {error}") from error
        if model.unread:
            raise BackbenchError(f"stage {stage.name!r}: {model.path}: {model.unread.reason}")
    wirings = [_wiring(stage, models) for stage in stages]
    inputs, wirings = pipeline_inputs(wirings, models, mentioned_inputs(loaded, shaped))
    _refuse_set_inputs(loaded, wirings, inputs)
    for name in unread(needs_of(stages))[:-1]:
        message = "%s: stage %r feeds no other, so it is timed but only stage %r is judged"
        _log.warning(message, loaded.origin, name, stages[-1].name)

    pipeline = Pipeline([Part(name, model) for name, model in models.items()], wirings)
    whole = assembled(loaded.name, pipeline, inputs, pipeline.last_part.model.outputs)
    typical = models[max(stages, key=lambda stage: _weight(stage, models[stage.name])).name]
    return replace(
        whole,
        format=typical.format,
        stored_precision=typical.stored_precision,
        storage=typical.storage,
        is_native=typical.is_native,
        random_outputs=_random_outputs(wirings, models),
    )


def _weight(stage: Stage, model: Model) -> tuple[bool, bool, int]:
    """Rank a stage as the one that decides the cases: the largest that can follow them."""
    is_convertible = not model.is_native and model.stored_precision not in QUANTIZED
    return stage.precision is None, is_convertible, model.size_bytes


def _wiring(stage: Stage, models: Mapping[str, Model]) -> StageWiring:
    """Wire all but the inputs that come from a sample."""
    declared = {one.name: one for one in models[stage.name].inputs}
    for key, names in ("feed", stage.feed), ("schedule", stage.schedule):
        check_names(names, declared, f"stage {stage.name!r}: `{key}`: its model has no input")

    def feed(name: str, source: str) -> Feed:
        giver, output = split_source(source)
        problem = f"input {name!r} is fed {source!r}, but stage {giver!r} has no output"
        check_names([output], models[giver].outputs, f"stage {stage.name!r}: {problem}")
        one = declared[name]
        axes = None if one.shape is None else list(one.shape)
        return Feed(input=name, stage=giver, output=output, dtype=one.dtype.name, axes=axes)

    feeds = [feed(*pair) for pair in (*stage.feed.items(), *stage.first.items())]
    others = [one for one in declared.values() if one.name not in stage.schedule]
    wiring = StageWiring(
        name=stage.name,
        repeat=stage.repeat,
        fed=[one for one in feeds if one.stage != stage.name],
        fed_back=[one for one in feeds if one.stage == stage.name],
        schedules=[_schedule(stage, declared[name], others) for name in stage.schedule],
        axes={name: list(one.shape) for name, one in declared.items() if one.shape is not None},
    )
    for one in feeds:
        check_feed(wiring, one, models[one.stage])
    return wiring


def _schedule(stage: Stage, one: ModelInput, others: Sequence[ModelInput]) -> Schedule:
    """Size each dynamic axis as another input's of the same name, or else as 1."""
    values = stage.schedule[one.name]
    for value in values:
        if not _holds(one, value):
            holder = f"a table of {one.table_size} rows" if one.table_size else one.dtype
            key = f"`schedule.{toml_key(one.name)}`"
            raise BackbenchError(f"stage {stage.name!r}: {key}: {value} doesn't fit {holder}")
    places: dict[Any, Any] = {
        axis: [other.name, at] for other in others for at, axis in enumerate(other.shape or ())
    }
    axes = [axis if isinstance(axis, int) else places.get(axis, 1) for axis in one.shape or ()]
    return Schedule(input=one.name, values=list(values), dtype=one.dtype.name, axes=axes)


def _holds(one: ModelInput, value: float) -> bool:
    if one.dtype.kind == "f":
        return abs(value) <= float(np.finfo(one.dtype).max)
    least, most = 0, 1
    if one.dtype.kind != "b":
        least, most = np.iinfo(one.dtype).min, np.iinfo(one.dtype).max
    if rows := one.table_size:
        least, most = max(least, -rows), min(most, rows - 1)
    return least <= value <= most and value == int(value)


def _refuse_set_inputs(
    loaded: LoadedScenario, wirings: Sequence[StageWiring], inputs: Sequence[ModelInput]
) -> None:
    """Explain why `[inputs]` can't describe an input that the pipeline itself sets."""
    strays = loaded.scenario.inputs.keys() - {n for one in inputs for n in (one.name, *one.aliases)}
    for stage in wirings:
        origins = {feed.input: repr(f"{feed.stage}.{feed.output}") for feed in stage.fed}
        origins |= {one.input: "`schedule`" for one in stage.schedules}
        for name, origin in origins.items():
            for key in strays & {name, f"{stage.name}.{name}"}:
                problem = f"input {name!r} of stage {stage.name!r} comes from {origin}"
                raise BackbenchError(f"`inputs.{toml_key(key)}` has no effect: {problem}")


def _random_outputs(wirings: Sequence[StageWiring], models: Mapping[str, Model]) -> frozenset[str]:
    """Name the last stage's random outputs. Any output of a stage that is fed one counts as one."""
    random = {name: model.random_outputs for name, model in models.items()}
    for stage in wirings:
        feeds = [*stage.fed, *(stage.fed_back if stage.repeat > 1 else ())]
        if any(feed.output in random[feed.stage] for feed in feeds):
            random[stage.name] = frozenset(models[stage.name].outputs)
    return random[wirings[-1].name]
