"""Finds the two sides of `ab`: two named scenarios, or the working tree and its merge base."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from backbench.errors import BackbenchError
from backbench.exchange import base_tree, merge_base
from backbench.exchange.build_command import BuildCommand
from backbench.jobs import ab_builds
from backbench.jobs.ab_models import ModelOrigins
from backbench.jobs.run import find_scenarios
from backbench.machine import git_state
from backbench.records.schema import Git, Selection
from backbench.scenario.cases import Case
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
    doubt: Callable[[Case, Case], str | None] = lambda base, head: None
    """For the base: says why one of its cases and head's counterpart can't be called unchanged."""


@contextlib.contextmanager
def open_sides(
    base: Selection, head: Selection, ref: str | None, build: BuildCommand | None
) -> Iterator[tuple[Side, Side]]:
    if ref is not None:
        with base_tree.copied(*merge_base.find(ref)) as tree:
            yield _from_git(tree, ref, base.or_default_suite(), head.or_default_suite(), build)
    elif len(head.scenarios) == 2:
        yield _named(base, head.scenarios[0]), _named(head, head.scenarios[1])
    else:
        found = f"found {len(head.scenarios)} arguments"
        raise BackbenchError(f"ab: {found}; expected BASE and HEAD, --base-ref or --calibrate")


def _named(selection: Selection, argument: str) -> Side:
    selection = selection.replace(scenarios=[argument])
    return Side(argument, selection, find_scenarios(selection))


def _from_git(
    tree: base_tree.BaseTree, ref: str, base: Selection, head: Selection, build: BuildCommand | None
) -> tuple[Side, Side]:
    state = git_state(Path())  # before the build, which may rewrite tracked files
    head_build = ab_builds.build_both(build, tree, head.scenarios) if build else None
    named = [one for given in head.scenarios for one in merge_base.matches(given) or [given]]
    head = head.replace(scenarios=named)
    try:
        heads = find_scenarios(head)
    except BackbenchError as error:
        if not build:
            raise
        raise BackbenchError(f"after head's build: {error}") from error
    if build:
        ab_builds.require_models(heads)
    reader = merge_base.BaseScenarios(tree, is_built=bool(build))
    bases, base = reader.read(base, heads), reader.moved_flags(base)
    origins = ModelOrigins(tree, {loaded.name: loaded.folder for loaded in heads}, head_build)
    before = Side(
        ref,
        base,
        bases,
        Git(commit=tree.commit, dirty=False),
        from_git=True,
        warnings=tree.warnings + reader.warnings,
        doubt=origins.doubt,
    )
    return before, Side("the working tree", head, heads, state)
