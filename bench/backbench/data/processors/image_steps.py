"""Resizes, crops, rescales and normalises an image, with the arithmetic of transformers."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backbench.data.processors.image_files import MAX_PIXELS
from backbench.errors import BackbenchError

Size = tuple[int, int]
"""A height and a width."""


@dataclass(frozen=True, kw_only=True)
class ImageSteps:
    """The steps in their order. None leaves a step out."""

    resize: Size | int | None
    """The new size, or the new length of the shorter side."""
    resample: int
    """Pillow's number for the filter."""
    crop: Size | None
    rescale: float | None
    mean: tuple[float, ...] | None
    std: tuple[float, ...] | None
    pad_multiple: int | None = None
    """The image is mirrored at its bottom and right, up to the next multiple of this."""

    def apply(self, pixels: NDArray[np.uint8], place: str) -> NDArray[Any]:
        """Take pixels with the channels last, and give them with the channels first, unpadded."""
        values: NDArray[Any] = pixels
        if self.resize:
            values = _resized(pixels, self.resize, self.resample, place)
        values = values.transpose(2, 0, 1)
        if self.crop:
            values = centre_crop(_at_least(values, self.crop), self.crop)
        if self.rescale is not None:
            values = (values.astype(np.float64) * self.rescale).astype(np.float32)
        if self.mean and self.std:
            mean, std = (np.array(v, np.float32).reshape(-1, 1, 1) for v in (self.mean, self.std))
            values = (values.astype(np.float32) - mean) / std
        return values


def centre_crop(values: NDArray[Any], size: Size) -> NDArray[Any]:
    """Cut the last two axes to at most this size."""
    top, left = (
        max(has - keeps, 0) // 2 for has, keeps in zip(values.shape[-2:], size, strict=True)
    )
    return values[..., top : top + size[0], left : left + size[1]]


def _at_least(values: NDArray[Any], size: Size) -> NDArray[Any]:
    """Put a black border around an image that is smaller than this size."""
    lacking = [max(needs - has, 0) for has, needs in zip(values.shape[1:], size, strict=True)]
    return np.pad(values, [(0, 0), *((one - one // 2, one // 2) for one in lacking)])


def _resized(
    pixels: NDArray[np.uint8], size: Size | int, resample: int, place: str
) -> NDArray[np.uint8]:
    from PIL import Image

    if isinstance(size, int):
        height, width = pixels.shape[:2]
        longer = int(size * max(height, width) / min(height, width))
        size = (longer, size) if width <= height else (size, longer)
    if size[0] * size[1] > MAX_PIXELS:
        raise BackbenchError(
            f"{place}: resized to {size[1]}×{size[0]}, the image would have more than "
            f"{MAX_PIXELS:,} pixels; crop or remove it"
        )
    image = Image.fromarray(pixels if pixels.shape[2] == 3 else pixels[..., 0])
    return np.atleast_3d(np.asarray(image.resize((size[1], size[0]), resample)))
