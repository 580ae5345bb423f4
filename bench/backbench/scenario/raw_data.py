"""Draws from a scenario's raw data the examples that are judged and those that calibrate."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from backbench.data import datasets, split
from backbench.data.draw import Draw, Drawn, draw
from backbench.data.examples import Dataset, Medium, Processor
from backbench.data.processors import open_processor
from backbench.data.tasks import Task
from backbench.errors import BackbenchError
from backbench.scenario.schema import Scenario, TaskTable
from backbench.scenario.shapes import Signature, Sizes
from backbench.services import StartService
from backbench_runners.protocol import Shapes, Tensors

_log = logging.getLogger(__name__)
_JUDGED_BY_KIND = {"classification": 1000, "embedding": 500, "generation": 64}
_JUDGED_OTHERWISE = 32
_MOST_JUDGED_FILES = 500


def judged_count(scenario: Scenario, task: Task | None, medium: Medium = "text") -> int:
    """Say how many real samples are judged at most. A score needs more than a cosine does."""
    if scenario.generate:  # each text takes several calls
        return scenario.accuracy.samples or _JUDGED_OTHERWISE
    kind = task and (task.kind or (task.metric and "classification"))
    usual = _JUDGED_BY_KIND.get(kind or "", _JUDGED_OTHERWISE)
    return scenario.accuracy.samples or (
        usual if medium == "text" else min(usual, _MOST_JUDGED_FILES)
    )


@dataclass(frozen=True)
class RawData:
    medium: Medium
    processor: Processor
    judged: list[Drawn]
    """In the order of the data. It is empty if only `calibration` is raw."""
    calibrating: list[Drawn]
    signature: Signature
    fitting: Shapes
    """The shapes of one example that cut none of the judged ones, as far as the model allows."""

    def sizes_of(self, shapes: Shapes) -> Sizes:
        """Find the dimensions' sizes for one example, or for as many as a fixed batch takes."""
        first = {name: self.signature.inputs[name].axes[0] for name in shapes}
        batched = {
            name: [size if isinstance(size := first[name], int) else 1, *shape[1:]]
            for name, shape in shapes.items()
        }
        return self.signature.match(batched, "the processed data")

    def batches(self, examples: Sequence[Drawn], shapes: Shapes) -> list[Sequence[Drawn]]:
        sizes = {shapes[name][0] for name in self.fitting}
        if len(sizes) > 1 or 0 in sizes:
            found = ", ".join(f"{name} {shapes[name]}" for name in self.fitting)
            raise BackbenchError(f"the data can't fill {found}; expected one batch size above 0")
        (size,) = sizes
        return [examples[start : start + size] for start in range(0, len(examples), size)]

    def count_cut(self, batch: Sequence[Drawn], shapes: Shapes) -> int:
        return sum(self.processor.is_cut(one.example, self._of_one(shapes)) for one in batch)

    def tensors(self, batch: Sequence[Drawn], shapes: Shapes) -> Tensors:
        """Process a batch. If it is short, its examples are repeated to fill it."""
        rows = [self.processor.encode(one.example, self._of_one(shapes)) for one in batch]
        return {
            name: np.concatenate([rows[at % len(rows)][name] for at in range(shapes[name][0])])
            for name in self.fitting
        }

    def _of_one(self, shapes: Shapes) -> Shapes:
        return {name: [1, *shapes[name][1:]] for name in self.fitting}


def raw_paths(scenario: Scenario, folder: Path) -> dict[str, Path]:
    """Give the paths of `data` and `calibration` by their keys, where they hold raw data."""
    names = {"data": scenario.data, "calibration": scenario.calibration}
    paths = {key: folder / Path(name).expanduser() for key, name in names.items() if name}
    return {key: path for key, path in paths.items() if datasets.is_raw(path)}


def read(
    paths: dict[str, Path],
    scenario: Scenario,
    task: Task | None,
    signature: Signature,
    processor_folder: Path | None,
    start_service: StartService,
) -> RawData:
    """Check every row, and draw. The draw is the same whichever cases are selected."""
    table, task = scenario.task or TaskTable(), task or Task()
    uses_labels = task.kind == "classification" or bool(task.metric)
    found = {
        key: datasets.open_dataset(
            path,
            inputs=table.input,
            label=table.label,
            task=task,
            wants_labels=uses_labels and key == "data",
        )
        for key, path in paths.items()
    }
    medium, *others = {dataset.medium for dataset in found.values()}
    if others:
        has = " and ".join(f"`{key}` has {dataset.medium}s" for key, dataset in found.items())
        raise BackbenchError(f"{has}; expected the same kind of data in both")
    if scenario.generate and medium != "text":
        raise BackbenchError(f"the data has {medium}s; a generation needs texts, or .npz tokens")
    if processor_folder is None:
        needed = "tokenizer" if medium == "text" else "preprocessor_config.json"
        raise BackbenchError(
            f"no {needed} lies with the model, so the {medium}s can't be turned into its inputs; "
            "name a folder that has one, or hf://owner/repo, with --processor or `task.processor`"
        )
    inputs = [replace(one.declared, shape=one.axes) for one in signature.inputs.values()]
    processor = open_processor(medium, processor_folder, inputs, start_service)

    judged, calibrating = list[Drawn](), list[Drawn]()
    if "data" in found:
        judged, calibrating = _split(found["data"], paths["data"], scenario, task)
    if "calibration" in found:
        calibrating = _apart_from(judged, found["calibration"], paths["calibration"], scenario.seed)
    if judged and calibrating:  # so that an unreadable one is refused now
        processor.fitting_shapes([one.example for one in calibrating])
    fitting = processor.fitting_shapes([one.example for one in judged or calibrating])
    return RawData(medium, processor, judged, calibrating, signature, fitting)


def _split(
    dataset: Dataset, path: Path, scenario: Scenario, task: Task
) -> tuple[list[Drawn], list[Drawn]]:
    """Return the examples to judge, and those to calibrate on unless `calibration` has them."""
    wanted = judged_count(scenario, task, dataset.medium)
    most = max(wanted + split.MOST_EXAMPLES, split.EXAMPLES_FOR_MOST)
    drawn = _draw(dataset, path, wanted if scenario.calibration else most, scenario.seed)
    spared = split.spare_count(len(drawn.shuffled), scenario.accuracy.samples)
    spared = 0 if scenario.calibration else spared
    if drawn.repeats:
        is_partial = len(drawn.shuffled) + drawn.repeats < drawn.total
        message = "%s: %s%d of its %d samples repeat another, and each is used only once"
        _log.warning(message, path, "at least " if is_partial else "", drawn.repeats, drawn.total)
    judged = sorted(drawn.shuffled[spared:][:wanted], key=lambda one: one.number)
    return judged, drawn.shuffled[:spared]


def _apart_from(judged: list[Drawn], dataset: Dataset, path: Path, seed: int) -> list[Drawn]:
    keys = {one.key for one in judged}
    drawn = _draw(dataset, path, split.MOST_EXAMPLES + len(keys), seed)
    if not (others := [one for one in drawn.shuffled if one.key not in keys]):
        raise BackbenchError(split.ALL_JUDGED)
    return others[: split.MOST_EXAMPLES]


def _draw(dataset: Dataset, path: Path, most: int, seed: int) -> Draw:
    if not (drawn := draw(dataset, most, seed)).total:
        raise BackbenchError(f"{path}: found no samples")
    return drawn
