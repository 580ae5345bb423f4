"""Reads and checks the tables that users write, and explains their mistakes."""

import json
import re
import reprlib
import tomllib
from collections.abc import Callable, Collection, Iterable, Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any, Self, TypeVar, get_args, get_origin

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic_core import ErrorDetails

from backbench import file_kinds, parser_limits
from backbench.errors import BackbenchError
from backbench.wording import suggest, toml_key

PATH_KEYS = ("own_model", "model", "data", "calibration", "shape_ranges", "processor")
_M = TypeVar("_M", bound=BaseModel)
_BACKSLASH_ADVICE = "write a Windows path with forward slashes, or between single quotes"


class StrictTable(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        strict=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    def replace(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


def folded(value: Any) -> Any:
    return value.strip().casefold() if isinstance(value, str) else value


def share(value: Any) -> Any:
    """Read a text such as "1%" as the number 0.01, and leave any other value as it is."""
    if not (isinstance(value, str) and value.strip().endswith("%")):
        return value
    try:
        return float(Decimal(value.strip().removesuffix("%")) / 100)
    except ArithmeticError:
        raise ValueError(f"found {value!r}; expected such as 1% or 0.01") from None


def listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _distinct(values: list[Any]) -> list[Any]:
    return list(dict.fromkeys(values))


LIST = (Field(min_length=1), BeforeValidator(listed), AfterValidator(_distinct))
"""Annotates a list that may also be written as its one item."""


def rekeyed(table: Any, parse: Callable[[str], str]) -> Any:
    """Normalise a table's keys, without letting one spelling overwrite another."""
    if not isinstance(table, dict):
        return table
    spellings: dict[str, str] = {}
    for key in table:
        if (other := spellings.setdefault(parse(str(key)), key)) != key:
            raise ValueError(f"{other!r} and {key!r} mean the same; merge them")
    return {parsed: table[key] for parsed, key in spellings.items()}


def keys(parse: Callable[[str], str]) -> BeforeValidator:
    return BeforeValidator(lambda table: rekeyed(table, parse))


def read_text(path: Path, what: str, max_mib: int) -> str:
    try:
        parser_limits.check_size(path, what, path.stat().st_size, max_mib)
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(max_mib * 2**20 + 1)
    except UnicodeDecodeError as error:
        problem = "not UTF-8 text; save it as UTF-8"
        raise BackbenchError(file_kinds.explain(path, what, problem)) from error
    parser_limits.check_size(path, what, len(text), max_mib)  # a pipe has no size beforehand
    return text


def read_toml(path: Path, what: str, root: type[_M], context: object = None) -> _M:
    parser_limits.check_toml(text := read_text(path, what, 1), path)
    document = _parse(text, path, what, "TOML", tomllib.loads)
    _check_paths(document, path)
    return validate(document, root, path, context)


def _check_paths(document: dict[str, Any], path: Path) -> None:
    """Refuse a Windows path in which TOML has read an escape, such as the t of `test` as a tab."""
    waiting = list(document.items())
    while waiting:
        key, value = waiting.pop()
        if isinstance(value, dict):
            waiting += value.items()
        elif isinstance(value, list):
            waiting += ((key, one) for one in value)
        elif isinstance(value, str) and key in PATH_KEYS and re.search(r"[\b\t\n\f\r]", value):
            problem = f"`{key}` is {value[:200]!r}, where a backslash has made a control character"
            raise BackbenchError(f"{path}: {problem}; {_BACKSLASH_ADVICE}")


def read_json(path: Path, what: str, max_mib: int) -> Any:
    parser_limits.check_json(text := read_text(path, what, max_mib), path)
    return _parse(text, path, what, "JSON", json.loads)


def _parse(text: str, path: Path, what: str, language: str, loads: Callable[[str], Any]) -> Any:
    try:
        return loads(text)
    except ValueError as error:
        problem = f"not valid {language}: {error}"
        if language == "TOML" and re.search(r"Unescaped '\\'|hex value|Escaped char", problem):
            problem += f"; {_BACKSLASH_ADVICE}"
        # JSON of the right kind that is cut off still starts as that kind does.
        is_cut_off = text.lstrip().startswith(("{", "[")) and "Extra data" not in problem
        message = f"{path}: {problem}" if is_cut_off else file_kinds.explain(path, what, problem)
        raise BackbenchError(message) from error


def check_names(names: Iterable[str], known: Collection[str], problem: str) -> None:
    """Refuse the first unknown name. The message has `problem`, the name and a suggestion."""
    for name in names:
        if name not in known:
            raise BackbenchError(f"{problem} {name!r}; {suggest(name, known)}")


def validate(document: Any, root: type[_M], path: Path | str, context: object = None) -> _M:
    try:
        return root.model_validate(document, context=context)
    except ValidationError as error:
        problems = [f"{path}: {_explain(details, root)}" for details in error.errors()[:10]]
        raise BackbenchError("\n".join(problems)) from error


def _explain(details: ErrorDetails, root: type[BaseModel]) -> str:
    location = tuple(at for at in details["loc"] if at != "[key]")  # pydantic's mark of a bad key
    key = "".join(f"[{at}]" if isinstance(at, int) else f".{toml_key(at)}" for at in location)
    key = key.removeprefix(".")
    lead = f"`{key}`: " if key else ""
    if details["type"] == "extra_forbidden":
        name, tables = str(location[-1]), dict(_tables(root, ()))
        if refusal := getattr(root, "refused_keys", {}).get(name):
            return f"unknown key `{key}`; {refusal}"
        beside = next(names for place, names in tables.items() if _fits(place, location[:-1]))
        advice = suggest(name, beside)
        homes = [".".join(place) for place, names in tables.items() if name in names]
        if homes and f"{name}s" not in beside:  # a missing plural is the likelier mistake
            where = " or ".join(f"in `{home}`" if home else "at the top" for home in homes[:3])
            return f"unknown key `{key}`: `{name}` belongs {where}; here, {advice}"
        return f"unknown key `{key}`; {advice}"
    if details["type"] == "missing":
        return f"`{key}` is required"
    if details["type"] == "value_error":
        return lead + details["msg"].removeprefix("Value error, ")
    expected = details["msg"].replace("Input should be", "expected")
    if details["type"] in ("model_type", "dict_type"):
        expected = "expected a table"
    return f"{lead}found {reprlib.repr(details['input'])}; {expected}"


def _tables(kind: Any, place: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], list[str]]]:
    """Yield each table's place and keys. `NAME` stands for any key or index on the way to it."""
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        fields = {field.alias or name: field for name, field in kind.model_fields.items()}
        yield place, list(fields)
        for name, field in fields.items():
            yield from _tables(field.annotation, (*place, name))
    for inner in get_args(kind):
        yield from _tables(inner, (*place, "NAME") if get_origin(kind) in (dict, list) else place)


def _fits(place: tuple[str, ...], location: tuple[int | str, ...]) -> bool:
    pairs = zip(place, location, strict=False)
    return len(place) == len(location) and all(own in ("NAME", part) for own, part in pairs)
