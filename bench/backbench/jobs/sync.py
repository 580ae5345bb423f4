"""Keeps a folder of run records and a git branch in step, without touching the checkout."""

import logging
import random
import time
from dataclasses import dataclass
from pathlib import Path

from backbench.errors import BackbenchError
from backbench.exchange.git import GitError, ask, git, git_bytes
from backbench.files import move
from backbench.records import store

_ATTEMPTS = 6
_FILE = "100644 blob "
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Synced:
    fetched: list[str]
    pushed: list[str]


def sync(folder: Path, remote: str, branch: str, push: bool) -> Synced:
    """Copy records both ways. On each side, a record is only ever added or lengthened."""
    ref = f"refs/heads/{branch}"
    if ask("check-ref-format", ref) is None:
        raise BackbenchError(f"--branch: found {branch!r}; expected a branch's name")
    git("rev-parse", "--git-dir")
    folder.mkdir(parents=True, exist_ok=True)
    fetched: list[str] = []
    tip = _fetch(remote, ref)
    for _ in range(_ATTEMPTS):
        entries = _entries(tip, branch)
        added = _exchange(folder, entries, fetched)
        if not (added and push):
            return Synced(fetched, [])
        try:
            git("push", "--quiet", "--", remote, f"{_commit(entries | added, tip, added)}:{ref}")
        except GitError:
            time.sleep(random.uniform(0.2, 2))
            before, tip = tip, _fetch(remote, ref)
            if tip == before:  # so it was not another machine's push that got there first
                raise
        else:
            return Synced(fetched, list(added))
    raise BackbenchError(f"{branch}: others pushed first {_ATTEMPTS} times; try again")


def _fetch(remote: str, ref: str) -> str | None:
    lines = git("ls-remote", "--", remote, ref).splitlines()
    heads = dict(line.split("\t")[::-1] for line in lines)
    if ref in heads:
        git("fetch", "--quiet", "--no-tags", "--no-write-fetch-head", "--", remote, ref)
    return heads.get(ref)


def _entries(tip: str | None, branch: str) -> dict[str, str]:
    """Return the mode, type and hash of each of the branch's files, by its name."""
    lines = git("ls-tree", "--full-tree", "-z", tip).split("\0")[:-1] if tip else []
    entries = {name: entry for entry, _, name in (line.partition("\t") for line in lines)}
    for name in entries:
        if not (name.endswith(store.SUFFIX) or name.startswith((".", "README"))):
            raise BackbenchError(f"{branch} holds {name}; expected a branch of run records alone")
    return entries


def _exchange(folder: Path, entries: dict[str, str], fetched: list[str]) -> dict[str, str]:
    """Write what only the branch has, and return the entries for what only the folder has."""
    paths = [path for path, _ in store.list_runs(folder)]
    listed = "".join(f"{path.absolute()}\n" for path in paths)
    hashes = git("hash-object", "-w", "--no-filters", "--stdin-paths", stdin=listed).split()
    added = {path.name: _FILE + digest for path, digest in zip(paths, hashes, strict=True)}
    for name, entry in entries.items():
        path = folder / name
        if added.get(name) == entry:
            del added[name]
        elif entry.startswith(_FILE) and name.endswith(store.SUFFIX) and path.name == name:
            theirs = git_bytes("cat-file", "blob", entry.removeprefix(_FILE))
            ours = path.read_bytes() if path.exists() else b""
            if len(ours) > len(theirs) and _continues(ours, theirs):
                continue
            added.pop(name, None)
            if not _continues(theirs, ours):
                _log.warning("%s differs from the branch's copy; both are left as they are", path)
            elif theirs != ours:
                (part := path.with_suffix(".part")).write_bytes(theirs)
                move(part, path)
                fetched.append(name)
    return added


def _continues(longer: bytes, shorter: bytes) -> bool:
    """Say whether one record continues another. Resuming drops a last line that was cut off."""
    return longer.startswith(shorter[: shorter.rfind(b"\n") + 1])


def _commit(entries: dict[str, str], tip: str | None, added: dict[str, str]) -> str:
    tree = git("mktree", "-z", stdin="".join(f"{e}\t{name}\0" for name, e in entries.items()))
    known = ask("var", "GIT_COMMITTER_IDENT")
    identity = [] if known else ["-c", "user.name=backbench", "-c", "user.email="]
    message = "\n".join(["Add run records", "", *added])
    return git(*identity, "commit-tree", tree, *(["-p", tip] if tip else []), stdin=message)
