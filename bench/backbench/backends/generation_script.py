"""Writes the load.py of a generation: the greedy loop around a backend's template of a decoder."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import jinja2

from backbench.backends.load_scripts import literal
from backbench.models.generation.assembly import GenerationAssembly
from backbench_runners.assemblies import AssemblySpec
from backbench_runners.generation.layout import DecoderLayout, EncoderLayout
from backbench_runners.generation.loop import DECODER, DECODER_WITH_PAST, ENCODER, Generation
from backbench_runners.protocol import Settings

_LOOP = Path(__file__).with_name("generation.py.jinja")
_OUTPUT_ROLES = ("logits", "states")


def render(
    template: Path,
    files: Mapping[str, str],
    assembly: GenerationAssembly,
    spec: AssemblySpec,
    settings: Settings,
) -> str:
    """`files` and `settings` have an entry for each part. Every value becomes a Python literal."""
    wiring, context = spec.wiring, assembly.context
    assert isinstance(wiring, Generation)

    def described(name: str, layout: DecoderLayout | EncoderLayout) -> dict[str, Any]:
        return {"file": files[name], "settings": settings[name], **_tensors(layout)}

    layouts = {DECODER: wiring.decoder, DECODER_WITH_PAST: wiring.decoder_with_past}
    decoders = [described(name, layout) for name, layout in layouts.items() if layout]
    sources = {"loop": _LOOP, "runtime": template}
    environment = jinja2.Environment(
        loader=jinja2.DictLoader({name: path.read_text("utf-8") for name, path in sources.items()}),
        finalize=literal,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    return environment.get_template("loop").render(
        new_tokens=wiring.new_tokens,
        vocabulary=assembly.vocabulary,
        context=context.decoder and context.decoder.tokens,
        encoder_context=context.encoder and context.encoder.tokens,
        encoder=wiring.encoder and described(ENCODER, wiring.encoder),
        start_token=wiring.encoder and wiring.encoder.start_token,
        decoders=decoders,
        settings=decoders[-1]["settings"],
        spec=spec.parts[-1].spec,
    )


def _tensors(layout: DecoderLayout | EncoderLayout) -> dict[str, Any]:
    names = {role: name for role, name in vars(layout).items() if isinstance(name, str)}
    (output,) = (names.pop(role) for role in _OUTPUT_ROLES if role in names)
    inputs = {role: [name, layout.dtypes[name]] for role, name in names.items()}
    found: dict[str, Any] = {"inputs": inputs, "output": output}
    if isinstance(layout, DecoderLayout):
        kept = "past", "present", "empty_shape", "is_of_encoder"
        found["caches"] = [{key: asdict(cache)[key] for key in kept} for cache in layout.caches]
    return found
