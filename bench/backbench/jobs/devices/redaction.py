"""Takes names, paths and ids out of JSON values, and leaves their meaning as it is."""

import contextlib
import functools
import getpass
import json
import math
import os
import platform
import re
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import backbench_runners
from backbench.models.cache import Cache

_PACKAGE = Path(__file__).parents[2]
_NAME_VARIABLES = ("USER", "LOGNAME", "USERNAME", "SUDO_USER", "HOSTNAME", "COMPUTERNAME")
_SHORTEST_NAME = 3

# Text may have been escaped, once or more. Then `\n` ends a word, and separators are doubled.
_START = r"(?:(?<![^\W_])|(?<=\\[nrt]))"
_END = r"(?![^\W_])"
_SEPARATOR = r"[\\/]++"
_WORD = r"""(?:[^\\/\s"'`<>|:;,()\[\]{}]|(?<=\w)'(?=\w))++"""
# A folder's name may have a few spaces, as in `Program Files (x86)` and `Surname, Forename`.
_FOLDER = rf"{_WORD}(?:,? (?:{_WORD}|\({_WORD}\))){{0,3}}{_SEPARATOR}"
_REST = rf"(?:{_FOLDER})*+(?:{_WORD})?"
_CODE_FILE = re.compile(r"[\\/]([\w.+-]+\.(?:py|pyd|so[\d.]*|dll|dylib|[ch]pp|cc|cu|mm|[chm]))$")
_ID_NAME = r"uuid|luid|udid|serial|machine[ _-]?id"
_ID_KEY = re.compile(rf"(?i)(?<![a-z])(?:{_ID_NAME})(?:[ _-]?(?:number|no))?$")
_IDS = re.compile(
    rf"""(?ix){_START}(?:
        (?:GPU-|MIG-)?[0-9a-f]{{8}}(?:-[0-9a-f]{{4}}){{3}}-[0-9a-f]{{12}}
      | [0-9a-f]{{32}}
      | [0-9a-f]{{2}}(?:[:-][0-9a-f]{{2}}){{5}}
    ){_END}"""
)
_LABELLED_ID = re.compile(
    rf"""(?i)((?:{_ID_NAME})(?:[ _-]?(?:number|no))?(?: \(\w+\))?[\\"']*\s*[:=]\s*[\\"']*)[\w-]+"""
)


class Redactor:
    def __init__(self, names: Iterable[str], folders: Iterable[str], scopes: Iterable[str]) -> None:
        """`names` are of users and hosts. A text that starts with `/SCOPE/` is no path.

        Every absolute path is taken out. `folders` helps with those that have odd characters.
        """
        known = "|".join(_folder_pattern(one) for one in _longest_first(folders) if _is_deep(one))
        kept = "|".join(map(re.escape, scopes)) or "(?!)"
        starts = [
            rf"(?i:{known or '(?!)'})(?![\w-])[\\/]*+",
            rf"(?:{_START}[A-Za-z]:|(?i:file):|~[\w.-]*){_SEPARATOR}",
            rf"(?:(?<![\w\\])|(?<=\\[nrt]))\\\\++(?={_WORD}\\)",  # \\host\share
            rf"(?:[\\/]|{_START})(?:home|Users){_SEPARATOR}",
            rf"(?:(?<![\w\\/)\]])|(?<=\\[nrt]))(?!(?<=:)//)\\*+/++(?!(?:{kept})\b)(?={_FOLDER})",
        ]
        self._paths = re.compile(f"(?:{'|'.join(starts)}){_REST}")
        self._names = [_name_pattern(name) for name in _longest_first(names)]
        self._text = functools.cache(self._redact_text)

    def redact(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._text(value)
        if isinstance(value, dict):
            return {
                self._text(key): "<id>" if one and _ID_KEY.search(key) else self.redact(one)
                for key, one in value.items()
            }
        if isinstance(value, list | tuple):
            return [self.redact(one) for one in value]
        return None if isinstance(value, float) and not math.isfinite(value) else value

    def _redact_text(self, text: str) -> str:
        if text.lstrip().startswith(("{", "[")):  # a reply in JSON must stay valid JSON
            with contextlib.suppress(ValueError, RecursionError):
                redacted = self.redact(value := json.loads(text, strict=False))
                return text if redacted == value else json.dumps(redacted)
        text = self._paths.sub(_in_place_of_path, text)
        text = _LABELLED_ID.sub(r"\1<id>", _IDS.sub("<id>", text))
        for name in self._names:
            text = name.sub(lambda found: f"{found['before'] or ''}<name>", text)
        return text


def local_names() -> list[str]:
    """List what this user and this machine are called."""
    names = [os.environ.get(one, "") for one in (*_NAME_VARIABLES, "USERDOMAIN")]
    names += [os.environ.get("BACKBENCH_MACHINE", ""), *platform.node().split(".", 1)]
    names.append(platform.node())
    with contextlib.suppress(KeyError, OSError, RuntimeError, ImportError):
        names.append(Path.home().name)
        names.append(getpass.getuser())
    if sys.platform != "win32":
        import pwd

        with contextlib.suppress(KeyError):
            account = pwd.getpwuid(os.getuid())
            names += [account.pw_name, account.pw_gecos.partition(",")[0]]
    return [name.strip() for name in names]


def local_folders() -> list[Path]:
    """List the folders that a message is likely to name."""
    folders = [Path(sys.prefix), Path(sys.base_prefix), Path(tempfile.gettempdir()), _PACKAGE]
    with contextlib.suppress(OSError, RuntimeError):
        folders += [Cache().root, Path.cwd()]
        folders.append(Path.home())
    return folders


def _longest_first(texts: Iterable[str]) -> list[str]:
    return sorted(set(filter(None, texts)), key=lambda text: (-len(text), text))


def _is_deep(folder: str) -> bool:
    """Say whether a folder is below the top level. One such as /model would match node names."""
    return len(re.findall(r"[\\/][^\\/]", folder)) > 1


def _spellings(text: str) -> str:
    """Match a text as it is, or as JSON or Python escapes it."""
    as_bytes = repr(text.encode(errors="replace"))[2:-1]
    forms = {text, json.dumps(text)[1:-1], ascii(text)[1:-1], as_bytes}
    patterns = (re.escape(form).replace("\\\\", r"\\+") for form in _longest_first(forms))
    return f"(?:{'|'.join(patterns)})"


def _folder_pattern(folder: str) -> str:
    first, *others = re.split(r"[\\/]+", folder.rstrip("\\/"))
    start = re.escape(first) or r"(?<![\\/])"
    return start + "".join(rf"[\\/]+{_spellings(part)}" for part in others)


def _in_place_of_path(found: re.Match[str]) -> str:
    """Keep the name of a source file or a library, without which a traceback says little."""
    path = found[0].rstrip("\\.")  # a quote's escape, or the end of a sentence
    file = _CODE_FILE.search(path)
    return (f"<path:{file[1]}>" if file else "<path>") + found[0][len(path) :]


def _name_pattern(name: str) -> re.Pattern[str]:
    """Match a name as a whole word or, if it is an ordinary word, only where it is used as a name.

    Users are called `nvidia`, `cpu` or `x` too. Such a word identifies nobody, and the parsers of
    the replies may depend on it.
    """
    word = _spellings(name) + _END
    if len(name) >= _SHORTEST_NAME and not name.isdecimal() and not _is_in_source(name):
        return re.compile(rf"(?i)(?P<before>){_START}{word}")
    label = r"(?:user|host|login|logname|owner|computer)(?:[ _]?name)?[\\\"']*\s*[:= ]\s*[\\\"']*"
    return re.compile(rf"(?i)(?:(?P<before>{_START}{label}|@){word}|{_START}{word}(?=@))")


def _is_in_source(name: str) -> bool:
    return name.casefold() in _source_words()


@functools.cache
def _source_words() -> frozenset[str]:
    """List the words in backbench's code, which include all that a parser looks for."""
    packages = _PACKAGE, Path(backbench_runners.__file__).parent
    words = set[str]()
    for file in (file for package in packages for file in package.rglob("*.py")):
        for token in set(re.findall(r"[\w-]+", file.read_text("utf-8").casefold())):
            words.update([token, *re.split("[_-]", token)])
    return frozenset(words)
