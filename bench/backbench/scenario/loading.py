"""Finds scenarios by path or name, and reads them with the keys that the backends add."""

import functools
import os
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import GenericAlias
from typing import Annotated, Any, Self, TypeVar

from pydantic import Field, create_model, model_validator

from backbench import file_kinds
from backbench.errors import BackbenchError
from backbench.grouping import group_by
from backbench.models import sources
from backbench.models.hub_address import parse_address
from backbench.models.model import format_of
from backbench.scenario.backend import AnyCatalog
from backbench.scenario.schema import Accuracy, Gate, Scenario, TargetOptions
from backbench.scenario.workloads import WORKLOAD_TABLES
from backbench.validation import PATH_KEYS, StrictTable, check_names, keys, read_text, read_toml
from backbench.wording import listing, suggest

BLANK = "FILL IN"
"""What `init` writes where only the user knows."""
_BLANK = re.compile(rf'\w+ = "{BLANK}"')
_PACKAGE = Path(__file__).parents[1]
_IN_WHEEL, _IN_CHECKOUT = _PACKAGE / "shipped", _PACKAGE.parents[1] / "scenarios"
SHIPPED = _IN_WHEEL if _IN_WHEEL.is_dir() else _IN_CHECKOUT
_T = TypeVar("_T", bound=StrictTable)


@dataclass(frozen=True)
class LoadedScenario:
    name: str
    scenario: Scenario
    origin: str
    """The file or model that the user named, for messages."""
    folder: Path
    """What the scenario's relative paths start from."""
    file_names: Mapping[str, str] = field(default_factory=dict, kw_only=True)
    """With `--reference`: each file's name by its variant's label, and the reference's by ""."""

    def moved(self, move: Callable[[str, Path], str], catalog: AnyCatalog) -> Self:
        """Replace each local file's path by what `move` gives for its key and absolute path."""
        own_keys = [key for backend in catalog.backends.values() for key in backend.path_options]

        def update(table: _T) -> _T:
            changes = {}
            for key in (*PATH_KEYS, *own_keys):
                name = getattr(table, key, None)
                if name and not sources.is_builtin(name) and not sources.is_on_hub(name):
                    # Links are not resolved: a link may be the very thing that differs elsewhere.
                    path = os.path.normpath(self.folder.absolute() / Path(name).expanduser())
                    changes[key] = move(key, Path(path))
            return table.replace(**changes)

        scenario = update(self.scenario)
        if scenario.task:
            scenario = scenario.replace(task=update(scenario.task))
        targets = {name: update(table) for name, table in scenario.target.items()}
        variants = {name: update(table) for name, table in scenario.variant.items()}
        if scenario.stage:
            scenario = scenario.replace(stage=[update(stage) for stage in scenario.stage])
        return replace(self, scenario=scenario.replace(target=targets, variant=variants))


def find(
    arguments: Sequence[str], suite: str | None, folder: Path, catalog: AnyCatalog
) -> list[LoadedScenario]:
    """Read the named scenarios, or else the shipped ones. Relative names start from `folder`."""
    named = dict.fromkeys(arguments or [str(SHIPPED)])
    found = [loaded for argument in named for loaded in resolve(argument, folder, catalog)]
    return told_apart(in_suite(found, suite))


def in_suite(found: list[LoadedScenario], suite: str | None) -> list[LoadedScenario]:
    if not suite:
        return found
    tags = sorted({tag for loaded in found for tag in loaded.scenario.tags})
    check_names([suite], tags, "no scenario is tagged")
    return [loaded for loaded in found if suite in loaded.scenario.tags]


def told_apart(found: list[LoadedScenario]) -> list[LoadedScenario]:
    """Add the folder to a name that repeats, as exporters call every model `model.onnx`."""
    counts, renamed = Counter(loaded.name for loaded in found), []
    for loaded in found:
        prefix = f"{Path(loaded.origin).parent.name}/" if counts[loaded.name] > 1 else ""
        renamed.append(replace(loaded, name=prefix + loaded.name))
    for alike in group_by(renamed, lambda loaded: loaded.name).values():
        if len(alike) > 1:
            origins = " and ".join(loaded.origin for loaded in alike)
            raise BackbenchError(f"{origins} have the same name; set `name` in a scenario file")
    return renamed


def of_model(source: str, name: str, folder: Path, catalog: AnyCatalog) -> LoadedScenario:
    return LoadedScenario(name, scenario_type(catalog)(model=source), source, folder)


def read(path: Path, catalog: AnyCatalog) -> LoadedScenario:
    text = read_text(path, "a scenario file", 1)
    if blanks := [str(n) for n, line in enumerate(text.split("\n"), 1) if _BLANK.match(line)]:
        raise BackbenchError(f'{path}: replace "{BLANK}" in line {listing(blanks, 20)}')
    scenario = read_toml(path, "a scenario file", scenario_type(catalog), catalog)
    return LoadedScenario(scenario.name or path.stem, scenario, str(path), path.absolute().parent)


def resolve(argument: str, folder: Path, catalog: AnyCatalog) -> list[LoadedScenario]:
    path = folder / Path(argument).expanduser()
    shipped = {file.stem: file for file in sorted(SHIPPED.glob("*.toml"))}
    if sources.is_builtin(argument):
        name = argument.partition(":")[2].casefold()
    elif sources.is_on_hub(argument):
        name = parse_address(argument).scenario_name
    elif format_of(path, catalog.formats) or (path.is_file() and path.suffix.casefold() != ".toml"):
        name = path.stem
    elif path.is_file():
        return [read(path, catalog)]
    elif path.is_dir() and (files := [f for f in path.iterdir() if is_scenario(f)]):
        return [read(file, catalog) for file in sorted(files)]
    elif sources.is_model_folder(path, catalog.formats):
        name = Path(os.path.abspath(path)).name  # noqa: PTH100 (a link keeps its own name)
    elif argument.casefold() in shipped:
        return [read(shipped[argument.casefold()], catalog)]
    elif path.is_dir():
        advice = file_kinds.advise_on_folder(path, sources.suffixes(catalog.formats))
        problem = f"{path}: the folder has no scenario (.toml) files"
        raise BackbenchError(f"{problem}; {advice}" if advice else problem)
    else:
        advice = suggest(argument, shipped)
        raise BackbenchError(f"{argument}: no such file, and no such shipped scenario; {advice}")
    return [of_model(argument, name, folder, catalog)]


def is_scenario(path: Path) -> bool:
    hidden = path.name.startswith(".")
    return path.suffix.casefold() == ".toml" and path.name != "pyproject.toml" and not hidden


@functools.cache
def scenario_type(catalog: AnyCatalog) -> type[Scenario]:
    """Add to the scenario's format the keys of each precision, backend and workload."""

    def precision_or_key(key: str) -> str:
        try:
            return catalog.parse_precision(key)
        except ValueError:
            return key

    gates = {own.replace("-", "_"): (Gate, Field(Gate(), alias=own)) for own in catalog.precisions}
    accuracy = _extended(Accuracy, gates)
    own_options = {
        key: (info.annotation, info)
        for backend in catalog.backends.values()
        for key, info in backend.options.model_fields.items()
    }
    tables = GenericAlias(dict, (str, _extended(TargetOptions, own_options)))
    fields = {
        "accuracy": (Annotated[accuracy, keys(precision_or_key)], accuracy()),
        "target": (Annotated[tables, keys(catalog.parse_target)], {}),
    }
    workloads = {key: (table | None, None) for key, table in WORKLOAD_TABLES.items()}
    check = model_validator(mode="after")(lambda scenario: _check_options(scenario, catalog))
    return _extended(Scenario, fields | workloads, check_options=check)


def _extended(table: type[_T], fields: Mapping[str, Any], **validators: Any) -> type[_T]:
    return create_model(
        table.__name__, __base__=table, __doc__=table.__doc__, __validators__=validators, **fields
    )


def _check_options(scenario: Scenario, catalog: AnyCatalog) -> Scenario:
    """Refuse a backend's key in the table of another backend's target."""
    for target, options in scenario.target.items():
        backend = catalog.backend(target)
        strays = options.model_fields_set - backend.options.model_fields.keys()
        for owner in catalog.backends.values():
            for key in sorted(strays & owner.options.model_fields.keys()):
                home = owner.targets[0]
                raise ValueError(f'`{key}` belongs in `[target."{home}"]`, not {target}')
        if options.options and not backend.takes_runtime_options:
            own = "".join(f"; see `{key}`" for key in list(backend.options.model_fields)[-1:])
            raise ValueError(f"{target} takes no `options`{own}")
    return scenario
