"""Finds the files of a model that generates tokens, and opens them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from backbench.models import builtin, sources
from backbench.models.cache import Cache
from backbench.models.checkpoints import Exporter
from backbench.models.model import Describe, Model, ModelFormat
from backbench.validation import read_json


def open_decoder(
    source: str,
    folder: Path,
    cache: Cache,
    formats: Sequence[ModelFormat],
    describe: Describe | None = None,
    exporter: Exporter | None = None,
) -> dict[str, Model]:
    """Open the parts `encoder`, `decoder` and `decoder_with_past`, those that exist, in order."""
    path = folder / source
    if path.is_dir() and (path / "encoder_model.onnx").exists():
        merged = (path / "decoder_model_merged.onnx").exists()
        names = {"encoder": "encoder_model", "decoder": "decoder_model" + "_merged" * merged}
        names |= {} if merged else {"decoder_with_past": "decoder_with_past_model"}
        return {
            part: sources.open_model(f"{source}/{name}.onnx", folder, cache, formats)
            for part, name in names.items()
        }
    return {"decoder": sources.open_model(source, folder, cache, formats, describe, exporter)}


def decoder_config(
    source: str, folder: Path, cache: Cache, formats: Sequence[ModelFormat]
) -> dict[str, Any]:
    """Read config.json, with generation_config.json over it. No weights are fetched or exported.

    The result is empty for a model that has neither.
    """
    if sources.is_builtin(source):
        return builtin.build(source).config
    path, config = folder / source, {}
    for name in ("config.json", "generation_config.json"):
        if (file := (path if path.is_dir() else path.parent) / name).is_file():
            config |= read_json(file, "a JSON file", 64)
    return config
