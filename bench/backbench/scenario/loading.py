"""Finds scenarios by path or name, and reads them."""

import tomllib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from backbench.errors import BackbenchError, suggest
from backbench.models import sources
from backbench.scenario.schema import Scenario

_MAX_BYTES = 2**20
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
    found = [loaded for argument in named for loaded in _resolve(argument, folder)]
    if suite:
        tags = sorted({tag for loaded in found for tag in loaded.scenario.tags})
        found = [loaded for loaded in found if suite in loaded.scenario.tags]
        if not found:
            raise BackbenchError(f"no scenario is tagged {suite!r}; {suggest(suite, tags)}")
    # Exporters call every model `model.onnx`, and then the folder tells them apart.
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
    if path.stat().st_size > _MAX_BYTES:
        raise BackbenchError(f"{path}: a scenario file holds at most 1 MiB")
    try:
        scenario = Scenario.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except UnicodeDecodeError as error:
        raise BackbenchError(f"{path}: not UTF-8 text; save it as UTF-8") from error
    except ValidationError as error:
        problems = [f"{path}: {_explain(details)}" for details in error.errors()]
        raise BackbenchError("\n".join(problems[:10])) from error
    except ValueError as error:
        raise BackbenchError(f"{path}: not valid TOML: {error}") from error
    except RecursionError as error:
        raise BackbenchError(f"{path}: nested too deeply to be a scenario") from error
    return LoadedScenario(scenario.name or path.stem, scenario, str(path), path.absolute().parent)


def _resolve(argument: str, folder: Path) -> list[LoadedScenario]:
    path = folder / Path(argument).expanduser()
    shipped = {file.stem: file for file in sorted(SHIPPED.glob("*.toml"))}
    if sources.is_builtin(argument):
        name = argument.partition(":")[2].casefold()
    elif sources.is_on_hub(argument):
        name = "/".join(argument.split("/")[3:]).removesuffix(".onnx").removesuffix("/onnx/model")
    elif path.is_dir() and (files := [f for f in path.iterdir() if _is_scenario(f)]):
        return [read(file) for file in sorted(files)]
    elif path.is_file() and path.suffix.casefold() == ".toml":
        return [read(path)]
    elif path.is_file() or path.suffix.casefold() in sources.SUFFIXES:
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


def _is_scenario(path: Path) -> bool:
    hidden = path.name.startswith(".")
    return path.suffix.casefold() == ".toml" and path.name != "pyproject.toml" and not hidden


def _explain(details: ErrorDetails) -> str:
    location = details["loc"]
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in location)[1:]
    if details["type"] == "extra_forbidden":
        return f"unknown key `{key}`; {suggest(str(location[-1]), _keys_beside(location))}"
    if details["type"] == "missing":
        return f"`{key}` is required"
    if details["type"] == "value_error":
        return f"`{key}`: {details['msg'].removeprefix('Value error, ')}"
    expected = details["msg"].replace("Input should be", "expected")
    if details["type"] in ("model_type", "dict_type"):
        expected = "expected a table"
    return f"`{key}`: found {repr(details['input'])[:80]}; {expected}"


def _keys_beside(location: tuple[int | str, ...]) -> list[str]:
    table: type[BaseModel] = Scenario
    parts = iter(location[:-1])
    for part in parts:
        kind: Any = table.model_fields[str(part)].annotation
        while get_args(kind):  # a table or list of tables takes the next part as its key
            if isinstance(kind, type(list[int])):
                next(parts, None)
                kind = get_args(kind)[-1]
            else:
                kind = get_args(kind)[0]
        table = kind
    return list(table.model_fields)
