"""Gets the scenarios as they were at a branch's merge base. The user's checkout is only read."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from backbench.backends.catalog import installed
from backbench.data import datasets
from backbench.errors import BackbenchError
from backbench.exchange.git import ask, git
from backbench.models import sources
from backbench.models.cache import Cache
from backbench.records.schema import Git, Selection
from backbench.scenario import loading, overrides
from backbench.scenario.loading import LoadedScenario


@dataclass(frozen=True)
class Side:
    label: str
    selection: Selection
    scenarios: list[LoadedScenario]
    git: Git | None = None
    from_git: bool = False
    """Whether it is from git, and so may lack what head has and is matched by name alone."""
    warnings: list[str] = field(default_factory=list)


@contextlib.contextmanager
def checked_out(ref: str, selection: Selection, heads: list[LoadedScenario]) -> Iterator[Side]:
    """Copy the merge base's files to the cache, and find the counterparts of head's scenarios."""
    root, commit = Path(git("rev-parse", "--show-toplevel")), _merge_base(ref)
    with Cache().lease() as scratch:
        tree = _Tree(root, scratch / "base")
        index = {"GIT_INDEX_FILE": str(scratch / "index")}
        git("-C", root, "read-tree", commit, env=index)
        git("-C", root, "checkout-index", "--all", f"--prefix={tree.copy.as_posix()}/", env=index)
        tree.redirect_links()
        try:
            scenarios = tree.scenarios(selection, heads)
            if config := selection.quant_config:
                moved = tree.move("quant_config", Path(os.path.normpath(Path(config).absolute())))
                selection = selection.replace(quant_config=moved)
            warnings = [
                f"{name} is not in git at the base, so both sides use the same copy of it"
                for name in tree.shared
            ]
            yield Side(ref, selection, scenarios, Git(commit=commit, dirty=False), True, warnings)
        except BackbenchError as error:
            message = str(error).replace(f"{tree.copy}{os.sep}", f"{commit[:10]}:")
            raise BackbenchError(message) from error


def _merge_base(ref: str) -> str:
    """Find the commit. `ref` is also tried on origin, as a CI job has no branches of its own."""
    verify = ("rev-parse", "--verify", "--quiet", "--end-of-options")
    tip = ask(*verify, f"{ref}^{{commit}}") or ask(*verify, f"origin/{ref}^{{commit}}")
    if found := tip and ask("merge-base", "HEAD", tip):
        return found
    cause = f"{ref} shares no history with HEAD" if tip else f"git knows no commit {ref!r}"
    if git("rev-parse", "--is-shallow-repository") == "true":
        cause += "; the clone is shallow, so fetch it whole (`fetch-depth: 0` on GitHub)"
    raise BackbenchError(f"--base-ref: {cause}")


class _Tree:
    """The checkout at `root`, and a `copy` of the base's files."""

    def __init__(self, root: Path, copy: Path) -> None:
        self.root, self.copy = root.resolve(), copy
        self.shared: dict[str, None] = {}

    def scenarios(self, selection: Selection, heads: list[LoadedScenario]) -> list[LoadedScenario]:
        names = {_place(loaded.origin): loaded.name for loaded in heads}
        found = {}
        for argument in selection.scenarios or [str(loading.SHIPPED)]:
            for place, loaded in self._resolve(argument):
                if not selection.suite or selection.suite in loaded.scenario.tags:
                    found[place] = replace(loaded, name=names.get(place, loaded.name))
        flagged = (overrides.applied(one, selection, Path(), installed()) for one in found.values())
        return loading.told_apart([loaded.moved(self.move, installed()) for loaded in flagged])

    def redirect_links(self) -> None:
        """Point the copy's links at the base's files, where they lead back into the checkout."""
        for link in [path for path in self.copy.rglob("*") if path.is_symlink()]:
            target = link.readlink()
            if target.is_absolute() and (old := self._in_base(target)):
                link.unlink()
                link.symlink_to(old, target.is_dir())

    def move(self, key: str, path: Path) -> str:
        old = self._in_base(path)
        is_samples = key in ("data", "calibration")
        # Git often has a checkpoint's config, and ignores its weights.
        is_model_folder = key == "model" and sources.is_model_folder(path, installed().formats)
        if old and is_model_folder and sources.lacks_model(old):
            self.shared[old.relative_to(self.copy).as_posix()] = None
            return str(path)
        if old and old.exists() and (not is_samples or _has_samples(old)):
            return str(old)
        if not path.exists():
            return str(old or path)
        if old or key == "model":
            self.shared[old.relative_to(self.copy).as_posix() if old else str(path)] = None
        return str(path)

    def _resolve(self, argument: str) -> Iterator[tuple[Path, LoadedScenario]]:
        """Yield the place and the base's version of each scenario that the argument names."""
        heads = {_place(new.origin): new for new in loading.resolve(argument, Path(), installed())}
        places = list(heads)
        folder = _place(argument)
        if folder not in heads and folder.is_dir() and (old := self._in_base(folder)):
            places += [folder / f.name for f in sorted(old.glob("*")) if loading.is_scenario(f)]
        for place in dict.fromkeys(places):
            old = self._in_base(place)
            if sources.is_builtin(argument) or sources.is_on_hub(argument) or not old:
                yield place, heads[place]
            elif old.is_file() and place.suffix.casefold() == ".toml":
                yield place, replace(loading.read(old, installed()), folder=place.parent)
            elif old.exists() or not self._is_added(place):
                yield place, heads[place]

    def _is_added(self, path: Path) -> bool:
        """Say whether git would commit a file, which it won't if ignored or in a submodule."""
        listing = ("ls-files", "--cached", "--others", "--exclude-standard", "--", path)
        return bool(ask("-C", self.root, "--literal-pathspecs", *listing))

    def _in_base(self, path: Path) -> Path | None:
        for spelling in path, _place(str(path)):
            if spelling.is_relative_to(self.root):
                return self.copy / spelling.relative_to(self.root)
        return None


def _has_samples(path: Path) -> bool:
    """Tell data from a folder that a placeholder keeps in git while its samples are ignored."""
    return not datasets.is_raw(path) or bool(datasets.files_of(path))


def _place(name: str) -> Path:
    path = Path(os.path.normpath(Path(name).expanduser().absolute()))
    return path.resolve() if path.is_dir() else path.parent.resolve() / path.name
