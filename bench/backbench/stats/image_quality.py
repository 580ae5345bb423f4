"""How like its reference an image is. Images are finite, and (channels, height, width)."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from backbench.stats.accuracy import SQNR_CAP_DB

_SIGMA = 1.5
_RADIUS = 5
_BRIGHTNESS_FLOOR = 0.01**2
_CONTRAST_FLOOR = 0.03**2


def ssim(image: ArrayLike, reference: ArrayLike, data_range: float) -> float:
    """Return the mean structural similarity of Wang et al., in a Gaussian window of 11 by 11.

    The window stays within the image, and shrinks along an axis that is shorter than it.
    """
    own, theirs = (np.asarray(side, np.float64) / data_range for side in (image, reference))
    return float(np.mean([_of_channel(*pair) for pair in zip(own, theirs, strict=True)]))


def psnr_db(image: ArrayLike, reference: ArrayLike, data_range: float) -> float:
    """Return the peak signal-to-noise ratio. Equal images get the cap that SQNR has."""
    noise = (np.asarray(image, np.float64) - np.asarray(reference, np.float64)) / data_range
    power = float(np.mean(noise**2))
    return min(-10 * math.log10(power), SQNR_CAP_DB) if power else SQNR_CAP_DB


def _of_channel(own: NDArray[np.float64], theirs: NDArray[np.float64]) -> float:
    # Written as 1 minus a distance, so that equal images give exactly 1 and none gives more.
    own_mean, their_mean = _local_means(own), _local_means(theirs)
    shift = (own_mean - their_mean) ** 2
    squares = own_mean**2 + their_mean**2
    variances = np.maximum(_local_means(own**2 + theirs**2) - squares, 0)
    noise = np.maximum(_local_means((own - theirs) ** 2) - shift, 0)
    brightness = 1 - shift / (squares + _BRIGHTNESS_FLOOR)
    structure = 1 - noise / (variances + _CONTRAST_FLOOR)
    return float(np.mean(brightness * structure))


def _local_means(channel: NDArray[np.float64]) -> NDArray[np.float64]:
    from scipy.ndimage import gaussian_filter  # a slow import, which most runs don't need

    radii = [min(_RADIUS, (length - 1) // 2) for length in channel.shape]
    inside = tuple(slice(r, length - r) for r, length in zip(radii, channel.shape, strict=True))
    return np.asarray(gaussian_filter(channel, _SIGMA, radius=radii)[inside])
