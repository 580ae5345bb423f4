"""Reads the JSON files that lie with a checkpoint."""

import json
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict

from backbench.errors import BackbenchError
from backbench.files import check_file, content_key, hash_file
from backbench.validation import read_json, validate

PREPROCESSOR_FILE = "preprocessor_config.json"
_MAX_CONFIG_MIB = 64
_SUFFIXES = (".json", ".txt", ".model", ".spm", ".codes")
_C = TypeVar("_C", bound="Config")


class Config(BaseModel):
    """The keys of a file that backbench follows. The file's other keys are in `model_extra`."""

    model_config = ConfigDict(
        extra="allow", frozen=True, allow_inf_nan=False, protected_namespaces=(), defer_build=True
    )


class ModelConfig(Config):
    """What config.json says about the model's inputs."""

    model_type: str | None = None
    architectures: list[str] | None = None
    tokenizer_class: str | None = None
    pad_token_id: int | None = None
    max_position_embeddings: int | None = None
    n_positions: int | None = None
    position_biased_input: bool = True
    num_channels: int | None = None
    text_config: "ModelConfig | None" = None


def read_object(path: Path, max_mib: int = _MAX_CONFIG_MIB) -> dict[str, Any]:
    """Read a JSON object, which is empty if there is no such file."""
    if not path.exists():
        return {}
    check_file(path, "a JSON file", 1)
    document = read_json(path, "a tokenizer's or a processor's file", max_mib)
    if not isinstance(document, dict):
        raise BackbenchError(f"{path}: expected a JSON object")
    return document


def read_config(path: Path, kind: type[_C]) -> _C:
    return validate(read_object(path), kind, path)


def read_preprocessor(folder: Path, part: str, kind: type[_C], example: dict[str, Any]) -> _C:
    """Read the settings for images or sounds. Without any, the message shows the example."""
    settings = read_object(path := folder / PREPROCESSOR_FILE)
    if not path.exists():  # transformers can also save all of a model's processors in one file
        settings = read_object(path := folder / "processor_config.json").get(part, {})
    if not settings:
        raise lacking_settings(folder, f"found no settings in a {PREPROCESSOR_FILE}", example)
    return validate(settings, kind, path)


def lacking_settings(place: Path, problem: str, example: dict[str, Any]) -> BackbenchError:
    return BackbenchError(
        f"{place}: {problem}, and backbench doesn't guess how the model's data is prepared. Name "
        f"a folder or an hf://owner/repo that has the model's {PREPROCESSOR_FILE} with "
        "--processor, or write one like this, with the values that the model was trained with:\n"
        + json.dumps(example)
    )


def hash_folder(folder: Path) -> str:
    """Hash the files from which transformers may build a tokenizer or a processor."""
    files = [path for path in folder.iterdir() if path.suffix in _SUFFIXES and path.is_file()]
    return content_key({path.name: hash_file(path) for path in files})
