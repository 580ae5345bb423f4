"""`run --cluster`, with a real scheduler and real workers on loopback, over TLS."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask.config
import onnx
import psutil
import pytest
import trustme

import hurried
import small_models as models
from backbench.jobs.cluster import dispatch
from backbench.machine import describe_machine
from backbench.models.cache import Cache
from backbench.records.store import list_runs, read_run
from file_forms import forms

PRELOAD = f"""import sys
sys.path.append({str(Path(hurried.__file__).parent)!r})
import hurried, kept_servers
sys.path.pop()  # the plugins are in that folder too, and a worker may lack them
kept_servers.always("Dask-Default-Threads").start()
"""
CASE = ("-p", "fp32", "--quick", "--threads", "1", "--json")
RECIPE = (Path(__file__).parents[3] / "docs/reference/cluster.md").read_text(encoding="utf-8")


def recipe_flags(role):
    """Give the manual's flags for `dask scheduler` or `dask worker`."""
    return re.search(rf"dask {role} (?:tls://\S+ )?(--.*)", RECIPE)[1].split()


class Cluster:
    def __init__(self):
        self.processes = {}
        self._start("scheduler", "scheduler", "--port=0")

    def _start(self, name, *arguments, **env):
        command = [sys.executable, "-m", "dask", *arguments, *recipe_flags(arguments[0])]
        command += ["--host=127.0.0.1", "--protocol=tls", "--scheduler-file=scheduler.json"]
        with Path(f"{name}.log").open("w") as log:
            self.processes[name] = subprocess.Popen(command, env=os.environ | env, stderr=log)

    def add_worker(self, name, **env):
        """Start a worker that is a machine of its own, with its own cache and temporary folder."""
        folder, cache = Path(name).absolute(), Cache()
        describe_machine(cache)  # copying the CPU's description saves the worker a second
        for entry in (entry for entry in cache.entries() if entry.kind == "cpu"):
            shutil.copytree(entry.path, folder / "cache" / entry.path.relative_to(cache.root))
        env |= {"BACKBENCH_CACHE": str(folder / "cache"), "BACKBENCH_MACHINE": name}
        env |= {"TMPDIR": str(folder)}
        self._start(name, "worker", "--no-nanny", "--nthreads=1", f"--preload={PRELOAD}", **env)

    def address(self):
        """Wait until the scheduler and every worker are ready."""
        file = Path("scheduler.json")
        wait_for(lambda: file.exists() and file.stat().st_size)
        logs = [Path(f"{name}.log") for name in self.processes if name != "scheduler"]
        wait_for(lambda: all("Registered to" in log.read_text() for log in logs))
        return json.loads(file.read_bytes())["address"]


def wait_for(condition):
    for _ in range(6000):
        if condition():
            return
        time.sleep(0.02)
    raise TimeoutError


@pytest.fixture
def cluster(monkeypatch):
    authority = trustme.CA()
    authority.cert_pem.write_to_path("ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path("own.pem")
    settings = {"REQUIRE_ENCRYPTION": "True", "TLS__CA_FILE": "ca.pem"}
    settings |= {f"TLS__{role}__CERT": "own.pem" for role in ("SCHEDULER", "WORKER", "CLIENT")}
    for name, value in settings.items():
        monkeypatch.setenv(f"DASK_DISTRIBUTED__COMM__{name}", value)
    monkeypatch.setattr(dispatch, "POLL_S", 0.05)
    own = {"require-encryption": True, "tls.ca-file": "ca.pem", "tls.client.cert": "own.pem"}
    started = Cluster()
    with dask.config.set({f"distributed.comm.{key}": value for key, value in own.items()}):
        yield started
    for process in started.processes.values():
        process.kill()
        process.wait()


def runs():
    found = [read_run(path) for path, _ in list_runs(Path("results"))]
    assert not any(run.missing for run in found)
    return {run.header.machine.name: run for run in found}


def received():
    entries = [entry for name in "ab" for entry in Cache(Path(name, "cache")).entries()]
    files = [file for e in entries if e.kind == "received" for file in e.path.glob("files/*")]
    return {file: file.stat().st_mtime_ns for file in files}


def test_a_cluster_of_two_like_machines(cli, cluster):
    """The checks share a cluster, which takes longer to start than they take to run."""
    check_that_a_client_without_the_certificate_is_refused(cli, cluster)
    cluster.add_worker("a"), cluster.add_worker("b")
    check_that_the_manuals_flags_keep_plain_http_on_loopback(cluster)
    check_that_the_machines_share_the_cases_and_files_travel_once(cli, cluster)
    check_that_compared_files_keep_their_names(cli, cluster)


def check_that_a_client_without_the_certificate_is_refused(cli, cluster):
    assert "no usable worker" in cli("run", models.mlp(), "--cluster", cluster.address()).stderr
    trustme.CA().issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path("other.pem")
    with dask.config.set({"distributed.comm.tls.client.cert": "other.pem"}):
        done = cli("run", "mlp.onnx", "--cluster", cluster.address())
    assert (done.code, "can't reach a scheduler" in done.stderr) == (2, True)


def check_that_the_manuals_flags_keep_plain_http_on_loopback(cluster):
    """`--host` binds only the TLS port. The other port of each process is the HTTP one."""
    cluster.address()
    for process in cluster.processes.values():
        sockets = psutil.Process(process.pid).net_connections()
        hosts = [one.laddr.ip for one in sockets if one.status == psutil.CONN_LISTEN]
        assert hosts == ["127.0.0.1"] * 2


def check_that_the_machines_share_the_cases_and_files_travel_once(cli, cluster):
    model = onnx.load(models.mlp(rows="n"))
    onnx.save(model, "mlp.onnx", save_as_external_data=True, location="weights.bin")
    models.samples("data", x=[models.normal(1, n, 64) for n in (2, 4)])
    Path("m.toml").write_text('model = "mlp.onnx"\ndata = "data"')
    arguments = ("run", "m.toml", "--cluster", cluster.address(), "--dim", "n=2,4", *CASE)
    done = cli(*arguments, "-t", "ort:cpu,ort:absent", "--report", "reports")
    ran = [row for row in done.json["cases"] if row["status"] == "ok"]
    assert (done.code, len(done.json["cases"])) == (0, 4)
    assert sorted((row["shape"], row["inputs"], row["cosine"]) for row in ran) == [
        ("n=2", "real", 1),
        ("n=4", "real", 1),
    ]
    assert len({row["machine_id"] for row in ran}) == len(runs()) == 2
    assert runs()["a"].header.scenarios == {"m": {"model": "mlp.onnx", "data": "data"}}
    page = Path("reports/report.md").read_text(encoding="utf-8")
    assert "m on a:" in page and "m on b:" in page

    before = received()
    assert sorted({file.name for file in before}) == ["0.npz", "1.npz", "mlp.onnx", "weights.bin"]
    assert cli(*arguments, "-t", "ort:cpu").code == 0
    assert received() == before
    mistake = cli(*arguments, "-t", "ort:cpu", "--dim", "rows=3")
    assert (mistake.code, "no dynamic dimension 'rows'" in mistake.stderr) == (2, True)


def check_that_compared_files_keep_their_names(cli, cluster):
    files = forms()[::2]
    flags = "--reference", files[0], "--dim", "rows=2", "-t", "ort:cpu", *CASE
    rows = cli("run", *files, "--cluster", cluster.address(), *flags).json["cases"]
    found = sorted((row["model_file"], row["file_role"], row["precision"]) for row in rows)
    assert found == [(files[0], "reference", "fp32"), (files[1], "compared", "int8-weights")]


def test_a_lost_worker_costs_only_its_unfinished_cases(cli, faulty_backend, cluster):
    """Only the workers with the third-party backend on their path have its target."""
    for name, target in ("first", "faulty:sleep"), ("second", "faulty:stall"):
        Path(f"{name}.toml").write_text(f'model = "{models.mlp()}"\ntargets = "{target}"')
    cluster.add_worker("a"), cluster.add_worker("b"), cluster.add_worker("c", PYTHONPATH="")
    check_the_loss_of_a_worker(cli, cluster, has_sibling=True)
    shutil.rmtree("results"), Path("stalled").unlink()
    check_the_loss_of_a_worker(cli, cluster, has_sibling=False)


def check_the_loss_of_a_worker(cli, cluster, has_sibling):
    def kill_the_stalled_worker():
        wait_for(Path("stalled").exists)
        wait_for(lambda: any(b'"kind":"case"' in f.read_bytes() for f in Path().glob("results/*l")))
        name = next(
            header.machine.name
            for _, header in list_runs(Path("results"))
            if any(case_id.startswith("second") for case_id in header.case_ids)
        )
        Path("stall").unlink()
        cluster.processes[name].kill()
        return name

    Path("stall").touch()
    with ThreadPoolExecutor() as threads:
        stalled = threads.submit(kill_the_stalled_worker)
        done = cli("run", "first.toml", "second.toml", "--cluster", cluster.address(), *CASE)
    rows = {row["scenario"]: row for row in done.json["cases"]}
    assert rows["first"]["status"] == "ok"
    assert rows["second"]["reason_code"] == (None if has_sibling else "worker_lost")
    assert (done.code, "is left out" in done.stderr) == (0 if has_sibling else 1, False)
    assert bool(runs()[stalled.result()].handed_over) == has_sibling


def test_a_worker_may_lack_a_plugins_format(cli, install_plugin, cluster):
    install_plugin("[backbench.backends]\nown = own_format:OwnBackend\n")
    cluster.add_worker("a", PYTHONPATH="")
    shutil.copyfile(models.mlp(), "own.tflite")
    Path("own.toml").write_text('model = "own.tflite"\naccuracy.own-int4.min_cosine = 0.9')
    Path("plain.toml").write_text('model = "mlp.onnx"\ntargets = "ort:cpu"')

    def statuses():
        done = cli("run", "own.toml", "plain.toml", "--cluster", cluster.address(), *CASE)
        assert (done.code, "is left out" in done.stderr) == (0, False)
        return sorted((row["scenario"], row["status"]) for row in done.json["cases"])

    assert statuses() == [("own", "skipped"), ("plain", "ok")]
    cluster.add_worker("b")
    assert statuses() == [("own", "ok"), ("plain", "ok")]


def test_dask_is_needed_only_for_a_cluster(cli_process, monkeypatch):
    for name in "dask", "distributed":
        Path(f"{name}.py").write_text(f"raise ModuleNotFoundError(name='{name}')")
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()))
    assert cli_process("run", models.mlp(), "-t", "ort:cpu", *CASE).code == 0
    assert "the extra `cluster`" in cli_process("run", "mlp.onnx", "--cluster", "").stderr
