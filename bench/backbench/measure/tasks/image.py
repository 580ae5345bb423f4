"""Scores a model whose output is an image, by its likeness to the reference's."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backbench.data.tasks import Task
from backbench.measure.tasks.items import Change, Item, Largest, Scored, UnscoredError
from backbench.scenario.task_outputs import MOST_CHANNELS
from backbench.stats import image_quality, task_drops

_MOST_SHOWN = 3  # each has up to four pictures
_LEAST_CHANGE = 0.5 / 255  # of the range: less is lost when the image is saved in 8 bits


class ImageScorer:
    def __init__(self, task: Task, references: Iterable[Item]) -> None:
        """`references` is a pass over the reference's outputs, which gives the range of values."""
        assert task.output
        self._output = task.output
        self._low, self._range = _value_range(item.numbers(task.output)[1] for item in references)
        self._ssims: list[float] = []
        self._noise_powers: list[float] = []
        self._changed: Largest[tuple[Item, float, float]] = Largest(_MOST_SHOWN)

    def add(self, item: Item) -> None:
        own, theirs = self._images(item)
        ssim = image_quality.ssim(own, theirs, self._range)
        psnr_db = image_quality.psnr_db(own, theirs, self._range)
        self._ssims.append(ssim)
        self._noise_powers.append(10 ** (-psnr_db / 10))
        if np.abs(own - theirs).max() >= _LEAST_CHANGE * self._range:
            self._changed.add((-ssim,), (item, ssim, psnr_db))

    def result(self) -> Scored:
        return Scored(
            metric="ssim",
            drop=task_drops.of_similarity(self._ssims),
            psnr_db=-10 * math.log10(np.mean(self._noise_powers)),
            changes=[self._change(*changed) for changed in self._changed.values],
        )

    def _images(self, item: Item) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Return both images as (channels, height, width)."""
        own, theirs = (side.astype(np.float64) for side in item.numbers(self._output))
        if own.ndim == 2:
            return own[None], theirs[None]
        if own.ndim != 3 or min(own.shape[0], own.shape[2]) > MOST_CHANNELS:
            found = f"has the shape {list(own.shape)} for each sample"
            raise UnscoredError(f"output {self._output!r} {found}, which is not that of an image")
        if own.shape[2] < own.shape[0]:
            return np.moveaxis(own, 2, 0), np.moveaxis(theirs, 2, 0)
        return own, theirs

    def _change(self, item: Item, ssim: float, psnr_db: float) -> Change:
        own, theirs = ((side - self._low) / self._range for side in self._images(item))
        difference = np.abs(own - theirs).max(axis=0, keepdims=True)
        gain = max(1, math.floor(1 / difference.max()))
        answer = f"SSIM {ssim:.4f}, PSNR {psnr_db:.1f} dB (the difference is shown {gain}×)"
        return Change(item.example, "SSIM 1", answer, (theirs, own, difference * gain))


def _value_range(images: Iterable[NDArray[Any]]) -> tuple[float, float]:
    """Return the least value, and the width of the range that SSIM and PSNR are relative to."""
    low, high = math.inf, -math.inf
    for image in images:
        if image.dtype == np.uint8:
            return 0, 255
        if not np.isfinite(image).all():
            raise UnscoredError("the reference's image is not finite")
        low, high = min(low, float(image.min())), max(high, float(image.max()))
    return low, high - low or 1
