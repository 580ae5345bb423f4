"""The scenarios as they were at a branch's merge base. The user's checkout is only read."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from backbench.changes.ab import Side
from backbench.errors import BackbenchError
from backbench.hosting.git import ask, git
from backbench.models import sources
from backbench.models.cache import Cache
from backbench.scenario import loading, paths
from backbench.scenario.loading import LoadedScenario
from backbench.scenario.selection import Selection
from backbench.store.records import Git


@contextlib.contextmanager
def base_side(ref: str, head: Side, selection: Selection) -> Iterator[Side]:
    root, commit = Path(git("rev-parse", "--show-toplevel")), _merge_base(ref)
    with Cache().lease() as scratch:
        tree = _Tree(root, scratch / "base")
        index = {"GIT_INDEX_FILE": str(scratch / "index")}
        git("-C", root, "read-tree", commit, env=index)
        git("-C", root, "checkout-index", "--all", f"--prefix={tree.copy.as_posix()}/", env=index)
        try:
            scenarios = tree.scenarios(selection, head.scenarios)
            if config := selection.quant_config:
                moved = tree.move("quant_config", Path(os.path.normpath(Path(config).absolute())))
                selection = selection.model_copy(update={"quant_config": moved})
            warnings = [
                f"{name} is not in git at the base, so both sides use the same copy of it"
                for name in tree.shared
            ]
            yield Side(ref, scenarios, selection, Git(commit=commit, dirty=False), True, warnings)
        except BackbenchError as error:
            message = str(error).replace(f"{tree.copy}{os.sep}", f"{commit[:10]}:")
            raise BackbenchError(message) from error


def _merge_base(ref: str) -> str:
    """A CI job has the remote's branches, but none of its own."""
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
        names = {_place(one.origin): one.name for one in heads}
        found = {}
        for argument in selection.scenarios or [str(loading.SHIPPED)]:
            for place, one in self._resolve(argument):
                if not selection.suite or selection.suite in one.scenario.tags:
                    found[place] = replace(one, name=names.get(place, one.name))
        return loading.told_apart([paths.moved(one, self.move) for one in found.values()])

    def move(self, key: str, path: Path) -> str:
        twin = self._twin(path)
        # A folder of samples that git ignores is often kept in it by a placeholder.
        is_samples = key in ("data", "calibration")
        if twin and (any(twin.glob("*.[nN][pP][zZ]")) if is_samples else twin.exists()):
            return str(twin)
        if not path.exists():
            return str(twin or path)
        if twin or key == "model":
            self.shared[twin.relative_to(self.copy).as_posix() if twin else str(path)] = None
        return str(path)

    def _resolve(self, argument: str) -> Iterator[tuple[Path, LoadedScenario]]:
        """The base's counterpart of each scenario that the argument names, by its place."""
        heads = {_place(one.origin): one for one in loading.resolve(argument, Path())}
        places = list(heads)
        folder = _place(argument)
        if folder not in heads and folder.is_dir() and (twin := self._twin(folder)):
            places += [folder / f.name for f in sorted(twin.glob("*")) if loading.is_scenario(f)]
        for place in dict.fromkeys(places):
            twin = self._twin(place)
            if sources.is_builtin(argument) or sources.is_on_hub(argument) or not twin:
                yield place, heads[place]
            elif twin.is_file() and place.suffix.casefold() == ".toml":
                yield place, replace(loading.read(twin), folder=place.parent)
            elif twin.exists() or not self._is_added(place):
                yield place, heads[place]

    def _is_added(self, path: Path) -> bool:
        """Not so for what git ignores, or leaves to a submodule."""
        listing = ("ls-files", "--cached", "--others", "--exclude-standard", "--", path)
        return bool(ask("-C", self.root, "--literal-pathspecs", *listing))

    def _twin(self, path: Path) -> Path | None:
        for spelling in path, _place(str(path)):
            if spelling.is_relative_to(self.root):
                return self.copy / spelling.relative_to(self.root)
        return None


def _place(name: str) -> Path:
    path = Path(os.path.normpath(Path(name).expanduser().absolute()))
    return path.resolve() if path.is_dir() else path.parent.resolve() / path.name
