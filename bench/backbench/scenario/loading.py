"""Finds scenarios by path or name, and reads them."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from backbench.errors import BackbenchError, listing, suggest
from backbench.models import sources
from backbench.scenario.schema import Scenario
from backbench.validation import read_text, read_toml

BLANK = "FILL IN"
"""What `init` writes where only the user knows."""
_BLANK = re.compile(rf'\w+ = "{BLANK}"')
_PACKAGE = Path(__file__).parents[1]
_IN_WHEEL, _IN_CHECKOUT = _PACKAGE / "shipped", _PACKAGE.parents[1] / "scenarios"
SHIPPED = _IN_WHEEL if _IN_WHEEL.is_dir() else _IN_CHECKOUT


@dataclass(frozen=True)
class LoadedScenario:
    name: str
    scenario: Scenario
    origin: str
    """The file or model that the user named, for messages."""
    folder: Path
    """What the scenario's relative paths start from."""


def find(arguments: Sequence[str], suite: str | None, folder: Path) -> list[LoadedScenario]:
    """What the command line names, or the shipped scenarios. `folder` is its working directory."""
    named = dict.fromkeys(arguments or [str(SHIPPED)])
    found = [loaded for argument in named for loaded in resolve(argument, folder)]
    if suite:
        tags = sorted({tag for loaded in found for tag in loaded.scenario.tags})
        found = [loaded for loaded in found if suite in loaded.scenario.tags]
        if not found:
            raise BackbenchError(f"no scenario is tagged {suite!r}; {suggest(suite, tags)}")
    return told_apart(found)


def told_apart(found: list[LoadedScenario]) -> list[LoadedScenario]:
    """Exporters call every model `model.onnx`, and then the folder tells them apart."""
    counts = Counter(loaded.name for loaded in found)
    found = [
        replace(one, name=f"{Path(one.origin).parent.name}/{one.name}")
        if counts[one.name] > 1
        else one
        for one in found
    ]
    for name, count in Counter(loaded.name for loaded in found).items():
        if count > 1:
            origins = " and ".join(loaded.origin for loaded in found if loaded.name == name)
            raise BackbenchError(f"{origins} have the same name; set `name` in a scenario file")
    return found


def read(path: Path) -> LoadedScenario:
    text = read_text(path, "a scenario file", 1)
    if blanks := [str(n) for n, line in enumerate(text.split("\n"), 1) if _BLANK.match(line)]:
        raise BackbenchError(f'{path}: replace "{BLANK}" in line {listing(blanks, 20)}')
    scenario = read_toml(path, "a scenario file", Scenario)
    return LoadedScenario(scenario.name or path.stem, scenario, str(path), path.absolute().parent)


def resolve(argument: str, folder: Path) -> list[LoadedScenario]:
    path = folder / Path(argument).expanduser()
    shipped = {file.stem: file for file in sorted(SHIPPED.glob("*.toml"))}
    if sources.is_builtin(argument):
        name = argument.partition(":")[2].casefold()
    elif sources.is_on_hub(argument):
        name = "/".join(argument.split("/")[3:]).removesuffix(".onnx").removesuffix("/onnx/model")
    elif path.suffix.casefold() in sources.SUFFIXES:
        name = path.stem
    elif path.is_dir() and (files := [f for f in path.iterdir() if is_scenario(f)]):
        return [read(file) for file in sorted(files)]
    elif path.is_file() and path.suffix.casefold() == ".toml":
        return [read(path)]
    elif path.is_file():
        name = path.stem
    elif argument.casefold() in shipped:
        return [read(shipped[argument.casefold()])]
    elif path.is_dir():
        raise BackbenchError(f"{path}: the folder has no scenario (.toml) files")
    else:
        raise BackbenchError(
            f"{argument}: no such file, and no such shipped scenario; {suggest(argument, shipped)}"
        )
    return [LoadedScenario(name, Scenario(model=argument), argument, folder)]


def is_scenario(path: Path) -> bool:
    hidden = path.name.startswith(".")
    return path.suffix.casefold() == ".toml" and path.name != "pyproject.toml" and not hidden
