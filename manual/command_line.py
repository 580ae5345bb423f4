"""Reads the commands and their flags from the command line's own declarations."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import typer.main

from backbench.cli.app import app
from manual.fields import UndescribedError

_LEAST_WORDS = 3


@dataclass(frozen=True)
class Flag:
    spelling: str
    default: str
    description: str


@dataclass(frozen=True)
class Command:
    name: str
    usage: str
    description: str
    flags: list[Flag]


def commands() -> list[Command]:
    return list(_within(typer.main.get_command(app), ""))


def _within(group: Any, prefix: str) -> Iterator[Command]:
    for name, command in getattr(group, "commands", {}).items():
        name = prefix + name
        shown = [one for one in command.params if not getattr(one, "hidden", False)]
        required = [_spelling(one) for one in shown if one.required or _is_argument(one)]
        usage = " ".join(["backbench", name, *required, "[FLAGS]" if shown else ""]).strip()
        flags = [
            Flag(_all_spellings(one), _default(one), _prose(one.help, f"{name}: {one.opts[0]}"))
            for one in shown
        ]
        yield Command(name, usage, _prose(command.help, name), flags)
        yield from _within(command, f"{name} ")


def _is_argument(parameter: Any) -> bool:
    return bool(parameter.param_type_name == "argument")


def _spelling(parameter: Any) -> str:
    name = "" if _is_argument(parameter) else parameter.opts[0]
    return f"{name} {parameter.metavar or ''}".strip()


def _all_spellings(parameter: Any) -> str:
    others = [] if _is_argument(parameter) else [*parameter.opts[1:], *parameter.secondary_opts]
    # A table's cell can't hold a bar within code in a way that both GitHub and the site show.
    first = _spelling(parameter).replace("|", " or ")
    return ", ".join(f"`{spelling}`" for spelling in (first, *others))


def _default(parameter: Any) -> str:
    if parameter.required:
        return "required"
    if parameter.default is True:
        return f"`{parameter.opts[0]}`"
    value = parameter.default
    if value is None or value is False or value == "":
        return ""
    return f"`{value.as_posix() if hasattr(value, 'as_posix') else value}`"


def _prose(help_text: str | None, where: str) -> str:
    """Turn a help text into Markdown, in which the flags that it names are code."""
    words = (help_text or "").split()
    if len(words) < _LEAST_WORDS or not words[-1].endswith("."):
        raise UndescribedError(f"{where} needs a sentence as its help; found {help_text!r}")
    pieces = " ".join(words).split("`")
    pieces[::2] = [
        re.sub(r"(?<![\w-])(--?[a-z][a-z-]*)", r"`\1`", re.sub(r"([*<])", r"\\\1", piece))
        for piece in pieces[::2]
    ]
    return "`".join(pieces)
