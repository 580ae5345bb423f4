"""Runs `ab --build` on both sides, and checks that each side's models are its own."""

import contextlib
import re
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from backbench.backends.catalog import installed
from backbench.errors import BackbenchError
from backbench.exchange import merge_base
from backbench.exchange.base_isolation import Isolation, exists, words_of
from backbench.exchange.base_tree import BaseTree
from backbench.exchange.build_command import BuildCommand, BuildError
from backbench.exchange.git import OTHER_REPOSITORY, git
from backbench.files import files_of
from backbench.models import sources
from backbench.scenario import loading
from backbench.scenario.loading import LoadedScenario
from backbench.wording import listing

# A file system takes its times from a coarse clock, and some keep only whole or even seconds.
_TICK_S, _COARSE_TICK_NS = 0.02, 2 * 10**9


@dataclass(frozen=True)
class Moment:
    time_ns: int

    @classmethod
    def now(cls) -> "Moment":
        moment = cls(time.time_ns())
        time.sleep(_TICK_S)
        return moment

    def precedes_write_of(self, file: Path) -> bool:
        """Say whether a file, or a link to it, has been written or moved into place since."""
        if not file.exists():
            return False
        latest_ns = max(max(s.st_mtime_ns, s.st_ctime_ns) for s in (file.stat(), file.lstat()))
        is_coarse = latest_ns % 10**9 == 0
        return latest_ns >= self.time_ns - (_COARSE_TICK_NS if is_coarse else 0)


def build_both(command: BuildCommand, tree: BaseTree, arguments: list[str]) -> Moment:
    """Build base and then head, and return when head's build began.

    Head comes last, so that whatever the command installs or overwrites ends up as head's.
    """
    tree.prepare_for_build()
    isolation, base_began = Isolation(tree), Moment.now()
    _build_base(command, tree, isolation)
    named = (file for path in _named_models(arguments) for file in files_of(path))
    overwritten = [tree.name_of(file) for file in named if base_began.precedes_write_of(file)]
    head_began = Moment.now()
    commit = git("rev-parse", "HEAD")
    command.run("head", Path(), _variables(tree, "head", tree.root, commit))
    if overwritten:
        raise BackbenchError(
            f"--build: the base's build wrote {listing(overwritten)} outside its own tree, where "
            "head's model lies; have the command write to a relative path within the repository"
        )
    isolation.check(command.text)
    return head_began


def require_models(scenarios: Iterable[LoadedScenario]) -> None:
    """Refuse a scenario of head's whose model is still missing after the build."""
    for loaded in scenarios:
        for name in loaded.scenario.model, *(stage.model for stage in loaded.scenario.stage):
            if not name or sources.is_builtin(name) or sources.is_on_hub(name):
                continue
            if not (loaded.folder / Path(name).expanduser()).exists():
                raise BackbenchError(f"--build: head's build left no {name}, for {loaded.origin}")


def _variables(tree: BaseTree, side: str, root: Path, commit: str) -> dict[str, str]:
    return {
        "BACKBENCH_SIDE": side,
        "BACKBENCH_COMMIT": commit,
        "BACKBENCH_TREE": str(root),
        "BACKBENCH_CHECKOUT": str(tree.root),
    }


def _build_base(command: BuildCommand, tree: BaseTree, isolation: Isolation) -> None:
    folder = tree.in_base(Path.cwd()) or tree.copy
    folder.mkdir(parents=True, exist_ok=True)  # head may have added it
    own = _variables(tree, "base", tree.copy, tree.commit)
    try:
        command.run("base", folder, {**isolation.variables(), **OTHER_REPOSITORY, **own})
    except BuildError as error:
        advice = _advice_on_base(command.text, error.last_lines, tree)
        raise BackbenchError("\n".join([str(error), *advice, *tree.warnings])) from error


def _advice_on_base(command: str, last_lines: list[str], tree: BaseTree) -> list[str]:
    """Point out the files in a failed command or in its last words that only head has."""
    output = "\n".join(last_lines).replace(str(tree.copy), str(tree.root))
    paths = [word.rstrip(":,.") for word in re.findall(r"\S*[./\\]\S+", output)]
    words = words_of(command) + [word for path in paths for word in words_of(path)]
    added, ignored = list[str](), list[str]()
    for path in (Path(word).absolute() for word in words):
        if exists(path) and (old := tree.in_base(path)) and not old.exists():
            (added if tree.would_commit(path) else ignored).append(tree.name_of(path))
    advice = []
    if added:
        advice.append(
            f"{listing(added)} is not in git at the base ({tree.commit[:10]}); merge it first, or "
            "have the command do something else where BACKBENCH_SIDE is `base`"
        )
    if ignored:
        advice.append(
            f"git ignores {listing(ignored)}, so the base's tree lacks it; the command can read "
            "it from the folder in the variable BACKBENCH_CHECKOUT"
        )
    return advice


def _named_models(arguments: list[str]) -> list[Path]:
    """List the local models that the arguments name, as far as they can be read yet."""
    found = []
    for argument in arguments:
        for one in merge_base.matches(argument) or [argument]:
            with contextlib.suppress(BackbenchError):  # head's build may be what makes it
                for loaded in loading.resolve(one, Path(), installed()):
                    found += merge_base.local_models(loaded)
    return found
