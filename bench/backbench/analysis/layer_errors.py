"""Finds, from each layer's values, where a precision goes wrong."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from backbench.models.model import Graph, Node
from backbench.records.profiles import Errors, Layer, Peak
from backbench.stats import accuracy
from backbench.wording import cosine, listing

FP16_MAX = 65504.0
_MASK = -1e8  # attention masks add about the least float, and may as well add -inf
_EXACT_DB = 100.0


def measure(
    node: Node, want: NDArray[Any], got: NDArray[Any] | None, real: NDArray[np.bool_] | None = None
) -> Layer:
    """Compare a node's output in a precision with its fp32 output, leaving out masked values.

    The error is of the `real` elements. An overflow counts in padding too, since it spreads as NaN.
    """
    kept = ~(want <= _MASK) if _is_masked(want) else np.full(want.shape, True)
    peak = float(np.abs(want[kept]).max(initial=0))
    max_abs = peak if np.isfinite(peak) else None
    unknown = dict.fromkeys(["cosine", "sqnr_db", "finite", "lost_db"])
    layer = Layer(
        node=node.name, op_type=node.op_type, max_abs=max_abs, is_masked=not kept.all(), **unknown
    )
    if got is None or got.shape != want.shape or max_abs is None:
        return layer
    if not np.isfinite(got[kept]).all():
        return layer.replace(finite=False)
    if real is not None:
        kept &= real
    error = accuracy.compare(got[kept], want[kept])
    return layer.replace(finite=True, cosine=error.cosine, sqnr_db=error.sqnr_db)


def _is_masked(values: NDArray[Any]) -> bool:
    """Say whether a tensor holds an attention mask, and not merely values too large for fp16."""
    masked = values <= _MASK
    return bool(masked.any() and (np.abs(values[~masked]) <= FP16_MAX).all())


def summarise(
    measured: dict[str, Layer], graph: Graph, precision: str, gate: float | None, simulated: bool
) -> Errors:
    """Sum up the layers' errors. `measured` holds each under the name of its first output."""
    inherited: dict[str, float] = {}
    layers = []
    for node in graph.nodes:
        worst_db = min([_EXACT_DB, *(inherited.get(name, _EXACT_DB) for name in node.inputs)])
        found = measured.get(node.outputs[0]) if node.outputs else None
        own_db = None if found is None or found.sqnr_db is None else min(found.sqnr_db, _EXACT_DB)
        inherited |= dict.fromkeys(node.outputs, worst_db if own_db is None else own_db)
        if found:
            layers.append(found if own_db is None else found.replace(lost_db=worst_db - own_db))
    beyond = (layer for layer in layers if layer.max_abs is None or layer.max_abs > FP16_MAX)
    overflow = next((Peak(**layer.model_dump()) for layer in beyond), None)
    findings = [_range(layers, overflow), *_errors(layers, precision, gate)]
    if masks := [layer.node for layer in layers if layer.is_masked]:
        findings.append(f"Values under {_MASK:g} are taken for a mask, in {listing(masks, 2)}.")
    if simulated:
        findings.append(
            f"The errors are simulated: the target can't show its layers in {precision}, so each "
            "fp32 result was rounded to it."
        )
    return Errors(layers=layers, simulated=simulated, fp16_overflow=overflow, findings=findings)


def _range(layers: list[Layer], overflow: Peak | None) -> str:
    if overflow:
        reach = "is not finite even in fp32"
        reach = f"reaches {overflow.max_abs:,.6g}" if overflow.max_abs else reach
        return f"{overflow.node} is the first node to leave the fp16 range: it {reach}."
    top = max(layers, key=lambda layer: layer.max_abs or 0)
    return f"Every layer fits in fp16. The largest value is {top.max_abs:,.6g}, in {top.node}."


def _errors(layers: list[Layer], precision: str, gate: float | None) -> list[str]:
    if all(layer.finite is None for layer in layers):
        return [f"There are no errors by layer: they can't be read in {precision} on this target."]
    found = []
    if broken := next((layer for layer in layers if layer.finite is False), None):
        found.append(f"In {precision}, NaN or infinity first appears in {broken.node}.")
    below = (layer for layer in layers if gate and layer.cosine is not None and layer.cosine < gate)
    if first := next(below, None):
        figure = cosine(first.cosine or 0)
        found.append(f"{first.node} is the first layer below the gate, with a cosine of {figure}.")
    if (worst := costliest(layers)[:1]) and (worst[0].sqnr_db or 0) < _EXACT_DB:
        lost = f"SQNR falls by {worst[0].lost_db:.1f} dB there, to {worst[0].sqnr_db:.1f} dB"
        found.append(f"{worst[0].node} adds the most error: {lost}.")
    return found


def costliest(layers: list[Layer]) -> list[Layer]:
    """Sort layers by the noise power that each adds. By lost decibels, the first always leads."""

    def added(layer: Layer) -> float:
        return float(10 ** (-(layer.sqnr_db or 0) / 10) * (1 - 10 ** (-(layer.lost_db or 0) / 10)))

    return sorted((layer for layer in layers if (layer.lost_db or 0) > 0), key=added, reverse=True)
