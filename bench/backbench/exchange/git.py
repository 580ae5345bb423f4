"""Runs git."""

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO

from backbench.errors import BackbenchError

Environment = Mapping[str, str | None]
"""Changes to this process's environment. None removes a variable."""
OTHER_REPOSITORY: Environment = dict.fromkeys(
    f"GIT_{name}"
    for name in ("DIR", "COMMON_DIR", "WORK_TREE", "INDEX_FILE", "OBJECT_DIRECTORY", "PREFIX")
)
"""Within a hook, these variables would point git at the user's repository from any folder."""


class GitError(BackbenchError):
    pass


def environment(changes: Environment) -> dict[str, str]:
    return {name: value for name, value in {**os.environ, **changes}.items() if value is not None}


def git_bytes(
    *arguments: str | Path,
    stdin: bytes = b"",
    env: Environment | None = None,
    output: BinaryIO | None = None,
) -> bytes:
    """Return git's output, unless it is sent to the file `output`."""
    # Without this setting, which other systems ignore, Git for Windows stops at 260 characters.
    command = ["git", "-c", "core.longpaths=true", *map(str, arguments)]
    try:
        done = subprocess.run(
            command,
            input=stdin,
            stdout=output or subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=environment(env or {}),
        )
    except FileNotFoundError as error:  # whose message, on Windows, names no file
        raise BackbenchError("git: no such program; install it, or add it to PATH") from error
    if done.returncode:
        said = " ".join(done.stderr.decode(errors="replace").split())
        raise GitError(f"git: {said.removeprefix('fatal: ') or f'exit code {done.returncode}'}")
    return done.stdout or b""


def git(*arguments: str | Path, stdin: str = "", env: Environment | None = None) -> str:
    return os.fsdecode(git_bytes(*arguments, stdin=os.fsencode(stdin), env=env)).removesuffix("\n")


def ask(*arguments: str | Path, env: Environment | None = None) -> str | None:
    """Return git's output, or None if git exits with an error."""
    try:
        return git(*arguments, env=env)
    except GitError:
        return None
