"""A copy of one commit's files, beside the user's checkout, which is only read."""

import contextlib
import os
import shutil
import stat
import sys
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

from backbench.errors import BackbenchError
from backbench.exchange import lfs
from backbench.exchange.git import OTHER_REPOSITORY, ask, git
from backbench.models.cache import Cache
from backbench.wording import listing, shell_word

_SUBMODULE_MODE = "160000"


def place(name: str | Path) -> Path:
    """Make a path absolute and resolve its folders. A link to a file stays a link."""
    path = Path(os.path.normpath(Path(name).expanduser().absolute()))
    return path.resolve() if path.is_dir() else path.parent.resolve() / path.name


class BaseTree:
    """The checkout at `root`, and a `copy` of its files as they were at `commit`.

    Files in Git LFS stay pointers, and submodules stay empty, until they are asked for.
    """

    def __init__(self, root: Path, commit: str, scratch: Path) -> None:
        self.root, self.commit, self.scratch = root.resolve(), commit, scratch.resolve()
        self.copy = self.scratch / "base"
        self.warnings: list[str] = []
        self.committed: dict[Path, Path] = {}
        """The files in the copy that came from git, each with its repository's checkout."""
        self._commits: dict[Path, str] = {}
        self._waiting_submodules: dict[Path, str] = {}
        self._unreadable_submodules: list[Path] = []
        self._stores: dict[Path, lfs.Store] = {}
        self._copy_files(self.root, commit)

    def in_base(self, path: Path) -> Path | None:
        """Give a path's counterpart in the copy, or None if it is outside the repository."""
        for spelling in path, place(path):
            if spelling.is_relative_to(self.root):
                old = self.copy / spelling.relative_to(self.root)
                self._fill_submodules(old)
                return old
        return None

    def name_of(self, path: Path) -> str:
        """Spell a path of either side from the repository's root, if it is within."""
        for top in self.copy, self.root:
            if path.is_relative_to(top):
                return path.relative_to(top).as_posix()
        return str(path)

    def head_holds(self, path: Path) -> bool:
        """Say whether git tracks the file in the checkout that a path leads to."""
        return self._folded(self.name_of(path.resolve())) in self._tracked

    def is_added(self, path: Path) -> bool:
        """Say whether the base is known to lack a path that head has, or would commit."""
        old = self.in_base(path)
        if not old or old.exists() or any(map(old.is_relative_to, self._unreadable_submodules)):
            return False
        return self.would_commit(path)

    def would_commit(self, path: Path) -> bool:
        """Say whether a path is tracked, or is a new one that git doesn't ignore."""
        listed = ("ls-files", "--cached", "--others", "--exclude-standard", "--", path)
        return self.head_holds(path) or bool(ask("-C", self.root, "--literal-pathspecs", *listed))

    def restore(self, paths: Iterable[Path], is_required: bool = True) -> None:
        """Give their content to the files in Git LFS at these paths of the copy, or below them."""
        for path in paths:
            self._fill_submodules(path, below=True)
            for file in path.rglob("*") if path.is_dir() else [path]:
                try:
                    self._restore(file.resolve())
                except lfs.UnavailableError as error:
                    if is_required:
                        raise BackbenchError(self._lfs_problem([file], error)) from error

    def prepare_for_build(self) -> None:
        """Give the copy what a script finds in the checkout: submodules, LFS files and git."""
        self._fill_submodules(self.copy, below=True)
        for checkout, commit in self._commits.items():
            _make_repository(self.copy / checkout.relative_to(self.root), checkout, commit)
        missing, failure = [], None
        for file, checkout in self.committed.items():
            # Where head's file is a pointer too, the build evidently does without it.
            if not lfs.pointer_in(file) or lfs.pointer_in(self.root / self.name_of(file)):
                continue
            try:
                self._restore(file, may_download=failure is None)
            except lfs.UnavailableError as error:
                failure = failure or error
                missing.append((checkout, file))
        if failure:
            files = [file for checkout, file in missing if checkout == missing[0][0]]
            self.warnings.append(self._lfs_problem(files, failure))

    def _copy_files(self, checkout: Path, commit: str) -> None:
        folder = self.copy / checkout.relative_to(self.root)
        folder.mkdir(parents=True, exist_ok=True)
        index = self.scratch / f"index-{len(self._commits)}"
        self._commits[checkout] = commit
        env = {**OTHER_REPOSITORY, "GIT_INDEX_FILE": str(index)}
        git("-C", checkout, "read-tree", "--no-recurse-submodules", commit, env=env)
        prefix = f"--prefix={folder.as_posix()}/"
        git("-C", checkout, *lfs.WITHOUT_FILTER, "checkout-index", "--all", prefix, env=env)
        for entry in git("-C", checkout, "ls-files", "--stage", "-z", env=env).split("\0")[:-1]:
            details, name = entry.split("\t", 1)
            mode, object_id, _ = details.split()
            if mode == _SUBMODULE_MODE:
                self._waiting_submodules[folder / name] = object_id
            elif (folder / name).is_symlink():
                self._redirect(folder / name)
            else:
                self.committed[folder / name] = checkout

    def _redirect(self, link: Path) -> None:
        """Point a link at the base's file, if it leads back into the checkout."""
        target = link.readlink()
        if target.is_absolute() and (old := self.in_base(target)):
            link.unlink()
            link.symlink_to(old, target.is_dir())

    def _fill_submodules(self, path: Path, below: bool = False) -> None:
        """Copy the submodules that a path of the copy lies in, and if asked, those below it."""

        def is_wanted(folder: Path) -> bool:
            real = Path(os.path.realpath(path))  # which, unlike `resolve`, accepts a loop of links
            return real.is_relative_to(folder) or (below and folder.is_relative_to(real))

        while folder := next(filter(is_wanted, self._waiting_submodules), None):
            commit, name = self._waiting_submodules.pop(folder), self.name_of(folder)
            if not (self.root / name / ".git").exists():  # the checkout does without it too
                continue
            if ask("-C", self.root / name, "cat-file", "-t", commit, env=OTHER_REPOSITORY):
                self._copy_files(self.root / name, commit)
            else:
                self._unreadable_submodules.append(folder)
                self.warnings.append(
                    f"the submodule {name} lacks the base's commit, so it is empty at the base; "
                    f"run `git -C {shell_word(name)} fetch origin {commit}`"
                )

    def _restore(self, file: Path, may_download: bool = True) -> None:
        checkout = self.committed.get(file)
        if not checkout or not (pointer := lfs.pointer_in(file)):
            return
        if checkout not in self._stores:
            self._stores[checkout] = lfs.Store(checkout)
        name = (self.root / self.name_of(file)).relative_to(checkout).as_posix()
        if not self._stores[checkout].copy_to(file, pointer, name):
            if not may_download:
                raise lfs.UnavailableError("it is not on this machine")
            self._stores[checkout].download_to(file, name)

    def _lfs_problem(self, files: list[Path], cause: Exception) -> str:
        checkout = self.committed[files[0].resolve()]
        where = "" if checkout == self.root else f"-C {shell_word(self.name_of(checkout))} "
        return (
            f"the base has only a Git LFS pointer for {listing(map(self.name_of, files), 2)}, "
            f"since {cause}; first run `git {where}lfs fetch origin {self._commits[checkout]}`, "
            "with access to the remote"
        )

    @cached_property
    def _tracked(self) -> set[str]:
        # Without this setting, git leaves out a submodule that was cloned in place.
        listed = ("-c", "submodule.active=.", "ls-files", "-z", "--recurse-submodules")
        return set(map(self._folded, git("-C", self.root, *listed).split("\0")))

    @cached_property
    def _ignores_case(self) -> bool:
        return ask("-C", self.root, "config", "--bool", "core.ignorecase") == "true"

    def _folded(self, name: str) -> str:
        return name.casefold() if self._ignores_case else name


@contextlib.contextmanager
def copied(root: Path, commit: str) -> Iterator[BaseTree]:
    """Copy a commit's files to the cache, and remove them afterwards with all that was added."""
    with Cache().lease() as scratch:
        scratch = scratch.resolve()
        try:
            yield BaseTree(root, commit, scratch)
        except BackbenchError as error:
            message = str(error).replace(f"{scratch / 'base'}{os.sep}", f"{commit[:10]}:")
            raise BackbenchError(message) from error
        finally:
            _make_removable(scratch)


def _make_repository(folder: Path, checkout: Path, commit: str) -> None:
    """Make a folder a repository at `commit`, which borrows the checkout's objects and refs.

    `git worktree add` would leave an entry in the user's repository if we were killed.
    """

    def theirs(*arguments: str) -> str:
        return git("-C", checkout, *arguments, env=OTHER_REPOSITORY)

    def ours(*arguments: str, stdin: str = "") -> None:
        git("-C", folder, *lfs.WITHOUT_FILTER, *arguments, stdin=stdin, env=OTHER_REPOSITORY)

    object_format = theirs("rev-parse", "--show-object-format")
    ours("init", "--quiet", "--template=", f"--object-format={object_format}")
    objects, shallow = (
        checkout / theirs("rev-parse", "--git-path", name) for name in ("objects", "shallow")
    )
    (folder / ".git/objects/info/alternates").write_bytes(os.fsencode(objects.as_posix()) + b"\n")
    if shallow.exists():
        shutil.copyfile(shallow, folder / ".git/shallow")
    refs = theirs("for-each-ref", "--format=%(objectname) %(refname)")
    (folder / ".git/packed-refs").write_bytes(os.fsencode(f"{refs}\n" if refs else ""))
    (folder / ".git/HEAD").write_bytes(f"{commit}\n".encode())
    ours("read-tree", "--no-recurse-submodules", "HEAD")
    if url := ask("-C", checkout, "config", "remote.origin.url", env=OTHER_REPOSITORY):
        ours("remote", "add", "--", "origin", url if ":" in url else str(checkout / url))


def _make_removable(top: Path) -> None:
    """Undo what would stop a removal: read-only folders, and on Windows read-only files."""
    for folder, subfolders, files in os.walk(top):
        for name in subfolders + (files if sys.platform == "win32" else []):
            with contextlib.suppress(OSError):
                if not (path := Path(folder, name)).is_symlink():
                    path.chmod(stat.S_IRWXU)
