import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

import hurried
from backbench import targets
from backbench.measure import build as building
from backbench.measure.run import Settings, run
from backbench.measure.worker import Limits
from backbench.models.cache import Cache
from backbench.scenario import loading, selection
from backbench.scenario.plan import make_plans

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def cache_folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BACKBENCH_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@dataclass
class Outcome:
    code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        def refuse(constant):
            raise ValueError(f"{constant} is not JSON")

        return json.loads(self.stdout, parse_constant=refuse)


@pytest.fixture(scope="session")
def cli():
    def invoke(*arguments, cwd=None):
        program = ["-P", hurried.__file__] if arguments[:1] == ("run",) else ["-m", "backbench"]
        command = [sys.executable, *program, *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, encoding="utf-8", cwd=cwd)
        assert "Traceback" not in done.stderr, done.stderr
        return Outcome(done.returncode, done.stdout, done.stderr)

    return invoke


@pytest.fixture
def git(monkeypatch):
    """With none of the user's settings."""
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")

    def invoke(*arguments):
        command = ["git", "-c", "user.name=test", "-c", "user.email=", *map(str, arguments)]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()

    return invoke


@pytest.fixture
def measure():
    """A run in this process, quick unless asked otherwise. Returns its rows."""

    def invoke(model, targets=("onnxruntime:cpu",), precisions=("fp32",), limits=None, **flags):
        flags = {"quick": True} | flags
        chosen = selection.parse([str(model)], list(targets), list(precisions), **flags)
        settings = Settings(
            results=Path("results"), limits=limits or Limits(), save_outputs=Path("saved")
        )
        return [case.row for case in run(chosen, settings).cases]

    return invoke


@pytest.fixture
def plan():
    """Plan a scenario's text, without running anything."""

    def invoke(text, **flags):
        Path("case.toml").write_text(text, encoding="utf-8")
        chosen = selection.parse(["case.toml"], **flags)
        return make_plans(
            [loading.read(Path("case.toml"))], chosen, Cache(), lambda: ["onnxruntime:cpu"]
        )[0]

    return invoke


@pytest.fixture
def faulty_backend(tmp_path, monkeypatch):
    """Installs tests/faulty_runner.py as a third party would, for child processes to find."""
    package = tmp_path / "site" / "faulty-1.0.dist-info"
    package.mkdir(parents=True)
    (package / "METADATA").write_text("Metadata-Version: 2.1\nName: faulty\nVersion: 1.0\n")
    (package / "entry_points.txt").write_text(
        "[backbench.runners]\nfaulty = faulty_runner:FaultyRunner\n"
    )
    monkeypatch.setenv(
        "PYTHONPATH", os.pathsep.join([str(package.parent), str(Path(__file__).parent)])
    )


@pytest.fixture
def double(monkeypatch):
    """Makes a backend's workers put a module of tests/doubles in place of the hardware."""

    def install(backend, module, **settings):
        monkeypatch.setitem(targets.runners(), backend, f"doubles.{module}:Runner")
        monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent))
        monkeypatch.setenv("DOUBLE", json.dumps(settings))

    return install


@pytest.fixture
def build():
    """`backbench build` in this process, into `artifacts`."""

    def invoke(model, targets, precisions=None, **flags):
        chosen = selection.parse([str(model)], targets, precisions, **flags)
        return building.build(chosen, Path("artifacts"), lambda _: None)

    return invoke
