"""The 95% interval of a mean, for values that may be skewed, or nearly all equal.

Each end is a quantile of the Bayesian bootstrap, after one unseen sample has been added at the
extreme on that side. For values of 0 and 1 that is nearly the interval of Clopper and Pearson.
"""

import math

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float64]

_Z = 1.959964
_TAIL_ALLOWANCE = 10.0  # which keeps the coverage for log-normal values with a sigma of 1.5


def interval(
    values: Values, least: float, most: float, counts: Values | None = None
) -> tuple[float, float]:
    """Bound the mean, given the least and the most that an unseen sample is taken to have.

    `counts` says how many samples have each value. By default, one does.
    """
    weights = np.append(np.ones_like(values) if counts is None else counts, 1)
    lo = -_upper_end(-np.append(values, least), weights)
    return lo, _upper_end(np.append(values, most), weights)


def likely_extremes(values: Values, effective_samples: float) -> tuple[float, float]:
    """Extend the range of values that have no known limits. Few samples extend it further."""
    mean, least, most = float(values.mean()), float(values.min()), float(values.max())
    allowance = _TAIL_ALLOWANCE / math.sqrt(effective_samples)
    return least - allowance * (mean - least), most + allowance * (most - mean)


def _upper_end(values: Values, counts: Values) -> float:
    """Return the quantile from the bootstrap's first three moments, so that nothing is drawn."""
    count = float(counts.sum())
    mean = float(counts @ values) / count
    if not (scale := float(np.abs(values - mean)[counts > 0].max())):
        return mean
    deviations = (values - mean) / scale  # so that no power overflows
    squares = counts * deviations**2 / count
    variance, third_moment = float(squares.sum()), float(squares @ deviations)
    skewness = 2 * third_moment / variance**1.5 * math.sqrt(count + 1) / (count + 2)
    return mean + scale * math.sqrt(variance / (count + 1)) * _gamma_quantile(skewness)


def _gamma_quantile(skewness: float) -> float:
    """Return Wilson and Hilferty's quantile of a gamma distribution, in standard deviations."""
    step = _Z / 6 - skewness / 36
    return 2 * step * (3 + 3 * skewness * step + (skewness * step) ** 2)
