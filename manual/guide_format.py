"""Reads a guide as the steps that its reader takes: files to save, and commands to run."""

import re
import shlex
from dataclasses import dataclass
from pathlib import PurePosixPath

_BLOCK = re.compile(
    r"^(?:<!-- guide: (?P<options>[^\n]*) -->\n+)?"
    r"(?:(?P<fence>`{3,})(?P<info>[^\n`]*)\n(?P<body>.*?)^(?P=fence)$"
    r"|!\[[^\]]*\]\((?P<image>[^)\n]+)\))",
    re.MULTILINE | re.DOTALL,
)
_COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)", re.MULTILINE)
_TITLE = re.compile(r'\btitle="([^"]+)"')
_SHELL_OPERATORS = {"|", "||", "&&", ";", "<", ">", ">>", "2>", "&"}


class GuideError(Exception):
    """A guide is malformed, or one of its steps does not do what the guide says."""


@dataclass(frozen=True)
class File:
    """A file that the guide shows, and its reader saves."""

    name: str
    text: str


@dataclass(frozen=True)
class Picture:
    """A picture in the guide, which is a copy of a file that a command wrote."""

    source: str
    """Relative to the folder in which the commands run."""
    link: str
    """Relative to the guide."""


@dataclass(frozen=True)
class Session:
    """A `console` block: some commands, each with its output."""

    commands: tuple[str, ...]
    span: tuple[int, int]
    """Where the text between the block's fences lies in the guide."""
    exit_codes: tuple[int, ...] = (0,)
    """Those that the last command may end with. The others must end with 0."""
    first_line: str = ""
    """A pattern. The last command's output is shown from the first line that matches it."""
    stop_line: str = ""
    """A pattern. The shown output ends before the next line that matches it."""
    shows_stderr: bool = False


Step = File | Picture | Session


def steps(guide: str) -> list[Step]:
    """Find the steps in a guide's Markdown, in their order."""
    found: list[Step] = []
    for block in _BLOCK.finditer(guide):
        options = dict(word.partition("=")[::2] for word in shlex.split(block["options"] or ""))
        if block["image"]:
            if "from" in options:
                found.append(Picture(_inside(options.pop("from")), block["image"]))
        elif block["info"] == "console":
            found.append(_session(block, options))
        elif title := _TITLE.search(block["info"]):
            found.append(File(_inside(title[1]), block["body"]))
        if options:
            raise GuideError(f"unknown option {', '.join(options)} in {block['options']!r}")
    return found


def words(command: str) -> list[str]:
    """Split a command as a shell would. No shell runs it, so it may use none of its operators."""
    split = shlex.split(command.replace("\\\n", " "), comments=True)
    if not split or _SHELL_OPERATORS.intersection(split) or split[0] == "cd":
        raise GuideError(f"expected one program and its arguments, without a shell: {command}")
    return split


def excerpt(output: str, session: Session) -> str:
    """Cut a command's output to the lines that the block shows, and mark each cut with `...`."""
    lines = [line.rstrip() for line in output.rstrip().splitlines()]
    start = _matching(lines, session.first_line, 0) if session.first_line else 0
    stop = _matching(lines, session.stop_line, start + 1) if session.stop_line else len(lines)
    shown = "\n".join(lines[start:stop]).strip("\n").splitlines()
    before, after = (["..."] if any(cut) else [] for cut in (lines[:start], lines[stop:]))
    return "".join(f"{line}\n" for line in (*before, *shown, *after))


def _matching(lines: list[str], pattern: str, start: int) -> int:
    for index in range(start, len(lines)):
        if re.search(pattern, lines[index]):
            return index
    raise GuideError(f"no line matches {pattern!r} in this output:\n" + "\n".join(lines))


def _session(block: re.Match[str], options: dict[str, str]) -> Session:
    """Make the block's session, and remove from `options` those that a session takes."""
    if not block["body"].startswith("$ "):
        raise GuideError(f"a console block must start with `$ `: {block['body'][:80]!r}")
    return Session(
        commands=tuple(_COMMAND.findall(block["body"])),
        span=block.span("body"),
        exit_codes=tuple(map(int, options.pop("exit", "0").split(","))),
        first_line=options.pop("from", ""),
        stop_line=options.pop("until", ""),
        shows_stderr=options.pop("stderr", None) is not None,
    )


def _inside(name: str) -> str:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts:
        raise GuideError(f"{name} is outside the guide's folder")
    return name
