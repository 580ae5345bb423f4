"""Keeps the vendors' raw replies that a runner parses, so that tests can parse them again.

A runner hands a reply over by parsing it with a function that is marked `@replayable`:

    @replayable("tensorrt kernels")
    def kernels(report: str, device: str, allows_tf32: bool) -> list[Kernel]: ...

The function must be pure and take only JSON values. It returns JSON values or dataclasses.
Stored bundles hold its name and its parameters' names, so keep those, and give a new parameter
a default.
"""

import contextlib
import dataclasses
import functools
import inspect
import json
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec, TypeVar

_P = ParamSpec("_P")
_R = TypeVar("_R")

_PARSERS: dict[str, Callable[..., Any]] = {}
_recordings: list[list["Reply"]] = []


@dataclasses.dataclass(frozen=True, kw_only=True)
class Reply:
    """What a runtime said, and what backbench made of it."""

    parser: str
    raw: dict[str, Any]
    """The parser's arguments, by name."""
    parsed: Any = None
    error: str | None = None
    """Set if the parser raised."""


def replayable(name: str) -> Callable[[Callable[_P, _R]], Callable[_P, _R]]:
    """Mark a parser of raw replies, under a name that starts with its backend's."""

    def mark(parse: Callable[_P, _R]) -> Callable[_P, _R]:
        _PARSERS[name] = parse

        @functools.wraps(parse)
        def parse_and_keep(*arguments: _P.args, **keywords: _P.kwargs) -> _R:
            if not _recordings:
                return parse(*arguments, **keywords)
            raw = as_json(dict(inspect.signature(parse).bind(*arguments, **keywords).arguments))
            try:
                parsed = parse(*arguments, **keywords)
            except Exception as error:
                _recordings[-1].append(Reply(parser=name, raw=raw, error=repr(error)))
                raise
            _recordings[-1].append(Reply(parser=name, raw=raw, parsed=as_json(parsed)))
            return parsed

        return parse_and_keep

    return mark


@contextlib.contextmanager
def recording(replies: list[Reply]) -> Iterator[None]:
    """Append to the list each reply that is parsed within the block."""
    _recordings.append(replies)
    try:
        yield
    finally:
        _recordings.pop()


def parse_again(parser: str, raw: dict[str, Any]) -> Any:
    """Parse a stored reply. The name only selects among the parsers that are already imported."""
    if parser not in _PARSERS:
        raise LookupError(f"no parser is named {parser!r}; there are: {', '.join(_PARSERS)}")
    return as_json(_PARSERS[parser](**raw))


def as_json(value: Any) -> Any:
    """Copy a value as it would be after a trip through JSON."""
    return json.loads(json.dumps(value, default=dataclasses.asdict))
