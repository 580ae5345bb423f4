"""Finds the cases in which `ab --base-ref` can't know that each side ran its own commit's model."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from backbench.backends.catalog import installed
from backbench.errors import BackbenchError
from backbench.exchange.base_tree import BaseTree, place
from backbench.jobs.ab_builds import Moment
from backbench.models import model_files, sources
from backbench.models.model import Model
from backbench.records.comparisons import Comparison
from backbench.scenario.cases import Case
from backbench.wording import listing

_UNSEEN = "so a change to it can't be seen"


@dataclass(frozen=True)
class ModelOrigins:
    tree: BaseTree
    folders: Mapping[str, Path]
    """What the relative paths in each of head's scenarios start from, by its name."""
    head_build: Moment | None
    """When head's build began, if there was one."""

    def doubt(self, base: Case, head: Case) -> str | None:
        """Say why a case can't be called unchanged, and what to do about it.

        Raise BackbenchError if head's model is left over from an earlier build.
        """
        tree, build = self.tree, self.head_build
        untracked = [f for f in _files(head, self.folders[head.scenario]) if not tree.head_holds(f)]
        of_base = _files(base, Path())
        borrowed = [file for file in of_base if not file.resolve().is_relative_to(tree.copy)]
        if build:
            untracked = [file for file in untracked if not build.precedes_write_of(file)]
            built = {file for file in of_base if file.resolve() not in tree.committed}
            built.difference_update(borrowed)
            if stale := [file for file in untracked if tree.in_base(file) in built]:
                raise BackbenchError(
                    f"--build: head's build did not write {self._names(stale)}, though the base's "
                    "did, so the file may be stale; remove it, or have the command always write it"
                )
        if not (files := untracked or borrowed):
            return None
        names, real = self._names(files), files[0].resolve()
        if not (real.is_relative_to(tree.root) or real.is_relative_to(tree.copy)):
            advice = "commit it, or make it within the repository with --build COMMAND"
            return f"{names} lies outside the repository, {_UNSEEN}; {advice}"
        if build:
            whose = "head's" if untracked else "the base's"
            advice = "commit it, or have the command write it"
            return f"{whose} build did not make {names}, and git lacks it, {_UNSEEN}; {advice}"
        where = "" if untracked else " at the base"
        advice = "commit it, or make it on each side with --build COMMAND"
        return f"git doesn't hold {names}{where}, {_UNSEEN}; {advice}"

    def _names(self, files: list[Path]) -> str:
        return listing((self.tree.name_of(file.resolve()) for file in files), 1)


def undecided(comparisons: list[Comparison], doubt: str) -> list[Comparison]:
    """Make each `unchanged` inconclusive. A change that a setting has caused keeps its verdict."""
    found = []
    for row in comparisons:
        if row.verdict == "unchanged":
            row = row.replace(verdict="inconclusive", reason=doubt, untracked_model=True)
            if row.is_identical:  # its ratio of 1 compares a file with itself
                row = row.replace(ratio=None, ratio_lo=None, ratio_hi=None)
        found.append(row)
    return found


def _files(case: Case, folder: Path) -> list[Path]:
    """List the user's files that a case's models and its reference come from."""
    chosen = (choice.model for choice in case.part_choices.values() if choice.model)
    models = case.model, case.source, *chosen
    return list(dict.fromkeys(file for model in models for file in _files_of(model, folder)))


def _files_of(model: Model, folder: Path) -> Iterator[Path]:
    if model.assembly:
        for part in model.assembly.parts:
            yield from _files_of(part.model, folder)
    elif not (sources.is_builtin(model.source) or sources.is_on_hub(model.source)):
        named = (folder / Path(model.source).expanduser()).absolute()
        if model.path and named.is_dir() and not model.path.is_relative_to(named):
            # A checkpoint, whose export lies in the cache.
            weights = model_files.main_files(named, installed().formats, generates=True)
            yield from (place(file) for file in weights if ".safetensors" in file.name)
        else:
            yield from map(place, model.files)
