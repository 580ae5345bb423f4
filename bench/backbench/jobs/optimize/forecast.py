"""Predicts which layers must stay in float, and corrects the prediction after each real build."""

import math
from collections.abc import Collection, Mapping

from backbench.backends.promotion import Promotions

_AIM = 0.92
"""The error that a prediction aims at, as a multiple of what the search allows."""
_MOST_ERROR = 1e4
_BLIND_STEP = 0.75
"""The share that stays allowed after a build with more float layers was no better."""


class Forecast:
    """Stands in for the real trials of the search for promotions.

    It takes a model's error to follow from the summed shares of the layers that are quantized.
    """

    def __init__(self, shares: Mapping[str, float], error: float) -> None:
        """`error` is the whole recipe's, as a multiple of what the search allows."""
        self._shares = shares
        self._total = sum(shares.values())
        self._failed = [(self._total, min(max(error, 1), _MOST_ERROR))]
        self._passed = [(0.0, 0.0)]
        self._allowed = self._find_allowed()

    def add(self, floats: Collection[str], error: float, passes: bool) -> None:
        """Take in a real build's error."""
        if passes:
            self._passed.append((self._left(floats), error))
        else:
            self._failed.append((self._left(floats), min(max(error, 1), _MOST_ERROR)))
        self._allowed = self._find_allowed()

    def spent(self) -> float:
        return 0.0

    def error_alone(self, types: dict[str, str | None]) -> float:
        # On this scale, the search finds no layer too slight to be told from its neighbours.
        return sum(self._shares[name] for name in types) * _MOST_ERROR

    def passes(self, promotions: Promotions) -> bool:
        return self._left(promotions) <= self._allowed + 1e-9

    def _left(self, floats: Collection[str]) -> float:
        return self._total - math.fsum(self._shares[name] for name in floats)

    def _find_allowed(self) -> float:
        """Interpolate between the nearest build that failed and the nearest that passed."""
        (high, high_error), *others = sorted(self._failed)
        low, low_error = max((one for one in self._passed if one[0] < high), default=(0.0, 0.0))
        if low_error >= _AIM:
            return low
        allowed = low + (high - low) * (_AIM - low_error) / (high_error - low_error)
        if low or not others:
            return allowed
        # Two failures also show the error that no layer accounts for. It is noisy, so it may at
        # most halve what is allowed.
        further, further_error = others[0]
        slope = (further_error - high_error) / max(further - high, 1e-12)
        extended = high - (high_error - _AIM) / slope if slope > 0 else _BLIND_STEP * allowed
        return min(max(extended, allowed / 2), allowed)
