"""A pipeline as an assembly: its stages, and the shapes at which each of them runs."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from backbench.errors import BackbenchError
from backbench.files import content_key
from backbench.models.assemblies import Assembly, Part, PartUse
from backbench.models.model import Model
from backbench.models.stage_outputs import OpenShape, output_shapes, output_type
from backbench.tensors import Axis
from backbench_runners.assemblies import Wiring
from backbench_runners.handovers import Feed, StageWiring
from backbench_runners.pipelines import PipelineCalls, PipelineWiring
from backbench_runners.protocol import OPEN_SIZE, Shapes
from backbench_runners.workloads import Workload

_OpenShapes = dict[str, OpenShape]


@dataclass(frozen=True, eq=False)
class Pipeline(Assembly):
    parts: Sequence[Part]
    stages: Sequence[StageWiring]
    """One for each part, in the same order."""
    _inferred: dict[str, dict[str, _OpenShapes]] = field(default_factory=dict, init=False)

    @property
    def identity(self) -> object:
        return [asdict(stage) for stage in self.stages]

    @property
    def workload(self) -> Workload:
        return PipelineCalls()

    @property
    def last_part(self) -> Part:
        return self.parts[-1]

    def wiring(self, shapes: Shapes) -> Wiring:
        return PipelineWiring(list(self.stages))

    def uses(self, shapes: Shapes) -> dict[str, PartUse]:
        """Raise a BackbenchError if a stage can't take what it is fed at these shapes."""
        found = {}
        for stage, own in zip(self.stages, self.input_shapes(shapes).values(), strict=True):
            least, most = (_closed(own, size) for size in (1, OPEN_SIZE))
            found[stage.name] = PartUse(calls=stage.repeat, shapes=least, least=least, most=most)
        return found

    def macs(self, shapes: Shapes) -> int | None:
        is_known = all(use.least == use.most for use in self.uses(shapes).values())
        return super().macs(shapes) if is_known else None

    def fixed_outputs(self, shapes: Shapes) -> frozenset[str]:
        use = self.uses(shapes)[self.last_part.name]
        if use.least != use.most:
            return frozenset()
        return self.last_part.model.analyse(use.shapes).fixed_outputs

    def input_shapes(self, shapes: Shapes) -> dict[str, _OpenShapes]:
        """Give each stage's input shapes. A size that only a run can tell is None."""
        if (key := content_key(shapes)) not in self._inferred:
            self._inferred[key] = self._infer(shapes)
        return self._inferred[key]

    def takers(self, name: str) -> list[tuple[Part, str]]:
        return [
            (part, own)
            for part, stage in zip(self.parts, self.stages, strict=True)
            for own, whole in stage.given.items()
            if whole == name
        ]

    def _infer(self, shapes: Shapes) -> dict[str, _OpenShapes]:
        models = {part.name: part.model for part in self.parts}
        read = {feed.stage for stage in self.stages for feed in (*stage.fed, *stage.fed_back)}
        found: dict[str, _OpenShapes] = {}
        made: dict[str, Mapping[str, OpenShape]] = {}
        for stage in self.stages:
            own: _OpenShapes = {name: list(shapes[whole]) for name, whole in stage.given.items()}
            for feed in stage.fed:
                shape = made[feed.stage].get(feed.output)
                check_feed(stage, feed, models[feed.stage], shape)
                own[feed.input] = _unsized(stage, feed) if shape is None else shape
            if problem := stage.disagreement(own):
                raise BackbenchError(problem)
            own = _completed(own, stage.axes)
            own |= {one.input: one.shape(own) for one in stage.schedules}
            found[stage.name] = own
            if stage.name in read:
                made[stage.name] = output_shapes(models[stage.name], own)
            for feed in stage.fed_back:
                shape = made[stage.name].get(feed.output)
                check_feed(stage, feed, models[stage.name], shape, own[feed.input])
        return found


def check_feed(
    stage: StageWiring,
    feed: Feed,
    giver: Model,
    shape: OpenShape | None = None,
    first_shape: OpenShape | None = None,
) -> None:
    if problem := feed.mismatch(stage.name, output_type(giver, feed.output), shape, first_shape):
        raise BackbenchError(problem)


def _unsized(stage: StageWiring, feed: Feed) -> OpenShape:
    if feed.axes is None:
        problem = feed.refusal(stage.name, "has no known rank", "a rank in one of the two models")
        raise BackbenchError(problem)
    return [None] * len(feed.axes)


def _completed(shapes: _OpenShapes, axes: Mapping[str, Sequence[Axis]]) -> _OpenShapes:
    """Fill in each open size that the input declares, or that shares its name with a known one."""
    known: dict[Any, int] = {
        axis: size
        for name, shape in shapes.items()
        for axis, size in zip(axes.get(name, ()), shape, strict=False)
        if size is not None
    }

    def sized(axis: Axis, size: int | None) -> int | None:
        if size is not None:
            return size
        return axis if isinstance(axis, int) else known.get(axis)

    return {
        name: list(map(sized, axes[name], shape)) if name in axes else shape
        for name, shape in shapes.items()
    }


def _closed(shapes: _OpenShapes, open_size: int) -> Shapes:
    return {
        name: [open_size if size is None else size for size in shape]
        for name, shape in shapes.items()
    }
