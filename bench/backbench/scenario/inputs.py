"""Chooses or generates the samples that are judged and those that calibrate, never the same."""

import math
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from backbench.data import samples
from backbench.data.samples import SampleFile
from backbench.errors import BackbenchError
from backbench.files import content_key, hash_files
from backbench.grouping import group_by
from backbench.models.model import Model
from backbench.scenario.backend import Setup
from backbench.scenario.cases import Sample
from backbench.scenario.loading import OpenedScenario
from backbench.scenario.schema import Fill
from backbench.scenario.shapes import Input, Point, ShapeProfile, Sizes, point_at
from backbench.tensors import ModelInput
from backbench.validation import listed
from backbench.wording import toml_key
from backbench_runners.protocol import Shapes, Tensors

_JUDGED, _CALIBRATES = 0, 1
_REAL_SAMPLES = 32
_REAL_CALIBRATION_SAMPLES = 256
_CALIBRATION_MACS = 50e9  # per shape, so that calibration takes seconds
_SHAPE_CALIBRATION_MACS = 120e9


def scan_folder(folder: Path, name: str, model: Model) -> list[SampleFile]:
    return samples.scan(folder / Path(name).expanduser(), model.inputs, model.outputs)


class Inputs:
    def __init__(self, opened: OpenedScenario) -> None:
        scenario, model, data = opened.scenario, opened.model, opened.data
        self._scenario, self._model, self._signature = scenario, model, opened.signature
        # Making the generators refuses a bad fill before any sample is matched.
        generators = [_Generator(one, {}) for one in opened.signature.inputs.values()]
        self.guessed = [generator.name for generator in generators if generator.is_guess]
        self._data = [(file, self._match(file)) for file in data]
        self._calibration: list[tuple[SampleFile, Sizes]] = []
        if scenario.calibration:
            judged = {file.checksum for file in data}
            files = scan_folder(opened.folder, scenario.calibration, model)
            self._calibration = [(f, self._match(f)) for f in files if f.checksum not in judged]
            if not self._calibration:
                raise BackbenchError(
                    "every sample in `calibration` is also in `data`, which would flatter the "
                    "accuracy; leave `calibration` out, and `data` is split between the two"
                )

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
        return [default] if default else []

    def set_aside_calibration(self, profile: ShapeProfile) -> None:
        """Without a calibration folder, move every second sample of each shape to calibration."""
        if self._calibration:
            return
        distinct = {file.checksum: (file, sizes) for file, sizes in self._data}.values()
        by_shape = group_by(distinct, lambda sample: content_key(sample[1]))
        spare = [sample for group in by_shape.values() for sample in group[1::2]]
        self._calibration = spare or [
            (file, sizes) for file, sizes in self._data if not _fits(sizes, *profile.points)
        ]
        taken = {file.checksum for file, _ in self._calibration}
        self._data = [(file, sizes) for file, sizes in self._data if file.checksum not in taken]

    def judged(self, point: Point) -> list[Sample]:
        """Choose the samples that accuracy is judged on. The first is also timed."""
        count = self._scenario.accuracy.samples
        if files := [file for file, sizes in self._data if _fits(sizes, point)]:
            chosen = enumerate(files[: count or _REAL_SAMPLES])
            return [self._sample(point.shapes, _JUDGED, index, file) for index, file in chosen]
        return [self._sample(point.shapes, _JUDGED, index) for index in range(count or 1)]

    def calibration(self, profile: ShapeProfile) -> list[Sample]:
        """Choose the calibration samples. None are generated for a scenario with real data."""
        if self._calibration or self._data:
            step = -(-len(self._calibration) // _REAL_CALIBRATION_SAMPLES) or 1
            return [
                self._sample(self._signature.shapes(profile.opt | sizes), _CALIBRATES, index, file)
                for index, (file, sizes) in enumerate(self._calibration[::step])
            ]
        least = profile.least
        points = {p.label: p for p in (point_at(self._signature, s) for s in (least, profile.opt))}
        shapes = []
        for point in points.values():
            macs = self._model.analyse(point.shapes).macs
            affordable = 2 if macs is None else int(_CALIBRATION_MACS / max(macs, 1))
            shapes += [point.shapes] * min(affordable, 16)
        shapes += [self._signature.shapes(least)] * (2 - len(shapes))
        return [self._sample(one, _CALIBRATES, index) for index, one in enumerate(shapes)]

    def calibration_at(self, point: Point, profile: ShapeProfile, setup: Setup) -> list[Sample]:
        """Choose the calibration samples of a backend that compiles for one shape."""
        if self._calibration or self._data:
            return self.calibration(profile)
        macs = self._model.analyse(point.shapes).macs
        affordable = 4 if macs is None else int(_SHAPE_CALIBRATION_MACS / max(macs, 1))
        count = setup.calibration_samples or min(max(affordable, 4), 16)
        return [self._sample(point.shapes, _CALIBRATES, index) for index in range(count)]

    def _match(self, file: SampleFile) -> Sizes:
        for name, one in self._signature.inputs.items():
            if name not in file.shapes and one.spec.fill is None:
                advice = f"add it, or set `inputs.{toml_key(name)}.fill`"
                raise BackbenchError(f"{file.path}: input {name!r} is missing; {advice}")
        return self._signature.match(file.shapes, str(file.path))

    def _sample(
        self, shapes: Shapes, role: int, index: int, file: SampleFile | None = None
    ) -> Sample:
        seed = (self._scenario.seed, role, index)
        sizes, inputs = self._signature.match(shapes, "a sample"), self._signature.inputs
        missing = [one for name, one in inputs.items() if not file or name not in file.shapes]
        made = [_Generator(one, sizes) for one in missing]

        def tensors() -> Tensors:
            stored = samples.read(file, self._model.inputs) if file else {}
            return stored | {one.name: one.generate(shapes[one.name], seed) for one in made}

        if file:
            samples.read(file, self._model.inputs)  # to refuse a bad value before any long work
        recipe = [(seed, shapes[one.name], one.identity) for one in made]
        key = content_key(hash_files([file.path]) if file else None, recipe)
        return Sample(key, file is not None, tensors)


def _fits(sizes: Sizes, *points: Point) -> bool:
    return any(sizes.items() <= point.sizes.items() for point in points)


def guess_warning(one: ModelInput) -> str:
    """Say what a guessed input is filled with, and how to set it."""
    fix = f"if that is wrong, set `inputs.{toml_key(one.name)}.fill` in a scenario"
    if one.control is None:
        guess = (
            f"nothing shows what the integer input {one.name!r} means, so it is filled with ones"
        )
        return f'{guess}; {fix}, for a length to "size"'
    values = "ones" if one.control == 1 else one.control_text
    doubt = f"nothing shows the value of the input {one.name!r}, which steers the amount of work"
    return f"{doubt}, so it is filled with {values}; {fix}"


def _is_control(one: Input) -> bool:
    declared = one.declared
    is_mask = "mask" in declared.name.casefold() and any(axis != 1 for axis in one.axes)
    return declared.control is not None and not is_mask and not declared.table_size


def _fill_of(one: Input) -> Fill | None:
    """Return the scenario's fill, or the one that the model implies, or else None."""
    declared = one.declared
    if one.spec.fill is not None:
        return one.spec.fill
    if _is_control(one):
        return list(declared.control) if isinstance(declared.control, tuple) else declared.control
    if declared.dtype.kind == "b" or "mask" in declared.name.casefold():
        return "mask"
    if declared.table_size:
        return "index"
    if declared.dtype.kind == "f":
        return "normal"
    return "uniform" if declared.dtype.itemsize == 1 else None


class _Generator:
    """Generates one input's values, which are seeded, and valid for what they feed."""

    def __init__(self, one: Input, sizes: Sizes) -> None:
        """Refuse a fill that would give invalid values. A size fill is a constant at `sizes`."""
        declared, spec = one.declared, one.spec
        self.name, self._dtype, self._rows = declared.name, declared.dtype, declared.table_size
        self.fill = fill = sizes[spec.of] if spec.of in sizes else _fill_of(one)
        self.is_guess = spec.fill is None and (fill is None or _is_control(one))
        self.identity = self.name, self._dtype, self._rows, fill, spec.low, spec.high
        """All that decides the values, besides the shape and the seed."""
        self._is_whole = fill == "index" or self._dtype.kind != "f"
        if fill == "normal" and self._is_whole:
            self._refuse(f"a normal fill needs a float input, not {self._dtype}")
        elif fill in ("uniform", "index"):
            self._range = low, high = spec.low or 0, self._high(spec.high)
            if low >= high:
                self._refuse(f"low ({low}) must be below high ({high})")
            self._check_values([low, high - 1 if self._is_whole else high])
        elif isinstance(fill, list) and one.axes[-1:] != (len(fill),):
            self._refuse(f"{len(fill)} values don't fit the last axis of {list(one.axes)}")
        elif isinstance(fill, int | float | list):
            self._check_values(listed(fill))

    def generate(self, shape: Sequence[int], seed: Sequence[int]) -> NDArray[Any]:
        fill, dtype = self.fill, self._dtype
        rng = np.random.default_rng([*seed, zlib.crc32(self.name.encode())])
        values: Any
        if fill == "normal":
            values = rng.standard_normal(shape, np.float32)
        elif fill in ("uniform", "index") and self._is_whole:
            low, high = map(int, self._range)
            values = rng.integers(low, high, shape, dtype if dtype.kind in "iu" else np.int64)
        elif fill == "uniform":
            values = rng.uniform(*self._range, shape)
        elif fill == "mask" and shape:
            # The last quarter is padding, so that the model's masking has an effect.
            values = np.broadcast_to(np.arange(shape[-1]) < math.ceil(0.75 * shape[-1]), shape)
        else:
            values = np.full(shape, 1 if fill is None or fill == "mask" else fill)
        return np.array(values, dtype, order="C")

    def _high(self, given: float | None) -> float:
        if given is not None:
            return given
        if not self._is_whole:
            return 1.0
        if not self._rows and self._dtype.itemsize > 1:
            self._refuse("the model doesn't show how large its values may be; set `high`")
        return self._limits()[1] + 1

    def _check_values(self, values: list[float]) -> None:
        least, most = self._limits()
        for value in values:
            if not least <= value <= most or (self._dtype.kind != "f" and value != int(value)):
                holder = f"a table of {self._rows} rows" if self._rows else self._dtype
                self._refuse(f"the value {value} doesn't fit {holder}")

    def _limits(self) -> tuple[float, float]:
        dtype, rows = self._dtype, self._rows
        if dtype.kind == "b":
            return 0, 1
        info: Any = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
        number = float if dtype.kind == "f" else int
        least, most = number(info.min), number(info.max)
        return (max(least, -rows), min(most, rows - 1)) if rows else (least, most)

    def _refuse(self, problem: str) -> NoReturn:
        raise BackbenchError(f"`inputs.{toml_key(self.name)}`: {problem}")
