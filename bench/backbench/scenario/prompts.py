"""Chooses a generation's samples: the prompt that is timed, and the texts that are judged."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backbench.data import samples, split
from backbench.data.draw import Drawn
from backbench.data.examples import Example
from backbench.data.processors.text import TextProcessor
from backbench.data.samples import SampleFile
from backbench.errors import BackbenchError
from backbench.files import content_key
from backbench.models.generation.assembly import NEW_TOKENS, PROMPT_TOKENS, GenerationAssembly
from backbench.scenario.backend import Setup
from backbench.scenario.cases import Sample
from backbench.scenario.opening import OpenedScenario, token_file_inputs
from backbench.scenario.raw_data import judged_count
from backbench.scenario.shapes import Point
from backbench_runners.generation.loop import CONTINUATION, PROMPT

_JUDGED, _CALIBRATES = 0, 1
_STEPPED_TOKENS = 8
"""How many of a text's last tokens are each predicted by a call of their own."""
_CALIBRATION_PROMPTS = 4
_Ids = NDArray[np.int64]


@dataclass(frozen=True)
class _Text:
    example: Example
    key: str
    ids: _Ids
    """All its tokens."""
    judged_ids: _Ids
    """Those that remain after it is cut to the length that is judged."""


class Prompts:
    """It stands in for `Inputs` in a scenario that has `[generate]`."""

    def __init__(self, opened: OpenedScenario) -> None:
        assert isinstance(opened.model.assembly, GenerationAssembly)
        self._opened, self._assembly = opened, opened.model.assembly
        self.guessed: list[str] = []
        scenario, raw = opened.scenario, opened.raw
        judged = self._of_examples(raw.judged if raw else []) or self._of_files(opened.data)
        spare = self._of_examples(raw.calibrating if raw else [])
        spare = spare or self._of_files(opened.calibration)
        if judged and not spare and not scenario.calibration:
            kept = len(judged) - split.spare_count(len(judged), scenario.accuracy.samples)
            judged, spare = judged[:kept], judged[kept:]
        self._judged = judged[: judged_count(scenario, None)]
        keys = {text.key for text in self._judged}
        self._calibrating = [text for text in spare if text.key not in keys]
        if scenario.calibration and not self._calibrating:
            raise BackbenchError(split.ALL_JUDGED)

    def judged(self, point: Point, calibrates: bool = False) -> list[Sample]:
        """Give the timed prompt with a continuation, and then each text at its own length."""
        if self._judged:
            return [self._packed(point, self._judged), *self._text_samples]
        count = self._opened.scenario.accuracy.samples or 1
        return [self._generated(point, _JUDGED, index) for index in range(count)]

    def calibration(self, point: Point, setup: Setup | None = None) -> list[Sample]:
        """Give prompts to calibrate on. None are generated for a scenario with real data."""
        if not (texts := self._calibrating) and not self._judged:
            return [self._generated(point, _CALIBRATES, at) for at in range(_CALIBRATION_PROMPTS)]
        shares = (texts[at::_CALIBRATION_PROMPTS] for at in range(_CALIBRATION_PROMPTS))
        return [self._packed(point, share) for share in shares if share]

    @functools.cached_property
    def _text_samples(self) -> list[Sample]:
        found = []
        for text in self._judged:
            ids = prompt = continuation = text.judged_ids
            if not self._assembly.context.has_encoder:
                if len(ids) < 2:  # nothing follows its first token
                    continue
                prompt, continuation = np.split(ids, [max(len(ids) - _STEPPED_TOKENS, 1)])
            found.append(
                replace(
                    _sample(prompt, continuation, is_real=True),
                    examples=[text.example],
                    example_keys=[text.key],
                    cut=int(len(ids) < len(text.ids)),
                    has_own_shape=True,
                )
            )
        return found

    def _packed(self, point: Point, texts: Sequence[_Text]) -> Sample:
        """Join texts, and repeat them if they are too few, so that no token is padding."""
        joined = np.concatenate([text.ids for text in texts])
        return _split_at(point, np.resize(joined, sum(point.sizes.values())), is_real=True)

    def _generated(self, point: Point, role: int, index: int) -> Sample:
        random = np.random.default_rng([self._opened.scenario.seed, role, index])
        ids = random.integers(self._assembly.vocabulary, size=sum(point.sizes.values()))
        return _split_at(point, ids, is_real=False)

    def _of_examples(self, drawn: Sequence[Drawn]) -> list[_Text]:
        if not (drawn and (raw := self._opened.raw)):
            return []
        processor = raw.processor
        assert isinstance(processor, TextProcessor)
        found = []
        for one in drawn:
            ids, cut = (
                np.array(processor.token_ids(one.example, most), np.int64)
                for most in (None, self._assembly.most_text_tokens)
            )
            found.append(_Text(one.example, one.key, ids, cut))
        return found

    def _of_files(self, files: Sequence[SampleFile]) -> list[_Text]:
        """Take each row of `input_ids` as a text, without its padding. A copy is left out."""
        found: dict[str, _Text] = {}
        for file in files:
            if len(found) >= judged_count(self._opened.scenario, None) + split.MOST_EXAMPLES:
                break
            rows = self._rows(file)
            for row, ids in enumerate(rows):
                place = f"{file.path.name}[{row}]" if len(rows) > 1 else file.path.name
                key, cut = content_key(ids.tolist()), ids[: self._assembly.most_text_tokens]
                found.setdefault(key, _Text(Example(place), key, ids, cut))
        return list(found.values())

    def _rows(self, file: SampleFile) -> list[NDArray[Any]]:
        if len(shape := file.shapes.get(PROMPT, ())) not in (1, 2):
            expected = f"{PROMPT!r} of the shape [tokens] or [texts, tokens]"
            raise BackbenchError(f"{file.path}: expected {expected}")
        if file.shapes.get("attention_mask", shape) != shape:
            raise BackbenchError(f"{file.path}: 'attention_mask' has another shape than {PROMPT!r}")
        tensors = samples.read(file, token_file_inputs(self._opened.model))
        ids = np.atleast_2d(tensors[PROMPT])
        mask = np.atleast_2d(tensors.get("attention_mask", np.ones_like(ids)))
        rows = [row[real != 0] for row, real in zip(ids, mask, strict=True)]
        if not rows or not all(row.size and row.min() >= 0 for row in rows):
            raise BackbenchError(f"{file.path}: {PROMPT!r} has an empty text or a negative token")
        return rows


def _split_at(point: Point, ids: _Ids, is_real: bool) -> Sample:
    prompt_tokens, new_tokens = point.sizes[PROMPT_TOKENS], point.sizes[NEW_TOKENS]
    return _sample(ids[:prompt_tokens], ids[-new_tokens:], is_real)


def _sample(prompt: _Ids, continuation: _Ids, is_real: bool) -> Sample:
    key = content_key("generation", prompt.tolist(), continuation.tolist())
    return Sample(key, is_real, lambda: {PROMPT: prompt[None], CONTINUATION: continuation[None]})
