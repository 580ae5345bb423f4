"""`nox -s bench` is the main job, and `nox -s tests` the test suite."""

import argparse
import os
import platform
import re
import sys
from collections.abc import Sequence
from pathlib import Path

import nox

nox.needs_version = ">=2025.2.9"
nox.options.default_venv_backend = "uv|virtualenv"
nox.options.reuse_venv = "yes"
nox.options.sessions = ["lint", "typecheck", "tests"]

PYPROJECT = nox.project.load_toml("pyproject.toml")
SYSTEMS = ("linux", "win32", "darwin")
CALLS_THE_SYSTEM = re.compile(
    r"^ *(import|from) (ctypes|errno|fcntl|grp|mmap|msvcrt|os|psutil|pty|pwd|resource|select"
    r"|signal|socket|subprocess|termios|winreg)\b|sys\.platform|time\.(clock_|tzset)",
    re.MULTILINE,
)


def _group(name: str) -> tuple[str, ...]:
    return nox.project.dependency_groups(PYPROJECT, name)


def _extras(session: nox.Session) -> tuple[list[str], list[str]]:
    """Split the arguments into the extras that they name, and the others."""
    parser = argparse.ArgumentParser(session.name, add_help=False, allow_abbrev=False)
    known = PYPROJECT["project"]["optional-dependencies"]
    parser.add_argument("--extra", action="append", default=[], choices=list(known))
    parsed, others = parser.parse_known_args(session.posargs)
    return parsed.extra, others


def _install_project(
    session: nox.Session, *others: str, extras: Sequence[str] = (), compiles: bool = True
) -> None:
    project = f".[{','.join(extras)}]" if extras else "."
    # Without bytecode, and under PYTHONDONTWRITEBYTECODE, every worker would compile its imports.
    session.install("-e", project, *others, env={"UV_COMPILE_BYTECODE": str(int(compiles))})


@nox.session
def bench(session: nox.Session) -> None:
    """Measure the default suite into results/ and reports/.

    `--extra NAME` installs an extra first. Other arguments go to `backbench run` or, with
    `--base-ref REF`, to `backbench ab`.
    """
    extras, arguments = _extras(session)
    _install_project(session, extras=extras)
    against_git = any(argument.partition("=")[0] == "--base-ref" for argument in arguments)
    session.run("backbench", "ab" if against_git else "run", "--report", "reports", *arguments)


@nox.session
def tests(session: nox.Session) -> None:
    """Run the tests. `--extra NAME` installs an extra first. Other arguments go to pytest."""
    _test_with_every_runtime(session)


@nox.session
def exhaustive(session: nox.Session) -> None:
    """Run the further variants of the tests, such as more models. Arguments are as for `tests`."""
    _test_with_every_runtime(session, "-m", "exhaustive")


def _test_with_every_runtime(session: nox.Session, *selection: str) -> None:
    extras, arguments = _extras(session)
    has_rtx_wheel = sys.platform != "darwin" and platform.machine() in ("x86_64", "AMD64")
    if has_rtx_wheel and "tensorrt" not in extras:
        extras.append("tensorrt-rtx")
    if (sys.platform, platform.machine()) != ("linux", "aarch64"):  # coremltools has no wheel there
        extras.append("coreml")
    extras += ["cluster", "pytest", "webgpu"]
    # The tests import a small part of these packages, and write its bytecode as they do.
    _install_project(session, *_group("tests"), *_group("examples"), extras=extras, compiles=False)
    _pytest(session, "--numprocesses=2", "--dist=loadgroup", *selection, *arguments)


@nox.session
def fast(session: nox.Session) -> None:
    """Run the tests that start no runtime. Arguments go to pytest."""
    _install_project(session, *_group("tests"), extras=["cluster"])
    _pytest(session, "-m", "not runtime", *session.posargs)


@nox.session(venv_backend="virtualenv")
def checkpoints(session: nox.Session) -> None:
    """Run the tests that need torch or download a model. Arguments go to pytest.

    It installs with pip, which follows the user's pip settings and keeps a torch that is already
    in the environment, such as a build for the CPU alone.
    """
    _install_project(session, *_group("tests"), extras=["export"])
    _pytest(session, "tests/checkpoints", *session.posargs)


@nox.session
def arm(session: nox.Session) -> None:
    """Check the answers and the read-back on an emulated Arm CPU. Arguments go to pytest.

    It needs Linux, qemu-user-static and micromamba.
    """
    _install_project(session, *_group("tests"), compiles=False)
    folder = session.cache_dir.absolute() / "arm"
    session.run("python", "tests/support/arm_python.py", str(folder))
    session.env["ARM_PYTHON"] = str(folder / "python")
    _pytest(session, "--numprocesses=2", "--dist=loadgroup", "tests/arm", *session.posargs)


def _pytest(session: nox.Session, *arguments: str) -> None:
    # The tests start hundreds of processes, and each would compile the source again.
    env: dict[str, str | None] = {"PYTHONDONTWRITEBYTECODE": None}
    if sys.platform == "win32":  # the tests, unlike the source, name no encoding for their files
        env["PYTHONUTF8"] = "1"
    session.run("pytest", *arguments, env=env)


@nox.session
def lint(session: nox.Session) -> None:
    """Run ruff on all code, check the layers, and check that a worker needs only Python 3.10."""
    session.install(*_group("lint"))
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("lint-imports", env={"PYTHONPATH": os.pathsep.join(["bench", "runners"])})
    session.run("vermin", "--target=3.10-", "--violations", "--eval-annotations", "runners")


@nox.session
def typecheck(session: nox.Session) -> None:
    """Run mypy on all the source, and for each other system on the files that call the system."""
    session.install("-e", ".", *_group("typecheck"))
    session.run("mypy")
    roots = map(Path, PYPROJECT["tool"]["mypy"]["files"])
    sources = [file for root in roots for file in (root.rglob("*.py") if root.is_dir() else [root])]
    files = [str(file) for file in sources if CALLS_THE_SYSTEM.search(file.read_text("utf-8"))]
    for system in SYSTEMS:
        if system != sys.platform:
            session.log(f"mypy --platform={system}, on {len(files)} files")
            options = f"--platform={system}", f"--cache-dir=.mypy_cache/{system}"
            session.run("mypy", "--config-file=.ci/other-systems.ini", *options, *files, log=False)


@nox.session
def docs(session: nox.Session) -> None:
    """Build the manual as a searchable site in site/, and fail on a broken link."""
    session.install(*_group("docs"))
    session.run("python", "-m", "manual", "site", *session.posargs)


@nox.session
def targets(session: nox.Session) -> None:
    """Measure backbench itself against its targets.

    `--extra NAME` installs an extra first. Other arguments name the checks to run.
    """
    extras, checks = _extras(session)
    _install_project(session, *_group("benchmarks"), extras=extras)
    session.run("python", "-m", "benchmarks", *checks)
