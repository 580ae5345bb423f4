"""Reads and extends a remote's branch of plain files, without a checkout of it."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from backbench.exchange.git import GitError, ask, git, git_bytes

FILE = "100644 blob "
"""How the entry of a plain file starts. An entry is a file's mode, type and hash."""
_ACCESS_SETTINGS = r"^(http|credential|url|user)\.|^core\.(sshcommand|askpass)$"


@dataclass(frozen=True)
class RemoteBranch:
    remote: str
    ref: str
    is_partial: bool = False
    """Whether a fetch brings only the names of the latest commit's files."""
    env: dict[str, str] = field(default_factory=dict)

    def fetch(self) -> str | None:
        """Return the branch's latest commit, or None if there is no such branch."""
        lines = self._git("ls-remote", "--", self.remote, self.ref).splitlines()
        tip = dict(line.split("\t")[::-1] for line in lines).get(self.ref)
        if tip and self.is_partial:
            # The branch may have moved since it was listed, and only one commit is fetched.
            self._fetch("--depth=1", "--filter=blob:none", wanted=[f"+{self.ref}:refs/tip"])
            return self._git("rev-parse", "refs/tip")
        if tip:
            self._fetch(wanted=[self.ref])
        return tip

    def entries(self, tip: str | None) -> dict[str, str]:
        """Return the entry of each of a commit's files, by its name."""
        lines = self._git("ls-tree", "--full-tree", "-z", tip).split("\0")[:-1] if tip else []
        return {name: entry for entry, _, name in (line.partition("\t") for line in lines)}

    def download(self, entries: list[str]) -> None:
        """Fetch these files in one request. Otherwise git would ask for each when it is read."""
        if entries and self.is_partial:
            self._fetch("--filter=blob:none", wanted=[e.removeprefix(FILE) for e in entries])

    def read(self, entry: str) -> bytes:
        return git_bytes("cat-file", "blob", entry.removeprefix(FILE), env=self.env)

    def add(self, paths: list[Path]) -> dict[str, str]:
        """Store files for a later `push`, and return their entries by their names."""
        listed = "".join(f"{path.absolute()}\n" for path in paths)
        hashes = self._git("hash-object", "-w", "--no-filters", "--stdin-paths", stdin=listed)
        return {path.name: FILE + one for path, one in zip(paths, hashes.split(), strict=True)}

    def push(self, entries: dict[str, str], tip: str | None, message: str) -> None:
        """Commit these files on top of `tip`. It fails if the branch has moved on."""
        listed = "".join(f"{entry}\t{name}\0" for name, entry in entries.items())
        tree = self._git("mktree", "-z", "--missing", stdin=listed)
        try:
            self._git("var", "GIT_COMMITTER_IDENT")
            identity = []
        except GitError:
            identity = ["-c", "user.name=backbench", "-c", "user.email="]
        parent = ["-p", tip] if tip else []
        commit = self._git(*identity, "commit-tree", tree, *parent, stdin=message)
        self._git("push", "--quiet", "--", self.remote, f"{commit}:{self.ref}")

    def _fetch(self, *options: str, wanted: list[str]) -> None:
        # Without negotiation, the remote sends files even of a commit that is already here.
        setting = ["-c", "fetch.negotiationAlgorithm=noop"] if self.is_partial else []
        quiet = ("--quiet", "--no-tags", "--no-write-fetch-head", "--stdin")
        lines = "".join(f"{name}\n" for name in wanted)
        self._git(*setting, "fetch", *quiet, *options, "--", self.remote, stdin=lines)

    def _git(self, *arguments: str, stdin: str = "") -> str:
        return git(*arguments, stdin=stdin, env=self.env)


@contextlib.contextmanager
def opened(remote: str, branch: str, is_partial: bool) -> Iterator[RemoteBranch]:
    """Open a branch in the current repository or, for a partial fetch, in a temporary one.

    A partial fetch would make the user's own repository shallow.
    """
    ref = f"refs/heads/{branch}"
    if not is_partial:
        git("rev-parse", "--git-dir")
        yield RemoteBranch(remote, ref)
        return
    url = git("ls-remote", "--get-url", "--", remote)
    root = Path(ask("rev-parse", "--show-toplevel") or ".")
    if (root / url).exists():
        url = str((root / url).resolve())
    with tempfile.TemporaryDirectory(prefix="backbench-", ignore_cleanup_errors=True) as folder:
        env = {"GIT_DIR": folder}
        git("init", "--quiet", "--bare", env=env)
        env |= _settings([*_access_settings(), ("gc.auto", "0"), ("maintenance.auto", "false")])
        git("config", "--", "remote.records.url", url, env=env)
        yield RemoteBranch("records", ref, True, env)


def _access_settings() -> list[tuple[str, str]]:
    """List the current repository's own settings for reaching a remote, such as a job's token."""
    found = ask("config", "--local", "--includes", "-z", "--get-regexp", _ACCESS_SETTINGS) or ""
    parts = (setting.partition("\n") for setting in found.split("\0")[:-1])
    return [(key, value if has_value else "true") for key, has_value, value in parts]


def _settings(settings: list[tuple[str, str]]) -> dict[str, str]:
    """Return the variables that add git settings to those that the environment already has."""
    first = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
    env = {"GIT_CONFIG_COUNT": str(first + len(settings))}
    for index, (key, value) in enumerate(settings, first):
        env |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
    return env
