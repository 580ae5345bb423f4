"""The recipes of backbench's own static int8 graph that a search should try."""

from collections import Counter
from dataclasses import replace
from functools import partial

from backbench.backends.candidates import Candidate
from backbench.backends.workspace import Workspace
from backbench.models.rounding import BY_PRECISION
from backbench.scenario.cases import Case, Recipe

_Settings = dict[str, str | int | float]
_FOR_CONVOLUTIONS: dict[str, _Settings] = {
    "mse": {"calibration": "mse"},
    "percentile": {"calibration": "percentile"},
}
# A transformer's outliers carry meaning, so they are smoothed and not clipped.
_FOR_PRODUCTS: dict[str, _Settings] = {"smooth=auto": {}, "smooth=0.7": {"smoothing": 0.7}}
# The ranking of layers simulates one alpha, and no clipping or bias correction.
_ROUNDING = replace(BY_PRECISION["int8"], smoothing=0.7)
# The first variant calibrates once more, for itself and for the second.
_PLAIN_EFFORT, _VARIANT_EFFORTS = 4, (5, 2)


def static_candidates(case: Case, workspace: Workspace) -> list[Candidate]:
    """List plain int8, and then the variants that are likeliest to help this model."""
    model = case.model
    if not model.outline or model.stored_precision != "fp32" or not case.calibration:
        return []
    offer = partial(Candidate, target=case.target, precision="int8", can_mix=True)
    plain = offer(effort=_PLAIN_EFFORT)
    called = [node for function in model.outline.functions for node in function.node]
    ops = Counter(node.op_type for node in [*model.outline.graph.node, *called])
    if not (ops["Conv"] or ops["Gemm"] or ops["MatMul"]):
        return [plain]
    shared: _Settings = {"bias_correction": True}
    if ops["Conv"]:
        shared["integer_chains"] = True
    if ops["MatMul"]:
        shared["smoothing"] = "auto"
    variants = _FOR_PRODUCTS if ops["MatMul"] > ops["Conv"] else _FOR_CONVOLUTIONS
    return [
        plain,
        *(
            offer(
                name=name, recipe=Recipe(settings=shared | own), effort=effort, rounding=_ROUNDING
            )
            for (name, own), effort in zip(variants.items(), _VARIANT_EFFORTS, strict=True)
        ),
    ]
