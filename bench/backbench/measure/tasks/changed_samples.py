"""Makes the record of the samples that changed most, small enough to be kept in git."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from backbench.data.processors.image_files import read_image
from backbench.errors import BackbenchError
from backbench.measure.tasks.items import Change
from backbench.records.schema import ChangedSample
from backbench.wording import short

if TYPE_CHECKING:
    from PIL.Image import Image

_Role = Literal["input", "reference", "output", "difference"]

_TEXT_WIDTH = 300
_ANSWER_WIDTH = 160
_MOST_PICTURE_BYTES = 90_000  # of base64, for one case
_SIDES = (96, 80, 64, 48, 32)


def recorded(changes: Sequence[Change]) -> list[ChangedSample]:
    images = list(map(_images, changes))
    for side in _SIDES:
        pictures = [{role: _png(image, side) for role, image in own.items()} for own in images]
        if sum(len(text) for own in pictures for text in own.values()) <= _MOST_PICTURE_BYTES:
            break
    return [
        ChangedSample(
            place=short(change.example.place, _ANSWER_WIDTH),
            text=_text(change.example.texts),
            label=change.example.label and short(change.example.label, _ANSWER_WIDTH),
            reference_answer=short(change.reference_answer, _ANSWER_WIDTH),
            answer=short(change.answer, _ANSWER_WIDTH),
            pictures=own,
        )
        for change, own in zip(changes, pictures, strict=True)
    ]


def _text(texts: Sequence[str]) -> str | None:
    parts = (short(" ".join(text.split()), _TEXT_WIDTH // len(texts)) for text in texts)
    return " | ".join(parts) or None


def _images(change: Change) -> "dict[_Role, Image]":
    found: dict[_Role, Image] = {}
    if change.example.file and (image := _of_file(change.example.file)):
        found["input"] = image
    if change.images:
        reference, output, difference = map(_of_array, change.images)
        found |= {"reference": reference, "output": output, "difference": difference}
    return found


def _of_file(path: Path) -> "Image | None":
    from PIL import Image

    try:
        image = Image.fromarray(read_image(path, path.name))
    except BackbenchError:  # it is a sound
        return None
    image.thumbnail((_SIDES[0], _SIDES[0]))
    return image


def _of_array(channels: NDArray[Any]) -> "Image":
    from PIL import Image

    pixels = np.round(np.clip(channels, 0, 1) * 255).astype(np.uint8)
    return Image.fromarray(np.moveaxis(pixels[:3], 0, 2) if len(pixels) >= 3 else pixels[0])


def _png(image: "Image", side: int) -> str:
    small = image.copy()
    small.thumbnail((side, side))
    small.info = {}  # a colour profile may be larger than the pixels
    small.save(file := io.BytesIO(), "PNG", optimize=True)
    return base64.b64encode(file.getvalue()).decode()
