"""Finds a branch's merge base, and the scenarios as they were there."""

import contextlib
import glob
import os
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from backbench.backends.catalog import installed
from backbench.data import datasets
from backbench.errors import BackbenchError
from backbench.exchange.base_tree import BaseTree, place
from backbench.exchange.git import ask, git
from backbench.models import model_files, sources
from backbench.models.model import format_of
from backbench.records.schema import Selection
from backbench.scenario import loading, overrides
from backbench.scenario.loading import LoadedScenario

_MODEL_KEYS = ("model", "own_model")


def find(ref: str) -> tuple[Path, str]:
    """Return the checkout's root and the commit.

    `ref` is also tried on origin, as a CI job has no branches of its own.
    """
    root = Path(git("rev-parse", "--show-toplevel"))
    verify = ("rev-parse", "--verify", "--quiet", "--end-of-options")
    tip = ask(*verify, f"{ref}^{{commit}}") or ask(*verify, f"origin/{ref}^{{commit}}")
    if found := tip and ask("merge-base", "HEAD", tip):
        return root, found
    cause = f"{ref} shares no history with HEAD" if tip else f"git knows no commit {ref!r}"
    if git("rev-parse", "--is-shallow-repository") == "true":
        cause += "; the clone is shallow, so fetch it whole (`fetch-depth: 0` on GitHub)"
    raise BackbenchError(f"--base-ref: {cause}")


def matches(argument: str, folder: Path = Path()) -> list[str]:
    """Expand a pattern such as `models/*.onnx`, which a shell can't do before the files exist."""
    if sources.is_builtin(argument) or sources.is_on_hub(argument) or Path(argument).exists():
        return []
    return sorted(glob.glob(argument, root_dir=folder, recursive=True))  # noqa: PTH207


def local_models(loaded: LoadedScenario) -> list[Path]:
    """List the files and folders that a scenario names as models."""
    found = []

    def note(key: str, path: Path) -> str:
        if key in _MODEL_KEYS:
            found.append(path)
        return str(path)

    loaded.moved(note, installed())
    return found


class BaseScenarios:
    """Reads the base's scenarios, and points each at the base's own files where it has them."""

    def __init__(self, tree: BaseTree, is_built: bool) -> None:
        self._tree, self._is_built = tree, is_built
        self._warnings: dict[str, None] = {}

    @property
    def warnings(self) -> list[str]:
        return list(self._warnings)

    def read(self, selection: Selection, heads: list[LoadedScenario]) -> list[LoadedScenario]:
        """Find the counterparts of head's scenarios, and those that head has removed."""
        names = {place(loaded.origin): loaded.name for loaded in heads}
        found = {}
        for argument in selection.scenarios or [str(loading.SHIPPED)]:
            for path, loaded in self._expand(argument):
                if not selection.suite or selection.suite in loaded.scenario.tags:
                    found[path] = replace(loaded, name=names.get(path, loaded.name))
        moved = []
        for loaded in found.values():
            flagged = overrides.applied(loaded, selection, Path(), installed())
            move = partial(self._move, generates=bool(flagged.scenario.generate))
            moved.append(flagged.moved(move, installed()))
        return loading.told_apart(moved)

    def moved_flags(self, selection: Selection) -> Selection:
        if not (config := selection.quant_config):
            return selection
        path = Path(os.path.normpath(Path(config).absolute()))
        return selection.replace(quant_config=self._move("quant_config", path))

    def _expand(self, argument: str) -> Iterator[tuple[Path, LoadedScenario]]:
        in_head = matches(argument)
        for one in in_head or [argument]:
            yield from self._resolve(one)
        folder = self._tree.in_base(Path.cwd())
        for removed in matches(argument, folder) if in_head and folder else []:
            if not Path(removed).exists() and (old := self._tree.in_base(place(removed))):
                if loading.is_scenario(old):
                    yield place(removed), self._read_file(old, place(removed))
                else:
                    yield place(removed), loading.of_model(removed, old.stem, Path(), installed())

    def _resolve(self, argument: str) -> Iterator[tuple[Path, LoadedScenario]]:
        """Yield the place and the base's version of each scenario that the argument names."""
        heads = {place(new.origin): new for new in loading.resolve(argument, Path(), installed())}
        paths, folder = list(heads), place(argument)
        if folder not in heads and folder.is_dir() and (old := self._tree.in_base(folder)):
            paths += [folder / f.name for f in sorted(old.glob("*")) if loading.is_scenario(f)]
        for path in dict.fromkeys(paths):
            old = self._tree.in_base(path)
            if sources.is_builtin(argument) or sources.is_on_hub(argument) or not old:
                yield path, heads[path]
            elif old.is_file() and path.suffix.casefold() == ".toml":
                yield path, self._read_file(old, path)
            elif not self._is_added(path, heads[path]):
                yield path, heads[path]

    def _read_file(self, old: Path, path: Path) -> LoadedScenario:
        self._tree.restore([old])
        return replace(loading.read(old, installed()), folder=path.parent)

    def _is_added(self, path: Path, loaded: LoadedScenario) -> bool:
        """Say whether head adds a scenario, or a model that was named by itself.

        What git doesn't hold may be a script's output, which the base would have had too. So it
        is added only if it is a scenario whose models git holds.
        """
        tree, formats = self._tree, installed().formats
        if not tree.is_added(path):
            return False
        if loading.is_scenario(path) and tree.head_holds(path):
            return True
        generates = bool(loaded.scenario.generate)
        models = (model_files.main_files(one, formats, generates) for one in local_models(loaded))
        return all(any(map(tree.head_holds, files)) for files in models if files)

    def _move(self, key: str, path: Path, generates: bool = False) -> str:
        """Choose between the base's version of a file and, where it has none, head's."""
        old = self._tree.in_base(path)
        if old and old.exists():
            if key in _MODEL_KEYS:
                is_usable = self._restore_model(old, path, generates)
            else:
                is_usable = self._restore_other(key, old)
            if is_usable:
                return str(old)
        if not path.exists():
            return str(old or path)
        if old or key in _MODEL_KEYS:
            name = self._tree.name_of(old or path)
            text = f"{name} is not in git at the base, so both sides use the same copy of it"
            self._warnings[text] = None
        return str(path)

    def _restore_model(self, old: Path, new: Path, generates: bool) -> bool:
        """Restore a model's files from Git LFS, and say whether the base has all of them.

        Git often has a graph or a checkpoint's config, and ignores the weights. The base's graph
        need not fit head's weights, so a model is never put together from both sides.
        """
        tree, formats = self._tree, installed().formats
        if new.is_dir() and not format_of(new, formats) and sources.lacks_model(old):
            return False
        if not self._is_built:
            for file in model_files.main_files(new, formats, generates):
                counterpart = tree.in_base(file)
                if counterpart and not counterpart.exists() and not tree.head_holds(file):
                    return False
        tree.restore(model_files.config_files(old), is_required=False)
        tree.restore(graphs := model_files.main_files(old, formats, generates))
        weights = [file for graph in graphs for file in model_files.weight_files(graph)]
        tree.restore(weights)
        if old.is_file() and old.suffix.casefold() not in (".onnx", ".xml"):
            # A plug-in's format may keep its weights in a file of the same name.
            tree.restore(old.parent.glob(f"{glob.escape(old.stem)}.*"), is_required=False)
        # An IR without constants has no weights on either side.
        return all(
            file.exists() or not (tree.root / tree.name_of(file)).exists() for file in weights
        )

    def _restore_other(self, key: str, old: Path) -> bool:
        """Restore what a key names from Git LFS, and say whether the base has it."""
        if key == "processor":
            self._tree.restore(model_files.config_files(old))
            return True
        self._tree.restore([old])
        if key in ("data", "calibration"):
            if not datasets.is_raw(old):
                return True
            # A placeholder may keep a folder in git, while its samples are ignored.
            self._tree.restore(samples := datasets.files_of(old))
            return bool(samples)
        for backend in installed().backends.values():
            with contextlib.suppress(BackbenchError):  # planning says what is wrong with the file
                self._tree.restore(backend.included_files(key, old), is_required=False)
        return True
