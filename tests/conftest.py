import contextlib
import functools
import gc
import io
import json
import logging
import os
import signal
import subprocess
import sys
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
import typer.main
from hypothesis import settings

import hurried
import kept_servers
from backbench.backends.catalog import installed
from backbench.backends.workspace import Limits
from backbench.cli.app import main
from backbench.measure.stop_rules import StopRule
from backbench.measure.worker import Worker
from backbench.models.cache import Cache
from backbench.scenario import loading, overrides, selection
from backbench.scenario.plan import Planner
from github_server import github_server  # noqa: F401 (a fixture)
from outcome import Outcome

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")

gc.set_threshold(50_000)  # as the command line does
# A command does each of these once, and the tests run a thousand commands in one process.
typer.main.get_command = functools.cache(typer.main.get_command)
metadata.version = functools.cache(metadata.version)

SUPPORT = Path(hurried.__file__).parent
RUNTIME_FIXTURES = {"cli", "cli_process", "measure", "build", "double"}
COSTLY_FIXTURES = {"search", "winners"}
"""The tests that share one of these run in one process, so that it is made only once."""


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if RUNTIME_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.runtime)
        for name in COSTLY_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.xdist_group(name))
    # Short tests come last, so that no process is left with a long one while the other has ended.
    items.sort(key=lambda item: item.path.parent == SUPPORT.with_name("stats"))


def pytest_collection_finish():
    """Spares the garbage collector its passes over the libraries that the tests have imported."""
    gc.freeze()


@pytest.fixture(autouse=True)
def no_worker_in_fast_tests(request, monkeypatch):
    def refuse(*arguments, **keywords):
        pytest.fail("a test that starts a worker needs @pytest.mark.runtime")

    if not request.node.get_closest_marker("runtime"):
        monkeypatch.setattr(Worker, "__init__", refuse)


@pytest.fixture(autouse=True)
def keeps_fork_servers(request):
    tests_the_servers = request.path.name in ("test_connection.py", "test_fork_server.py")
    with contextlib.nullcontext() if tests_the_servers else kept_servers.always():
        yield


@pytest.fixture(scope="session", autouse=True)
def cache_folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BACKBENCH_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield
    kept_servers.end()


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def anchored(monkeypatch):
    """Times the anchor beside the cases, which tests otherwise leave out to save time."""
    monkeypatch.setattr(StopRule, "anchored", True)


@pytest.fixture(scope="session")
def cli():
    """Runs a command in the test's own process."""

    def invoke(*arguments, cwd=None):
        stdout, stderr = (io.TextIOWrapper(io.BytesIO(), "utf-8", "replace") for _ in range(2))
        logger = logging.getLogger("backbench")
        with (
            contextlib.chdir(cwd or "."),
            contextlib.redirect_stdout(stdout),
            contextlib.redirect_stderr(stderr),
            mock.patch.object(sys, "argv", ["backbench", *map(str, arguments)]),
            mock.patch.object(signal, "signal"),
            mock.patch.multiple(logger, handlers=[], propagate=True),
            kept_servers.reused(),
            pytest.raises(SystemExit) as ended,
        ):
            main()
        texts = (stream.detach().getvalue().decode() for stream in (stdout, stderr))
        return Outcome(ended.value.code or 0, *texts)

    return invoke


@pytest.fixture(scope="session")
def cli_process():
    """Runs a command in a process of its own."""

    def invoke(*arguments, cwd=None):
        program = ["-P", hurried.__file__] if arguments[:1] == ("run",) else ["-m", "backbench"]
        command = [sys.executable, *program, *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, encoding="utf-8", cwd=cwd)
        return Outcome(done.returncode, done.stdout, done.stderr)

    return invoke


@pytest.fixture
def git(monkeypatch):
    """Runs git with none of the user's settings."""
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")

    def invoke(*arguments):
        command = ["git", "-c", "user.name=test", "-c", "user.email=", *map(str, arguments)]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()

    return invoke


@pytest.fixture(scope="session")
def measure():
    """Makes a run in this process, quick unless asked otherwise, and returns its rows."""
    from backbench.jobs.run import Settings, run

    def invoke(model, targets=("onnxruntime:cpu",), precisions=("fp32",), limits=None, **flags):
        flags = {"quick": True} | flags
        chosen = selection.parse(
            installed(), [str(model)], list(targets), list(precisions), **flags
        )
        settings = Settings(
            results=Path("results"), limits=limits or Limits(), save_outputs=Path("saved")
        )
        with kept_servers.reused():
            return [case.row for case in run(chosen, settings).cases]

    return invoke


@pytest.fixture
def plan():
    """Plans a scenario's text for a machine that has only onnxruntime:cpu, and starts nothing."""

    def invoke(text, **flags):
        Path("case.toml").write_text(text, encoding="utf-8")
        chosen = selection.parse(installed(), ["case.toml"], **flags)
        runtimes = SimpleNamespace(
            usable_targets=lambda: ["onnxruntime:cpu"],
            precisions=lambda target: ["fp32"],
            describe=mock.Mock(side_effect=AssertionError),
            activity=lambda text: None,
            start_service=mock.Mock(side_effect=AssertionError),
        )
        planner = Planner(chosen, installed(), Cache(), runtimes)
        loaded = loading.read(Path("case.toml"), installed())
        return planner.plan([overrides.applied(loaded, chosen, Path(), installed())])[0]

    return invoke


@pytest.fixture
def install_plugin(tmp_path, monkeypatch):
    """Installs entry points as another package would, for this process and its children."""

    def install(entry_points, *folders):
        package = tmp_path / "site" / "plugin-1.0.dist-info"
        package.mkdir(parents=True)
        (package / "METADATA").write_text("Metadata-Version: 2.1\nName: plugin\nVersion: 1.0\n")
        (package / "entry_points.txt").write_text(entry_points)
        paths = [str(path) for path in (package.parent, SUPPORT, *folders)]
        monkeypatch.setenv("PYTHONPATH", os.pathsep.join(paths))
        monkeypatch.setattr(sys, "path", [*sys.path, *paths])
        installed.cache_clear()

    yield install
    installed.cache_clear()


@pytest.fixture
def faulty_backend(install_plugin):
    install_plugin("[backbench.runners]\nfaulty = faulty_runner:FaultyRunner\n")


@pytest.fixture
def double(monkeypatch):
    """Makes a backend's workers put a module of `doubles` in place of the hardware."""

    def install(backend, module, **settings):
        monkeypatch.setattr(installed().backends[backend], "runner", f"doubles.{module}:Runner")
        monkeypatch.setenv("PYTHONPATH", str(SUPPORT))
        monkeypatch.setenv("DOUBLE", json.dumps(settings))

    return install


@pytest.fixture
def build():
    """Runs `backbench build` in this process, into `artifacts`."""
    from backbench.jobs import build as building

    def invoke(model, targets, precisions=None, **flags):
        chosen = selection.parse(installed(), [str(model)], targets, precisions, **flags)
        with kept_servers.reused():
            return building.build(chosen, Path("artifacts"), lambda _: None)

    return invoke
