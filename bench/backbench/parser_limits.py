"""Checks a text's limits in linear time, before a parser that would be slow or deep gets it."""

import re
from itertools import accumulate
from pathlib import Path

from backbench.errors import BackbenchError

MAX_DEPTH = 64
MAX_KEY_PARTS = 16
MAX_WORD_CHARACTERS = 1000
MAX_JSON_VALUES = 16_000_000
MAX_STRING_CHARACTERS = 100_000
MAX_TAG_MIB = 4

# Each alternative also matches where its end is missing, so that no text is scanned twice.
_TOML_STRING_OR_COMMENT = r"""(?sx)
    \"\"\"(?:[^"\\]+|\\.|"{1,2}(?!"))*"{0,5}
  | '''(?:[^']+|'{1,2}(?!'))*'{0,5}
  | "(?:[^"\\\n]+|\\.)*"?
  | '[^'\n]*'?
  | \#[^\n]*
"""
_JSON_STRING_OR_COMMENT = r"""(?sx)
    "(?:[^"\\]+|\\.)*+(?P<quote>")?
  | //[^\r\n]*
  | /\*.*?(?:(?P<end>\*/)|\Z)
"""
_XML_TOKEN = rb"(?s)<!--.*?(?:-->|\Z)|<\?.*?(?:\?>|\Z)|<[^<]*"
_LONG_KEY = rf"\.(?:[^.,=\n\[\]{{}}]*\.){{{MAX_KEY_PARTS - 1}}}"
_LONG_WORD = rf"(?<![\w-])[\w-]{{{MAX_WORD_CHARACTERS + 1}}}"
_STEPS = dict(zip(b"[{]}", (1, 1, -1, -1), strict=True))


class LimitError(BackbenchError):
    """A file is past a stated limit, and no other parser should try it either."""


def check_size(path: Path, what: str, size_bytes: int, max_mib: int) -> None:
    if size_bytes > max_mib * 2**20:
        raise LimitError(f"{path}: {what} holds at most {max_mib} MiB")


def too_deep(path: Path) -> LimitError:
    return LimitError(f"{path}: nested too deeply; the limit is {MAX_DEPTH} levels")


def check_toml(text: str, path: Path) -> None:
    """Check TOML. The time and memory that tomllib needs grow with the square of a key's parts."""
    bare = re.sub(_TOML_STRING_OR_COMMENT, lambda found: "\n" * found[0].count("\n") or " ", text)
    limits = {
        _LONG_KEY: f"a dotted key or a table's name has at most {MAX_KEY_PARTS} parts",
        _LONG_WORD: f"a number or an unquoted key has at most {MAX_WORD_CHARACTERS:,} characters",
    }
    for pattern, limit in limits.items():
        if found := re.search(pattern, bare):
            line = bare.count("\n", 0, found.start()) + 1
            raise LimitError(f"{path}: line {line}: {limit}")
    _check_depth(bare.encode(), path)


def check_json(text: str, path: Path) -> None:
    unescaped = text.encode(errors="replace").replace(b"\\\\", b"").replace(b'\\"', b"")
    # Two quotes in a row have nothing between them, so dropping them moves nothing out of a string.
    marks = _only(b'"[]{},', unescaped).replace(b'""', b"")
    bare = re.sub(rb'"[^"]*"?', b"", marks)
    if sum(map(bare.count, b",[{")) > MAX_JSON_VALUES:
        raise LimitError(f"{path}: a JSON file holds at most {MAX_JSON_VALUES:,} values")
    _check_depth(bare, path)


def check_json_with_comments(text: str, path: Path) -> None:
    """Check JSON whose comments a parser will remove, which is slow if one has no end."""

    def dropped(found: re.Match[str]) -> str:
        if not (found["quote"] or found["end"] or found[0].startswith("//")):
            what = "string" if found[0].startswith('"') else "comment"
            line = text.count("\n", 0, found.start()) + 1
            raise BackbenchError(f"{path}: not valid JSON: the {what} in line {line} has no end")
        if found["quote"] and len(found[0]) - 2 > MAX_STRING_CHARACTERS:
            raise LimitError(f"{path}: a string has at most {MAX_STRING_CHARACTERS:,} characters")
        return ""

    _check_depth(re.sub(_JSON_STRING_OR_COMMENT, dropped, text).encode(errors="replace"), path)


def check_xml(path: Path, what: str, max_mib: int) -> None:
    """Check an XML file. Before version 2.6, expat's time grows with the square of a tag's size."""
    check_size(path, what, size_bytes := path.stat().st_size, max_mib)
    if size_bytes > MAX_TAG_MIB * 2**20:
        tokens = re.finditer(_XML_TOKEN, path.read_bytes())
        longest = max((token.end() - token.start() for token in tokens), default=0)
        check_size(path, "a tag or a comment", longest, MAX_TAG_MIB)


def _check_depth(bare: bytes, path: Path) -> None:
    """Check the brackets of a text that has no strings and no comments left."""
    for depth in accumulate(map(_STEPS.__getitem__, _only(b"[]{}", bare))):
        if depth > MAX_DEPTH:
            raise too_deep(path)
        if depth < 0:  # the parser stops here too
            return


def _only(kept: bytes, data: bytes) -> bytes:
    return data.translate(None, bytes(range(256)).translate(None, kept))
