"""Lists and downloads the files of a repository on the Hugging Face hub."""

import contextlib
import functools
import json
import logging
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from backbench.errors import BackbenchError
from backbench.files import content_key, write_json
from backbench.models.cache import Cache
from backbench.models.hub_address import HubAddress
from backbench.wording import listing

_log = logging.getLogger(__name__)
_LISTING = ".cache/listing.json"
_SIGN_IN = "sign in with `hf auth login` or set HF_TOKEN"


class UnreachableError(BackbenchError):
    """The hub gave no usable answer, and the cache can't stand in for it."""


@dataclass(frozen=True)
class Contents:
    commit: str
    files: list[str]


class Repository:
    """One revision of a repository. What the cache holds of it serves when the hub is down."""

    def __init__(self, address: HubAddress, cache: Cache, model_suffixes: Sequence[str]) -> None:
        """Messages start with the address, and list the files that end in `model_suffixes`."""
        self.address, self._cache, self._model_suffixes = address, cache, tuple(model_suffixes)
        top = str(replace(address, revision=None, path=""))
        # A plain folder, because runtimes refuse external data behind the hub cache's links.
        key = content_key(top.removeprefix("hf://"), address.revision)
        self.folder = cache.folder("hub", key, top)

    @functools.cached_property
    def contents(self) -> Contents:
        stored = None
        with contextlib.suppress(OSError, TypeError, ValueError):
            stored = Contents(**json.loads((self.folder / _LISTING).read_bytes()))
        if stored and self.address.is_pinned:
            return stored
        try:
            found = self._ask_for_contents(self.address.revision)
        except Exception as error:  # its type depends on the HTTP library under huggingface-hub
            if not stored:
                raise self._explained(error) from error
            _log.warning("%s: the hub gave no answer, so the cached copy is used", self.address)
            return stored
        write_json(self.folder / _LISTING, asdict(found))
        return found

    @property
    def is_listed(self) -> bool:
        """Whether `contents` has been read."""
        return "contents" in vars(self)

    def download(self, file: str) -> Path:
        """Return a file's place in the cache, and download it if it is missing or out of date."""
        from huggingface_hub import hf_hub_download

        address = self.address
        # Files that were picked from a listing come from its commit, even if the branch moves.
        revision = self.contents.commit if self.is_listed else address.revision
        self._remove_if_damaged(file)
        try:
            hf_hub_download(
                address.repo,
                file,
                repo_type=address.repo_type,
                revision=revision,
                local_dir=self.folder,
            )
        except Exception as error:
            if _status(error) == 404 and file not in self.contents.files:
                raise self.lacks(file) from error
            raise self._explained(error) from error
        return self.folder / file

    def download_folder(self, folder: str) -> Path:
        if not (names := self.files_in(folder)):
            raise self.lacks(folder)
        for name in names:
            self.download(f"{folder}/{name}")
        return self.folder / folder

    def files_in(self, folder: str) -> list[str]:
        """List the files at any depth in a folder, by their paths from there."""
        prefix = f"{folder}/" if folder else ""
        return [f.removeprefix(prefix) for f in self.contents.files if f.startswith(prefix)]

    def lacks(self, path: str) -> BackbenchError:
        """Make the error for a file or folder that is not in the repository."""
        models = [
            "/".join(parts[: depth + 1])
            for parts in (file.split("/") for file in self.contents.files)
            for depth, part in enumerate(parts)
            if part.casefold().endswith(self._model_suffixes)
        ]
        if models:
            advice = f"its models are {listing(models, 20)}"
        elif "config.json" in self.contents.files:
            advice = f"name {replace(self.address, path='')} to export its checkpoint"
        else:
            advice = f"it has no model, only {listing(self.contents.files, 10) or 'an empty tree'}"
        return BackbenchError(f"{self.address}: the repository has no file {path!r}; {advice}")

    def _ask_for_contents(self, revision: str | None) -> Contents:
        from huggingface_hub import HfApi, constants

        info = HfApi().repo_info(
            self.address.repo,
            repo_type=self.address.repo_type,
            revision=revision,
            timeout=constants.HF_HUB_ETAG_TIMEOUT,
        )
        files = getattr(info, "siblings", None) or ()
        return Contents(str(info.sha), sorted(file.rfilename for file in files))

    def _explained(self, error: Exception) -> Exception:
        from huggingface_hub import errors

        repo, status = self.address.repo, _status(error)
        detail = " ".join(str(error.__cause__ or error).split())
        if isinstance(error, OSError) and error.filename:  # the disk's fault, and not the hub's
            return error
        if isinstance(error, errors.HFValidationError):
            cause = detail
        elif isinstance(error, errors.GatedRepoError):
            cause = f"the repository is gated; ask for access on its page, and {_SIGN_IN}"
        elif status == 404 and self.address.revision and self._has_default_revision():
            cause = f"the repository has no revision {self.address.revision!r}"
        elif status in (401, 404):  # the hub doesn't tell a stranger which of the two it is
            cause = (
                f"the hub has no repository {repo!r}, or it is private; check its owner and name, "
                f"or {_SIGN_IN}"
            )
        elif status == 403:
            cause = f"the hub refused access to {repo!r}; check its name and your token ({detail})"
        else:
            cause = f"the hub can't be reached, and the cache has no copy ({detail})"
            return UnreachableError(f"{self.address}: {cause}")
        return BackbenchError(f"{self.address}: {cause}")

    def _has_default_revision(self) -> bool:
        try:
            self._ask_for_contents(None)
        except Exception:
            return False
        return True

    def _remove_if_damaged(self, file: str) -> None:
        """Check an earlier download, which the hub's library trusts by its time alone.

        The library keeps the commit, the ETag and the time. A large file's ETag is its SHA-256.
        """
        with contextlib.suppress(OSError):
            notes = self.folder / ".cache/huggingface/download" / f"{file}.metadata"
            etag = re.search(rb"\b[0-9a-f]{64}\b", notes.read_bytes())
            if etag and etag[0].decode() != self._cache.digest(self.folder / file):
                (self.folder / file).unlink()


def _status(error: BaseException | None) -> int | None:
    """Find the HTTP status. The library reports most as a cache miss, with the status as cause."""
    while error:
        if (response := getattr(error, "response", None)) is not None:
            return int(response.status_code)
        error = error.__cause__
    return None
