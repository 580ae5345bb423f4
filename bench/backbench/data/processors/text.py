"""Feeds a model's token ids, mask, segments and positions from text."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from backbench.data.examples import Example
from backbench.data.processors import feeding
from backbench.data.processors.configs import Config, ModelConfig, read_config
from backbench.data.processors.tokenizer_files import read_tokenizer_config
from backbench.data.processors.tokenizing import Tokens, open_tokenizer
from backbench.errors import BackbenchError
from backbench.files import content_key
from backbench.services import StartService
from backbench.tensors import ModelInput
from backbench_runners.protocol import Shapes, Tensors

DEFAULT_MAX_TOKENS = 512
"""The default length's limit, where the model's files state none."""
_MULTIPLE = 8
_UNSTATED = 10**9  # transformers saves 1e30 as the limit of a tokenizer that has none
_NAMES = {
    "ids": ("input_ids", "input_word_ids", "token_ids"),
    "mask": feeding.MASK_NAMES,
    "segments": ("token_type_ids", "segment_ids", "input_type_ids", "type_ids"),
    "positions": ("position_ids",),
}
_POSITIONS_FOLLOW_PAD_ID = (
    *("roberta", "roberta-prelayernorm", "xlm-roberta", "xlm-roberta-xl", "camembert", "mpnet"),
    *("longformer", "data2vec-text", "ibert", "luke", "xmod"),
)
_log = logging.getLogger(__name__)


class _SentenceConfig(Config):
    """What sentence-transformers does besides the tokenizer."""

    max_seq_length: int | None = None
    do_lower_case: bool = False


class TextProcessor:
    def __init__(
        self, folder: Path, inputs: Sequence[ModelInput], start_service: StartService
    ) -> None:
        self._inputs = _inputs_by_role(inputs)
        model = read_config(folder / "config.json", ModelConfig)
        config = read_tokenizer_config(folder)
        sentences = read_config(folder / "sentence_bert_config.json", _SentenceConfig)
        self._tokenizer = tokenizer = open_tokenizer(folder, config, model, start_service)
        self._lowers = sentences.do_lower_case
        self._first_position, self._positions = _positions(model.text_config or model)
        stated = [sentences.max_seq_length, config.model_max_length, self._positions]
        if (positions := self._inputs.get("positions")) and positions.table_size:
            stated.append(positions.table_size - self._first_position)
        limits = [int(limit) for limit in stated if limit and 0 < limit < _UNSTATED]
        self._default_limit = min(limits, default=DEFAULT_MAX_TOKENS)
        pad_ids = tokenizer.pad_id, model.pad_token_id
        self._pad_id = next((one for one in pad_ids if one is not None and one >= 0), 0)
        self._padding_warning = feeding.PaddingWarning(_padding_problem(self._inputs, model))
        self.identity = content_key(
            tokenizer.identity,
            (self._pad_id, tokenizer.pad_segment, tokenizer.pads_left),
            (self._lowers, self._first_position),
            {role: (one.name, one.dtype) for role, one in self._inputs.items()},
        )
        rows = self._inputs["ids"].table_size
        if rows and tokenizer.size < 0.9 * rows:  # tables are often rounded up a little
            _log.warning(
                "%s: the tokenizer has %d tokens and the model %d; is it the model's own?",
                *(folder, tokenizer.size, rows),
            )

    def fitting_shapes(self, examples: Sequence[Example]) -> Shapes:
        longest = max((len(self._tokenize(example).ids) for example in examples), default=1)
        fixed = [feeding.fixed_size(one, 1) for one in self._inputs.values()]
        rounded = max(-(-longest // _MULTIPLE), 1) * _MULTIPLE
        length = next(filter(None, fixed), min(rounded, self._default_limit))
        self._check_length(length)
        inputs = zip(self._inputs.values(), fixed, strict=True)
        return {one.name: [1, size or length] for one, size in inputs}

    def token_ids(self, example: Example, most: int | None) -> list[int]:
        """Give a text's tokens without padding, cut to `most`."""
        return (self._fitted(example, most) if most else self._tokenize(example)).ids

    def is_cut(self, example: Example, shapes: Shapes) -> bool:
        return len(self._tokenize(example).ids) > shapes[self._inputs["ids"].name][1]

    def encode(self, example: Example, shapes: Shapes) -> Tensors:
        length = shapes[self._inputs["ids"].name][1]
        self._check_length(length)
        tokens = self._fitted(example, length)
        spare = length - len(tokens.ids)
        if spare:
            self._padding_warning.give()
        sides = (spare, 0) if self._tokenizer.pads_left else (0, spare)
        rows = {
            "ids": np.pad(tokens.ids, sides, constant_values=self._pad_id),
            "mask": np.pad([1] * len(tokens.ids), sides),
            "segments": np.pad(tokens.segments, sides, constant_values=self._tokenizer.pad_segment),
            "positions": np.maximum(np.arange(length) - sides[0], 0) + self._first_position,
        }
        tensors = {}
        for role, wanted in self._inputs.items():
            row, size = rows[role], shapes[wanted.name][1]
            if role == "mask" and size > length:  # a decoder's also covers its unused past
                row = np.pad(row, (size - length, 0))
            if len(row) != size:
                raise BackbenchError(
                    f"the input {wanted.name!r} has the length {size}, and "
                    f"{self._inputs['ids'].name!r} has {length}; text needs the same for both"
                )
            _check_indices(int(row.max()), role, wanted, example)
            tensors[wanted.name] = feeding.as_row(row, wanted, example.place)
        return tensors

    def _texts(self, example: Example) -> list[str]:
        first, *rest = example.texts
        texts = [first, *filter(None, rest)]  # transformers takes an empty second text as none
        return [text.lower() for text in texts] if self._lowers else texts

    def _tokenize(self, example: Example) -> Tokens:
        tokens = self._tokenizer.tokenize(self._texts(example), None, example.place)
        if not tokens.ids:
            raise BackbenchError(f"{example.place}: the text has no tokens")
        _check_indices(max(tokens.ids), "ids", self._inputs["ids"], example)
        return tokens

    def _fitted(self, example: Example, length: int) -> Tokens:
        whole = self._tokenize(example)
        if len(whole.ids) <= length:
            return whole
        texts = self._texts(example)
        least = len(texts) + self._special_tokens(len(texts), example.place)
        if length < least:
            raise BackbenchError(
                f"{example.place}: a length of {length} leaves no room for the text beside the "
                f"special tokens; expected at least {least}"
            )
        return self._tokenizer.tokenize(texts, length, example.place)

    def _special_tokens(self, texts: int, place: str) -> int:
        """Count the tokens that the tokenizer adds to one text, or to a pair."""

        def length(*texts: str) -> int:
            return len(self._tokenizer.tokenize(texts, None, place).ids)

        return length(*["a"] * texts) - texts * (length("a") - length(""))

    def _check_length(self, length: int) -> None:
        if self._positions and length > self._positions:
            raise BackbenchError(
                f"the input {self._inputs['ids'].name!r} has the length {length}, but the model's "
                f"config.json gives it positions for {self._positions} tokens; choose at most that"
            )


def _inputs_by_role(inputs: Sequence[ModelInput]) -> dict[str, ModelInput]:
    rows = [one for one in inputs if feeding.has_rank(one, 2)]
    found = {role: feeding.find_input(rows, names) for role, names in _NAMES.items()}
    others = [one for one in rows if one.dtype.kind in "iu" and one not in found.values()]
    if not found["ids"] and len(others) == 1:
        found["ids"] = others[0]
    if not found["ids"]:
        expected = "token ids of the shape [batch, length], as `input_ids` or its one integer input"
        raise feeding.unsuited("text", expected, inputs)
    return {role: one for role, one in found.items() if one}


def _positions(model: ModelConfig) -> tuple[int, int | None]:
    """Return the first token's position, and how many tokens have one, if that is limited."""
    first = 0
    if model.model_type in _POSITIONS_FOLLOW_PAD_ID:
        first = 1 + (1 if model.pad_token_id is None else model.pad_token_id)
    rows = model.max_position_embeddings or model.n_positions or 0
    is_relative = model.model_type == "t5" or not model.position_biased_input
    return first, None if is_relative or rows <= first else rows - first


def _padding_problem(inputs: dict[str, ModelInput], model: ModelConfig) -> str | None:
    if "mask" not in inputs:
        return feeding.NO_MASK
    classifies = any(name.endswith("SequenceClassification") for name in model.architectures or [])
    if classifies and model.pad_token_id is None and model.model_type in ("gpt2", "llama", "qwen2"):
        return (
            "the model's config.json has no `pad_token_id`, so it may classify by the last token "
            "of the padding, and not of the text; set that key and export the model again"
        )
    return None


def _check_indices(highest: int, role: str, wanted: ModelInput, example: Example) -> None:
    if role == "mask" or not wanted.table_size or highest < wanted.table_size:
        return
    advice = {
        "ids": "this is not the model's tokenizer; name its own with --processor",
        "segments": "the model takes no pairs, or this is not its tokenizer",
        "positions": "choose a shorter length",
    }
    raise BackbenchError(
        f"{example.place}: {wanted.name!r} gets the index {highest}, but the model's table has "
        f"{wanted.table_size} rows; {advice[role]}"
    )
