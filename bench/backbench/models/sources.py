"""Opens what a scenario's `model` names: a path, a Hugging Face address or a built-in model."""

import dataclasses
import functools
import glob
import re
from collections.abc import Sequence
from pathlib import Path

from backbench.errors import BackbenchError, CaseError
from backbench.files import check_file, content_key, files_of
from backbench.models import builtin
from backbench.models.cache import Cache
from backbench.models.model import Describe, Model, ModelFile, ModelFormat, OnnxFormat, format_of

_HUB_PREFIX = "hf://"
_HUB_ADDRESS = re.compile(r"(?P<repo>[\w.-]+/[\w.-]+)(?:@(?P<revision>[^/]+))?/(?P<file>.+)")
_NEVER_ONNX = (".pt", ".pth", ".pkl", ".safetensors", ".bin", ".tflite", ".h5")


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
        model_format = format_of(Path(source), formats) or OnnxFormat()
        path = fetch(source, cache, folder_suffixes=model_format.folder_suffixes)
        download = functools.partial(fetch, source, cache)
    else:
        path, download = (folder / Path(source).expanduser()).absolute(), None
    model_format = _checked_format(path, formats)
    file = ModelFile(source, path, model_format.name, describe, download)
    try:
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
    if not found and path.suffix.casefold() in _NEVER_ONNX:
        files_first = sorted(formats, key=lambda known: bool(known.folder_suffixes))
        suffixes = ", ".join(suffix for known in files_first for suffix in known.suffixes)
        raise BackbenchError(f"{path}: expected a model that ends in {suffixes}")
    return found or OnnxFormat()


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
        return Path(hf_hub_download(repo, file, revision=revision, local_dir=folder))
    except errors.LocalEntryNotFoundError as error:
        cause = "the hub refused or can't be reached, and the cache has no copy"
        raise BackbenchError(f"{source}: {cause} ({error.__cause__})") from error
    except errors.EntryNotFoundError as error:
        raise BackbenchError(f"{source}: the repository has no file {file!r}") from error
    except (errors.HfHubHTTPError, errors.HFValidationError) as error:
        raise BackbenchError(f"{source}: {' '.join(str(error).split())}") from error
