"""How far an output is from its reference, in float64."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

SQNR_CAP_DB = 200.0


@dataclass(frozen=True)
class Error:
    cosine: float
    sqnr_db: float
    max_abs_err: float


EXACT = Error(1.0, SQNR_CAP_DB, 0.0)


@dataclass(frozen=True)
class Change:
    """How far one run's outputs are from another's. It has no figures if none can be compared."""

    cosine: float | None = None
    sqnr_db: float | None = None
    max_abs_err: float | None = None
    left_out: str | None = None
    """The outputs that could not be compared, and why."""


def compare(output: NDArray[Any], reference: NDArray[Any]) -> Error:
    """Measure an output's error. Both arrays must be finite, and of one shape."""
    got, want = (np.asarray(array, np.float64).ravel() for array in (output, reference))
    if np.array_equal(got, want):
        return EXACT
    # Halved, and below scaled to 1, so that neither a difference nor a square can overflow.
    noise = got / 2 - want / 2
    (got_unit, _), (want_unit, signal_db), (_, noise_db) = map(_normalise, (got, want, noise))
    sqnr_db = signal_db - noise_db - 20 * math.log10(2) if want.any() else -SQNR_CAP_DB
    return Error(
        cosine=float(np.clip(got_unit @ want_unit, -1, 1)),
        sqnr_db=min(max(sqnr_db, -SQNR_CAP_DB), SQNR_CAP_DB),
        max_abs_err=min(2 * float(np.abs(noise).max()), float(np.finfo(np.float64).max)),
    )


def compare_labels(output: NDArray[Any], reference: NDArray[Any]) -> Error:
    """Measure labels as one-hot vectors, whose cosine is the share of labels that are equal."""
    if not (wrong := int(np.count_nonzero(output != reference))):
        return EXACT
    return Error(1 - wrong / reference.size, 10 * math.log10(reference.size / (2 * wrong)), 1.0)


def compare_single_numbers(outputs: NDArray[Any], references: NDArray[Any]) -> Error:
    """Measure an output that is one number in each sample.

    The cosine of two numbers shows only their signs. So this takes the samples as one vector, and
    gives at most the cosine that an error of the same size at right angles to it would give.
    """
    pooled = compare(outputs, references)
    cosine = min(pooled.cosine, 1 / math.hypot(1, 10 ** (-pooled.sqnr_db / 20)))
    return replace(worst(map(compare, outputs, references)), cosine=cosine)


def worst(errors: Iterable[Error]) -> Error:
    every = list(errors)
    return Error(
        cosine=min(error.cosine for error in every),
        sqnr_db=min(error.sqnr_db for error in every),
        max_abs_err=max(error.max_abs_err for error in every),
    )


def _normalise(values: NDArray[np.float64]) -> tuple[NDArray[np.float64], float]:
    """Return the vector at unit length, and its length in decibels."""
    peak = float(np.abs(values).max())
    if peak == 0:
        return values, -math.inf
    scaled = values / peak
    length = float(np.linalg.norm(scaled))
    return scaled / length, 20 * (math.log10(peak) + math.log10(length))
