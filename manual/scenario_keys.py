"""Reads the keys of a scenario file from the classes that validate it."""

import json
from collections.abc import Iterator
from dataclasses import dataclass

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from backbench.backends.catalog import installed
from backbench.scenario.loading import scenario_type
from backbench.scenario.schema import Gate
from backbench.validation import StrictTable
from manual.fields import UndescribedError, kind_of

_PLACEHOLDERS = {"target": '"TARGET"', "suite": "TAG"}


@dataclass(frozen=True)
class Key:
    name: str
    kind: str
    default: str
    description: str
    header: str | None
    """The header of its own table, if it is one."""


def tables() -> dict[str, list[Key]]:
    """List the keys of each table, by its header. The top level's header is empty."""
    scenario = scenario_type(installed())
    found = {"": list(_keys(scenario))}
    for key in found[""]:
        if key.header and (table := kind_of(scenario.model_fields[key.name].annotation)[1]):
            found[key.header] = list(_keys(table))
    return found


def _keys(table: type) -> Iterator[Key]:
    assert issubclass(table, BaseModel)
    for name, info in table.model_fields.items():
        kind, nested = kind_of(info.annotation)
        if nested is Gate:  # one for each precision, which the page describes together
            continue
        # A key that `loading` declares again keeps its description in the base class.
        bases = (base for base in table.__mro__ if issubclass(base, StrictTable))
        declared = (base.model_fields.get(name) for base in bases)
        texts = [one.description for one in declared if one] + [nested.__doc__ if nested else None]
        text = next(filter(None, texts), None)
        if not text:
            raise UndescribedError(f"the key {table.__name__}.{name} needs a docstring below it")
        header = _header(name, kind) if nested else None
        yield Key(name, kind, "" if nested else _default(info), " ".join(text.split()), header)


def _header(name: str, kind: str) -> str:
    path = f"{name}.{_PLACEHOLDERS.get(name, 'NAME')}" if kind.startswith("map") else name
    return f"[[{path}]]" if "list" in kind else f"[{path}]"


def _default(info: FieldInfo) -> str:
    if info.is_required():
        return "required"
    return "" if info.default in (None, [], {}) else f"`{json.dumps(info.default)}`"
