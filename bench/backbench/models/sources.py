"""Opens what a scenario's `model` names: a path, a Hugging Face address or a built-in model."""

import contextlib
import dataclasses
import functools
import glob
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from backbench import file_kinds
from backbench.errors import BackbenchError, CaseError
from backbench.file_kinds import FileKind
from backbench.files import check_file, content_key, files_of
from backbench.models import builtin
from backbench.models.cache import Cache
from backbench.models.model import (
    Describe,
    Model,
    ModelFile,
    ModelFormat,
    NeedsRuntimeError,
    OnnxFormat,
    format_of,
)

_HUB_PREFIX = "hf://"
_HUB_ADDRESS = re.compile(r"(?P<repo>[\w.-]+/[\w.-]+)(?:@(?P<revision>[^/]+))?/(?P<file>.+)")
_NEVER_ONNX = (".ort", ".pt", ".pth", ".pkl", ".safetensors", ".bin", ".tflite", ".h5")


def is_builtin(source: str) -> bool:
    return source.casefold().startswith(builtin.PREFIX)


def is_on_hub(source: str) -> bool:
    return source.casefold().startswith(_HUB_PREFIX)


def open_model(
    source: str,
    folder: Path,
    cache: Cache,
    formats: Sequence[ModelFormat],
    describe: Describe | None = None,
) -> Model:
    """Read a model. A relative path starts from `folder`."""
    if is_builtin(source):
        from backbench.models import onnx_reader

        return onnx_reader.read_builtin(source)
    if is_on_hub(source):
        check_address(source, formats)
        model_format = format_of(Path(source), formats) or OnnxFormat()
        path = fetch(source, cache, folder_suffixes=model_format.folder_suffixes)
        download = functools.partial(fetch, source, cache)
    else:
        path, download = (folder / Path(source).expanduser()).absolute(), None
    model_format = _checked_format(path, formats)
    file = ModelFile(source, path, model_format.name, describe, download, cache.digest)
    try:
        with naming_other_kinds(path, model_format, formats):
            return model_format.read(file)
    except CaseError as error:
        reason = f"not a readable {model_format.name} model: {error.reason}"
        unread = error if error.skips else CaseError(error.code, reason)
        blank = file.blank_model(files_of(path))
        return dataclasses.replace(blank, is_native=model_format.is_native, unread=unread)


def _checked_format(path: Path, formats: Sequence[ModelFormat]) -> ModelFormat:
    """Check that the model's files are there. A file with an unknown suffix is tried as ONNX."""
    found = format_of(path, formats)
    for file in files_of(path) if found and found.folder_suffixes else [path]:
        check_file(file, "the model", 1 if file == path else 0)
    kind = None if found else file_kinds.identify(path)
    if kind and (kind is not file_kinds.ONNX or path.suffix.casefold() in _NEVER_ONNX):
        raise _unsupported(path, kind, formats)
    return found or OnnxFormat()


def check_address(source: str, formats: Sequence[ModelFormat]) -> None:
    """Refuse a file on the hub by its name, before gigabytes of it are downloaded."""
    name = Path(source)
    if format_of(name, formats) or name.suffix.casefold() == ".pb":  # which may be ONNX
        return
    if kind := file_kinds.by_name(name):
        raise BackbenchError(f"{source}: found {kind.noun}; {kind.advise(Path(name.name))}")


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


def fetch(
    source: str, cache: Cache, sibling: str | None = None, folder_suffixes: tuple[str, ...] = ()
) -> Path:
    """Download a file on the hub, or one beside it. A cached copy serves when the hub is down."""
    from huggingface_hub import errors, hf_hub_download, snapshot_download

    address = _HUB_ADDRESS.fullmatch(source[len(_HUB_PREFIX) :])
    if not address or ".." in address["file"].split("/"):
        raise BackbenchError(f"{source}: expected hf://owner/repo/path/model.onnx")
    repo, revision, file = address.group("repo", "revision", "file")
    if sibling:
        file = (Path(file).parent / sibling).as_posix()
    # A plain folder, because runtimes refuse external data behind the hub cache's links.
    folder = cache.folder("hub", content_key(repo, revision), f"{_HUB_PREFIX}{repo}")
    try:
        if file.rstrip("/").casefold().endswith(folder_suffixes):
            contents = f"{glob.escape(file.rstrip('/'))}/*"
            snapshot_download(repo, revision=revision, local_dir=folder, allow_patterns=contents)
            return folder / file
        _remove_if_damaged(folder, file, cache)
        return Path(hf_hub_download(repo, file, revision=revision, local_dir=folder))
    except errors.LocalEntryNotFoundError as error:
        cause = "the hub refused or can't be reached, and the cache has no copy"
        raise BackbenchError(f"{source}: {cause} ({error.__cause__})") from error
    except errors.EntryNotFoundError as error:
        raise BackbenchError(f"{source}: the repository has no file {file!r}") from error
    except (errors.HfHubHTTPError, errors.HFValidationError) as error:
        raise BackbenchError(f"{source}: {' '.join(str(error).split())}") from error


def _remove_if_damaged(folder: Path, file: str, cache: Cache) -> None:
    """Check an earlier download, which the hub's library trusts by its time alone.

    The library keeps the commit, the ETag and the time. A large file's ETag is its SHA-256.
    """
    with contextlib.suppress(OSError):
        metadata = (folder / ".cache/huggingface/download" / f"{file}.metadata").read_bytes()
        etag = re.search(rb"\b[0-9a-f]{64}\b", metadata)
        if etag and etag[0].decode() != cache.digest(folder / file):
            (folder / file).unlink()
