"""The assembly of a generation: how often its parts are called, and with which shapes."""

from collections.abc import Mapping
from dataclasses import asdict

import numpy as np

from backbench.errors import BackbenchError
from backbench.models.assembled import assembled
from backbench.models.assemblies import Assembly, Part, PartUse
from backbench.models.generation import context, layouts
from backbench.models.generation.config import DecoderConfig
from backbench.models.model import Model
from backbench.tensors import ModelInput
from backbench_runners.generation.layout import DecoderLayout
from backbench_runners.generation.loop import (
    CONTINUATION,
    DECODER,
    DECODER_WITH_PAST,
    ENCODER,
    PROMPT,
    Generation,
    Generations,
)
from backbench_runners.protocol import Shapes

PROMPT_TOKENS, NEW_TOKENS = "prompt_tokens", "new_tokens"
_MOST_TEXT_TOKENS = 512
_MOST_TEXT_TOKENS_WITH_ENCODER = 128  # its decoder takes a step for every token
_REVISION = 1  # raised when the same parts would now give other outputs to judge


def generation_model(source: str, models: Mapping[str, Model], config: DecoderConfig) -> Model:
    """Describe the whole. Only `logits` is compared with the reference's, tensor by tensor."""
    assembly = GenerationAssembly(models, config)
    inputs = [
        ModelInput(name, np.dtype(np.int64), (1, axis), assembly.vocabulary)
        for name, axis in ((PROMPT, PROMPT_TOKENS), (CONTINUATION, NEW_TOKENS))
    ]
    return assembled(source, assembly, inputs, ["logits"])


class GenerationAssembly(Assembly):
    def __init__(self, models: Mapping[str, Model], config: DecoderConfig) -> None:
        for model in models.values():
            if model.unread:
                raise BackbenchError(f"{model.source}: {model.unread.reason}")
        self.parts = [Part(name, model) for name, model in models.items()]
        self._models, self.config, encoder = models, config, models.get(ENCODER)
        self._encoder = layouts.encoder_layout(encoder, config) if encoder else None
        self._first, self._later = layouts.decoder_layouts(
            models[DECODER], models.get(DECODER_WITH_PAST), config
        )
        layouts.check_encoder_fits(models, self._first)
        self._states_width = _states_width(models[DECODER], self._first, config)
        self.vocabulary = _vocabulary(models, self._first, config)
        self.context = context.of_models(config, models[DECODER], encoder)
        usual = _MOST_TEXT_TOKENS_WITH_ENCODER if encoder else _MOST_TEXT_TOKENS
        self.most_text_tokens = self.context.within(usual)
        """A longer text is cut before it is judged."""

    @property
    def identity(self) -> object:
        return ["generation", _REVISION, self._encoder and asdict(self._encoder)]

    @property
    def workload(self) -> Generations:
        return Generations()

    def wiring(self, shapes: Shapes) -> Generation:
        return Generation(
            prompt_tokens=shapes[PROMPT][1],
            new_tokens=shapes[CONTINUATION][1],
            decoder=self._first,
            decoder_with_past=self._later,
            encoder=self._encoder,
        )

    def uses(self, shapes: Shapes) -> dict[str, PartUse]:
        """A typical call of a decoder is the first of its one-token steps."""
        prompt, new = shapes[PROMPT][1], shapes[CONTINUATION][1]
        opening = 1 if self._encoder else prompt
        # The judged texts have lengths of their own.
        source, total = (max(size, self.most_text_tokens) for size in (prompt, opening + new))

        def use(layout: DecoderLayout, calls: int, takes_prompt: bool, steps: bool) -> PartUse:
            tokens, past = (1, opening) if steps else (opening, 0)
            longest = total if takes_prompt and not self._encoder else 1
            most = self._shapes(layout, longest, total, source)
            if layout.mask:
                most[layout.mask] = [1, total]
            return PartUse(
                calls=calls,
                shapes=self._shapes(layout, tokens, past, prompt),
                least=self._shapes(layout, 1, 0 if takes_prompt else 1, 1),
                most=most,
                decoder=layout,
            )

        uses = {}
        if self._encoder:
            typical, least, most = map(self._encoder_shapes, (prompt, 1, source))
            uses[ENCODER] = PartUse(calls=1, shapes=typical, least=least, most=most)
        if not self._later:
            return uses | {DECODER: use(self._first, new, takes_prompt=True, steps=new > 1)}
        return uses | {
            DECODER: use(self._first, 1, takes_prompt=True, steps=False),
            DECODER_WITH_PAST: use(self._later, new - 1, takes_prompt=False, steps=True),
        }

    def macs(self, shapes: Shapes) -> int | None:
        """Count the prompt's call and the steps, whose work grows linearly with the past.

        Input shapes don't show the size of a hidden state, which branch of a merged decoder runs,
        or how many logits are kept. The work is then unknown.
        """
        first, prompt, steps = self._first, shapes[PROMPT][1], shapes[CONTINUATION][1] - 1
        if not first.caches or first.cache_branch or first.logits_to_keep:
            return None
        opening = 1 if self._encoder else prompt
        calls = [(DECODER, self._shapes(first, opening, 0, prompt), 1.0)]
        if self._encoder:
            calls.append((ENCODER, self._encoder_shapes(prompt), 1))
        for past in (opening, opening + steps - 1) if steps else ():
            step = self._shapes(self._later or first, 1, past, prompt)
            calls.append((DECODER_WITH_PAST if self._later else DECODER, step, steps / 2))
        total = 0.0
        for part, part_shapes, count in calls:
            if (macs := self._models[part].analyse(part_shapes).macs) is None:
                return None
            total += macs * count
        return round(total)

    def _encoder_shapes(self, tokens: int) -> Shapes:
        return {one.name: [1, tokens] for one in self._models[ENCODER].inputs}

    def _shapes(self, layout: DecoderLayout, tokens: int, past: int, source: int) -> Shapes:
        """Give a decoder's shapes for some tokens after `past` others. The encoder had `source`."""
        by_role = [
            (layout.tokens, [1, tokens]),
            (layout.mask, [1, past + tokens]),
            (layout.positions, [1, tokens]),
            (layout.cache_positions, [tokens]),
            (layout.cache_branch, [1]),
            (layout.logits_to_keep, []),
            (layout.beam, [1]),
            (layout.encoder_states, [1, source, self._states_width]),
            (layout.encoder_mask, [1, source]),
        ]
        for cache in layout.caches:
            shape = list(cache.empty_shape)
            shape[cache.length_axis] = source if cache.is_of_encoder and past else past
            by_role.append((cache.past, shape))
        return {name: shape for name, shape in by_role if name}


def _states_width(decoder: Model, layout: DecoderLayout, config: DecoderConfig) -> int:
    for one in (one for one in decoder.inputs if one.name == layout.encoder_states):
        declared = one.shape[-1] if one.shape else None
        if not (width := declared if isinstance(declared, int) else config.hidden_size):
            problem = f"nothing gives the width of the input {one.name!r}"
            raise BackbenchError(f"{decoder.source}: {problem}; put its config.json beside it")
        return width
    return 0


def _vocabulary(models: Mapping[str, Model], layout: DecoderLayout, config: DecoderConfig) -> int:
    """Count the tokens that every part can take, and that the decoder has a logit for."""
    inputs = (one for model in models.values() for one in model.inputs)
    sizes = [one.table_size for one in inputs if one.name in (PROMPT, layout.tokens)]
    decoder = models[DECODER]
    for output in decoder.outline.graph.output if decoder.outline else ():
        if output.name == layout.logits:
            sizes += [dim.dim_value for dim in output.type.tensor_type.shape.dim[-1:]]
    if known := [size for size in (*sizes, config.vocabulary) if size and size > 0]:
        return min(known)
    problem = "nothing gives the size of its vocabulary"
    raise BackbenchError(f"{decoder.source}: {problem}; put its config.json beside it")
