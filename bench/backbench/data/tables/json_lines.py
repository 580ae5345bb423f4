"""Reads a table that has one JSON object on each line."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from backbench import parser_limits
from backbench.data.tables.table import Row, Table, check_extent, read_lines
from backbench.errors import BackbenchError
from backbench.wording import short


def read(path: Path) -> Table:
    keys: dict[str, None] = {}
    for _, record in _records(path):  # a key may be missing from any number of lines
        keys |= dict.fromkeys(record)
        check_extent(path, columns=len(keys))
    names = list(keys)

    def rows(columns: Sequence[int]) -> Iterator[Row]:
        for place, record in _records(path):
            yield Row(place, [_cell(record.get(names[column])) for column in columns])

    return Table(path, names, rows)


def _records(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    name = path.name
    for number, line in enumerate(read_lines(path), 1):
        if not line.strip():
            continue
        place = f"{name}, line {number}"
        if line.count("[") + line.count("{") > parser_limits.MAX_DEPTH:
            parser_limits.check_json(line, Path(place))
        try:
            record = _DECODER.decode(line)
        except _RepeatedKeyError as error:
            raise BackbenchError(f"{place}: the key {short(str(error))!r} is there twice") from None
        except json.JSONDecodeError as error:
            problem = f"not valid JSON ({error.msg.removesuffix(' at')} at column {error.pos + 1})"
            raise BackbenchError(f"{place}: {problem}; expected one object on each line") from None
        if isinstance(record, str):
            record = {"text": record}
        if not isinstance(record, dict):
            raise BackbenchError(
                f"{place}: found {short(line.strip())!r}; "
                'expected one object on each line, such as {"text": "Fine.", "label": 1}'
            )
        yield place, record


class _RepeatedKeyError(Exception):
    """An object has two values for one key, of which a JSON parser would keep only the last."""


def _as_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(record := dict(pairs)) < len(pairs):
        seen = set()
        for key, _ in pairs:
            if key in seen:
                raise _RepeatedKeyError(key)
            seen.add(key)
    return record


# Numbers stay as they were written. Python writes NaN for a missing value.
_DECODER = json.JSONDecoder(
    object_pairs_hook=_as_object, parse_int=str, parse_float=str, parse_constant=lambda _: None
)


def _cell(value: Any) -> str | None:
    if isinstance(value, list | dict):
        return None
    if isinstance(value, bool):
        return "true" if value else "false"
    return value or ""
