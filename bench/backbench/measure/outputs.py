"""Judges a case's outputs: whether they are sound, how close they are, and whether they pass."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backbench import wording
from backbench.errors import CaseError
from backbench.grouping import group_by
from backbench.measure.forms import PreparedCase
from backbench.measure.reference import Reference
from backbench.measure.tasks.scoring import TaskResult, TaskScoring
from backbench.models.label_outputs import label_outputs
from backbench.models.model import Model
from backbench.models.padding_masks import padding_of
from backbench.records.row import Accuracy, Status
from backbench.scenario.cases import Case
from backbench.scenario.interfaces import lacking_outputs
from backbench.scenario.schema import Gate
from backbench.stats import accuracy
from backbench.stats.output_errors import Cause, OutputErrors, Unjudged, by_output
from backbench_runners.protocol import Tensors
from backbench_runners.tensor_files import read_tensors

_CODES = {
    Cause.DIFFERS: "variable_outputs",
    Cause.UNREAD: "unjudged_outputs",
    Cause.RANDOM: "random_outputs",
    Cause.BLANK: "blank_outputs",
    Cause.EXTRA: "extra_outputs",
}
"""The reason codes, the gravest first."""


def judge(
    case: Case, results: Iterable[Tensors], reference: Reference | CaseError
) -> tuple[Status, Accuracy, TaskResult]:
    """Judge the outputs for each of a case's samples. Raise a CaseError if any is unsound."""
    source = case.source
    if isinstance(reference, CaseError):
        padding, first = padding_of(source, case.samples[0].tensors), next(iter(results))
        check_finite(padding.select_outputs(first, first)[0], None)
        status = Status(status="ok", reason_code=reference.code, reason=reference.reason)
        return status, Accuracy(unjudged_outputs=", ".join(source.outputs) or None), TaskResult()
    fixed = source.analyse(case.point.shapes).fixed_outputs
    lacking = lacking_outputs(source, case.model)
    shared = [name for name in source.outputs if name not in lacking]
    found = OutputErrors(shared, source.random_outputs, label_outputs(source))
    repeatable = [name for name in shared if name not in source.random_outputs]
    is_padded, with_nan, scoring = False, set[str](), TaskScoring(case, reference)
    for got, path, sample in zip(results, reference.outputs, case.samples, strict=True):
        stored = by_output(read_tensors(path), source.outputs)
        want = {name + part: values for name in repeatable for part, values in stored[name].items()}
        padding = padding_of(source, sample.tensors)
        is_padded |= padding.affects(want)
        real = padding.select_outputs(got, want)
        check_finite(*real)
        with_nan.update(name for name in padding.axes.keys() & got if _has_nan(got[name]))
        _check_shapes(got, {name: want[name] for name in repeatable if name in want}, fixed)
        found.add(*real)
        scoring.add(got, want, padding)
    errors, unjudged = found.errors(), found.unjudged()
    unjudged |= dict.fromkeys(lacking, Unjudged(Cause.UNREAD, "is not in this file"))
    if not case.model.is_native:  # a native model may spell the source's outputs otherwise
        added = Unjudged(Cause.EXTRA, "is not in the reference's model")
        unjudged |= {name: added for name in case.model.outputs if name not in source.outputs}
    left_out, task = ", ".join(unjudged) or None, scoring.result()
    gate = case.gate
    if not task.can_replace_cosine:
        gate = case.definition.accuracy.gate(case.judged_precision)
    status, worst = _status(errors, unjudged, case, gate)
    status = task.added_to(status)
    if worst is None:
        return status, Accuracy(unjudged_outputs=left_out), task
    figures = Accuracy(
        **asdict(worst),
        reference=reference.name,
        accuracy_samples=case.sample_count,
        unjudged_outputs=left_out,
        padding_left_out=is_padded,
        min_cosine=gate.min_cosine,
    )
    if with_nan:
        remark = f"output {wording.listing(map(repr, sorted(with_nan)))} holds NaN in its padding"
        status = status.with_remark("nan_in_padding", f"{remark}, which is not judged")
    return status.with_remark("few_samples", case.shortfall), figures, task


def _status(
    errors: Mapping[str, accuracy.Error], unjudged: Mapping[str, Unjudged], case: Case, gate: Gate
) -> tuple[Status, accuracy.Error | None]:
    """Return the status, and the worst error if it says anything of the case."""
    causes, kinds = _worded(unjudged), {one.cause for one in unjudged.values()}
    code = next((code for cause, code in _CODES.items() if cause in kinds), None)
    worst = accuracy.worst(errors.values()) if errors else None
    if worst and (miss := missed_gate(worst, gate)):
        if len(case.source.outputs) > 1:
            missing = (repr(name) for name in errors if missed_gate(errors[name], gate))
            miss += f", in output {wording.listing(missing)}"
        reason = f"{miss}; not judged: {causes}" if causes else miss
        return Status(status="inaccurate", reason_code="below_gate", reason=reason), worst
    # An output of another size may be the one that went wrong, so the rest prove nothing.
    if not worst or Cause.DIFFERS in kinds:
        reason = f"no accuracy figure: {causes or 'the outputs hold no numbers'}"
        code = code if Cause.DIFFERS in kinds else "no_reference"
        return Status(status="ok", reason_code=code, reason=reason), None
    if causes:
        reason = f"accuracy is of the other outputs: {causes}"
        return Status(status="ok", reason_code=code, reason=reason), worst
    return Status(status="ok"), worst


def _worded(unjudged: Mapping[str, Unjudged]) -> str:
    """Say why some outputs are not judged. Of many with one cause, the first stands for all."""
    sentences = []
    for text, (first, *others) in group_by(unjudged, lambda name: unjudged[name].text).items():
        likewise = f" (likewise {wording.listing(map(repr, others))})" if others else ""
        sentences.append(f"output {first!r} {text}{likewise}")
    return "; ".join(sentences)


def change(base: PreparedCase, head: PreparedCase) -> accuracy.Change | None:
    """Compare the two sides' outputs for the timed sample. None means that they show nothing."""
    before, after = base.case.source, head.case.source
    got, want = read_tensors(head.first_outputs), read_tensors(base.first_outputs)
    old_names, new_names = _timed_outputs(before, want), _timed_outputs(after, got)
    names = list(dict.fromkeys([*old_names, *new_names]))
    shared = [name for name in old_names if name in new_names]
    random = before.random_outputs | after.random_outputs
    found = OutputErrors(shared, random, label_outputs(before))
    found.add(*padding_of(before, base.case.samples[0].tensors).select_outputs(got, want))
    errors, unjudged = found.errors(), found.unjudged()
    if not errors and all(one.cause is not Cause.DIFFERS for one in unjudged.values()):
        return None
    texts = {
        Cause.DIFFERS: "has another size or kind in head",
        Cause.UNREAD: "can't be read",
        Cause.RANDOM: "is random",
    }
    left_out = {
        name: Unjudged(one.cause, texts[one.cause])
        for name, one in unjudged.items()
        if one.cause is not Cause.BLANK  # it is equal on both sides
    }
    one_sided = Unjudged(Cause.DIFFERS, "is on one side only")
    left_out |= {name: one_sided for name in names if name not in shared}
    figures = asdict(accuracy.worst(errors.values())) if errors else {}
    return accuracy.Change(**figures, left_out=_worded(left_out) or None)


def _timed_outputs(model: Model, saved: Tensors) -> Sequence[str]:
    """Name the timed call's outputs. An assembly may be judged on others, which it declares."""
    if model.assembly and not all(by_output(saved, model.outputs).values()):
        return list(saved)
    return model.outputs


def check_finite(outputs: Tensors, reference: Tensors | None) -> None:
    """Refuse NaN, and infinity unless the reference has it too, as masked logits do."""
    numbers = {name: values for name, values in (reference or {}).items() if _is_numeric(values)}
    for name, values in outputs.items():
        if not _is_numeric(values):
            continue
        want = numbers.get(name)
        if np.isnan(values).any():
            also = want is not None and np.isnan(want).any()
            hint = ", as does the fp32 reference; check the inputs" if also else ""
            raise CaseError("nan", f"output {name!r} holds NaN{hint}")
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


def _has_nan(values: NDArray[Any]) -> bool:
    return _is_numeric(values) and bool(np.isnan(values).any())


def _is_numeric(values: NDArray[Any]) -> bool:
    return values.dtype.kind in "biuf"


def _check_shapes(outputs: Tensors, tensors: Tensors, fixed: Collection[str]) -> None:
    """Refuse a missing tensor, and another shape where the shape doesn't depend on the data."""
    for name, parts in by_output(outputs, tensors).items():
        got, shape = parts.get(""), tensors[name].shape
        if not parts or (got is not None and got.shape != shape and name in fixed):
            found = "is missing" if got is None else f"has shape {list(got.shape)}"
            raise CaseError("wrong_shape", f"output {name!r} {found}; expected {list(shape)}")


def missed_gate(error: accuracy.Error, gate: Gate) -> str | None:
    misses = []
    if gate.min_cosine is not None and error.cosine < gate.min_cosine:
        misses.append(
            f"cosine {wording.cosine(error.cosine)} is below the gate of {gate.min_cosine}"
        )
    if gate.min_sqnr_db is not None and error.sqnr_db < gate.min_sqnr_db:
        misses.append(f"SQNR {error.sqnr_db:.1f} dB is below the gate of {gate.min_sqnr_db:g} dB")
    return "; ".join(misses) or None
