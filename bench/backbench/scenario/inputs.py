"""Chooses or generates the samples that are judged and those that calibrate, never the same."""

import functools
import math
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from backbench.data import samples, split
from backbench.data.samples import SampleFile
from backbench.data.split import SizedFile
from backbench.errors import BackbenchError
from backbench.files import content_key, hash_files
from backbench.models.model import Model
from backbench.scenario.backend import Setup
from backbench.scenario.binding import profile_of
from backbench.scenario.cases import Sample
from backbench.scenario.loading import OpenedScenario
from backbench.scenario.schema import Fill
from backbench.scenario.shapes import Input, Point, Sizes, point_at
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
        self._calibration: list[SizedFile] = []
        self._hashes: dict[Path, str] = {}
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

    def judged(self, point: Point, calibrates: bool = False) -> list[Sample]:
        """Choose the samples that accuracy is judged on. The first is also timed.

        Only a case that `calibrates` loses some of `data` to that.
        """
        count, data = self._scenario.accuracy.samples, self._data
        if calibrates:
            data = split.without(data, self._calibration_files(point))
        if files := [file for file, sizes in data if _fits(sizes, point)]:
            chosen = enumerate(files[: count or _REAL_SAMPLES])
            return [self._sample(point.shapes, _JUDGED, index, file) for index, file in chosen]
        return [self._sample(point.shapes, _JUDGED, index) for index in range(count or 1)]

    def calibration(self, point: Point, setup: Setup | None = None) -> list[Sample]:
        """Choose a case's calibration samples. None are generated for a scenario with real data.

        They follow from the scenario and the case's own shape, never from the other shapes that
        are selected. A backend with a `setup` compiles for one shape.
        """
        alone = profile_of(point, self._scenario, self._signature, self._model)
        least, usual = alone.least, alone.opt
        if self._calibration or self._data:
            files = self._calibration_files(point)
            step = -(-len(files) // _REAL_CALIBRATION_SAMPLES) or 1
            return [
                self._sample(self._signature.shapes_of(sizes, usual), _CALIBRATES, index, file)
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
        return split.spare(self._data, self._scenario.accuracy.samples)

    def _checked_hash(self, file: SampleFile) -> str:
        """Hash a file once, and refuse a bad value in it before any long work."""
        if file.path not in self._hashes:
            samples.read(file, self._model.inputs)
            self._hashes[file.path] = hash_files([file.path])
        return self._hashes[file.path]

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

        recipe = [(seed, shapes[one.name], one.identity) for one in made]
        key = content_key(self._checked_hash(file) if file else None, recipe)
        return Sample(key, file is not None, tensors)


def _fits(sizes: Sizes, point: Point) -> bool:
    return sizes.items() <= point.sizes.items()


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
    if declared.indexes_state:
        return 0  # the one row that a state has at every batch size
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
