"""Runs a checkpoint's own transformers class, in a helper process.

The process may be stopped between two requests, so each one names the checkpoint's folder.
"""

import functools
import os
from pathlib import Path
from typing import Any

import numpy as np
import transformers
from PIL import Image

from backbench_runners.tensor_files import read_tensors, write_tensors


@functools.lru_cache(maxsize=4)
def _load(auto_class: str, folder: Path, **options: Any) -> Any:
    return getattr(transformers, auto_class).from_pretrained(
        folder, trust_remote_code=False, local_files_only=True, **options
    )


def _write_first_rows(path: Path, batch: Any) -> None:
    arrays = {name: np.asarray(rows[0]) for name, rows in batch.items()}
    write_tensors(path, {name: row for name, row in arrays.items() if row.dtype.kind in "biuf"})


class TransformersService:
    def __init__(self) -> None:
        os.environ["TRUST_REMOTE_CODE"] = "False"  # it would let one old tokenizer unpickle
        transformers.logging.set_verbosity_error()

    def version(self) -> str:
        return str(transformers.__version__)

    def describe_tokenizer(self, folder: Path) -> tuple[int, int | None, int, bool]:
        """Return the number of tokens, and the padding's id, segment and whether it goes left."""
        tokenizer = _load("AutoTokenizer", folder)
        is_left = tokenizer.padding_side == "left"
        return len(tokenizer), tokenizer.pad_token_id, tokenizer.pad_token_type_id, is_left

    def tokenize(
        self, folder: Path, texts: list[str], most: int | None
    ) -> tuple[list[int], list[int]]:
        """Return the ids and the segments."""
        tokens = _load("AutoTokenizer", folder)(
            *texts, truncation=most is not None, max_length=most, return_token_type_ids=True
        )
        return tokens["input_ids"], tokens["token_type_ids"]

    def process_image(self, folder: Path, source: Path, result: Path) -> None:
        image = Image.fromarray(read_tensors(source)["values"])
        _write_first_rows(result, _load("AutoImageProcessor", folder, use_fast=False)(image))

    def describe_extractor(self, folder: Path) -> tuple[int, int | None]:
        """Return the sampling rate, and the most frames of a sound that are kept, if it says."""
        extractor = _load("AutoFeatureExtractor", folder)
        if isinstance(extractor, transformers.ASTFeatureExtractor):
            rate = extractor.sampling_rate  # its windows of 25 ms start every 10 ms
            return rate, extractor.max_length * rate // 100 + rate // 40 - 1
        frames = getattr(extractor, "n_samples", getattr(extractor, "nb_max_samples", None))
        return extractor.sampling_rate, frames

    def process_sound(self, folder: Path, source: Path, result: Path) -> None:
        extractor = _load("AutoFeatureExtractor", folder)
        np.random.seed(0)  # some extractors dither, or choose a part at random
        features = extractor(
            read_tensors(source)["values"],
            sampling_rate=extractor.sampling_rate,
            return_attention_mask=True,
            return_tensors="np",
        )
        _write_first_rows(result, features)
