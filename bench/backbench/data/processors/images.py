"""Feeds a model's pixels from image files."""

import functools
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from backbench.data.examples import Example
from backbench.data.processors import feeding
from backbench.data.processors.configs import PREPROCESSOR_FILE, ModelConfig, read_config
from backbench.data.processors.delegation import NeedsTransformers, Transformers
from backbench.data.processors.image_config import read_image_steps
from backbench.data.processors.image_files import read_image
from backbench.data.processors.image_steps import ImageSteps, Size, centre_crop
from backbench.errors import BackbenchError
from backbench.files import content_key
from backbench.services import StartService
from backbench.tensors import ModelInput
from backbench_runners.protocol import Shapes, Tensors

DEFAULT_MAX_SIDE = 512
"""The default size's limit, where the processor doesn't resize."""
_PIXELS, _PIXEL_MASK = "pixel_values", "pixel_mask"


class ImageProcessor:
    """A processor gives all images one size, or else they are cropped to the smallest one's."""

    def __init__(
        self, folder: Path, inputs: Sequence[ModelInput], start_service: StartService
    ) -> None:
        self._main = main = _pixel_input(inputs)
        self._is_channels_last = _is_channels_last(main)
        model = read_config(folder / "config.json", ModelConfig)
        self._channels = _channels(main, self._is_channels_last, model)
        self._steps: ImageSteps | Transformers
        try:
            self._steps = steps = read_image_steps(folder, model)
            _check_channels(steps, self._channels, folder)
            settings: object = asdict(steps)
            self._pad_multiple, self._resizes = steps.pad_multiple, steps.resize is not None
        except NeedsTransformers as cause:
            self._steps = Transformers(folder, cause, start_service)
            settings, self._pad_multiple, self._resizes = self._steps.identity, None, True
        wide, tall = (
            self._process(np.full((*size, self._channels), 128, np.uint8), str(folder))
            for size in ((64, 96), (160, 128))
        )
        self._size_varies = wide[_PIXELS].shape != tall[_PIXELS].shape
        self._inputs = feeding.match_inputs(wide, inputs, main)
        self._arrays = functools.lru_cache(maxsize=1)(self._read)
        self._blank = wide
        self._padding_warning = feeding.PaddingWarning(
            "some images are smaller than the input's shape, so their edges are mirrored to fill it"
        )
        self.identity = content_key(
            settings,
            (self._channels, self._is_channels_last),
            {key: (one.name, one.dtype) for key, one in self._inputs.items()},
        )

    def fitting_shapes(self, examples: Sequence[Example]) -> Shapes:
        sizes = [self._arrays(example)[_PIXELS].shape[1:] for example in examples]
        smallest = np.min(sizes or [self._blank[_PIXELS].shape[1:]], axis=0)
        if self._size_varies and not self._resizes:
            smallest = np.minimum(smallest, DEFAULT_MAX_SIDE)
        if self._pad_multiple:
            smallest = (smallest // self._pad_multiple + 1) * self._pad_multiple
        height, width = (
            feeding.fixed_size(self._main, axis) or int(side)
            for axis, side in zip(self._side_axes, smallest, strict=True)
        )
        shapes = {}
        for key, wanted in self._inputs.items():
            shape = self._blank[key].shape
            if key in (_PIXELS, _PIXEL_MASK):
                shape = (*shape[:-2], height, width)
            if key == _PIXELS and self._is_channels_last:
                shape = (height, width, shape[0])
            shapes[wanted.name] = [1, *shape]
        return shapes

    def is_cut(self, example: Example, shapes: Shapes) -> bool:
        if not self._size_varies:
            return False
        sides = zip(self._arrays(example)[_PIXELS].shape[1:], self._size(shapes), strict=True)
        return any(has > keeps for has, keeps in sides)

    def encode(self, example: Example, shapes: Shapes) -> Tensors:
        tensors = {}
        for key, wanted in self._inputs.items():
            values, shape = self._arrays(example)[key], tuple(shapes[wanted.name][1:])
            if key in (_PIXELS, _PIXEL_MASK):
                values = self._fitted(values, self._size(shapes))
            if key == _PIXELS and self._is_channels_last:
                values = values.transpose(1, 2, 0)
            if values.shape != shape:
                raise feeding.wrong_shape(example.place, values.shape, wanted.name, shape)
            tensors[wanted.name] = feeding.as_row(values, wanted, example.place)
        return tensors

    @property
    def _side_axes(self) -> tuple[int, int]:
        return (1, 2) if self._is_channels_last else (2, 3)

    def _size(self, shapes: Shapes) -> Size:
        height, width = (shapes[self._main.name][axis] for axis in self._side_axes)
        return height, width

    def _fitted(self, values: NDArray[Any], size: Size) -> NDArray[Any]:
        if not self._size_varies:
            return values
        values = centre_crop(values, size)
        lacking = np.subtract(size, values.shape[-2:])
        sides = [(0, 0)] * (values.ndim - 2) + [(0, one) for one in lacking]
        if _PIXEL_MASK in self._inputs:
            return np.pad(values, sides)
        if lacking.max() > (self._pad_multiple or 0):
            self._padding_warning.give()
        return np.pad(values, sides, mode="symmetric")

    def _read(self, example: Example) -> Tensors:
        pixels = read_image(cast(Path, example.file), example.place, self._channels)
        return self._process(pixels, example.place)

    def _process(self, pixels: NDArray[np.uint8], place: str) -> Tensors:
        if isinstance(self._steps, ImageSteps):
            return {_PIXELS: self._steps.apply(pixels, place)}
        image = pixels if self._channels == 3 else pixels[..., 0]
        arrays = self._steps.process(self._steps.service.process_image, image, place)
        if _PIXELS not in arrays or arrays[_PIXELS].ndim != 3:
            problem = "the processor gives no single image as `pixel_values`"
            raise BackbenchError(f"{place}: {problem}; give the samples as .npz files")
        return {_PIXELS: arrays[_PIXELS]} | arrays


def _pixel_input(inputs: Sequence[ModelInput]) -> ModelInput:
    fitting = [one for one in inputs if feeding.has_rank(one, 4) and one.dtype.kind != "b"]
    if named := feeding.find_input(fitting, [_PIXELS]):
        return named
    if len(fitting) != 1:
        expected = "a batch of images with four axes, as `pixel_values` or its one such input"
        raise feeding.unsuited("images", expected, inputs)
    return fitting[0]


def _is_channels_last(pixels: ModelInput) -> bool:
    def counts_channels(size: int | str) -> bool:
        return size in (1, 3, "c", "C") or "channel" in str(size).casefold()

    if pixels.shape is None or counts_channels(pixels.shape[1]):
        return False
    return counts_channels(pixels.shape[3]) or pixels.shape[3] == 4


def _channels(pixels: ModelInput, is_last: bool, model: ModelConfig) -> int:
    channels = feeding.fixed_size(pixels, 3 if is_last else 1) or model.num_channels or 3
    if channels not in (1, 3):
        raise feeding.unsuited("images", "1 or 3 channels", [pixels])
    return channels


def _check_channels(steps: ImageSteps, channels: int, folder: Path) -> None:
    for key, values in (("image_mean", steps.mean), ("image_std", steps.std)):
        if values and len(values) not in (1, channels):
            raise BackbenchError(
                f"{folder / PREPROCESSOR_FILE}: `{key}` has {len(values)} values; expected one for "
                f"each of the model's channels, of which it has {channels}"
            )
