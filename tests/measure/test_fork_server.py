"""A forked worker is like a new one."""

import sys
from pathlib import Path

import psutil
import pytest

import small_models
import watched_service
from backbench.backends.catalog import installed
from backbench.backends.workspace import Limits
from backbench.errors import CaseError
from backbench.measure import fork_server
from backbench.measure.helpers import start_runner
from backbench.measure.worker import Worker
from backbench_runners import residency
from backbench_runners.protocol import LoadSpec
from backbench_runners.service import write_tensors
from watched_service import WatchedService

pytestmark = [
    pytest.mark.runtime,
    pytest.mark.skipif(sys.platform != "linux" or not residency.can_populate(), reason="Linux"),
]


@pytest.fixture(autouse=True)
def preloading(monkeypatch, tmp_path):
    monkeypatch.setenv("PYTHONPATH", f"{Path(watched_service.__file__).parent}:{tmp_path}")
    before = set(psutil.Process().children(recursive=True))
    with fork_server.preloading():
        yield
    assert set(psutil.Process().children(recursive=True)) <= before


def forked(limits=None, **keywords):
    return Worker(WatchedService, limits or Limits(), preloaded=True, **keywords)


@pytest.mark.parametrize("backend", ["onnxruntime", "openvino"])
def test_a_forked_worker_has_the_memory_of_a_new_one(backend):
    shapes = {"x": [1, 8, 64]}
    write_tensors("x.npz", {"x": small_models.normal(1, 8, 64)})
    spec = LoadSpec(
        model=str(small_models.mlp()),
        device="cpu",
        precision="fp32",
        threads=1,
        fixed_dims={},
        output_names=["y"],
        **dict.fromkeys(("shapes", "min_shapes", "opt_shapes", "max_shapes"), shapes),
    )
    runner, found = installed().backends[backend].runner, []
    for preloaded in False, True:
        with start_runner(runner, sys.executable, Limits(), preloaded=preloaded) as worker:
            assert worker.is_forked == preloaded
            worker.remote.load(spec)
            worker.remote.infer(Path("x.npz"))
            readings = worker.remote.readings()
            found.append((readings.peak_rss_mib, readings.steady_rss_mib))
    assert found[1] == pytest.approx(found[0], abs=3)


def test_a_change_of_environment_or_folder_reaches_the_next_worker(monkeypatch):
    with forked() as first, forked() as second:
        assert first.process.parent() == second.process.parent() != psutil.Process()
        monkeypatch.setenv("A_SETTING", "new")
        with forked() as changed:
            assert changed.remote.setting("A_SETTING") == "new"
        Path("inner").mkdir()
        monkeypatch.chdir("inner")
        with forked() as moved:
            assert moved.remote.folder() == str(Path.cwd())
        assert first.remote.setting("A_SETTING") is None


def test_limits_end_a_forked_worker_and_no_other():
    with forked() as other:
        with forked(Limits(timeout_s=0.1)) as slow, pytest.raises(CaseError, match="timed out"):
            slow.remote.hold(0, 600)
        with forked(Limits(memory_mib=60)) as large, pytest.raises(CaseError, match="memory-limit"):
            large.remote.hold(64, 600)
        assert not slow.process.is_running() and not large.process.is_running()
        assert other.remote.pid() == other.process.pid


def test_a_killed_server_is_replaced():
    with forked() as worker:
        worker.wait_until_ready()
        worker.process.parent().kill()
        with pytest.raises(CaseError, match=r"crashed \(Killed\)"):
            worker.remote.hold(0, 600)
    with forked() as worker:
        assert worker.is_forked and worker.remote.pid()


@pytest.mark.parametrize(
    "source",
    [
        "import threading; threading.Thread(target=threading.Event().wait, daemon=True).start()",
        "device = open('/dev/null')",
    ],
    ids=["thread", "device"],
)
def test_imports_that_a_fork_would_break_get_a_new_process(source):
    Path("eager.py").write_text(source)
    with forked(also_imports=["eager:Runner"]) as worker:
        assert not worker.is_forked and worker.process.parent() == psutil.Process()


def test_a_server_of_no_further_use_ends_once_its_workers_have():
    with forked() as worker:
        server = worker.process.parent()
        fork_server.release(sys.executable, ["watched_service"])
        fork_server.end_unneeded()
        assert worker.remote.pid()
    fork_server.end_unneeded()
    assert not server.is_running()


def test_a_failed_import_is_reported_as_a_new_process_would():
    with pytest.raises(CaseError, match="No module named 'absent'") as failed:
        forked(also_imports=["absent:Runner"])
    assert failed.value.code == "runtime_missing"
