"""Chooses or generates the samples that are judged and those that calibrate, never the same."""

import functools
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path

from backbench.data import samples, split
from backbench.data.draw import Drawn
from backbench.data.samples import SampleFile
from backbench.data.split import SizedFile
from backbench.errors import BackbenchError
from backbench.files import content_key, hash_files
from backbench.scenario.backend import Setup
from backbench.scenario.binding import profile_of
from backbench.scenario.cases import Sample
from backbench.scenario.fills import Generator
from backbench.scenario.opening import OpenedScenario
from backbench.scenario.raw_data import RawData, judged_count
from backbench.scenario.shapes import Point, Sizes, point_at
from backbench.tensors import ModelInput
from backbench.wording import toml_key
from backbench_runners.protocol import Shapes, Tensors

_JUDGED, _CALIBRATES = 0, 1
_REAL_CALIBRATION_SAMPLES = 256
_CALIBRATION_MACS = 50e9  # per shape, so that calibration takes seconds
_SHAPE_CALIBRATION_MACS = 120e9


class Inputs:
    def __init__(self, opened: OpenedScenario) -> None:
        scenario, model, data = opened.scenario, opened.model, opened.data
        self._scenario, self._model, self._signature = scenario, model, opened.signature
        self._task, self._raw = opened.task, opened.raw
        # Making the generators refuses a bad fill before any sample is matched.
        generators = [Generator(one, {}) for one in opened.signature.inputs.values()]
        self.guessed = [generator.name for generator in generators if generator.is_guess]
        self._data = [(file, self._match(file)) for file in data]
        self._hashes: dict[Path, str] = {}
        judged = {file.checksum for file in data}
        self._calibration = [
            (file, self._match(file)) for file in opened.calibration if file.checksum not in judged
        ]
        if opened.calibration and not self._calibration:
            raise BackbenchError(split.ALL_JUDGED)
        if self._raw:
            self._require_fills(self._raw.fitting, "the processor's output")

    def given_sizes(self) -> list[Sizes]:
        """Return each real sample's sizes. A compiled model's default shapes can stand in."""
        if self._data:
            return [sizes for _, sizes in self._data]
        default = {
            axis: size
            for name, shape in self._model.default_shapes.items()
            for axis, size in zip(self._signature.inputs[name].axes, shape, strict=True)
            if isinstance(axis, str)
        }
        if self._raw and self._raw.judged:
            dims, fitting = self._scenario.dims, self._raw.sizes_of(self._raw.fitting)
            default |= {d: dims[d].nearest(n) if d in dims else n for d, n in fitting.items()}
        return [default] if default else []

    def judged(self, point: Point, calibrates: bool = False) -> list[Sample]:
        """Choose the samples that accuracy is judged on. The first is also timed.

        Scores of a task are comparable only on the same samples, so with a task every case leaves
        out those that calibrate. Without one, only a case that `calibrates` does.
        """
        shapes, data, raw = point.shapes, self._data, self._raw
        if raw and raw.judged:
            batches = enumerate(raw.batches(raw.judged, shapes))
            found = [self._of_examples(shapes, _JUDGED, at, raw, batch) for at, batch in batches]
            found[0].tensors()  # so that a shape which the processor can't fill is refused now
            return found
        if (calibrates or self._task) and not raw:
            data = split.without(data, self._calibration_files(point))
        if files := [file for file, sizes in data if _fits(sizes, point)]:
            chosen = enumerate(files[: judged_count(self._scenario, self._task)])
            return [self._of_file(shapes, _JUDGED, index, file) for index, file in chosen]
        count = self._scenario.accuracy.samples or 1
        return [self._sample(shapes, _JUDGED, index) for index in range(count)]

    def calibration(self, point: Point, setup: Setup | None = None) -> list[Sample]:
        """Choose a case's calibration samples. None are generated for a scenario with real data.

        They follow from the scenario and the case's own shape, never from the other shapes that
        are selected. A backend with a `setup` compiles for one shape.
        """
        alone = profile_of(point, self._scenario, self._signature, self._model)
        least, usual = alone.least, alone.opt
        if self._raw and not self._calibration:
            return self._raw_calibration(self._raw, usual)
        if self._calibration or self._data:
            files = self._calibration_files(point)
            step = -(-len(files) // _REAL_CALIBRATION_SAMPLES) or 1
            return [
                self._of_file(self._signature.shapes_of(sizes, usual), _CALIBRATES, index, file)
                for index, (file, sizes) in enumerate(files[::step])
            ]
        if setup:
            affordable = self._affordable(point, _SHAPE_CALIBRATION_MACS, if_unknown=4)
            shapes = [point.shapes] * (setup.calibration_samples or max(affordable, 4))
        else:
            shapes = []
            ends = (point_at(self._signature, sizes) for sizes in (least, usual))
            for end in {end.label: end for end in ends}.values():
                shapes += [end.shapes] * self._affordable(end, _CALIBRATION_MACS, if_unknown=2)
            shapes += [self._signature.shapes(least)] * (2 - len(shapes))
        return [self._sample(one, _CALIBRATES, index) for index, one in enumerate(shapes)]

    def _raw_calibration(self, raw: RawData, usual: Sizes) -> list[Sample]:
        """Give each text or sound its own length, so that padding hardly shapes the ranges."""
        found = []
        smallest = self._signature.shapes_of(raw.sizes_of(raw.fitting), usual)
        for index, batch in enumerate(raw.batches(raw.calibrating, smallest)):
            own = raw.fitting
            if raw.medium != "image":
                own = raw.processor.fitting_shapes([one.example for one in batch])
            sizes = {dim: min(size, usual[dim]) for dim, size in raw.sizes_of(own).items()}
            shapes = self._signature.shapes_of(sizes, usual)
            found.append(self._of_examples(shapes, _CALIBRATES, index, raw, batch))
        return found

    def _affordable(self, point: Point, budget_macs: float, if_unknown: int) -> int:
        macs = self._model.analyse(point.shapes).macs
        return if_unknown if macs is None else min(int(budget_macs / max(macs, 1)), 16)

    def _calibration_files(self, point: Point) -> list[SizedFile]:
        """Take `calibration`, or what `data` can spare, or else the samples of other shapes."""
        if files := self._calibration or self._spare:
            return files
        return [(file, sizes) for file, sizes in self._data if not _fits(sizes, point)]

    @functools.cached_property
    def _spare(self) -> list[SizedFile]:
        return split.spare(self._data, self._scenario.accuracy.samples, self._scenario.seed)

    def _checked_hash(self, file: SampleFile) -> str:
        """Hash a file once, and refuse a bad value in it before any long work."""
        if file.path not in self._hashes:
            samples.read(file, self._model.inputs)
            self._hashes[file.path] = hash_files([file.path])
        return self._hashes[file.path]

    def _match(self, file: SampleFile) -> Sizes:
        self._require_fills(file.shapes, str(file.path))
        return self._signature.match(file.shapes, str(file.path))

    def _require_fills(self, given: Collection[str], where: str) -> None:
        for name, one in self._signature.inputs.items():
            is_noise = self._scenario.stage and self._is_of_later_stage(one.declared)
            if name not in given and one.spec.fill is None and not is_noise:
                advice = f"add it, or set `inputs.{toml_key(name)}.fill`"
                raise BackbenchError(f"{where}: input {name!r} is missing; {advice}")

    def _is_of_later_stage(self, one: ModelInput) -> bool:
        """Say whether an input is floats that the first stage doesn't take, as noise is."""
        pipeline = self._model.assembly
        assert pipeline
        is_later = all(part is not pipeline.parts[0] for part, _ in pipeline.takers(one.name))
        return is_later and one.dtype.kind == "f"

    def _of_file(self, shapes: Shapes, role: int, index: int, file: SampleFile) -> Sample:
        read = functools.partial(samples.read, file, self._model.inputs)
        sample = self._sample(shapes, role, index, self._checked_hash(file), file.shapes, read)
        return replace(sample, place=file.path.name)

    def _of_examples(
        self, shapes: Shapes, role: int, index: int, raw: RawData, batch: Sequence[Drawn]
    ) -> Sample:
        examples = [one.example for one in batch]
        content: list[object] = [one.key for one in batch]
        if role == _JUDGED:  # other labels give another score
            content += [
                one.label if one.class_index is None else one.class_index for one in examples
            ]
        key = content_key(raw.processor.identity, content, shapes)
        read = functools.partial(raw.tensors, batch, shapes)
        sample = self._sample(shapes, role, index, key, raw.fitting, read)
        cut = raw.count_cut(batch, shapes) if role == _JUDGED else 0
        return replace(sample, examples=examples, example_keys=[one.key for one in batch], cut=cut)

    def _sample(
        self,
        shapes: Shapes,
        role: int,
        index: int,
        real_key: str | None = None,
        real_names: Collection[str] = (),
        read_real: Callable[[], Tensors] = dict,
    ) -> Sample:
        """Make a sample of the real inputs, if there are any, and generate the others."""
        seed = (self._scenario.seed, role, index)
        sizes, inputs = self._signature.match(shapes, "a sample"), self._signature.inputs
        made = [Generator(one, sizes) for name, one in inputs.items() if name not in real_names]

        def tensors() -> Tensors:
            return read_real() | {one.name: one.generate(shapes[one.name], seed) for one in made}

        recipe = [(seed, shapes[one.name], one.identity) for one in made]
        return Sample(content_key(real_key, recipe), real_key is not None, tensors)


def _fits(sizes: Sizes, point: Point) -> bool:
    return sizes.items() <= point.sizes.items()
