"""`nox -s bench` is the main job, and `nox -s tests` the test suite."""

import nox

nox.needs_version = ">=2025.2.9"
nox.options.default_venv_backend = "uv|virtualenv"
nox.options.reuse_venv = "yes"
nox.options.sessions = ["lint", "typecheck", "tests"]

PYPROJECT = nox.project.load_toml("pyproject.toml")


def _group(name: str) -> tuple[str, ...]:
    return nox.project.dependency_groups(PYPROJECT, name)


def _install_project(session: nox.Session, *others: str) -> None:
    # Without bytecode, and under PYTHONDONTWRITEBYTECODE, every worker would compile its imports.
    session.install("-e", ".", *others, env={"UV_COMPILE_BYTECODE": "1"})


@nox.session
def bench(session: nox.Session) -> None:
    """Measure the default suite into results/ and reports/. Arguments go to `backbench run`."""
    _install_project(session)
    session.run("backbench", "run", "--report", "reports", *session.posargs)


@nox.session
def tests(session: nox.Session) -> None:
    """Run the tests. Arguments go to pytest."""
    _install_project(session, *_group("tests"))
    session.run("pytest", *session.posargs)


@nox.session
def lint(session: nox.Session) -> None:
    """Run ruff on all code."""
    session.install(*_group("lint"))
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")


@nox.session
def typecheck(session: nox.Session) -> None:
    """Run mypy on the source."""
    session.install("-e", ".", *_group("typecheck"))
    session.run("mypy")


@nox.session
def targets(session: nox.Session) -> None:
    """Measure backbench itself against its targets. Arguments name the checks to run."""
    _install_project(session)
    session.run("python", "-m", "benchmarks", *session.posargs)
