"""Fetches `hf://owner/repo[@revision]/path/model.onnx` from the Hugging Face hub."""

import glob
import re
from pathlib import Path

from backbench.errors import BackbenchError
from backbench.models.cache import Cache, content_key

PREFIX = "hf://"
_ADDRESS = re.compile(r"(?P<repo>[\w.-]+/[\w.-]+)(?:@(?P<revision>[^/]+))?/(?P<file>.+)")


def fetch(source: str, cache: Cache, sibling: str | None = None) -> Path:
    """Download the file, or one beside it. A copy in the cache serves when the hub is down."""
    from huggingface_hub import errors, hf_hub_download, snapshot_download

    address = _ADDRESS.fullmatch(source[len(PREFIX) :])
    if not address or ".." in address["file"].split("/"):
        raise BackbenchError(f"{source}: expected hf://owner/repo/path/model.onnx")
    repo, revision, file = address.group("repo", "revision", "file")
    if sibling:
        file = (Path(file).parent / sibling).as_posix()
    # A plain folder, because runtimes refuse external data behind the hub cache's links.
    folder = cache.folder("hub", content_key(repo, revision), f"{PREFIX}{repo}")
    try:
        if file.rstrip("/").casefold().endswith((".mlpackage", ".mlmodelc")):  # which are folders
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
