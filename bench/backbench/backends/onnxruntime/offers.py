"""The recipes and the settings that a search tries on ONNX Runtime, the likeliest first."""

import math
from dataclasses import replace
from functools import partial

from backbench.backends.candidates import Candidate, Setting
from backbench.backends.onnxruntime.conversions import WEIGHT_BITS, is_convolutional
from backbench.backends.static_int8 import static_candidates
from backbench.backends.workspace import Workspace
from backbench.models import weights
from backbench.models.generation.head import head_layers
from backbench.models.model import Model
from backbench.models.rounding import Rounding
from backbench.scenario.cases import Case, Recipe
from backbench.targets import device_of

_ROTATION = 32
_LEAST_TABLE_SHARE = 0.1
"""Smaller embedding tables, as a share of the model's size, are not worth a candidate."""


def candidates(case: Case, workspace: Workspace) -> list[Candidate]:
    if case.decoder:
        head = tuple(head_layers(case.model, case.decoder.logits))
        return [
            replace(one, wider_layers=head) if "head_bits" in one.recipe.settings else one
            for one in _for_decoder(case)
        ]
    target, static = case.target, static_candidates(case, workspace)
    fp16, bf16 = (Candidate(target=target, precision=p, can_mix=True) for p in ("fp16", "bf16"))
    on_cpu = device_of(target) == "cpu"
    if is_convolutional(case):  # ConvInteger is slower than fp32, and MatMulNBits has no use
        return [*static, fp16, bf16] if on_cpu else [fp16, *static, bf16]
    blocks = partial(_in_blocks, target)
    small = {"tables": True} if _has_large_tables(case.model) else {}
    if not on_cpu:
        return [fp16, *static[:1], blocks("int8-weights", **small), blocks("int4-weights"), bf16]
    dynamic = partial(_dynamic, target)
    smoothing = {"smoothing": True} if case.calibration else {}
    closest = dynamic(per_row=True, rotation=_ROTATION, **smoothing)
    faster = dynamic(rotation=_ROTATION, **smoothing)
    # A task's gate is usually looser than a cosine's, so that the faster recipes may well pass.
    # The fusion renames the layers, so that none can be chosen to stay in float.
    fused = replace(dynamic(fused=True), can_mix=False, effort=3)
    plain = [fused, dynamic()] if _has_operator(case.model, "Softmax") else [dynamic()]
    first = [closest, faster, *plain] if case.max_drop is None else [faster, *plain, closest]
    for_time = [*first, *static[:1], bf16, fp16, blocks("int8-weights"), *static[1:]]
    with_tables = [dynamic(**closest.recipe.settings, **small)] if small else []
    in_float = blocks("int8-weights", float_products=True, **small)
    for_memory = (replace(one, only_saves_memory=True) for one in (*with_tables, in_float))
    return [*for_time, blocks("int4-weights", **small), *for_memory]


def _for_decoder(case: Case) -> list[Candidate]:
    """A one-token step is bound by reading the weights, so their size counts most."""
    blocks, dynamic = partial(_in_blocks, case.target), partial(_dynamic, case.target)
    # No later layer evens out the error of the logits' product, so it suffers most from 4 bits.
    int4 = [blocks("int4-weights", head_bits=8), blocks("int4-weights")]
    if device_of(case.target) != "cpu":
        fp16 = Candidate(target=case.target, precision="fp16", can_mix=True)
        return [fp16, *int4, blocks("int8-weights")]
    # A prompt's first token has far larger activations than the others, so each gets its own range.
    closest = partial(dynamic, per_row=True, rotation=_ROTATION)
    for_time = [
        *(closest(), blocks("int8-weights", block_size=128), *int4),
        *(blocks("int8-weights"), blocks("int4-weights", block_size=128), dynamic()),
    ]
    if not _has_large_tables(case.model):
        return for_time
    small = closest(tables=True), blocks("int4-weights", head_bits=8, tables=True)
    return [*(replace(one, only_saves_memory=True) for one in small), *for_time]


def settings(case: Case) -> list[Setting]:
    for_memory = partial(Setting, only_saves_memory=True)
    if device_of(case.target) == "cuda":
        return [
            Setting(name="nhwc", options={"prefer_nhwc": "1"}),
            for_memory(name="exact-arena", options={"arena_extend_strategy": "kSameAsRequested"}),
        ]
    if device_of(case.target) != "cpu":
        return []
    found = []
    if _has_operator(case.model, "Erf", "Gelu"):
        options = {"optimization.enable_gelu_approximation": "1"}
        found.append(Setting(name="fast-gelu", options=options))
    if case.threads > 1:
        found.append(Setting(name="small-tasks", options={"session.dynamic_block_base": "4"}))
    unplanned = {"enable_cpu_mem_arena": "0", "enable_mem_pattern": "0"}
    found.append(for_memory(name="no-arena", options=unplanned))
    found.append(for_memory(name="no-prepacking", options={"session.disable_prepacking": "1"}))
    return found


def _dynamic(target: str, **chosen: str | int | float) -> Candidate:
    # A rotated block is about as even as a block with a range of its own.
    group = int(chosen.get("rotation", 0)) or None
    rounding = Rounding(activations="dynamic", activation_group=group)
    return _candidate(target, "int8-dynamic", chosen, rounding, effort=1 if chosen else 3)


def _in_blocks(target: str, precision: str, **chosen: str | int | float) -> Candidate:
    group = int(chosen.get("block_size", 32))
    rounding = Rounding(activations="float", weight_bits=WEIGHT_BITS[precision], weight_group=group)
    return _candidate(target, precision, chosen, rounding, effort=1)


def _candidate(
    target: str,
    precision: str,
    chosen: dict[str, str | int | float],
    rounding: Rounding,
    effort: float,
) -> Candidate:
    return Candidate(
        target=target,
        precision=precision,
        name="+".join(key if value is True else f"{key}={value}" for key, value in chosen.items()),
        recipe=Recipe(chosen),
        can_mix=True,
        rounding=rounding,
        effort=effort,
    )


def _has_operator(model: Model, *op_types: str) -> bool:
    return any(n.op_type in op_types for n in (model.outline.graph.node if model.outline else ()))


def _has_large_tables(model: Model) -> bool:
    if not model.outline:
        return False
    graph = model.outline.graph
    gathered = {node.input[0] for node in weights.nodes(graph) if node.op_type == "Gather"}
    tables = (one for one in graph.initializer if one.name in gathered and len(one.dims) == 2)
    return sum(4 * math.prod(one.dims) for one in tables) >= _LEAST_TABLE_SHARE * model.size_bytes
