"""Reads an image file into upright pixels of 8 bits, as transformers' `load_image` does."""

import warnings
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from backbench.errors import BackbenchError

if TYPE_CHECKING:
    from PIL import Image

MAX_PIXELS = 170_000_000
# Pillow has more formats, and starts Ghostscript for one of them.
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "TIFF", "BMP", "GIF", "PPM", "JPEG2000")


def read_image(path: Path, place: str, channels: int = 3) -> NDArray[np.uint8]:
    """Return the pixels by row, column and channel. Transparency is dropped."""
    from PIL import Image, ImageOps, UnidentifiedImageError

    Image.init()
    formats = [name for name in _FORMATS if name in Image.OPEN]
    too_large = BackbenchError(f"{place}: an image has at most {MAX_PIXELS:,} pixels")
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=formats) as file:
            if file.width * file.height > MAX_PIXELS:
                raise too_large
            image = _with_8_bits(ImageOps.exif_transpose(file) or file, file.format, place)
            return np.atleast_3d(np.asarray(image.convert("RGB" if channels == 3 else "L")))
    except Image.DecompressionBombError as error:
        raise too_large from error
    except UnidentifiedImageError as error:
        problem = f"not an image in a format that backbench reads ({', '.join(formats)})"
        raise BackbenchError(f"{place}: {problem}; convert or remove it") from error
    except BackbenchError:
        raise
    except Exception as error:  # Pillow's decoders report damage with many classes of error
        problem = f"the image can't be read ({str(error)[:200]})"
        raise BackbenchError(f"{place}: {problem}; replace or remove it") from error


def _with_8_bits(image: "Image.Image", file_format: str | None, place: str) -> "Image.Image":
    """Keep the high byte of a 16-bit grey image. Pillow would turn all values above 255 white."""
    from PIL import Image

    if image.mode.startswith("I;16") or (image.mode == "I" and file_format == "PPM"):
        return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.mode in ("I", "F"):
        raise BackbenchError(
            f"{place}: the pixels are signed or have 32 bits, so nothing says which value is "
            "white; save the image with 8 or 16 bits, or give the samples as .npz files"
        )
    return image
