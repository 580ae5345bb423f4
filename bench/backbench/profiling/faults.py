"""From each layer's values to where a precision goes wrong."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from backbench.errors import listing
from backbench.models.nodes import Graph, Node
from backbench.profiling.records import Errors, Layer, Overflow
from backbench.stats import accuracy

FP16_MAX = 65504.0
_MASK = -1e8  # attention masks add about the least float, and may as well add -inf
_EXACT_DB = 100.0


@dataclass(frozen=True, kw_only=True)
class Seen:
    node: Node
    max_abs: float
    """Of the fp32 values that are not masked. Infinite where one is not finite."""
    is_masked: bool
    cosine: float | None = None
    sqnr_db: float | None = None
    finite: bool | None = None

    @classmethod
    def of(cls, node: Node, want: NDArray[Any], got: NDArray[Any] | None) -> Self:
        kept = ~(want <= _MASK) if _is_masked(want) else np.full(want.shape, True)
        peak = float(np.abs(want[kept]).max(initial=0))
        known: dict[str, Any] = {"max_abs": peak if np.isfinite(peak) else np.inf}
        if got is not None and got.shape == want.shape and np.isfinite(peak):
            known["finite"] = bool(np.isfinite(got[kept]).all())
            if known["finite"]:
                error = accuracy.compare(got[kept], want[kept])
                known |= {"cosine": error.cosine, "sqnr_db": error.sqnr_db}
        return cls(node=node, is_masked=not kept.all(), **known)


def _is_masked(values: NDArray[Any]) -> bool:
    """Values that have simply grown have positive ones among them, or others in between."""
    masked = values <= _MASK
    return bool(masked.any() and (np.abs(values[~masked]) <= FP16_MAX).all())


def judge(
    seen: list[Seen], graph: Graph, precision: str, gate: float | None, simulated: bool
) -> Errors:
    measured = {one.node.outputs[0]: one for one in seen}
    inherited: dict[str, float] = {}
    layers = []
    for node in graph.nodes:
        worst_db = min([_EXACT_DB, *(inherited.get(name, _EXACT_DB) for name in node.inputs)])
        one = measured.get(node.outputs[0]) if node.outputs else None
        own_db = None if one is None or one.sqnr_db is None else min(one.sqnr_db, _EXACT_DB)
        inherited |= dict.fromkeys(node.outputs, worst_db if own_db is None else own_db)
        if one:
            layers.append(
                Layer(
                    node=node.name,
                    op_type=node.op_type,
                    max_abs=one.max_abs if np.isfinite(one.max_abs) else None,
                    cosine=one.cosine,
                    sqnr_db=one.sqnr_db,
                    finite=one.finite,
                    lost_db=None if own_db is None else worst_db - own_db,
                )
            )
    beyond = next((one for one in layers if one.max_abs is None or one.max_abs > FP16_MAX), None)
    overflow = Overflow.model_validate(beyond.model_dump()) if beyond else None
    findings = [_range(layers, overflow), *_errors(layers, precision, gate)]
    if masks := [one.node.name for one in seen if one.is_masked]:
        findings.append(f"Values under {_MASK:g} are taken for a mask, in {listing(masks, 2)}.")
    if simulated:
        findings.append(
            f"The errors are simulated: the target can't show its layers in {precision}, so each "
            "fp32 result was rounded to it."
        )
    return Errors(layers=layers, simulated=simulated, fp16_overflow=overflow, findings=findings)


def _range(layers: list[Layer], overflow: Overflow | None) -> str:
    if overflow:
        reach = "is not finite even in fp32"
        reach = f"reaches {overflow.max_abs:,.6g}" if overflow.max_abs else reach
        return f"{overflow.node} is the first node to leave the fp16 range: it {reach}."
    top = max(layers, key=lambda one: one.max_abs or 0)
    return f"Every layer fits in fp16. The largest value is {top.max_abs:,.6g}, in {top.node}."


def _errors(layers: list[Layer], precision: str, gate: float | None) -> list[str]:
    if all(one.finite is None for one in layers):
        return [f"There are no errors by layer: they can't be read in {precision} on this target."]
    found = []
    if broken := next((one for one in layers if one.finite is False), None):
        found.append(f"In {precision}, NaN or infinity first appears in {broken.node}.")
    below = (one for one in layers if gate and one.cosine is not None and one.cosine < gate)
    if first := next(below, None):
        cosine = accuracy.floored_cosine(first.cosine or 0)
        found.append(f"{first.node} is the first layer below the gate, with a cosine of {cosine}.")
    if (worst := costliest(layers)[:1]) and (worst[0].sqnr_db or 0) < _EXACT_DB:
        lost = f"SQNR falls by {worst[0].lost_db:.1f} dB there, to {worst[0].sqnr_db:.1f} dB"
        found.append(f"{worst[0].node} adds the most error: {lost}.")
    return found


def costliest(layers: list[Layer]) -> list[Layer]:
    """By the noise that each adds. Decibels alone would always blame the first rounding."""

    def added(one: Layer) -> float:
        return float(10 ** (-(one.sqnr_db or 0) / 10) * (1 - 10 ** (-(one.lost_db or 0) / 10)))

    return sorted((one for one in layers if (one.lost_db or 0) > 0), key=added, reverse=True)
