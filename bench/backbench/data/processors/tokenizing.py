"""Turns texts into token ids, with the tokenizers library or else with transformers."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from backbench.data.processors.configs import ModelConfig
from backbench.data.processors.delegation import NeedsTransformers, Transformers
from backbench.data.processors.tokenizer_files import (
    TokenizerConfig,
    TokenizerFiles,
    read_tokenizer,
)
from backbench.errors import BackbenchError
from backbench.files import content_key
from backbench.services import StartService


class Tokens(NamedTuple):
    ids: list[int]
    segments: list[int]
    """Which text of a pair each token belongs to."""


class Tokenizer(Protocol):
    identity: str
    size: int
    """The number of tokens that it knows."""
    pad_id: int | None
    pad_segment: int
    pads_left: bool

    def tokenize(self, texts: Sequence[str], most: int | None, place: str) -> Tokens:
        """Tokenize one text or a pair. To keep to `most` tokens, the longer text is cut first."""


def open_tokenizer(
    folder: Path, config: TokenizerConfig, model: ModelConfig, start_service: StartService
) -> Tokenizer:
    try:
        return _LibraryTokenizer(read_tokenizer(folder, config, model), folder)
    except NeedsTransformers as cause:
        return _TransformersTokenizer(Transformers(folder, cause, start_service))


@contextlib.contextmanager
def _explaining(problem: str) -> Iterator[None]:
    """Catch the library's errors. They are plain Exceptions, or Rust's panics, which are not."""
    try:
        yield
    except BaseException as error:
        if isinstance(error, Exception) or type(error).__name__ == "PanicException":
            raise BackbenchError(f"{problem} ({str(error)[:200]})") from error
        raise


class _LibraryTokenizer:
    def __init__(self, files: TokenizerFiles, folder: Path) -> None:
        import tokenizers

        self.pad_id, self.pad_segment = files.pad_id, files.pad_segment
        self.pads_left = files.pads_left
        self._direction = "left" if files.cuts_left else "right"
        text = json.dumps(files.document)
        self.identity = content_key(text, self._direction)
        self._is_compiled = hasattr(tokenizers.Tokenizer, "compile")  # since version 1.0
        with _explaining(f"{folder}: tokenizers {tokenizers.__version__} can't load the tokenizer"):
            tokenizer = tokenizers.Tokenizer.from_str(text)
            self._tokenizer = tokenizer.compile() if self._is_compiled else tokenizer
        self.size: int = self._tokenizer.get_vocab_size()

    def tokenize(self, texts: Sequence[str], most: int | None, place: str) -> Tokens:
        with _explaining(f"{place}: the tokenizer failed"):
            encoding = self._encode(texts, most)
        return Tokens(encoding.ids, encoding.type_ids)

    def _encode(self, texts: Sequence[str], most: int | None) -> Any:
        import tokenizers

        if self._is_compiled:
            limit = None if most is None else tokenizers.Truncation(most, direction=self._direction)
            return self._tokenizer.encode(texts if len(texts) > 1 else texts[0], truncation=limit)
        if most is None:
            self._tokenizer.no_truncation()
        else:
            self._tokenizer.enable_truncation(most, direction=self._direction)
        return self._tokenizer.encode(*texts)


class _TransformersTokenizer:
    def __init__(self, transformers: Transformers) -> None:
        self._transformers, self.identity = transformers, transformers.identity
        with transformers.explaining(str(transformers.folder)):
            described = transformers.service.describe_tokenizer(transformers.folder)
        self.size, self.pad_id, self.pad_segment, self.pads_left = described

    def tokenize(self, texts: Sequence[str], most: int | None, place: str) -> Tokens:
        transformers = self._transformers
        with transformers.explaining(place):
            return Tokens(*transformers.service.tokenize(transformers.folder, list(texts), most))
