"""Replaces a Git LFS pointer by its content. Only a download needs git-lfs and credentials."""

import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from backbench.errors import BackbenchError
from backbench.exchange.git import OTHER_REPOSITORY, GitError, ask, git, git_bytes
from backbench.files import hash_file, move

WITHOUT_FILTER = (
    *("-c", "filter.lfs.smudge=", "-c", "filter.lfs.process="),
    *("-c", "filter.lfs.clean=", "-c", "filter.lfs.required=false"),
)
"""With these options git leaves each pointer as it is, and never starts git-lfs."""
_MAX_POINTER_BYTES = 1024
_POINTER = re.compile(
    rb"version https://git-lfs\S+\s+(?P<extensions>(ext-\S+ \S+\s+)*)"
    rb"oid sha256:(?P<sha256>[0-9a-f]{64})\s+size (?P<size>\d+)\s*"
)
_MOST_CHARACTERS = 300


class UnavailableError(BackbenchError):
    """A file's content is not on this machine, and can't be downloaded."""


@dataclass(frozen=True)
class Pointer:
    sha256: str
    size_bytes: int
    is_plain: bool
    """False if an extension transforms the content, which then only git-lfs can restore."""

    def describes(self, path: Path) -> bool:
        if not (self.is_plain and path.is_file() and path.stat().st_size == self.size_bytes):
            return False
        return hash_file(path) == self.sha256


def pointer_in(path: Path) -> Pointer | None:
    if not path.is_file() or path.stat().st_size > _MAX_POINTER_BYTES:
        return None
    if not (found := _POINTER.fullmatch(path.read_bytes())):
        return None
    return Pointer(found["sha256"].decode(), int(found["size"]), not found["extensions"])


class Store:
    """The LFS objects of the repository that is checked out at `checkout`."""

    def __init__(self, checkout: Path) -> None:
        self._checkout = checkout
        git_folder = git("-C", checkout, "rev-parse", "--git-common-dir", env=OTHER_REPOSITORY)
        storage = ask("-C", checkout, "config", "lfs.storage", env=OTHER_REPOSITORY)
        self._objects = checkout / git_folder / (storage or "lfs") / "objects"

    def copy_to(self, path: Path, pointer: Pointer, name: str) -> bool:
        """Restore a file from the store or from the checkout's file `name`, if either has it."""
        sha256 = pointer.sha256
        for source in self._objects / sha256[:2] / sha256[2:4] / sha256, self._checkout / name:
            if pointer.describes(source):
                shutil.copyfile(source, path)
                return True
        return False

    def download_to(self, path: Path, name: str) -> None:
        """Restore a file with git-lfs, which also keeps the object in the store."""
        if not ask("lfs", "version"):
            raise UnavailableError("git-lfs is not installed")
        draft = path.with_name(f"{path.name}.part")
        # git-lfs installs its hooks whenever it runs, and the user's folder of hooks must stay.
        hooks = path.with_name(f"{path.name}.hooks")
        command = "-C", self._checkout, "-c", f"core.hooksPath={hooks}", "lfs", "smudge", "--", name
        env = {**OTHER_REPOSITORY, "GIT_LFS_SKIP_SMUDGE": None, "GIT_TERMINAL_PROMPT": "0"}
        try:
            with draft.open("wb") as output:
                git_bytes(*command, stdin=path.read_bytes(), env=env, output=output)
            if pointer_in(draft):
                raise UnavailableError("git-lfs is set to skip it")
            shutil.copymode(path, draft)
            move(draft, path)
        except GitError as error:
            raise UnavailableError(f"the download failed ({_cause(str(error))})") from error
        finally:
            draft.unlink(missing_ok=True)
            shutil.rmtree(hooks, ignore_errors=True)


def _cause(message: str) -> str:
    """Cut git-lfs's message down to what follows the object's hash."""
    cause = re.split(r"[0-9a-f]{64}[)\]]:? ", message)[-1]
    return cause.partition("Errors logged to")[0].strip()[:_MOST_CHARACTERS]
