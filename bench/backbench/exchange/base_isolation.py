"""Keeps head's code out of the base's build, which would otherwise make head's model again."""

import contextlib
import filecmp
import importlib.metadata
import json
import os
import re
import shutil
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from backbench.errors import BackbenchError
from backbench.exchange.base_tree import BaseTree
from backbench.grouping import group_by
from backbench.wording import listing

_HOOK = Path(__file__).with_name("base_sitecustomize.py")
_WORDS = r'"([^"]+)"', r"'([^']+)'", r"""[^\s"'=;&|<>()]+"""


def words_of(command: str) -> list[str]:
    """List the parts of a command that may be paths, under any shell's rules."""
    return [word for pattern in _WORDS for word in re.findall(pattern, command)]


def exists(path: Path) -> bool:
    """Say whether there is such a file, even for a text that is too long to be a path."""
    return os.path.exists(path)  # noqa: PTH110


class Isolation:
    """Redirects the base's build away from the checkout, and then checks what it has used."""

    def __init__(self, tree: BaseTree) -> None:
        self._tree, self._folder = tree, tree.scratch / "python"
        self._folder.mkdir()
        shutil.copyfile(_HOOK, self._folder / "sitecustomize.py")

    def variables(self) -> dict[str, str]:
        """Move the variables that lead into the checkout, such as PATH or GITHUB_WORKSPACE."""
        changes = {}
        for name, value in os.environ.items():
            moved = os.pathsep.join(map(self._moved, value.split(os.pathsep)))
            if moved != value and not name.startswith("BACKBENCH_"):
                changes[name] = moved
        own = changes.get("PYTHONPATH", os.environ.get("PYTHONPATH"))
        return changes | {"PYTHONPATH": os.pathsep.join(filter(None, [str(self._folder), own]))}

    def check(self, command: str) -> None:
        """Refuse a build that has used head's version of a file that differs at the base."""
        logs = [os.fsdecode(log.read_bytes()) for log in self._folder.glob("*.log")]
        named = [word for word in words_of(command) if Path(word).is_absolute()]
        used = {Path(name) for name in (*named, *"".join(logs).split("\0")) if name}
        files = sorted({path.resolve() for path in used if exists(path) and path.is_file()})
        files = [file for file in files if not file.is_relative_to(self._tree.scratch)]
        lead = "--build: the base's build used head's"
        if direct := [self._tree.name_of(file) for file in files if self._is_heads_own(file)]:
            raise BackbenchError(
                f"{lead} {listing(direct)} from {self._tree.root}, so its model is not the base's; "
                "name the project's files by relative paths, in the command and in its scripts"
            )
        if copies := self._installed_copies(files):
            raise BackbenchError(
                f"{lead} {listing(copies)} from an installed copy, so its model is not the base's; "
                "install the project with `pip install -e`, or as a part of the command"
            )
        if not logs and (packages := self._installed_packages()) and self._has_changed_python():
            self._tree.warnings.append(
                f"if the base's build imports {listing(packages)}, it may have got head's code: "
                "backbench can't redirect a command that replaces PYTHONPATH or uses `python -I`"
            )

    def _moved(self, entry: str) -> str:
        if not (Path(entry).is_absolute() and exists(Path(entry))):
            return entry
        old = self._tree.in_base(Path(entry))
        return str(old) if old and old.exists() else entry

    def _is_heads_own(self, file: Path) -> bool:
        if not (old := self._tree.in_base(file)):
            return False
        if old in self._tree.committed:
            return _differ(old, file)
        is_script = file.suffix == ".py" and "site-packages" not in file.parts
        return is_script and self._tree.would_commit(file)

    def _installed_copies(self, files: list[Path]) -> list[str]:
        """Name the changed modules of which some of these files are head's version."""
        modules = (old for old in self._tree.committed if old.suffix == ".py")
        by_name, found = group_by(modules, lambda old: old.name), []
        for file in files:
            for old in by_name.get(file.name, []):
                new = self._tree.root / self._tree.name_of(old)
                is_alike = file.parent.name in (old.parent.name, "site-packages", "dist-packages")
                if is_alike and new.is_file() and not _differ(file, new) and _differ(old, new):
                    found.append(self._tree.name_of(old))
        return found

    def _has_changed_python(self) -> bool:
        modules = (old for old in self._tree.committed if old.suffix == ".py")
        return any(_differ(old, self._tree.root / self._tree.name_of(old)) for old in modules)

    def _installed_packages(self) -> list[str]:
        """Name the packages in backbench's own environment that came from the checkout."""
        found = []
        for package in importlib.metadata.distributions():
            with contextlib.suppress(KeyError, TypeError, ValueError):
                url = urlsplit(json.loads(package.read_text("direct_url.json") or "{}")["url"])
                if url.scheme == "file" and self._tree.in_base(Path(url2pathname(url.path))):
                    found.append(package.name)
        return found


def _differ(first: Path, second: Path) -> bool:
    return not (first.is_file() and second.is_file() and filecmp.cmp(first, second, shallow=False))
