"""Lists the files that a local model consists of, without opening it as a model."""

from collections.abc import Sequence
from pathlib import Path

from backbench.errors import BackbenchError
from backbench.files import files_of
from backbench.models import decoder_names, model_folders, sources
from backbench.models.model import ModelFormat


def main_files(path: Path, formats: Sequence[ModelFormat], generates: bool) -> list[Path]:
    """List the graphs or the checkpoint's weights that a path stands for, going by names alone.

    The list may be incomplete for a path that is no usable model. Opening it says what is wrong.
    """
    try:
        if sources.is_model_folder(path, formats):
            contents = model_folders.local_folder(path)
            weights = [name for name in contents.names if ".safetensors" in name]
            if generates:
                names = contents.onnx_files + contents.ir_files + weights
            else:
                names = [plain] if (plain := contents.plain_onnx_file()) else weights
            return [path / name for name in names]
        if generates and path.is_file():
            contents = model_folders.local_folder(path.parent)
            form = decoder_names.form_with(path.name, contents.names, contents.label)
            return [path.parent / name for name in form.values()]
    except BackbenchError:
        return []
    return files_of(path)


def weight_files(graph: Path) -> list[Path]:
    """List where a graph's file keeps its weights, whether or not they are there."""
    from backbench.models import onnx_reader

    if graph.suffix.casefold() == ".xml":
        return [graph.with_suffix(".bin")]
    if graph.suffix.casefold() != ".onnx" or not graph.is_file():
        return []
    try:
        names = onnx_reader.external_files(onnx_reader.parse(graph), graph)
    except BackbenchError:
        return []
    return [graph.parent / name for name in names]


def config_files(path: Path) -> list[Path]:
    """List the configuration, tokenizer and processor that lie with a model or in a folder."""
    folder = path if path.is_dir() else path.parent
    is_nested = folder.name in model_folders.FORMAT_FOLDERS
    places = map(model_folders.local_folder, [folder, folder.parent] if is_nested else [folder])
    return [contents.path / name for contents in places for name in contents.config_files]
