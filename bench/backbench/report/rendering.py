"""Fills templates. In a page and in Markdown, users' text stays text."""

import base64
import functools
import hashlib
import re

import jinja2

from backbench.wording import printable

_MARKDOWN = re.compile(r"[\\`*\[\]<>|~&$#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|^[-+]")
# GitHub finds mentions, issue numbers and emoji after it has undone Markdown's escapes.
_GITHUB = re.compile(r"@(?=\w)|#(?=\d)|(?i:\bgh-)(?=\d)|:(?=[\w+-]+:)")


class Fenced(str):
    """A line of a code block, where Markdown has no escapes. It must not look like a fence."""


def markdown_text(value: object) -> str:
    return printable(str(value)) if isinstance(value, Fenced) else _escaped(str(value))


@functools.lru_cache(maxsize=4096)  # a comment is written again and again until it fits
def _escaped(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", _GITHUB.sub("\\g<0>\N{WORD JOINER}", printable(text)))


def render(name: str, **values: object) -> str:
    environment = _environment(is_page=name.endswith(".html"))
    # A page's policy lets this one script run, and no other.
    script = environment.get_template("tables.js").render()
    script_hash = _base64(hashlib.sha256(script.encode()).digest())
    return environment.get_template(f"{name}.jinja").render(script_hash=script_hash, **values)


@functools.cache  # it keeps the compiled templates
def _environment(*, is_page: bool) -> jinja2.Environment:
    escape = (lambda value: printable(str(value))) if is_page else markdown_text
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=is_page,
        # What a macro has written is escaped already.
        finalize=lambda value: value if hasattr(value, "__html__") else escape(value),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["base64"] = _base64
    return environment


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
