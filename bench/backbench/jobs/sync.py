"""Keeps a folder of run records and a git branch in step, without touching the checkout."""

import logging
import random
import time
from dataclasses import dataclass
from pathlib import Path

from backbench.errors import BackbenchError
from backbench.exchange.git import GitError, ask
from backbench.exchange.remote_branch import FILE, RemoteBranch, opened
from backbench.files import move
from backbench.records import store

_ATTEMPTS = 6
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Synced:
    fetched: list[str]
    """The records that were added to the folder, or lengthened there."""
    pushed: list[str]
    """The records that were added to the branch, or lengthened there."""


def sync(folder: Path, remote: str, branch: str, push: bool, latest: int | None = None) -> Synced:
    """Copy records both ways. On each side, a record is only ever added or lengthened.

    With `latest`, download only that many of the branch's latest records, and any that the
    folder has too.
    """
    if ask("check-ref-format", f"refs/heads/{branch}") is None:
        raise BackbenchError(f"--branch: found {branch!r}; expected a branch's name")
    with opened(remote, branch, is_partial=latest is not None) as records:
        folder.mkdir(parents=True, exist_ok=True)
        fetched: list[str] = []
        tip = records.fetch()
        for _ in range(_ATTEMPTS):
            entries = records.entries(tip)
            _require_only_records(branch, entries)
            added = _exchange(folder, records, entries, latest, fetched)
            if not (added and push):
                return Synced(fetched, [])
            try:
                records.push(entries | added, tip, "\n".join(["Add run records", "", *added]))
            except GitError:
                time.sleep(random.uniform(0.2, 2))
                before, tip = tip, records.fetch()
                if tip == before:  # so it was not another machine's push that got there first
                    raise
            else:
                return Synced(fetched, list(added))
    raise BackbenchError(f"{branch}: others pushed first {_ATTEMPTS} times; try again")


def _require_only_records(branch: str, entries: dict[str, str]) -> None:
    for name in entries:
        if not (name.endswith(store.SUFFIX) or name.startswith((".", "README"))):
            raise BackbenchError(f"{branch} holds {name}; expected a branch of run records alone")


def _exchange(
    folder: Path,
    records: RemoteBranch,
    entries: dict[str, str],
    latest: int | None,
    fetched: list[str],
) -> dict[str, str]:
    """Write what only the branch has, and return the entries for what only the folder has."""
    own = records.add([path for path, _ in store.list_runs(folder)])
    added = {name: entry for name, entry in own.items() if entries.get(name) != entry}
    names = [
        name
        for name, entry in entries.items()
        if entry.startswith(FILE) and name.endswith(store.SUFFIX) and (folder / name).name == name
    ]
    recent = set(sorted(names, key=_age, reverse=True)[:latest])
    differing = [name for name in names if own.get(name) != entries[name]]
    wanted = [name for name in differing if name in recent or name in own]
    records.download([entries[name] for name in wanted])
    for name in wanted:
        path, theirs = folder / name, records.read(entries[name])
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


def _age(name: str) -> tuple[bool, str]:
    """Order records by their names, which start with the run's date. Other names come first."""
    return name[:8].isdigit(), name


def _continues(longer: bytes, shorter: bytes) -> bool:
    """Say whether one record continues another. Resuming drops a last line that was cut off."""
    return longer.startswith(shorter[: shorter.rfind(b"\n") + 1])
