"""The greedy loop, and the untimed passes that make the same calls."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from time import perf_counter_ns
from typing import Any

import numpy as np

from backbench_runners.assemblies import AssemblyRunner, AssemblySpec, PartCall, Wiring, WithLaps
from backbench_runners.generation.decoder import Decoder
from backbench_runners.generation.layout import DecoderLayout, EncoderLayout
from backbench_runners.generation.scores import Scores
from backbench_runners.generation.step_inputs import StepInputs
from backbench_runners.protocol import (
    LoadSpec,
    Outputs,
    Placement,
    Runner,
    Settings,
    StatefulCall,
    Tensors,
)

ENCODER, DECODER, DECODER_WITH_PAST = "encoder", "decoder", "decoder_with_past"
PROMPT = "input_ids"
"""The input [1, prompt_tokens]. It goes to the encoder if there is one."""
CONTINUATION = "continuation_ids"
"""The input [1, tokens] that `evaluate` feeds in place of the generated tokens."""
GENERATED = "generated_ids"
FIRST_TOKEN_LAP, RUNTIME_LAP = "first_token", "runtime"


@dataclass(frozen=True, kw_only=True)
class Generation(Wiring):
    prompt_tokens: int
    new_tokens: int
    decoder: DecoderLayout
    decoder_with_past: DecoderLayout | None = None
    """Where this is set, `decoder` takes only the first step."""
    encoder: EncoderLayout | None = None

    @property
    def most_tokens(self) -> int:
        """Count the tokens that the decoder runs. The last new one is never fed back."""
        return (1 if self.encoder else self.prompt_tokens) + self.new_tokens - 1

    def runner(self, parts: dict[str, Runner]) -> "GenerationRunner":
        return GenerationRunner(parts, self)


@dataclass(frozen=True)
class Generations(WithLaps):
    """The workload of one whole generation at a time."""

    name = "generation"


@dataclass(frozen=True)
class _BoundDecoder:
    part: str
    decoder: Decoder
    inputs: StepInputs


class GenerationRunner(AssemblyRunner):
    """Its call generates `new_tokens` greedily. An end token does not stop it."""

    warm_calls = 2  # a runtime sets itself up for each step's shapes when it first meets them

    def __init__(self, parts: dict[str, Runner], wiring: Generation) -> None:
        super().__init__(parts)
        self._wiring = wiring
        self._has_generated = False
        self._room = 0

    def load(self, spec: LoadSpec) -> None:
        super().load(self._with_layouts(spec))
        self._make_room(self._wiring.most_tokens)

    def settings(self, spec: LoadSpec) -> Settings | None:
        return super().settings(self._with_layouts(spec))

    def bind(self, inputs: Tensors) -> StatefulCall:
        expected = (1, self._wiring.prompt_tokens)
        if (shape := inputs[PROMPT].shape) != expected:
            raise ValueError(f"{PROMPT} has the shape {list(shape)}; expected {list(expected)}")
        self._timed_inputs = inputs
        self._set_prompt(inputs)
        self._make_room(self._wiring.most_tokens)
        return StatefulCall(self._generate, self._reset)

    def outputs(self, result: Any) -> Outputs:
        return {GENERATED: np.array([result], np.int64)}

    def evaluate(self, inputs: Tensors) -> Outputs:
        """Score a prompt and its continuation, of any lengths, by the calls of a generation.

        `token_nll` and `top_ids` have one entry for each token that the decoder is fed. `logits`
        has a centred row for each of a few steps.
        """
        prompt, continuation = inputs[PROMPT], inputs[CONTINUATION][0].tolist()
        if found := self._scored(prompt, continuation, 0):
            return found
        # The decoder gives logits only for its last token, so the prompt goes through in steps.
        found = self._scored(
            prompt[:, :1], [*prompt[0, 1:].tolist(), *continuation], prompt.size - 1
        )
        assert found
        return found

    def _scored(self, prompt: Any, continuation: list[int], of_prompt: int) -> Tensors | None:
        """Score a text, or return None if a step lacks logits for some of its tokens.

        The continuation's first `of_prompt` tokens stand for a prompt, so no logits are kept there.
        """
        self._start_untimed({PROMPT: prompt}, len(continuation))
        scores, tokens, past = Scores(len(continuation) - of_prompt), self._opening, 0
        for step, token in enumerate(continuation):
            bound = self._decoder_of(step)
            fed = bound.inputs.with_all_logits(bound.inputs.of(tokens, past))
            logits = bound.decoder.step_with_all_logits(fed)
            if logits.size < len(tokens) * logits.shape[-1]:
                return None
            scores.add(step - of_prompt, logits, [*tokens[1:], token])
            tokens, past = [token], past + len(tokens)
        return scores.outputs()

    def kv_cache_bytes(self) -> int | None:
        if not self._has_generated:
            self.bind(self._timed_inputs)()
        last = self._later if self._wiring.new_tokens > 1 else self._first
        return last.decoder.cache_bytes()

    def part_calls(self, inputs: Tensors) -> Iterator[PartCall]:
        if self._wiring.encoder:
            yield PartCall(part=ENCODER, number=0, inputs=self._encoder_inputs(inputs))
        calls: Counter[str] = Counter()
        for bound, fed in self._steps(inputs, self._wiring.new_tokens):
            copies = {name: values.copy() for name, values in fed.items()}
            whole = copies | bound.decoder.read_caches()
            yield PartCall(part=bound.part, number=calls[bound.part], inputs=whole)
            calls[bound.part] += 1

    def part_placements(self, inputs: Tensors) -> dict[str, Placement]:
        """A decoder that takes one-token steps is read back in the first of them."""
        wiring = self._wiring
        typical = {ENCODER: self._encoder_inputs(inputs)} if wiring.encoder else {}
        steps = self._steps(inputs, 2 if wiring.decoder_with_past else min(wiring.new_tokens, 2))
        for bound, fed in steps:
            typical[bound.part] = fed | bound.decoder.read_caches()
        # A part may load again to be read back, and frees its model only if nothing refers to it.
        del bound, self._first, self._later, self._encode
        return {part: self.parts[part].placement(fed) for part, fed in typical.items()}

    def _generate(self) -> list[int]:
        start_ns = perf_counter_ns()
        first, later = self._first.decoder, self._later.decoder
        first.inference_ns = later.inference_ns = 0
        runtime_ns = self._run_encoder()
        token = _top_token(first.step(self._first.inputs.of(self._opening, 0)))
        first_token_ns = perf_counter_ns() - start_ns
        tokens = [token]
        if later is not first:
            runtime_ns += first.inference_ns
            if self._wiring.new_tokens > 1:
                later.take_over(first)
        step, inputs_of = later.step, self._later.inputs.of
        for past in range(len(self._opening), self._wiring.most_tokens):
            token = _top_token(step(inputs_of([token], past)))
            tokens.append(token)
        runtime_ns += later.inference_ns
        self.laps.append({FIRST_TOKEN_LAP: first_token_ns, RUNTIME_LAP: runtime_ns})
        self._has_generated = True
        return tokens

    def _steps(self, inputs: Tensors, count: int) -> Iterator[tuple[_BoundDecoder, Tensors]]:
        """Generate, and pause before each step with its inputs."""
        self._start_untimed(inputs, count)
        tokens, past = self._opening, 0
        for step in range(count):
            bound = self._decoder_of(step)
            fed = bound.inputs.of(tokens, past)
            yield bound, fed
            tokens, past = [_top_token(bound.decoder.step(fed))], past + len(tokens)

    def _decoder_of(self, step: int) -> _BoundDecoder:
        if step == 1 and self._later is not self._first:
            self._later.decoder.take_over(self._first.decoder)
        return self._later if step else self._first

    def _with_layouts(self, spec: LoadSpec) -> AssemblySpec:
        """Tell each decoder's runner what its tensors mean."""
        assert isinstance(spec, AssemblySpec)
        layouts = {DECODER: self._wiring.decoder, DECODER_WITH_PAST: self._wiring.decoder_with_past}
        parts = [replace(p, spec=replace(p.spec, decoder=layouts.get(p.name))) for p in spec.parts]
        return replace(spec, parts=parts)

    def _make_room(self, tokens: int) -> None:
        """Bind the decoders for sequences of this length, unless they already are."""

        def bind(part: str, layout: DecoderLayout) -> _BoundDecoder:
            decoder = self.parts[part].bind_decoder(layout, tokens)
            return _BoundDecoder(part, decoder, StepInputs(layout, tokens))

        if tokens != self._room:
            self._first = self._later = bind(DECODER, self._wiring.decoder)
            if self._wiring.decoder_with_past:
                self._later = bind(DECODER_WITH_PAST, self._wiring.decoder_with_past)
            self._room = tokens

    def _set_prompt(self, inputs: Tensors) -> None:
        encoder = self._wiring.encoder
        self._opening: list[int] = [encoder.start_token] if encoder else inputs[PROMPT][0].tolist()
        self._encode = self.parts[ENCODER].bind(self._encoder_inputs(inputs)) if encoder else None

    def _encoder_inputs(self, inputs: Tensors) -> Tensors:
        layout, prompt = self._wiring.encoder, inputs[PROMPT]
        assert layout
        fed = {layout.tokens: prompt} | ({layout.mask: np.ones_like(prompt)} if layout.mask else {})
        return {name: values.astype(layout.dtypes[name]) for name, values in fed.items()}

    def _run_encoder(self) -> int:
        """Give the encoder's states to the decoders. Return the nanoseconds in its runtime."""
        if not (self._encode and self._wiring.encoder):
            return 0
        start_ns = perf_counter_ns()
        result = self._encode()
        elapsed_ns = perf_counter_ns() - start_ns
        states = self.parts[ENCODER].outputs(result)[self._wiring.encoder.states]
        self._first.inputs.set_encoder_states(states)
        if self._later is not self._first:
            self._later.inputs.set_encoder_states(states)
        return elapsed_ns

    def _reset(self) -> None:
        self._has_generated = False
        self._later.decoder.reset()
        if self._later is not self._first:
            self._first.decoder.reset()

    def _start_untimed(self, inputs: Tensors, steps: int) -> None:
        self._set_prompt(inputs)
        self._make_room(max(self._room, len(self._opening) + steps - 1))
        self._reset()
        self._run_encoder()


def _top_token(logits: Any) -> int:
    return int((logits[0, -1] if logits.ndim == 3 else logits[-1]).argmax())
