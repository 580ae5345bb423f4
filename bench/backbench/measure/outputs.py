"""Judges a case's outputs: are they sound, how close are they, and do they pass the gate?"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from backbench.errors import CaseError
from backbench.scenario.schema import Gate
from backbench.stats import accuracy
from backbench.stats.accuracy import floored_cosine
from backbench_runners.protocol import Tensors


def check_finite(outputs: Tensors, reference: Tensors | None) -> None:
    """Infinity is sound only where the reference has it too, as in masked logits."""
    for name, values in outputs.items():
        if np.isnan(values).any():
            also = reference and name in reference and np.isnan(reference[name]).any()
            hint = ", as does the fp32 reference; check the inputs" if also else ""
            raise CaseError("nan", f"output {name!r} holds NaN{hint}")
        want = (reference or {}).get(name)
        if want is not None and want.shape == values.shape:
            infinite = np.isinf(values) | np.isinf(want)
            if not np.array_equal(values[infinite], want[infinite]):
                raise CaseError(
                    "nan", f"output {name!r} and its reference differ in their infinities"
                )
            if np.isnan(want).any():
                raise CaseError(
                    "nan", f"the fp32 reference of {name!r} holds NaN; check the inputs"
                )


def alike(one: NDArray[Any], other: NDArray[Any]) -> bool:
    """Whether two outputs have one shape, and their numbers in the same places."""
    return np.array_equal(np.isfinite(one), np.isfinite(other))


def compare(
    outputs: Tensors, reference: Tensors, fixed: frozenset[str]
) -> dict[str, accuracy.Error | None]:
    """Each reference output's error; None where its size depends on the data, and differs."""
    errors: dict[str, accuracy.Error | None] = {}
    for name, want in reference.items():
        got = outputs.get(name)
        if got is not None and got.shape == want.shape:
            finite = np.isfinite(want)
            errors[name] = accuracy.compare(got[finite], want[finite]) if finite.any() else None
        elif got is None or name in fixed:
            found = "is missing" if got is None else f"has shape {list(got.shape)}"
            raise CaseError("wrong_shape", f"output {name!r} {found}; expected {list(want.shape)}")
        else:
            errors[name] = None
    return errors


def missed_gate(error: accuracy.Error, gate: Gate) -> str | None:
    misses = []
    if gate.min_cosine is not None and error.cosine < gate.min_cosine:
        misses.append(
            f"cosine {floored_cosine(error.cosine)} is below the gate of {gate.min_cosine}"
        )
    if gate.min_sqnr_db is not None and error.sqnr_db < gate.min_sqnr_db:
        misses.append(f"SQNR {error.sqnr_db:.1f} dB is below the gate of {gate.min_sqnr_db:g} dB")
    return "; ".join(misses) or None
