"""Chooses the samples that are judged and the ones that calibrate, never the same ones."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from backbench.errors import BackbenchError
from backbench.models.cache import content_key
from backbench.models.model import Model
from backbench.models.sources import hash_files
from backbench.scenario import generate, samples
from backbench.scenario.profile import Point, Profile, point_at
from backbench.scenario.samples import SampleFile
from backbench.scenario.schema import Scenario, TargetOptions
from backbench.scenario.signature import Signature, Sizes
from backbench.targets import EMULATOR
from backbench_runners.protocol import Shapes, Tensors

_JUDGED, _CALIBRATES = 0, 1
_REAL_SAMPLES = 32
_REAL_CALIBRATION_SAMPLES = 256
_CALIBRATION_MACS = 50e9  # per shape, so that calibration takes seconds
_EMULATION_MACS = 120e9


@dataclass(frozen=True)
class Sample:
    key: str
    """A hash of the content."""
    real: bool
    tensors: Callable[[], Tensors]


class Inputs:
    def __init__(
        self,
        scenario: Scenario,
        folder: Path,
        model: Model,
        signature: Signature,
        data: list[SampleFile],
    ) -> None:
        self._scenario, self._model, self._signature = scenario, model, signature
        for one in signature.inputs.values():
            generate.check(one)
        self._data = [(file, self._match(file)) for file in data]
        self._calibration: list[tuple[SampleFile, Sizes]] = []
        if scenario.calibration:
            judged = {file.checksum for file in data}
            files = samples.scan(folder / Path(scenario.calibration).expanduser(), model)
            self._calibration = [(f, self._match(f)) for f in files if f.checksum not in judged]
            if not self._calibration:
                raise BackbenchError(
                    "every sample in `calibration` is also in `data`, which would flatter the "
                    "accuracy; leave `calibration` out, and `data` is split between the two"
                )

    @property
    def data_sizes(self) -> list[Sizes]:
        return [sizes for _, sizes in self._data]

    def set_aside_calibration(self, profile: Profile) -> None:
        """Without a calibration folder, give it every second sample of each shape in `data`."""
        if self._calibration:
            return
        by_shape = defaultdict(list)
        for file, sizes in {file.checksum: (file, sizes) for file, sizes in self._data}.values():
            by_shape[content_key(sizes)].append((file, sizes))
        spare = [sample for group in by_shape.values() for sample in group[1::2]]
        self._calibration = spare or [
            (file, sizes)
            for file, sizes in self._data
            if not any(_fits(sizes, point) for point in profile.points)
        ]
        taken = {file.checksum for file, _ in self._calibration}
        self._data = [(file, sizes) for file, sizes in self._data if file.checksum not in taken]

    def judged(self, point: Point) -> list[Sample]:
        """The samples that accuracy is judged on. The first is also the one that is timed."""
        count = self._scenario.accuracy.samples
        files = [file for file, sizes in self._data if _fits(sizes, point)]
        if files:
            chosen = enumerate(files[: count or _REAL_SAMPLES])
            return [self._sample(point.shapes, _JUDGED, index, file) for index, file in chosen]
        return [self._sample(point.shapes, _JUDGED, index) for index in range(count or 1)]

    def calibration(self, profile: Profile) -> list[Sample]:
        """Empty where `data` has nothing to spare: generated ranges would not fit real inputs."""
        if self._calibration or self._data:
            step = -(-len(self._calibration) // _REAL_CALIBRATION_SAMPLES) or 1
            return [
                self._sample(self._signature.shapes(profile.opt | sizes), _CALIBRATES, index, file)
                for index, (file, sizes) in enumerate(self._calibration[::step])
            ]
        dims = self._scenario.dims
        least = profile.min | {dim: own.sizes()[0] for dim, own in dims.items()}
        points = {p.label: p for p in (point_at(self._signature, s) for s in (least, profile.opt))}
        shapes = []
        for point in points.values():
            macs = self._model.analyse(point.shapes).macs
            affordable = 2 if macs is None else int(_CALIBRATION_MACS / max(macs, 1))
            shapes += [point.shapes] * min(affordable, 16)
        shapes += [self._signature.shapes(least)] * (2 - len(shapes))
        return [self._sample(one, _CALIBRATES, index) for index, one in enumerate(shapes)]

    def calibration_at(self, point: Point, profile: Profile) -> list[Sample]:
        """Where every tensor is quantized, generated samples must have the shape itself."""
        if self._calibration or self._data:
            return self.calibration(profile)
        macs = self._model.analyse(point.shapes).macs
        affordable = 4 if macs is None else int(_EMULATION_MACS / max(macs, 1))
        asked = self._scenario.target.get(EMULATOR, TargetOptions()).calibration_samples
        count = asked or min(max(affordable, 4), 16)
        return [self._sample(point.shapes, _CALIBRATES, index) for index in range(count)]

    def _match(self, file: SampleFile) -> Sizes:
        for name, one in self._signature.inputs.items():
            if name not in file.shapes and one.spec.fill is None:
                raise BackbenchError(
                    f"{file.path}: input {name!r} is missing; add it, or set `inputs.{name}.fill`"
                )
        return self._signature.match(dict(file.shapes), str(file.path))

    def _sample(
        self, shapes: Shapes, role: int, index: int, file: SampleFile | None = None
    ) -> Sample:
        seed = (self._scenario.seed, role, index)
        sizes, inputs = self._signature.match(dict(shapes), "a sample"), self._signature.inputs
        made = {n: one.at(sizes) for n, one in inputs.items() if not file or n not in file.shapes}
        for one in made.values():
            generate.check(one)

        def tensors() -> Tensors:
            stored = samples.read(file, self._model) if file else {}
            return stored | {n: generate.generate(one, shapes[n], seed) for n, one in made.items()}

        if file:
            samples.read(file, self._model)  # to refuse a bad value before any long work
        recipe = [(seed, shapes[name], generate.identity(one)) for name, one in made.items()]
        key = content_key(hash_files([file.path]) if file else None, recipe)
        return Sample(key, file is not None, tensors)


def _fits(sizes: Sizes, point: Point) -> bool:
    return sizes.items() <= point.sizes.items()
