"""Workers behind wrappers and on other Pythons, and what is said of a worker's end."""

import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import small_models
import watched_service
from backbench.backends.workspace import Limits
from backbench.errors import CaseError
from backbench.measure import connection, fork_server, identity, oom_kills
from backbench.measure.worker import Worker
from backbench_runners.identity import pid_namespace
from watched_service import WatchedService

pytestmark = [pytest.mark.runtime, pytest.mark.skipif(sys.platform != "linux", reason="Linux")]
OWN_IDS = "unshare --map-root-user --pid --fork --mount-proc"


@pytest.fixture(autouse=True)
def importable(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(watched_service.__file__).parent))


def wrapper(prefix=""):
    """Write a script that starts Python without `exec`, after some chatter with no line end."""
    if prefix == OWN_IDS and subprocess.run(f"{prefix} true", shell=True).returncode:
        pytest.skip("can't make a namespace here")
    path = Path("wrapped-python").absolute()
    path.write_text(f'#!/bin/sh\nprintf hello\n{prefix} "{sys.executable}" "$@"\nexit $?\n')
    path.chmod(0o755)
    return str(path)


def reaches(process, *states):
    for _ in range(2000):
        try:
            if process.status() in states:
                return True
        except psutil.NoSuchProcess:
            return psutil.STATUS_DEAD in states
        time.sleep(0.01)
    return False


def ends(process):
    return reaches(process, psutil.STATUS_DEAD, psutil.STATUS_ZOMBIE)


@pytest.mark.parametrize("prefix", ["", OWN_IDS], ids=["script", "container"])
def test_the_worker_is_suspended_measured_and_killed_and_not_its_wrapper(prefix):
    with (
        fork_server.preloading(),
        Worker(WatchedService, Limits(), python=wrapper(prefix), preloaded=True) as worker,
    ):
        real = psutil.Process().children(recursive=True)
        (real,) = (one for one in real if one.cmdline()[:1] == [sys.executable] and
                   "watched_service:WatchedService" in one.cmdline())  # fmt: skip
        assert worker.process == real and not worker.is_forked
        assert worker.remote.pid() == (1 if prefix else real.pid)
        before_mib = worker.rss_mib()
        worker.remote.hold(64, 0)
        assert worker.rss_mib() - before_mib == pytest.approx(64, abs=3)
        worker.suspend()
        assert reaches(real, psutil.STATUS_STOPPED)
        assert real.parent().status() != psutil.STATUS_STOPPED
    assert ends(real)


def test_a_suspended_worker_behind_a_wrapper_ends_with_a_killed_parent():
    script = (
        "from backbench.measure.worker import Limits, Worker\n"
        "from watched_service import WatchedService\n"
        f"worker = Worker(WatchedService, Limits(), python={wrapper()!r})\n"
        "worker.suspend()\nprint(worker.process.pid, flush=True)\ninput()"
    )
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as parent:
        worker = psutil.Process(int(parent.stdout.readline()))
        assert reaches(worker, psutil.STATUS_STOPPED)
        parent.kill()
    assert ends(worker)


def test_the_memory_limit_and_the_signal_are_those_of_the_wrapped_worker():
    with Worker(WatchedService, Limits(memory_mib=60), python=wrapper()) as worker:
        with pytest.raises(CaseError, match="over the --memory-limit of 60 MiB"):
            worker.remote.hold(64, 600)
        assert ends(worker.process)
    with (
        Worker(WatchedService, Limits(), python=wrapper()) as worker,
        pytest.raises(CaseError, match=r"crashed \(Segmentation fault\) in `die`"),
    ):
        worker.remote.die("SIGSEGV")


def test_an_id_that_names_another_process_is_not_trusted():
    sleep = [sys.executable, "-c", "input()"]
    with (
        subprocess.Popen([*sleep, "the-token"], stdin=subprocess.PIPE) as started,
        subprocess.Popen(sleep, stdin=subprocess.PIPE) as other,
    ):
        launcher = psutil.Process(started.pid)
        for pid, namespace in (
            (other.pid, pid_namespace()),
            (other.pid, "a container's"),
            (started.pid, "a container's"),
        ):
            assert identity.find_worker(launcher, pid, namespace, "the-token") is None
        started.kill()
        other.kill()


def test_a_worker_that_cant_be_signalled_is_waited_for_and_ends_with_its_pipe(monkeypatch, caplog):
    monkeypatch.setattr(connection, "find_worker", lambda *_: None)
    with Worker(WatchedService, Limits(), python=wrapper()) as worker:
        real = psutil.Process(worker.remote.pid())
        worker.remote.spin(0.3, "rested")
        worker.suspend()
        assert Path("rested").exists() and real.status() != psutil.STATUS_STOPPED
        with pytest.raises(psutil.AccessDenied):
            worker.rss_mib()
    assert ends(real) and "can't signal them" in caplog.text


@pytest.mark.parametrize("preloaded", [False, True])
@pytest.mark.parametrize(
    ("how", "killed_in", "code"),
    [
        ("SIGKILL", "own", "out_of_memory"),
        ("SIGKILL", "machine", "crash"),
        ("SIGKILL", None, "crash"),
        ("SIGSEGV", "own", "crash"),
        ("exit", "own", "crash"),
    ],
)
def test_only_evidence_about_the_worker_makes_a_crash_out_of_memory(
    monkeypatch, preloaded, how, killed_in, code
):
    counters = [Path("own"), Path("machine")]
    for counter in counters:
        counter.write_text("oom_kill 7\n")
    monkeypatch.setattr(connection, "counters_of", lambda pid: counters)
    with (
        fork_server.preloading(),
        Worker(WatchedService, Limits(), preloaded=preloaded) as worker,
        pytest.raises(CaseError) as ended,
    ):
        worker.remote.die(how, killed_in)
    assert ended.value.code == code
    cause = {"SIGKILL": "Killed", "SIGSEGV": "Segmentation fault", "exit": "exit code 3"}[how]
    assert code != "crash" or f"crashed ({cause})" in ended.value.reason


def test_a_kill_that_the_worker_outlived_is_no_evidence(monkeypatch):
    monkeypatch.setattr(oom_kills, "_RECOUNT_S", -1)
    own, above = Path("own"), Path("above")
    own.write_text("oom_kill_disable 0\noom_kill 0\n")
    above.write_text("oom_kill 0\n")
    watch = oom_kills.OomWatch([Path("absent"), own, above])
    own.write_text("oom_kill 1\n")
    watch.before_request()
    assert watch.explains(9)  # it may have been killed while it was suspended
    watch.after_reply()
    assert not watch.explains(9)
    own.unlink()
    above.write_text("oom_kill 1\n")
    assert watch.explains(9)


def test_an_old_python_says_that_it_is_too_old():
    Path("old.py").write_text(
        "import runpy, sys\nsys.version_info, sys.argv = (3, 8, 10), sys.argv[1:]\n"
        "runpy.run_path(sys.argv[0], run_name='__main__')\n"
    )
    old = Path(wrapper())
    old.write_text(old.read_text().replace('"$@"', 'old.py "$@"'))
    with pytest.raises(CaseError, match=r"is Python 3\.8, and a worker needs Python 3\.10 or new"):
        Worker(WatchedService, Limits(), python=str(old))


@pytest.mark.skipif(not shutil.which("uv"), reason="needs uv")
def test_workers_run_on_python_3_10(measure):
    for command in (
        "venv -q --no-python-downloads --python 3.10 old",
        "pip install -q --python old/bin/python numpy psutil onnxruntime",
    ):
        if subprocess.run(["uv", *command.split()], capture_output=True).returncode:
            pytest.skip("there is no Python 3.10 with ONNX Runtime")
    (row,) = measure(small_models.mlp(), pythons=["onnxruntime:cpu=old/bin/python"])
    assert row.status == "ok" and small_models.mlp_sqnr_db(row) > 100
