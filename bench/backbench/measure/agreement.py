"""Compares head's outputs with base's, output by output and over all of base's samples."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from backbench.measure.forms import PreparedCase
from backbench.models.label_outputs import label_outputs
from backbench.models.padding_masks import padding_of
from backbench.records.comparisons import Agreement
from backbench.scenario.cases import Case, Sample
from backbench.stats.output_errors import Cause, OutputErrors, by_output
from backbench.wording import cosine, count, listing
from backbench_runners.protocol import Tensors
from backbench_runners.tensor_files import read_tensors

_OBSTACLES = {
    Cause.DIFFERS: "has another shape or kind in head",
    Cause.UNREAD: "can't be read from the runtime",
    Cause.RANDOM: "is random",
}


@dataclass(frozen=True)
class _Outputs:
    """Both sides' outputs for one sample, without their padded positions."""

    place: str
    head: Tensors
    base: Tensors


def unmeasured(case_id: str, cause: str) -> Agreement:
    reason = f"agreement with base can't be measured: {cause}"
    return Agreement(case_id=case_id, result="unmeasured", reason=reason)


def measure(base: PreparedCase, head: PreparedCase, least: float) -> Agreement:
    """Judge the lowest cosine of any output in any sample. Both sides kept their outputs."""
    case_id, samples = head.case.id, len(base.case.samples)
    in_head = {sample.key for sample in head.case.samples}
    if lacking := sum(sample.key not in in_head for sample in base.case.samples):
        which = f"head lacks {lacking} of base's {count(samples, 'sample')}"
        return unmeasured(case_id, f"the two sides have different inputs ({which})")
    old_names, new_names = _output_names(base.case), _output_names(head.case)
    shared = [name for name in old_names if name in new_names]
    obstacles = {name: "is missing in head" for name in old_names if name not in shared}
    found = _errors(base.case, head.case, shared)
    for outputs in _each_sample(base, head):
        obstacles = _not_finite(outputs, shared) | obstacles
        found.add(outputs.head, outputs.base)
    for name, unjudged in found.unjudged().items():
        if unjudged.cause is not Cause.BLANK:  # a blank output is equal on both sides
            obstacles.setdefault(name, _OBSTACLES[unjudged.cause])
    cosines = {name: one.cosine for name, one in found.errors().items() if name not in obstacles}
    causes = listing((f"output {name!r} {text}" for name, text in obstacles.items()), 2)
    if not cosines:
        return unmeasured(case_id, causes or "every output is empty or all zeros on both sides")
    worst = min(cosines, key=lambda name: cosines[name])
    figures = {"cosine": cosines[worst], "output": worst, "samples": samples}
    met = Agreement(case_id=case_id, result="met").replace(**figures)
    if cosines[worst] < least:
        where = f" (most in {_worst_sample(base, head, worst)})" if samples > 1 else ""
        reason = (
            f"output {worst!r} moved from base's{where}: cosine {cosine(cosines[worst])} "
            f"is below --min-agreement {least}"
        )
        return met.replace(result="missed", reason=f"{reason}; {causes}" if causes else reason)
    if causes:
        return unmeasured(case_id, causes).replace(**figures)
    if added := [repr(name) for name in new_names if name not in shared]:
        return met.replace(reason=f"only head has output {listing(added)}")
    return met


def _output_names(case: Case) -> Sequence[str]:
    """Name the outputs as the runner does. It gives a native model's the names of the source's."""
    return (case.source if case.model.is_native else case.model).outputs


def _errors(base: Case, head: Case, names: Sequence[str]) -> OutputErrors:
    models = base.source, base.model, head.source, head.model
    random = {name for model in models for name in model.random_outputs}
    return OutputErrors(names, random, label_outputs(base.source))


def _each_sample(base: PreparedCase, head: PreparedCase) -> Iterator[_Outputs]:
    """Pair the samples by their content, since head may have more, or another order."""
    in_head = {sample.key: index for index, sample in enumerate(head.case.samples)}
    for index, sample in enumerate(base.case.samples):
        got = read_tensors(head.kept_outputs(in_head[sample.key]))
        want = read_tensors(base.kept_outputs(index))
        real = padding_of(base.case.source, sample.tensors).select_outputs(got, want)
        yield _Outputs(_place(sample, index), *real)


def _place(sample: Sample, index: int) -> str:
    if len(sample.examples) > 1:
        return f"the batch from {sample.examples[0].place}"
    return sample.examples[0].place if sample.examples else sample.place or f"sample {index + 1}"


def _not_finite(outputs: _Outputs, names: Iterable[str]) -> dict[str, str]:
    """Name the outputs that have no cosine. Infinities that both have are masked logits."""
    found, names = {}, list(names)
    head, base = by_output(outputs.head, names), by_output(outputs.base, names)
    for name in names:
        for part in head[name].keys() & base[name].keys():
            got, want = head[name][part], base[name][part]
            if got.shape != want.shape or not {got.dtype.kind, want.dtype.kind} <= set("biuf"):
                continue
            if np.isnan(got).any() or np.isnan(want).any():
                found[name] = f"holds NaN in {'head' if np.isnan(got).any() else 'base'}"
            elif ((np.isinf(got) | np.isinf(want)) & (got != want)).any():
                found[name] = "has other infinities in head"
    return found


def _worst_sample(base: PreparedCase, head: PreparedCase, name: str) -> str:
    """Find where an output moved most. This reads the files again, so only a miss asks for it."""

    def cosine_in(outputs: _Outputs) -> float:
        alone = _errors(base.case, head.case, [name])
        alone.add(outputs.head, outputs.base)
        return min((error.cosine for error in alone.errors().values()), default=1.0)

    return min(_each_sample(base, head), key=cosine_in).place
