"""Reads the names, types and descriptions of a class's fields from its source."""

import ast
import dataclasses
import functools
import inspect
import itertools
import re
import textwrap
import types
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel

_TYPE_NAMES = {
    str: "text",
    Path: "text",
    int: "integer",
    float: "number",
    bool: "boolean",
    Any: "any",
}
_INTERVAL_END = re.compile(r"_(lo|hi)(?=_|$)")


class UndescribedError(Exception):
    """A flag, key or field has no description at its source."""


@dataclass(frozen=True)
class Field:
    name: str
    kind: str
    """Its type in words. `{}` stands for the title of `table`."""
    description: str
    table: "Table | None" = None
    """The fields of the objects that it holds."""
    interval: tuple[str, ...] = ()
    """The names of the fields that hold the ends of its interval."""


@dataclass(frozen=True)
class Table:
    title: str
    fields: tuple[Field, ...]
    extends: "Table | None" = None
    """Another table, all of whose fields this one has too."""

    def only(self, *names: str) -> tuple[Field, ...]:
        by_name = {field.name: field for field in self.fields}
        return tuple(by_name[name] for name in names)

    def by_name(self) -> dict[str, Field]:
        own = {name: field for field in self.fields for name in (field.name, *field.interval)}
        return (self.extends.by_name() if self.extends else {}) | own


@functools.cache
def table_of(cls: type, leave_out: tuple[str, ...] = ()) -> Table:
    """Describe a record or a dataclass. The two ends of an interval go with their figure."""
    annotations = {name: hint for name, hint in _stored(cls).items() if name not in leave_out}
    ends = [name for name in annotations if _figure_of(name) in annotations.keys() - {name}]
    fields = []
    for name in (name for name in annotations if name not in ends):
        kind, nested = kind_of(annotations[name])
        interval = tuple(end for end in ends if _figure_of(end) == name)
        table = table_of(nested) if nested else None
        fields.append(Field(name, kind, description(cls, name), table, interval))
    return Table(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", cls.__name__).capitalize(), tuple(fields))


def description(cls: type, name: str) -> str:
    """Return the docstring that follows a field, in the class or in one of its bases."""
    for base in cls.__mro__:
        if name in inspect.get_annotations(base) and name in _docstrings(base):
            return re.sub(r"\bNone\b", "Null", _docstrings(base)[name])
    raise UndescribedError(f"{cls.__module__}.{cls.__name__}.{name} needs a docstring below it")


def kind_of(annotation: Any) -> tuple[str, type | None]:
    """Put a type into words, with `{}` for a class that has fields. Return that class too."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return kind_of(arguments[0])
    if origin is Literal:
        return _either([f"`{value}`" for value in arguments]), None
    if origin in (Union, types.UnionType):
        kinds = [kind_of(one) for one in arguments if one is not types.NoneType]
        nested = next((cls for _, cls in kinds if cls), None)
        return _either(list(dict.fromkeys(kind for kind, _ in kinds))), nested
    if origin in (list, tuple):
        kind, nested = kind_of(arguments[0])
        return f"list of {kind}", nested
    if origin is dict:
        kind, nested = kind_of(arguments[1])
        return ("map" if kind == "any" else f"map of {kind}"), nested
    if annotation in _TYPE_NAMES:
        return _TYPE_NAMES[annotation], None
    return "{}", annotation


def undescribed(document: Any, table: Table, path: str = "") -> Iterator[str]:
    """Name each key in a JSON object, at any depth, that its table lacks."""
    fields = table.by_name()
    for key, value in document.items():
        if key not in fields:
            yield f"{path}{key}"
        elif (nested := fields[key].table) and value is not None:
            items = value.values() if fields[key].kind.startswith("map") else value
            for item in [value] if fields[key].kind == "{}" else items:
                yield from undescribed(item, nested, f"{path}{key}.")


def _stored(cls: type) -> dict[str, Any]:
    if issubclass(cls, BaseModel):
        return {name: f.annotation for name, f in cls.model_fields.items() if not f.exclude}
    assert dataclasses.is_dataclass(cls)
    hints = get_type_hints(cls)
    return {field.name: hints[field.name] for field in dataclasses.fields(cls)}


@functools.cache
def _docstrings(cls: type) -> dict[str, str]:
    (definition,) = ast.parse(textwrap.dedent(inspect.getsource(cls))).body
    assert isinstance(definition, ast.ClassDef)
    found = {}
    for pair in itertools.pairwise(definition.body):
        match pair:
            case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                found[name] = " ".join(text.split())
    return found


def _figure_of(name: str) -> str:
    return _INTERVAL_END.sub("", name)


def _either(kinds: list[str]) -> str:
    return f"{', '.join(kinds[:-1])} or {kinds[-1]}" if len(kinds) > 1 else kinds[0]
