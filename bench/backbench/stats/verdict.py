"""From a ratio and its interval to a verdict, and an interval that may be looked at any time."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from backbench.stats.latency import Estimate, around, mean_ratio

Verdict = Literal["regressed", "inconclusive", "improved", "unchanged"]
ALPHA = 0.05
"""The chance that any interval of one metric, in a whole comparison, misses its true ratio."""
_PRIOR_PRECISION = 0.5  # makes the interval narrowest for the 5 to 15 pairs that a budget buys


def judge(ratio: Estimate, threshold: float) -> Verdict:
    """The threshold counts alike both ways: swapping the sides swaps the verdict."""
    if ratio.lo is None or ratio.hi is None:
        return "inconclusive"
    least, most = 1 / (1 + threshold), 1 + threshold
    if ratio.lo > most:
        return "regressed"
    if ratio.hi < least:
        return "improved"
    return "unchanged" if least <= ratio.lo and ratio.hi <= most else "inconclusive"


def sequential_ratio(logs: Sequence[float], alpha: float, is_last: bool) -> Estimate:
    """Half of `alpha` pays for every early look, and half for the one when the budget ends.

    The last is a plain t interval: the clock, not the values, has chosen their number.
    """
    return (mean_ratio if is_last else anytime_ratio)(logs, alpha / 2)


def anytime_ratio(logs: Sequence[float], alpha: float) -> Estimate:
    """A confidence sequence for the mean of normal values whose variance is unknown.

    With probability 1 - alpha it holds the mean at every length at once, so stopping as soon as it
    decides adds no false alarms. It is the Gaussian-mixture t-test martingale, inverted (Wang and
    Ramdas, "Anytime-valid t-tests and confidence sequences for Gaussian means", 2023).
    """
    count, weight = len(logs), len(logs) + _PRIOR_PRECISION
    level = (alpha**2 * _PRIOR_PRECISION / weight) ** (1 / count)
    room = weight * level - _PRIOR_PRECISION
    reach = float(np.std(logs)) * math.sqrt(weight * (1 - level) / room) if room > 0 else math.inf
    return around(float(np.mean(logs)), reach)
