"""Follows a guide in an empty folder, and puts what its commands print back into it."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

from manual.guide_format import File, GuideError, Picture, Session, excerpt, steps, words

GUIDES = Path(__file__).parents[1] / "docs" / "guides"
Finished = subprocess.CompletedProcess[str]
Run = Callable[[list[str], Path], Finished]
"""Runs a command's words in a folder."""

_GIT_SETTINGS = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_AUTHOR_NAME": "reader",
    "GIT_COMMITTER_NAME": "reader",
    "GIT_AUTHOR_EMAIL": "",
    "GIT_COMMITTER_EMAIL": "",
}


def in_environment(programs: Path) -> Run:
    """Run commands as if the environment with this folder of programs were activated."""
    path = os.pathsep.join([str(programs), os.environ.get("PATH", "")])

    def run(command: list[str], folder: Path) -> Finished:
        program = shutil.which(command[0], path=path)
        if program is None:
            raise GuideError(f"{command[0]} is not installed")
        env = os.environ | _GIT_SETTINGS | {"PATH": path}
        arguments = [program, *command[1:]]
        return subprocess.run(arguments, cwd=folder, env=env, capture_output=True, encoding="utf-8")

    return run


def follow(guide: str, folder: Path, run: Run) -> tuple[str, dict[str, bytes]]:
    """Take a guide's steps. Return its text with the new output, and its pictures by link."""
    pieces, done, pictures = list[str](), 0, dict[str, bytes]()
    for step in steps(guide):
        if isinstance(step, File):
            save(step, folder)
        elif isinstance(step, Picture):
            pictures[step.link] = _picture(step, folder)
        else:
            pieces += [guide[done : step.span[0]], _transcript(step, folder, run)]
            done = step.span[1]
    return "".join([*pieces, guide[done:]]), pictures


def refresh(page: Path, run: Run) -> None:
    """Rewrite a guide's output and pictures. If a step fails, nothing is written."""
    with tempfile.TemporaryDirectory() as folder:
        text, pictures = follow(page.read_text("utf-8"), Path(folder).resolve(), run)
    page.write_text(text, "utf-8", newline="\n")
    for link, content in pictures.items():
        (page.parent / link).parent.mkdir(parents=True, exist_ok=True)
        (page.parent / link).write_bytes(content)


def save(file: File, folder: Path) -> None:
    (folder / file.name).parent.mkdir(parents=True, exist_ok=True)
    (folder / file.name).write_text(file.text, "utf-8")


def _picture(picture: Picture, folder: Path) -> bytes:
    found = sorted(folder.glob(picture.source))
    if len(found) != 1:
        raise GuideError(f"expected one file to match {picture.source}; found {len(found)}")
    return found[0].read_bytes()


def _transcript(session: Session, folder: Path, run: Run) -> str:
    whole = Session(session.commands, session.span)
    transcript = ""
    for number, command in enumerate(session.commands, 1):
        rules = session if number == len(session.commands) else whole
        finished = run(words(command), folder)
        if finished.returncode not in rules.exit_codes:
            printed = finished.stdout + finished.stderr
            raise GuideError(f"`{command}` ended with {finished.returncode}:\n{printed}")
        output = (finished.stderr if session.shows_stderr else "") + finished.stdout
        transcript += f"$ {command}\n{excerpt(output.replace(f'{folder}{os.sep}', ''), rules)}"
    return transcript
