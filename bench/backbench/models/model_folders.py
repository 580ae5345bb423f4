"""A model's folder, on this machine or on the hub: its ONNX files and its configuration."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from backbench.errors import BackbenchError
from backbench.models.hub import Repository
from backbench.validation import read_json
from backbench.wording import listing

FORMAT_FOLDERS = ("onnx", "openvino")
"""Where a repository keeps a converted model, whose configuration is in the folder above."""
_CONFIG_FILE = re.compile(
    r"(\d+_\w+/)?config\.json"  # sentence-transformers has a folder for each module
    r"|(genai|generation|preprocessor|processor|sentence_bert|tokenizer)_config\.json"
    r"|(added_tokens|config_sentence_transformers|modules|special_tokens_map|tokenizer)\.json"
    r"|vocab\.(json|txt)|merges\.txt|(sentencepiece\.bpe|spiece|spm|tokenizer)\.model"
)
_ONNX_FILE = re.compile(r"(onnx/)?[^./][^/]*\.onnx", re.IGNORECASE)
_IR_FILE = re.compile(r"(openvino/)?openvino_(\w+_)?model[^/]*\.xml", re.IGNORECASE)
_MAX_JSON_MIB = 64
_PLAIN_ONNX_FILES = ("model.onnx", "onnx/model.onnx")


@dataclass(frozen=True)
class ModelFolder:
    label: str
    """What a message calls it."""
    path: Path
    names: list[str]
    """Its files, by their paths from it. Those on the hub may not have been downloaded yet."""
    fetch: Callable[[str], Path]

    @property
    def config_files(self) -> list[str]:
        """The small files that describe the model, and its tokenizer or processor."""
        return [name for name in self.names if _CONFIG_FILE.fullmatch(name)]

    @property
    def onnx_files(self) -> list[str]:
        return [name for name in self.names if _ONNX_FILE.fullmatch(name)]

    @property
    def ir_files(self) -> list[str]:
        """The models that optimum-intel writes, without its IRs of the tokenizer."""
        return [name for name in self.names if _IR_FILE.fullmatch(name)]

    @property
    def has_safetensors(self) -> bool:
        return any(name.endswith(".safetensors") for name in self.names)

    def table(self, name: str) -> dict[str, Any]:
        """Read one of its JSON files."""
        found = read_json(self.fetch(name), "a JSON file", _MAX_JSON_MIB)
        if not isinstance(found, dict):
            raise BackbenchError(f"{self.label}/{name}: expected a JSON object")
        return found

    def plain_onnx_file(self) -> str | None:
        """Choose the ONNX file that the folder stands for, if it has any."""
        found = self.onnx_files
        if plain := next((name for name in _PLAIN_ONNX_FILES if name in found), None):
            return plain
        if len(found) > 1:
            generates = any("decoder_model" in name for name in found)
            hint = ", or time a generation with `run --new-tokens N`" if generates else ""
            raise BackbenchError(
                f"{self.label}: found {len(found)} ONNX files, and none is model.onnx: "
                f"{listing(found, 20)}; name one, such as {self.label}/{found[0]}{hint}"
            )
        return found[0] if found else None


def local_folder(path: Path) -> ModelFolder:
    patterns = "*", "onnx/*", "openvino/*", "[0-9]*_*/config.json"
    files = (file for pattern in patterns for file in path.glob(pattern) if file.is_file())
    names = sorted(file.relative_to(path).as_posix() for file in files)
    return ModelFolder(str(path), path, names, path.joinpath)


def hub_folder(repository: Repository, folder: str) -> ModelFolder:
    prefix = f"{folder}/" if folder else ""
    return ModelFolder(
        str(replace(repository.address, path=folder)),
        repository.folder / folder,
        repository.files_in(folder),
        lambda name: repository.download(prefix + name),
    )


def local_config_folder(folder: Path) -> Path | None:
    """Find the configuration of the models in a folder."""
    paths = [folder, folder.parent] if folder.name in FORMAT_FOLDERS else [folder]
    found = _most_complete([local_folder(path) for path in paths])
    return found.path if found else None


def hub_config_folder(repository: Repository, folder: str) -> Path | None:
    """Download the configuration of the models in a repository's folder."""
    parent, _, last = folder.rpartition("/")
    paths = [folder, parent] if last in FORMAT_FOLDERS else [folder]
    if not (found := _most_complete([hub_folder(repository, path) for path in paths])):
        return None
    for dropped in set(local_folder(found.path).config_files) - set(found.config_files):
        (found.path / dropped).unlink(missing_ok=True)  # only an earlier commit had it
    for name in found.config_files:
        found.fetch(name)
    return found.path


def _most_complete(folders: list[ModelFolder]) -> ModelFolder | None:
    """Prefer a folder with a tokenizer or processor, and then one that also gives the pooling."""

    def completeness(folder: ModelFolder) -> tuple[bool, ...]:
        names = folder.config_files
        has_processor = "tokenizer.json" in names or "preprocessor_config.json" in names
        return has_processor, "modules.json" in names, "config.json" in names

    return max((one for one in folders if one.config_files), key=completeness, default=None)
