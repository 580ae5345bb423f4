"""Runs git."""

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

from backbench.errors import BackbenchError


class GitError(BackbenchError):
    pass


def git_bytes(
    *arguments: str | Path, stdin: bytes = b"", env: Mapping[str, str] | None = None
) -> bytes:
    # Without this setting, which other systems ignore, Git for Windows stops at 260 characters.
    command = ["git", "-c", "core.longpaths=true", *map(str, arguments)]
    try:
        done = subprocess.run(
            command, input=stdin, capture_output=True, env={**os.environ, **(env or {})}
        )
    except FileNotFoundError as error:  # whose message, on Windows, names no file
        raise BackbenchError("git: no such program; install it, or add it to PATH") from error
    if done.returncode:
        said = " ".join(done.stderr.decode(errors="replace").split())
        raise GitError(f"git: {said.removeprefix('fatal: ') or f'exit code {done.returncode}'}")
    return done.stdout


def git(*arguments: str | Path, stdin: str = "", env: Mapping[str, str] | None = None) -> str:
    return os.fsdecode(git_bytes(*arguments, stdin=os.fsencode(stdin), env=env)).removesuffix("\n")


def ask(*arguments: str | Path) -> str | None:
    """Return git's output, or None if git exits with an error."""
    try:
        return git(*arguments)
    except GitError:
        return None
