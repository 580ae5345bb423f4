"""Opens what a scenario's `model` names: a file, a folder, a hub address or a built-in model."""

import contextlib
import dataclasses
import functools
import logging
import posixpath
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from backbench import file_kinds
from backbench.errors import BackbenchError, CaseError
from backbench.file_kinds import FileKind
from backbench.files import check_file, files_of
from backbench.models import builtin, checkpoints, model_folders
from backbench.models.cache import Cache
from backbench.models.checkpoints import Exporter
from backbench.models.hub import Repository, UnreachableError
from backbench.models.hub_address import is_on_hub as is_on_hub
from backbench.models.hub_address import parse_address
from backbench.models.model import (
    Describe,
    Model,
    ModelFile,
    ModelFormat,
    NeedsRuntimeError,
    OnnxFormat,
    format_of,
)
from backbench.models.model_folders import ModelFolder
from backbench.wording import listing

_log = logging.getLogger(__name__)
_COPYING_S = 60  # files that were copied together have times about this close
_NEVER_ONNX = (".ort", ".pt", ".pth", ".pkl", ".safetensors", ".bin", ".tflite", ".h5")


@dataclasses.dataclass(frozen=True)
class Located:
    """The file on this machine that a model's name stands for."""

    path: Path
    config_folder: Callable[[], Path | None]
    download: Callable[[str], object] | None = None
    """Fetches a file that lies beside the model, if the model is on the hub."""


def is_builtin(source: str) -> bool:
    return source.casefold().startswith(builtin.PREFIX)


def is_model_folder(path: Path, formats: Sequence[ModelFormat]) -> bool:
    """Say whether a folder stands for the ONNX file in it, or for its checkpoint's export."""
    known = format_of(path, formats)
    if not path.is_dir() or (known and known.folder_suffixes):
        return False
    return (path / "config.json").is_file() or _has_export(model_folders.local_folder(path))


def _has_export(contents: ModelFolder) -> bool:
    return bool(contents.onnx_files or contents.ir_files)


def lacks_model(folder: Path) -> bool:
    """Say whether a folder has no ONNX file, no OpenVINO IR and no checkpoint's weights."""
    contents = model_folders.local_folder(folder)
    return not (contents.onnx_files or contents.ir_files or contents.has_safetensors)


def files_to_copy(path: Path, cache: Cache, formats: Sequence[ModelFormat]) -> list[Path]:
    """List what another machine needs of a local model. A checkpoint is not exported for it."""
    if is_model_folder(path, formats):
        contents = model_folders.local_folder(path)
        if not contents.onnx_files:
            _check_is_checkpoint(contents, formats)
            weights = checkpoints.checked_weights(contents)
            return [path / name for name in [*contents.config_files, *weights]]
    try:
        model = open_model(str(path), path.parent, cache, formats)
        files, config = list(model.files), model.config_folder()
    except NeedsRuntimeError:
        files, config = files_of(path), model_folders.local_config_folder(path.parent)
    if config:
        files += [config / name for name in model_folders.local_folder(config).config_files]
    return files


def open_model(
    source: str,
    folder: Path,
    cache: Cache,
    formats: Sequence[ModelFormat],
    describe: Describe | None = None,
    exporter: Exporter | None = None,
) -> Model:
    """Read a model. A relative path starts from `folder`."""
    if is_builtin(source):
        from backbench.models import onnx_reader

        return onnx_reader.read_builtin(source)
    located = locate(source, folder, cache, formats, exporter)
    path, model_format = located.path, _checked_format(located.path, formats)
    file = ModelFile(source, path, model_format.name, describe, located.download, cache.digest)
    try:
        with naming_other_kinds(path, model_format, formats):
            model = model_format.read(file)
    except CaseError as error:
        reason = f"not a readable {model_format.name} model: {error.reason}"
        unread = error if error.skips else CaseError(error.code, reason)
        blank = file.blank_model(files_of(path))
        model = dataclasses.replace(blank, is_native=model_format.is_native, unread=unread)
    return dataclasses.replace(model, config_folder=functools.cache(located.config_folder))


def locate(
    source: str,
    folder: Path,
    cache: Cache,
    formats: Sequence[ModelFormat],
    exporter: Exporter | None = None,
) -> Located:
    """Find a model's file, and download or export it if need be."""
    if is_on_hub(source):
        return _locate_on_hub(source, cache, formats, exporter)
    path = (folder / Path(source).expanduser()).absolute()
    if is_model_folder(path, formats):
        contents = model_folders.local_folder(path)
        if not (name := contents.plain_onnx_file()):
            return _export(contents, cache, formats, exporter)
        warn_if_stale(contents, name)
        path /= name
    return Located(path, lambda: model_folders.local_config_folder(path.parent))


def warn_if_stale(contents: ModelFolder, onnx_file: str) -> None:
    """Warn of an ONNX file that may be the export of earlier weights than those beside it."""
    exported_at = (contents.path / onnx_file).stat().st_mtime
    for name in (name for name in contents.names if name.endswith(".safetensors")):
        if (contents.path / name).stat().st_mtime > exported_at + _COPYING_S:
            _log.warning(
                "%s: %s is older than %s, and is used all the same; to measure the checkpoint, "
                "move it out of the folder",
                *(contents.label, onnx_file, name),
            )
            return


def config_folder(source: str, folder: Path, cache: Cache) -> Path:
    """Find a tokenizer or processor by its folder or by a file in it, here or on the hub."""
    if is_on_hub(source):
        repository = Repository(parse_address(source), cache, ())
        name = repository.address.path
        if name in repository.contents.files:
            name = posixpath.dirname(name)
        found = model_folders.hub_config_folder(repository, name)
    elif (path := (folder / Path(source).expanduser()).absolute()).exists():
        found = model_folders.local_config_folder(path if path.is_dir() else path.parent)
    else:
        raise BackbenchError(f"{path}: no such folder (the tokenizer or processor)")
    if not found:
        expected = "tokenizer.json, vocab.txt or preprocessor_config.json"
        raise BackbenchError(f"{source}: found no tokenizer or processor; expected {expected}")
    return found


def _locate_on_hub(
    source: str, cache: Cache, formats: Sequence[ModelFormat], exporter: Exporter | None
) -> Located:
    repository = Repository(parse_address(source), cache, suffixes(formats))
    file = repository.address.path
    known = format_of(Path(file), formats)
    if not known:
        _check_name(source, Path(file))
    if not known and not (repository.folder / file).is_file() and repository.files_in(file):
        contents = model_folders.hub_folder(repository, file)
        if not (name := contents.plain_onnx_file()):
            return _export(contents, cache, formats, exporter)
        file = posixpath.join(file, name)
    elif not file:
        raise BackbenchError(f"{source}: the repository is empty")
    is_folder = known and Path(file).suffix.casefold() in known.folder_suffixes
    path = repository.download_folder(file) if is_folder else repository.download(file)
    parent = posixpath.dirname(file)

    def find_config() -> Path | None:
        try:
            return model_folders.hub_config_folder(repository, parent)
        except UnreachableError as error:
            if repository.is_listed:
                raise
            _log.warning("%s; the model is used without its config and tokenizer", error)
            return None

    return Located(
        path, find_config, lambda name: repository.download(Path(parent, name).as_posix())
    )


def _export(
    contents: ModelFolder, cache: Cache, formats: Sequence[ModelFormat], exporter: Exporter | None
) -> Located:
    _check_is_checkpoint(contents, formats)
    folder = checkpoints.exported(contents, cache, exporter)
    return Located(folder / "model.onnx", lambda: folder)


def _check_is_checkpoint(contents: ModelFolder, formats: Sequence[ModelFormat]) -> None:
    others = [name for name in contents.names if format_of(Path(name), formats)]
    if others and not contents.has_safetensors:
        raise BackbenchError(f"{contents.label}: name one of its models: {listing(others, 20)}")
    if "config.json" not in contents.names:
        raise BackbenchError(
            f"{contents.label}: expected an ONNX file, or a checkpoint with a config.json; "
            f"found {listing(others or contents.names, 20)}"
        )


def _checked_format(path: Path, formats: Sequence[ModelFormat]) -> ModelFormat:
    """Check that the model's files are there. A file with an unknown suffix is tried as ONNX."""
    found = format_of(path, formats)
    for file in files_of(path) if found and found.folder_suffixes else [path]:
        check_file(file, "the model", 1 if file == path else 0)
    kind = None if found else file_kinds.identify(path)
    if kind and (kind is not file_kinds.ONNX or path.suffix.casefold() in _NEVER_ONNX):
        raise _unsupported(path, kind, formats)
    return found or OnnxFormat()


def _check_name(source: str, file: Path) -> None:
    """Refuse a file on the hub by its name, before gigabytes of it are downloaded."""
    if file.suffix.casefold() == ".pb":  # which may be ONNX
        return
    if kind := file_kinds.by_name(file):
        raise BackbenchError(f"{source}: found {kind.noun}; {kind.advise(Path(file.name))}")


def suffixes(formats: Sequence[ModelFormat]) -> list[str]:
    files_first = sorted(formats, key=lambda known: bool(known.folder_suffixes))
    return [suffix for known in files_first for suffix in known.suffixes]


def advice_on(path: Path, kind: FileKind, formats: Sequence[ModelFormat]) -> str:
    """Say what to do with a file. If a backend reads its kind, only its name is wrong."""
    read = [suffix for suffix in kind.suffixes if suffix in suffixes(formats)]
    return f"rename it to end in {read[0]}" if read else kind.advise(path)


@contextlib.contextmanager
def naming_other_kinds(
    path: Path, model_format: ModelFormat, formats: Sequence[ModelFormat]
) -> Iterator[None]:
    """Name what a file really is, if its format's reader can't read it.

    A plug-in's format may be an archive or a pickle, so its reader is asked first.
    """
    kind = file_kinds.by_content(path)
    if not kind or set(kind.suffixes) & set(model_format.suffixes):
        yield
        return
    advice = advice_on(path, kind, formats)
    refusal = BackbenchError(f"{path}: not {model_format.noun}, but {kind.noun}; {advice}")
    if isinstance(model_format, OnnxFormat) or kind in file_kinds.NEVER_MODELS:
        raise refusal
    try:
        yield
    except (BackbenchError, CaseError) as error:
        is_untried = isinstance(error, NeedsRuntimeError) or getattr(error, "skips", False)
        # A Core ML model starts as an ONNX model does.
        if is_untried or kind is file_kinds.ONNX:
            raise
        raise refusal from error


def _unsupported(path: Path, kind: FileKind, formats: Sequence[ModelFormat]) -> BackbenchError:
    expected = f"expected a model that ends in {', '.join(suffixes(formats))}"
    return BackbenchError(
        f"{path}: found {kind.noun}; {advice_on(path, kind, formats)} ({expected})"
    )
