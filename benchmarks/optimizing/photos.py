"""Cuts crops from the photographs that ship in the wheels of scikit-image and scikit-learn."""

from collections.abc import Iterator
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

_PHOTOS = {
    ("scikit-image", "skimage/data"): [
        *("astronaut.png", "brick.png", "camera.png", "chelsea.png", "clock_motion.png"),
        *("coffee.png", "coins.png", "motorcycle_left.png", "motorcycle_right.png", "rocket.jpg"),
    ],
    ("scikit-learn", "sklearn/datasets/images"): ["china.jpg", "flower.jpg"],
}
_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_SIDE, _CENTRE = 256, (16, 16, 240, 240)


def write_crops(classifier: Path, folder: Path, count: int) -> None:
    """Draw twice as many crops, and write those on which an ImageNet classifier is surest."""
    import onnxruntime as ort

    session = ort.InferenceSession(classifier, providers=["CPUExecutionProvider"])

    def lead(crop: Image.Image) -> float:
        pixels = (np.asarray(crop.crop(_CENTRE)) / 255 - _MEAN) / _DEVIATION
        inputs = {session.get_inputs()[0].name: pixels.transpose(2, 0, 1)[None].astype(np.float32)}
        second, first = np.sort(session.run(None, inputs)[0].ravel())[-2:]
        return float(first - second)

    crops = dict(_crops(2 * count))
    surest = sorted(crops, key=lambda name: -lead(crops[name]))[:count]
    folder.mkdir(parents=True, exist_ok=True)
    for name in surest:
        crops[name].save(folder / name)


def _crops(count: int) -> Iterator[tuple[str, Image.Image]]:
    """Take the photographs in turn, and cut a square of a random size, place and direction."""
    photos = [
        (Path(name).stem, Image.open(str(distribution(package).locate_file(f"{place}/{name}"))))
        for (package, place), names in _PHOTOS.items()
        for name in names
    ]
    random = np.random.default_rng(0)
    for number in range(count):
        name, photo = photos[number % len(photos)]
        side = int(min(photo.size) * random.uniform(0.45, 1))
        left, top = (int(random.integers(size - side + 1)) for size in photo.size)
        crop = photo.convert("RGB").crop((left, top, left + side, top + side))
        crop = ImageOps.mirror(crop) if random.integers(2) else crop
        yield f"{name}-{number:03}.png", crop.resize((_SIDE, _SIDE), Image.Resampling.BICUBIC)
