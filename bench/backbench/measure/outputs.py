"""Judges a case's outputs: whether they are sound, how close they are, and whether they pass."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backbench import wording
from backbench.errors import CaseError
from backbench.measure.reference import Reference
from backbench.records.row import Accuracy, Status
from backbench.scenario.cases import Case
from backbench.scenario.schema import Gate
from backbench.stats import accuracy
from backbench_runners.protocol import Tensors
from backbench_runners.service import read_tensors

_VARIES = "varies in size with the data, and differs from the reference's"


def judge(
    case: Case, results: Iterable[Tensors], reference: Reference | CaseError
) -> tuple[Status, Accuracy]:
    """Judge the outputs for each of a case's samples. Raise a CaseError if any is unsound."""
    if isinstance(reference, CaseError):
        check_finite(next(iter(results)), None)
        return Status(status="ok", reason_code=reference.code, reason=reference.reason), Accuracy()
    random, fixed = case.source.random_outputs, case.source.analyse(case.point.shapes).fixed_outputs
    errors, unjudged = [], dict.fromkeys(sorted(random), "is random")
    for got, path in zip(results, reference.outputs, strict=True):
        want = {name: values for name, values in read_tensors(path).items() if name not in random}
        check_finite(got, want)
        for name, error in compare(got, want, fixed).items():
            if error:
                errors.append(error)
            elif got[name].shape != want[name].shape:
                unjudged[name] = _VARIES
    causes = "; ".join(f"output {name!r} {cause}" for name, cause in unjudged.items())
    # An output of another size may be the one that went wrong, so the rest prove nothing.
    if _VARIES in unjudged.values() or not errors:
        code = "variable_outputs" if _VARIES in unjudged.values() else "no_reference"
        reason = f"no accuracy figure: {causes or 'the outputs hold no numbers'}"
        return Status(status="ok", reason_code=code, reason=reason), Accuracy()
    worst = accuracy.worst(errors)
    figures = Accuracy(
        **asdict(worst), reference=reference.name, accuracy_samples=len(case.samples)
    )
    if miss := missed_gate(worst, case.gate):
        return Status(status="inaccurate", reason_code="below_gate", reason=miss), figures
    if causes:
        reason = f"accuracy is of the other outputs: {causes}"
        return Status(status="ok", reason_code="random_outputs", reason=reason), figures
    return Status(status="ok"), figures


def check_finite(outputs: Tensors, reference: Tensors | None) -> None:
    """Refuse NaN, and infinity unless the reference has it too, as masked logits do."""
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
    """Say whether two outputs have the same shape, and finite values in the same places."""
    return np.array_equal(np.isfinite(one), np.isfinite(other))


def compare(
    outputs: Tensors, reference: Tensors, fixed: frozenset[str]
) -> dict[str, accuracy.Error | None]:
    """Give each output's error, or None where its size depends on the data and differs."""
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
            f"cosine {wording.cosine(error.cosine)} is below the gate of {gate.min_cosine}"
        )
    if gate.min_sqnr_db is not None and error.sqnr_db < gate.min_sqnr_db:
        misses.append(f"SQNR {error.sqnr_db:.1f} dB is below the gate of {gate.min_sqnr_db:g} dB")
    return "; ".join(misses) or None
