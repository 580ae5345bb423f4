"""The arithmetic of SmoothQuant (Xiao et al., 2022), for every recipe that smooths.

Each channel of an activation is divided by a number, and the weights that it meets are multiplied
by it. The functions take one size for each channel, such as its peak.
"""

import numpy as np
from numpy.typing import NDArray

_Sizes = NDArray[np.float32]
_OUTLIER_RATIO = 4.0
_LEAST_SHARE = 1e-4


def is_even(peaks: _Sizes) -> bool:
    """Say whether one scale for all channels wastes at most two bits on the median channel."""
    return bool(peaks.max() <= _OUTLIER_RATIO * np.median(peaks))


def divisors(
    activations: _Sizes, weights: _Sizes, alpha: float, least_share: float = _LEAST_SHARE
) -> _Sizes:
    """Find the divisors. An `alpha` of 1 evens out the activations, and one of 0 the weights.

    A channel that calibration leaves idle may be busy on other data, so each size counts as at
    least `least_share` of the largest.
    """
    activations, weights = _floored(activations, least_share), _floored(weights, least_share)
    return np.asarray(activations**alpha / weights ** (1 - alpha), np.float32)


def halfway_divisors(
    activations: _Sizes, weights: _Sizes, least_share: float = _LEAST_SHARE
) -> _Sizes:
    """Find the divisors for an alpha of 0.5 with one root. `divisors` differs in the last bit."""
    ratios = _floored(activations, least_share) / _floored(weights, least_share)
    return np.asarray(np.sqrt(ratios), np.float32)


def _floored(sizes: _Sizes, least_share: float) -> _Sizes:
    floored: _Sizes = np.maximum(sizes, sizes.max() * least_share)
    return floored
