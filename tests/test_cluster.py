"""`run --cluster`, with a real scheduler and real workers on loopback, over TLS."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
import trustme

import small_models as models
from backbench.cluster import shipping, station
from backbench.models.cache import Cache
from backbench.store.reader import list_runs, read_run

CASE = ("-p", "fp32", "--quick", "--threads", "1", "--json")


class Lab:
    def __init__(self):
        self.processes, self.names = [], []
        self.start("scheduler", "--port=0", "--scheduler-file=scheduler.json")
        wait_for(lambda: Path("scheduler.json").exists() and Path("scheduler.json").stat().st_size)
        self.address = json.loads(Path("scheduler.json").read_bytes())["address"]

    def start(self, *arguments, name="scheduler", **env):
        command = [sys.executable, "-m", "dask", *arguments, "--host=127.0.0.1", "--no-dashboard"]
        command += ["--protocol=tls", "--dashboard-address=127.0.0.1:0"]
        with Path(f"{name}.log").open("w") as log:
            self.processes.append(subprocess.Popen(command, env=os.environ | env, stderr=log))
        return self.processes[-1]

    def worker(self, name, machine=None, **env):
        """With a cache of its own. Workers of one machine share their temporary folder."""
        machine = machine or name
        Path(machine).mkdir(exist_ok=True)
        own = {"BACKBENCH_CACHE": str(Path(name, "cache").absolute()), "BACKBENCH_MACHINE": machine}
        own["TMPDIR"] = str(Path(machine).absolute())
        process = self.start("worker", self.address, "--no-nanny", name=name, **own | env)
        wait_for(lambda: "Registered to" in Path(f"{name}.log").read_text())
        return process


def wait_for(condition):
    for _ in range(1200):
        if condition():
            return
        time.sleep(0.1)
    raise TimeoutError


@pytest.fixture
def lab(monkeypatch):
    authority = trustme.CA()
    authority.cert_pem.write_to_path("ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path("own.pem")
    monkeypatch.setenv("DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION", "True")
    monkeypatch.setenv("DASK_DISTRIBUTED__COMM__TLS__CA_FILE", "ca.pem")
    for role in "SCHEDULER", "WORKER", "CLIENT":
        monkeypatch.setenv(f"DASK_DISTRIBUTED__COMM__TLS__{role}__CERT", "own.pem")
    started = Lab()
    yield started
    for process in started.processes:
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


def test_like_machines_share_the_cases_and_files_travel_once(cli, lab):
    lab.worker("a"), lab.worker("b")
    model = onnx.load(models.mlp(rows="n"))
    onnx.save(model, "mlp.onnx", save_as_external_data=True, location="weights.bin")
    models.samples("data", x=[models.normal(1, n, 64) for n in (2, 4)])
    Path("m.toml").write_text('model = "mlp.onnx"\ndata = "data"')
    arguments = ("run", "m.toml", "--cluster", lab.address, "--dim", "n=2,4", *CASE)
    done = cli(*arguments, "-t", "ort:cpu,coreml:ane", "--report", "reports")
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
    mistake = cli(*arguments, "--dim", "rows=3")
    assert (mistake.code, "no dynamic dimension 'rows'" in mistake.stderr) == (2, True)


@pytest.mark.parametrize("has_sibling", [True, False])
def test_a_lost_worker_costs_only_its_unfinished_cases(faulty_backend, lab, has_sibling):
    """Only the workers with the third-party backend on their path have its target."""
    workers = {
        "a": lab.worker("a"),
        "b": lab.worker("b", **{} if has_sibling else {"PYTHONPATH": ""}),
    }
    for name, target in ("first", "faulty:sleep"), ("second", "faulty:stall"):
        Path(f"{name}.toml").write_text(f'model = "{models.mlp()}"\ntargets = "{target}"')
    Path("stall").touch()
    command = ["backbench", "run", "first.toml", "second.toml", "--cluster", lab.address, *CASE]
    with subprocess.Popen([sys.executable, "-m", *command], stdout=subprocess.PIPE) as client:
        wait_for(Path("stalled").exists)
        wait_for(lambda: any(b'"kind":"case"' in f.read_bytes() for f in Path().glob("results/*l")))
        stalled = next(
            header.machine.name
            for _, header in list_runs(Path("results"))
            if any(case_id.startswith("second") for case_id in header.case_ids)
        )
        Path("stall").unlink()
        workers[stalled].kill()
        rows = {row["scenario"]: row for row in json.load(client.stdout)["cases"]}
    assert rows["first"]["status"] == "ok"
    assert rows["second"]["reason_code"] == (None if has_sibling else "worker_lost")
    assert client.returncode == (not has_sibling)
    assert bool(runs()[stalled].handed_over) == has_sibling


def test_a_client_without_the_labs_certificate_is_refused(cli, lab, monkeypatch):
    assert "no usable worker" in cli("run", models.mlp(), "--cluster", lab.address).stderr
    trustme.CA().issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path("other.pem")
    monkeypatch.setenv("DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT", "other.pem")
    done = cli("run", "mlp.onnx", "--cluster", lab.address)
    assert (done.code, "can't reach a scheduler" in done.stderr) == (2, True)


def test_a_machine_does_one_thing_at_a_time_without_dasks_settings(tmp_path):
    script = """
import os, time
from backbench.cluster import station
def work():
    os.mkdir("busy"), time.sleep(1), os.rmdir("busy")
    assert "MALLOC_TRIM_THRESHOLD_" not in os.environ
station.alone(work)
"""
    env = os.environ | {"TMPDIR": str(tmp_path), "MALLOC_TRIM_THRESHOLD_": "65536"}
    both = [subprocess.Popen([sys.executable, "-c", script], env=env) for _ in range(2)]
    assert [process.wait() for process in both] == [0, 0]


def test_chunks_rebuild_the_files_and_damage_is_noticed(monkeypatch):
    monkeypatch.setattr(shipping, "_CHUNK_BYTES", 1000)
    models.samples("data", x=[np.arange(size) for size in (0, 700, 3)])
    bundle = shipping._bundle("data", Path("data"))
    chunks = list(shipping._chunks(bundle))
    assert max(sum(len(data) for _, data in pieces) for pieces in chunks) == 1000
    for upload, sent in ("whole", chunks), ("cut", chunks[:-1]):
        for pieces in sent:
            station.receive(upload, pieces)
    folder = Path(station.keep("whole", "whole", "data", bundle.hashes))
    assert all((folder / f.name).read_bytes() == f.read_bytes() for f in Path("data").iterdir())
    with pytest.raises(Exception, match="changed on its way"):
        station.keep("cut", "cut", "data", bundle.hashes)


def test_dask_is_needed_only_for_a_cluster(cli, monkeypatch):
    for name in "dask", "distributed":
        Path(f"{name}.py").write_text(f"raise ModuleNotFoundError(name='{name}')")
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()))
    assert cli("run", models.mlp(), "-t", "ort:cpu", *CASE).code == 0
    assert "the extra `cluster`" in cli("run", "mlp.onnx", "--cluster", "127.0.0.1:1").stderr
