"""Finds the files of a model that generates tokens, exports them if need be, and opens them."""

import posixpath
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from backbench.errors import BackbenchError
from backbench.models import builtin, checkpoints, decoder_names, model_folders, sources
from backbench.models.cache import Cache
from backbench.models.checkpoints import Exporter
from backbench.models.decoder_names import PartFiles
from backbench.models.hub import Repository
from backbench.models.hub_address import parse_address
from backbench.models.model import Describe, Model, ModelFormat, format_of
from backbench.models.model_folders import ModelFolder
from backbench.wording import listing

_GENAI_CONFIG = "genai_config.json"
_CONFIGS = ("config.json", "generation_config.json")
_GENAI_KEYS = {
    "context_length": "max_position_embeddings",
    "vocab_size": "vocab_size",
    "decoder_start_token_id": "decoder_start_token_id",
}


def open_decoder(
    source: str,
    folder: Path,
    cache: Cache,
    formats: Sequence[ModelFormat],
    describe: Describe | None = None,
    exporter: Exporter | None = None,
) -> dict[str, Model]:
    """Open the parts `encoder`, `decoder` and `decoder_with_past`, those that exist, in order."""

    def open_file(name: str) -> Model:
        return sources.open_model(name, folder, cache, formats, describe)

    def open_form(contents: ModelFolder, form: PartFiles) -> dict[str, Model]:
        return {part: open_file(_source_of(contents, name)) for part, name in form.items()}

    if sources.is_builtin(source):
        return {"decoder": open_file(source)}
    contents, name = _place(source, folder, cache, formats)
    if name:
        form = _form_with(contents, name)
        return open_form(contents, form) if len(form) > 1 else {"decoder": open_file(source)}
    forms = _forms_in(contents)
    for form in forms:
        parts = open_form(contents, form)
        if _has_cache(parts) or (form is forms[-1] and not _is_checkpoint(contents)):
            if not sources.is_on_hub(source):
                sources.warn_if_stale(contents, form["decoder"])
            return parts
    export = model_folders.local_folder(
        checkpoints.exported(contents, cache, exporter, generates=True)
    )
    parts = open_form(export, _forms_in(export)[0])
    return {part: replace(model, source=source) for part, model in parts.items()}


def decoder_config(
    source: str, folder: Path, cache: Cache, formats: Sequence[ModelFormat]
) -> dict[str, Any]:
    """Read config.json, with generation_config.json over it. No weights are fetched or exported.

    The limits in a genai_config.json come last, under transformers' names. The result is empty for
    a model that has none of these files.
    """
    if sources.is_builtin(source):
        return builtin.build(source).config
    contents, _ = _place(source, folder, cache, formats)
    places = [contents]
    if contents.path.name in model_folders.FORMAT_FOLDERS:
        places.insert(0, _place(_source_of(contents, ".."), folder, cache, formats)[0])
    config: dict[str, Any] = {}
    for place in places:
        for name in _CONFIGS:
            stated = place.table(name) if name in place.names else {}
            config |= {key: value for key, value in stated.items() if value is not None}
    genai = _genai_model(contents)
    return config | {ours: genai[key] for key, ours in _GENAI_KEYS.items() if key in genai}


def files_to_copy(path: Path, cache: Cache, formats: Sequence[ModelFormat]) -> list[Path]:
    """List what another machine needs of a local decoder. A checkpoint is not exported for it."""
    contents, name = _place(str(path), path.parent, cache, formats)
    forms = [_form_with(contents, name)] if name else _forms_in(contents)
    files = [contents.path / name for name in contents.config_files]
    for form in forms:
        paths = [contents.path / name for name in form.values()]
        files += [file for one in paths for file in sources.files_to_copy(one, cache, formats)]
        if name or len(form) > 1 or _takes_cache(paths[0], cache, formats):
            return list(dict.fromkeys(files))
    if _is_checkpoint(contents):
        files += [path / name for name in checkpoints.checked_weights(contents, generates=True)]
    return list(dict.fromkeys(files))


def _takes_cache(path: Path, cache: Cache, formats: Sequence[ModelFormat]) -> bool:
    if path.suffix.casefold() != ".onnx":
        return True
    return _has_cache({"decoder": sources.open_model(str(path), path.parent, cache, formats)})


def _place(
    source: str, folder: Path, cache: Cache, formats: Sequence[ModelFormat]
) -> tuple[ModelFolder, str | None]:
    """Give the folder that a source names, or the folder and the name of the file that it names."""
    if not sources.is_on_hub(source):
        path = (folder / Path(source).expanduser()).absolute()
        known = format_of(path, formats)
        if path.is_dir() and not (known and known.folder_suffixes):
            return model_folders.local_folder(path), None
        return model_folders.local_folder(path.parent), path.name
    repository = Repository(parse_address(source), cache, sources.suffixes(formats))
    named = repository.address.path
    if repository.files_in(named) and not format_of(Path(named), formats):
        return model_folders.hub_folder(repository, named), None
    if not named:
        raise BackbenchError(f"{source}: the repository is empty")
    parent, name = posixpath.split(named)
    return model_folders.hub_folder(repository, parent), name


def _source_of(contents: ModelFolder, name: str) -> str:
    """Give the path or the hub address of something in a folder, or with ".." of the one above."""
    if not sources.is_on_hub(contents.label):
        return str(contents.path.parent if name == ".." else contents.path / name)
    address = parse_address(contents.label)
    path = posixpath.dirname(address.path) if name == ".." else posixpath.join(address.path, name)
    return str(replace(address, path=path))


def _form_with(contents: ModelFolder, name: str) -> PartFiles:
    if name not in contents.names:  # which opening it reports
        return {"decoder": name}
    if name in (stated := _genai_form(contents)).values():
        return stated
    return decoder_names.form_with(name, contents.names, contents.label)


def _forms_in(contents: ModelFolder) -> list[PartFiles]:
    """List a folder's forms of the model, the best one first, or none if it is a checkpoint.

    ONNX comes before a checkpoint, and that before IR, which only one runtime reads.
    """
    if stated := _genai_form(contents):
        return [stated]
    if forms := decoder_names.forms_in(contents.onnx_files, contents.label):
        return forms
    if name := contents.plain_onnx_file():
        return [decoder_names.form_with(name, contents.names, contents.label)]
    if _is_checkpoint(contents):
        return []
    if forms := decoder_names.forms_in(contents.ir_files, contents.label):
        return forms
    if models := [name for name in contents.names if name.casefold().endswith((".onnx", ".xml"))]:
        raise BackbenchError(f"{contents.label}: name one of its models: {listing(models, 20)}")
    if "config.json" in contents.names:
        checkpoints.checked_weights(contents, generates=True)  # which says what it lacks
    raise BackbenchError(
        f"{contents.label}: expected a decoder's ONNX file or OpenVINO IR, or a checkpoint with a "
        f"config.json; found {listing(contents.names, 20) or 'nothing'}"
    )


def _is_checkpoint(contents: ModelFolder) -> bool:
    return contents.has_safetensors and "config.json" in contents.names


def _has_cache(parts: dict[str, Model]) -> bool:
    """Say whether a step can use earlier ones. An IR may hold the cache as state, unseen here."""
    decoder = parts.get("decoder_with_past", parts["decoder"])
    return decoder.format != "onnx" or any("past" in one.name for one in decoder.inputs)


def _genai_model(contents: ModelFolder) -> dict[str, Any]:
    """Read what onnxruntime-genai's config says of the model, if the folder has one."""
    if _GENAI_CONFIG not in contents.names:
        return {}
    if not isinstance(model := contents.table(_GENAI_CONFIG).get("model"), dict):
        raise BackbenchError(f"{contents.label}/{_GENAI_CONFIG}: expected an object `model`")
    return model


def _genai_form(contents: ModelFolder) -> PartFiles:
    model, form = _genai_model(contents), {}
    for part in ("encoder", "decoder"):
        if isinstance(stated := model.get(part), dict) and (name := stated.get("filename")):
            if name not in contents.names:
                where = f"{contents.label}/{_GENAI_CONFIG}"
                raise BackbenchError(f"{where}: names {name!r}, which is not in its folder")
            form[part] = name
    return form if "decoder" in form else {}
