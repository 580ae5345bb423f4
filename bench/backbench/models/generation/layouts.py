"""Works out what the inputs and outputs of a decoder and an encoder mean, from their names."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from backbench.errors import BackbenchError
from backbench.models.generation.config import DecoderConfig
from backbench.models.model import Model
from backbench.tensors import Axis, ModelInput
from backbench.wording import listing
from backbench_runners.generation.layout import CacheTensor, DecoderLayout, EncoderLayout

_ROLES = {
    "input_ids": "tokens",
    "decoder_input_ids": "tokens",
    "attention_mask": "mask",
    "decoder_attention_mask": "mask",
    "position_ids": "positions",
    "decoder_position_ids": "positions",
    "cache_position": "cache_positions",
    "use_cache_branch": "cache_branch",
    "num_logits_to_keep": "logits_to_keep",
    "logits_to_keep": "logits_to_keep",
    "beam_idx": "beam",
    "encoder_hidden_states": "encoder_states",
    "encoder_attention_mask": "encoder_mask",
}
_RANKS = {
    **dict.fromkeys(("tokens", "mask", "positions", "encoder_mask"), 2),
    **dict.fromkeys(("cache_positions", "cache_branch", "beam"), 1),
    "logits_to_keep": 0,
    "encoder_states": 3,
}
_GROWING = ("tokens", "mask", "positions")
_CACHE = re.compile(r"past(_key_values)?(?=[._]).*\d.*")
_OF_ENCODER = re.compile(r"[._](encoder|cross)[._]")
_LENGTH = re.compile("past|seq|len", re.IGNORECASE)
_EXPORT = "name its checkpoint, or export it with a task that ends in `-with-past`"


def cache_inputs(model: Model) -> list[ModelInput]:
    return [one for one in model.inputs if _CACHE.fullmatch(one.name)]


def decoder_layouts(
    first: Model, later: Model | None, config: DecoderConfig
) -> tuple[DecoderLayout, DecoderLayout | None]:
    """Describe a decoder, and the one that takes the steps after its first, if there is one."""
    layout = _layout(first, config, takes_prompt=True)
    if not later:
        if not layout.caches and not _keeps_state(first, layout):
            raise BackbenchError(
                f"{first.source}: it takes no cache of keys and values, so each new token would "
                f"run the whole text again; {_EXPORT}"
            )
        for cache in (cache for cache in layout.caches if not cache.present):
            raise BackbenchError(
                f"{first.source}: no output gives the first value of the input {cache.past!r}; "
                "put the decoder of the first step beside it, or name the export's folder"
            )
        return layout, None
    later_layout = _layout(later, config, takes_prompt=False)
    if not later_layout.caches:
        raise BackbenchError(f"{later.source}: it takes no cache of keys and values; {_EXPORT}")
    caches, taken = [], {cache.past for cache in layout.caches}
    for cache in later_layout.caches:
        if not (present := _present(cache.past or "", first)):
            problem = f"has no output for the input {cache.past!r} of {later.source}"
            raise BackbenchError(f"{first.source}: it {problem}; {_EXPORT}")
        past = cache.past if cache.past in taken else None
        caches.append(replace(cache, past=past, present=present))
    later_layout = replace(later_layout, takes_every_step=False)
    return replace(layout, caches=caches, takes_every_step=False), later_layout


def encoder_layout(model: Model, config: DecoderConfig) -> EncoderLayout:
    names = [one.name for one in model.inputs]
    if "input_ids" not in names:
        raise BackbenchError(
            f"{model.source}: the encoder takes {listing(map(repr, names))} and no 'input_ids', as "
            "one for speech or images does, and a generation starts from tokens; measure its "
            "files one at a time, without --new-tokens"
        )
    for one in model.inputs:
        if one.name not in ("input_ids", "attention_mask"):
            raise _unexplained(model, one, "an encoder may take input_ids and attention_mask")
        _check_shape(model, one, _ROLES[one.name], takes_prompt=True)
    if config.start_token is None:
        raise BackbenchError(
            f"{model.source}: nothing says which token the decoder starts with; put the model's "
            "config.json, which has `decoder_start_token_id`, beside it"
        )
    return EncoderLayout(
        tokens="input_ids",
        mask="attention_mask" if "attention_mask" in names else None,
        states=_main_output(model, "last_hidden_state"),
        dtypes=_dtypes(model),
        start_token=config.start_token,
    )


def _layout(model: Model, config: DecoderConfig, takes_prompt: bool) -> DecoderLayout:
    pasts, roles = cache_inputs(model), dict[str, Any]()
    others = [one for one in model.inputs if one not in pasts]
    if not any(_ROLES.get(one.name) == "tokens" for one in others):
        found = listing(repr(one.name) for one in others)
        raise BackbenchError(
            f"{model.source}: it takes {found or 'nothing'} and no 'input_ids', so it can't "
            "generate tokens; run it without --new-tokens, --prompt-tokens and `[generate]`"
        )
    logits = _main_output(model, "logits")
    for one in others:
        role = _role(one)
        if not role or role in roles:
            known = listing(dict.fromkeys(_ROLES), len(_ROLES))
            raise _unexplained(model, one, f"a decoder may take past_key_values.*, {known}")
        _check_shape(model, one, role, takes_prompt)
        roles[role] = one.name
    caches = [_cache(model, one, config) for one in pasts]
    return DecoderLayout(logits=logits, dtypes=_dtypes(model), caches=caches, **roles)


def _role(one: ModelInput) -> str | None:
    if one.indexes_state:
        return "beam"
    if one.name == "attention_mask" and str((one.shape or ("",))[-1]).startswith("encoder_"):
        return "encoder_mask"  # as early exports of T5 and BART name it
    return _ROLES.get(one.name)


def _check_shape(model: Model, one: ModelInput, role: str, takes_prompt: bool) -> None:
    if (shape := one.shape) is None:
        return
    found = f"{model.source}: the input {one.name!r} has the shape {list(shape)}"
    if len(shape) != _RANKS[role]:
        raise BackbenchError(f"{found}; a generation can fill it only with {_RANKS[role]} axes")
    if shape and isinstance(shape[0], int) and shape[0] != 1:
        raise BackbenchError(f"{found}; a generation runs one sequence at a time")
    if role in _GROWING and isinstance(shape[1], int):
        is_one_step = shape[1] == 1 and role != "mask"
        has_encoder = any(_role(other) == "encoder_states" for other in model.inputs)
        if not is_one_step or (takes_prompt and not has_encoder):
            raise BackbenchError(f"{found}; a generation needs a length that is not fixed")


def _cache(model: Model, one: ModelInput, config: DecoderConfig) -> CacheTensor:
    is_of_encoder, present = bool(_OF_ENCODER.search(one.name)), _present(one.name, model)
    if not present and not is_of_encoder:
        raise _unexplained(model, one, "no output named present.* gives its next value")
    axes = one.shape or ("batch", "heads", "past", "width")
    if len(axes) < 3 or (length_axis := _length_axis(one.name, axes)) is None:
        problem = f"its shape is {list(axes)}, and a cache must have an axis that grows"
        raise _unexplained(model, one, problem)
    batch_axis = 1 if len(axes) == 5 else 0  # keys and values may be stacked in one tensor
    heads, width = config.cache_heads, config.head_width
    shape = []
    for index, axis in enumerate(axes):
        size: int | None
        if index == length_axis:
            size = 0
        elif isinstance(axis, int):
            size = axis
        elif index == batch_axis:
            size = heads if "head" in axis else 1  # BLOOM folds the heads into the batch
        else:
            size = heads if index == batch_axis + 1 and len(axes) > 3 else width
        if size is None:
            raise BackbenchError(
                f"{model.source}: nothing gives the size of the axis {axis!r} in the input "
                f"{one.name!r}; put the model's config.json beside it"
            )
        shape.append(size)
    return CacheTensor(
        past=one.name,
        present=present,
        dtype=one.dtype.name,
        empty_shape=shape,
        length_axis=length_axis,
        is_of_encoder=is_of_encoder,
    )


def _length_axis(name: str, axes: Sequence[Axis]) -> int | None:
    """Find the axis of the past tokens: by its name, or else it is the last but one."""
    first = 2 if len(axes) == 5 else 1
    dynamic = {at: axis for at, axis in enumerate(axes) if at >= first and isinstance(axis, str)}
    named = [at for at, axis in dynamic.items() if _LENGTH.search(axis.removeprefix(name))]
    if len(found := named or list(dynamic)) == 1:
        return found[0]
    return len(axes) - 2 if len(axes) - 2 in found else None


def _present(past: str, model: Model) -> str | None:
    names = past.replace("past_key_values", "present", 1), past.replace("past", "present", 1)
    return next((name for name in names if name in model.outputs), None)


def _main_output(model: Model, usual: str) -> str:
    others = [name for name in model.outputs if not name.startswith("present")]
    if usual in others:
        return usual
    if len(others) == 1 and (usual != "logits" or "logit" in others[0]):
        return others[0]
    found = listing(map(repr, others)) or "only caches"
    raise BackbenchError(f"{model.source}: it gives {found}; a generation needs {usual!r}")


def _keeps_state(model: Model, layout: DecoderLayout) -> bool:
    if layout.beam:
        return True
    if model.outline or any(one.shape is None for one in model.inputs):  # ONNX has no state
        return False
    shapes = {
        one.name: [axis if isinstance(axis, int) else 1 for axis in one.shape or ()]
        for one in model.inputs
    }
    graph = model.graph(shapes)
    return bool(graph and any(node.op_type == "ReadValue" for node in graph.nodes))


def _dtypes(model: Model) -> dict[str, str]:
    return {one.name: one.dtype.name for one in model.inputs}


def _unexplained(model: Model, one: ModelInput, why: str) -> BackbenchError:
    return BackbenchError(f"{model.source}: a generation can't fill the input {one.name!r}: {why}")


def check_encoder_fits(parts: Mapping[str, Model], decoder: DecoderLayout) -> None:
    """Refuse a decoder that lacks its encoder, and an encoder whose states nothing takes."""
    source = parts["decoder"].source
    needs_encoder = decoder.encoder_states or decoder.encoder_mask
    if needs_encoder and "encoder" not in parts:
        raise BackbenchError(
            f"{source}: it takes {needs_encoder!r}, but no encoder lies beside it; name the folder "
            "that the whole model was exported to"
        )
    if "encoder" in parts and not decoder.encoder_states:
        problem = f"has no input 'encoder_hidden_states' for {parts['encoder'].source}"
        raise BackbenchError(f"{source}: it {problem}")
