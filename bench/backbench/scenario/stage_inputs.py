"""Names the inputs that a pipeline takes from a sample, and joins its stages' dimensions."""

import contextlib
import zipfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from backbench.data import samples
from backbench.errors import BackbenchError
from backbench.grouping import group_by
from backbench.models.model import Model
from backbench.models.stage_outputs import declared_axes
from backbench.scenario.loading import LoadedScenario
from backbench.tensors import Axis, ModelInput, axis_name
from backbench_runners.handovers import StageWiring

_Taken = tuple[str, ModelInput]
"""A stage's name, and one of its inputs."""


def mentioned_inputs(loaded: LoadedScenario, shaped: Collection[str]) -> set[str]:
    """Collect the names that `[inputs]`, `--shape` and the first .npz samples use."""
    scenario = loaded.scenario
    found = {*scenario.inputs, *shaped}
    for name in filter(None, (scenario.data, scenario.calibration)):
        # Raw data has no such files, and a bad one is reported when the samples are read.
        with contextlib.suppress(BackbenchError, OSError, zipfile.BadZipFile):
            first = samples.list_files(loaded.folder / Path(name).expanduser())[0]
            with zipfile.ZipFile(first) as archive:
                found.update(member.removesuffix(".npy") for member in archive.namelist())
    return found


def pipeline_inputs(
    stages: Sequence[StageWiring], models: Mapping[str, Model], mentioned: Collection[str]
) -> tuple[list[ModelInput], list[StageWiring]]:
    """Give the inputs of the whole, and the stages with those that each of them is given."""
    taken: list[_Taken] = []
    for stage in stages:
        others = {one.input for one in stage.fed} | {one.input for one in stage.schedules}
        taken += [(stage.name, one) for one in models[stage.name].inputs if one.name not in others]
    names = _names(taken, mentioned)
    joined: dict[str, dict[Axis, Axis]] = {}
    inputs: dict[str, ModelInput] = {}
    wired = []
    for stage in stages:
        own = [(names[stage.name, one.name], one) for name, one in taken if name == stage.name]
        dims = joined[stage.name] = _fed_dims(stage, models, joined)
        for name, one in own:
            if name in inputs:  # it shares an earlier stage's input, and so that input's dimensions
                pairs = zip(one.shape or (), inputs[name].shape or (), strict=True)
                dims |= {axis: other for axis, other in pairs if axis not in dims}
        for name, one in own:
            for at, axis in enumerate(one.shape or ()):
                is_unnamed = axis == axis_name(one.name, at)
                dims.setdefault(axis, axis_name(name, at) if is_unnamed else axis)
            shape = one.shape and tuple(a if isinstance(a, int) else dims[a] for a in one.shape)
            known = inputs.get(name) or replace(one, name=name, shape=shape)
            rows = min(filter(None, (known.table_size, one.table_size)), default=None)
            alias = {f"{stage.name}.{one.name}"} - {*names.values()}
            inputs[name] = replace(known, table_size=rows, aliases=(*known.aliases, *alias))
        wired.append(replace(stage, given={one.name: name for name, one in own}))
    return list(inputs.values()), wired


def _names(taken: Sequence[_Taken], mentioned: Collection[str]) -> dict[tuple[str, str], str]:
    """Give each input its bare name, unless stages differ in it or the user tells them apart."""
    names = {}
    for bare, alike in group_by(taken, lambda pair: pair[1].name).items():
        sharing = [
            pair for pair in alike if len(alike) == 1 or f"{pair[0]}.{bare}" not in mentioned
        ]
        agreeing = [stage for stage, _ in sharing if len({_kind(one) for _, one in sharing}) == 1]
        for stage, _ in alike:
            names[stage, bare] = bare if stage in agreeing else f"{stage}.{bare}"
    for name, meanings in group_by(names, names.__getitem__).items():
        if len({bare for _, bare in meanings}) > 1:
            both = " and ".join(f"input {bare!r} of stage {stage!r}" for stage, bare in meanings)
            raise BackbenchError(f"{name!r} would name both {both}; rename a stage")
    return names


def _kind(one: ModelInput) -> object:
    sizes = tuple(axis if isinstance(axis, int) else None for axis in one.shape or ())
    return one.dtype, one.shape is None, sizes


def _fed_dims(
    stage: StageWiring, models: Mapping[str, Model], joined: Mapping[str, Mapping[Axis, Axis]]
) -> dict[Axis, Axis]:
    """Tie a stage's dimensions to the sizes and dimensions that its feeds are declared to have."""
    dims: dict[Axis, Axis] = {}
    for feed in stage.fed:
        given = declared_axes(models[feed.stage], feed.output)
        if given is None or feed.axes is None or len(given) != len(feed.axes):
            continue
        for axis, other in zip(feed.axes, given, strict=True):
            if isinstance(axis, str) and other is not None:
                found = other if isinstance(other, int) else joined[feed.stage].get(other)
                if found is not None:
                    dims.setdefault(axis, found)
    return dims
