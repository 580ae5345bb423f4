"""Plans a scenario that has `[generate]`: its model, its lengths and its cases."""

import itertools
import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from backbench.data.processors.configs import read_object
from backbench.data.task_config import read_task
from backbench.errors import BackbenchError
from backbench.models.generation import context, layouts
from backbench.models.generation.assembly import (
    NEW_TOKENS,
    PROMPT_TOKENS,
    GenerationAssembly,
    generation_model,
)
from backbench.models.generation.config import DecoderConfig
from backbench.models.model import Model
from backbench.precisions import UNCALIBRATED
from backbench.records.schema import Selection
from backbench.scenario.binding import bind
from backbench.scenario.generation_schema import MAX_TOKENS, Generate
from backbench.scenario.opening import OpenedScenario
from backbench.scenario.schema import Dim
from backbench.scenario.shapes import ShapeProfile
from backbench.targets import device_of

_log = logging.getLogger(__name__)


def opened_model(
    source: str,
    table: Generate,
    selection: Selection,
    config: DecoderConfig,
    open_parts: Callable[[], dict[str, Model]],
) -> Model:
    """Open a decoder. Lengths that its config rules out are refused before a long export."""
    lengths = _lengths(table, selection)
    longest = max(lengths[PROMPT_TOKENS]), max(lengths[NEW_TOKENS])
    context.of_config(config).check(*longest)
    parts = open_parts()
    config = _with_genai_config(config, parts["decoder"].path)
    model = generation_model(source, parts, config)
    assert isinstance(model.assembly, GenerationAssembly)
    model.assembly.context.check(*longest)
    return model


def profile(opened: OpenedScenario, table: Generate, selection: Selection) -> ShapeProfile:
    """Make a shape of each pair of lengths."""
    if selection.shapes.keys() & opened.signature.inputs.keys():
        raise BackbenchError("--shape doesn't apply to a generation; use --prompt-tokens")
    lengths = _lengths(table, selection)
    scenario = opened.scenario.replace(dims={dim: Dim(measure=s) for dim, s in lengths.items()})
    found = bind(scenario, opened.signature, selection, [], opened.model)
    flagged = {dim for dim in lengths if f"generate.{dim}" in selection.scenario_keys}
    return replace(found, named=found.named | flagged)


def default_precisions(target: str, available: Sequence[str]) -> tuple[str, ...]:
    """Choose the precisions that decoders are deployed in. Static int8 ruins most of them."""
    suited = UNCALIBRATED if device_of(target) == "cpu" else ("fp16", *UNCALIBRATED)
    return "fp32", *(one for one in available if one in suited)


def suggest_new_tokens(origin: str, model: Model) -> None:
    """Tell a user who times single calls of a decoder that it can also generate."""
    if _is_decoder(model):
        message = "%s: a case is one call of this decoder; `run --new-tokens N` times a generation"
        _log.warning(message, origin)


def _is_decoder(model: Model) -> bool:
    tokens = next((one for one in model.inputs if one.name == "input_ids"), None)
    if not tokens or "logits" not in model.outputs:
        return False
    if layouts.cache_inputs(model) or any(one.indexes_state for one in model.inputs):
        return True
    # Only a model with logits for each token is worth the download of its config.
    outputs = model.outline.graph.output if model.outline else ()
    if not any(o.name == "logits" and len(o.type.tensor_type.shape.dim) == 3 for o in outputs):
        return False
    try:
        return read_task(model.config_folder(), None, None, None).kind == "generation"
    except BackbenchError:  # the run itself doesn't need the config
        return False


def _lengths(table: Generate, selection: Selection) -> dict[str, list[int]]:
    """Give the table's lengths, unless --dim names others."""
    own = {PROMPT_TOKENS: table.prompt_tokens, NEW_TOKENS: table.new_tokens}
    lengths = {dim: selection.dims.get(dim, sizes) for dim, sizes in own.items()}
    for size in itertools.chain(*lengths.values()):
        if not 1 <= size <= MAX_TOKENS:
            raise BackbenchError(f"--dim: found {size} tokens; expected 1 to {MAX_TOKENS}")
    return lengths


def _with_genai_config(config: DecoderConfig, decoder: Path | None) -> DecoderConfig:
    """Add what onnxruntime-genai's model builder writes in place of a config.json."""
    model = read_object(decoder.with_name("genai_config.json")).get("model") if decoder else None
    return DecoderConfig({**model, **config.keys}) if isinstance(model, dict) else config
