"""Faults during a whole run: nothing finished is lost, and the message names the cause."""

import contextlib
import http.server
import json
import random
import shutil
import subprocess
import sys
import threading
import time
from itertools import islice
from pathlib import Path

import psutil
import pytest

import backbench
import hurried
import made_up_runs as made_up
import small_models as models
from backbench.machine import describe_machine
from backbench.models.cache import Cache
from marks import variants
from outcome import Outcome

pytestmark = [
    pytest.mark.runtime,
    pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits"),
]

MOST_KIB, MOST_S = 4 * 2**20, 120
FLAGS = ("-t", "onnxruntime:cpu", "--quick", "--json")
ONE = ("run", "mlp.onnx", "-p", "fp32", *FLAGS)
FOUR = ("run", "mlp.onnx", "cnn.onnx", "-p", "fp32,int8", *FLAGS)


@pytest.fixture(scope="module")
def cpu_entry(tmp_path_factory):
    """A cache that holds only the CPU's description, which takes over a second to get."""
    cache = Cache(tmp_path_factory.mktemp("cpu"))
    describe_machine(cache)
    return cache.root


@pytest.fixture(autouse=True)
def cold_cache(tmp_path, monkeypatch, cpu_entry):
    monkeypatch.setenv("BACKBENCH_CACHE", str(shutil.copytree(cpu_entry, tmp_path / "cache")))
    models.mlp()
    models.cnn()


def start(*arguments, script='exec "$@"', within=()):
    shell = [*within, "sh", "-c", f"ulimit -d {MOST_KIB}; {script}", "sh"]
    command = [*shell, sys.executable, "-P", hurried.__file__, *arguments]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def finish(process):
    try:
        stdout, stderr = process.communicate(timeout=MOST_S)
    finally:
        process.kill()
    return Outcome(process.returncode, stdout, stderr)


def capped(*arguments, **how):
    return finish(start(*arguments, **how))


def workers(parent):
    """Each new worker or fork server of a run, as it appears."""
    seen, deadline = set(), time.monotonic() + MOST_S
    while parent.poll() is None and time.monotonic() < deadline:
        running = set(psutil.pids())  # `children` would read every process's files each time
        seen &= running
        for pid in sorted(running - seen):
            with contextlib.suppress(psutil.Error):
                child = psutil.Process(pid)
                if parent.pid not in [ancestor.pid for ancestor in child.parents()]:
                    seen.add(pid)
                elif any(word.endswith("boot.py") for word in child.cmdline()):
                    seen.add(pid)
                    yield child
        time.sleep(0.01)


def stored():
    return {path: path.read_bytes() for path in Path("results").glob("*.jsonl")}


def accuracy(outcome):
    return {row["case_id"]: (row["status"], row["sqnr_db"]) for row in outcome.json["cases"]}


def test_a_parent_killed_at_random_moments_ends_as_an_undisturbed_one(cli, monkeypatch):
    draw, kept = random.Random(0), {}
    for nth in 2, 4, 6:
        parent = start(*FOUR, "--resume")
        children = list(islice(workers(parent), nth))
        time.sleep(draw.uniform(0, 0.8))
        parent.kill()
        finish(parent)
        left = psutil.wait_procs(children, 2)[1]
        assert all(child.status() == psutil.STATUS_ZOMBIE for child in left)
        assert all(stored()[path].startswith(lines) for path, lines in kept.items())
        kept = {path: text[: text.rfind(b"\n") + 1] for path, text in stored().items()}
    resumed = cli(*FOUR, "--resume")
    assert len(backbench.load("results")) == 4
    monkeypatch.setenv("BACKBENCH_CACHE", "another-cache")
    assert accuracy(resumed) == accuracy(cli(*FOUR))


# In order, they are fork servers, the probe, a converter, the reference and a timed worker.
@pytest.mark.parametrize("nth", variants(zip(range(1, 7)), lambda nth: nth in (1, 4, 6)))
def test_a_worker_killed_at_a_random_moment_costs_only_its_cases(nth):
    parent = start("run", "mlp.onnx", "cnn.onnx", "-p", "int8", *FLAGS)
    *_, victim = islice(workers(parent), nth)
    time.sleep(random.Random(nth).uniform(0, 0.1))
    with contextlib.suppress(psutil.NoSuchProcess):
        victim.kill()
    rows = finish(parent).json["cases"]
    hurt = [row for row in rows if row["cosine"] is None]
    assert len(rows) == len(backbench.load("results")) == 2
    assert all("Killed" in row["reason"] and row["status"] != "skipped" for row in hurt)
    assert len(hurt) <= 1 or nth <= 2  # all of a target's cases rest on its probe


def test_a_backend_that_crashes_when_asked_for_devices_is_not_dropped_silently():
    parent = start("run", "mlp.onnx", "-p", "fp32", "--quick")
    for worker in workers(parent):
        with contextlib.suppress(psutil.NoSuchProcess):
            worker.kill()
    assert "is left out: the worker crashed (Killed)" in finish(parent).stderr


def test_a_disk_that_fills_during_the_report_keeps_the_record(cli):
    Path("out").mkdir()
    Path("out/index.html").symlink_to("/dev/full")
    outcome = cli(*ONE, "--report", "out")
    assert outcome.code == 2 and "out/index.html: the disk is full" in outcome.stderr
    assert list(backbench.load("results")["status"]) == ["ok"]


def test_a_disk_that_fills_during_the_run_keeps_its_cases_and_resumes(cli):
    within = ("unshare", "--map-root-user", "--mount")
    mount = "mount -t tmpfs -o size=12k tmpfs disk"
    Path("disk").mkdir()
    if subprocess.run([*within, *mount.split()], capture_output=True).returncode:
        pytest.skip("can't make a small disk here")
    script = f'{mount}; "$@"; code=$?; cp -r disk results; exit $code'
    outcome = capped(*FOUR, "--results", "disk", script=script, within=within)
    assert outcome.code == 2
    assert ".jsonl: the disk is full" in outcome.stderr and "--resume" in outcome.stderr
    ((path, before),) = stored().items()
    assert 0 < len(backbench.load(path)) < 4
    assert len(cli(*FOUR, "--resume").json["cases"]) == 4
    assert path.read_bytes().startswith(before[: before.rfind(b"\n")])


def test_two_runs_share_a_cache_whose_damaged_entries_are_rebuilt(cli):
    command = ("run", "mlp.onnx", "-p", "int8", *FLAGS)
    first, second = map(finish, [start(*command), start(*command)])
    assert len(stored()) == 2
    assert accuracy(first) == accuracy(second)
    assert first.json["cases"][0]["sqnr_db"] > 20
    for path in filter(Path.is_file, Path("cache").rglob("*")):
        if path.name != "entry.json":
            path.write_bytes(random.Random(0).randbytes(path.stat().st_size))
    assert accuracy(cli(*command)) == accuracy(first)


def test_a_model_too_large_for_memory_fails_alone():
    text = """large (float[1] x) => (float y) {
        shape = Constant<value_ints = [65536, 65536]>()
        wide = Expand(x, shape)
        sine = Sin(wide)
        y = ReduceMax<keepdims = 0>(sine)
    }"""
    outcome = capped("run", str(models.save("large.onnx", text)), *ONE[1:])
    assert outcome.code == 1
    assert [row["reason_code"] for row in outcome.json["cases"]] == ["out_of_memory", None]


def test_other_records_that_cant_be_read_dont_cost_a_run_its_report(cli):
    newer, damaged = (made_up.run(made_up.case("fp32", [5]), run_id=n).path for n in ("r1", "r2"))
    newer.write_bytes(newer.read_bytes().replace(b'"format":1', b'"format":99'))
    damaged.write_bytes(b"\0" * 4096)
    before = stored()
    outcome = cli(*ONE, "--report", "out")
    assert outcome.code == 0 and Path("out/index.html").exists()
    assert "r1.jsonl: the record has format 99" in outcome.stderr
    assert "r2.jsonl: not a run record" in outcome.stderr
    refused = cli("report", str(newer), "-o", "out")
    assert refused.code == 2 and "upgrade backbench" in refused.stderr
    assert stored().items() > before.items()


class Hub(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(200)
        self.send_header("X-Repo-Commit", "0" * 40)
        self.send_header("ETag", '"1"')
        self.send_header("Content-Length", str(Path("mlp.onnx").stat().st_size))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(Path("mlp.onnx").read_bytes())


def test_an_unreachable_hub_is_named_and_an_earlier_download_serves(monkeypatch):
    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as hub:
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{hub.server_port}")
        monkeypatch.setenv("HF_HOME", "hub")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        online = capped("run", "hf://a/b/model.onnx", *ONE[2:])
        hub.shutdown()
    assert accuracy(capped("run", "hf://a/b/model.onnx", *ONE[2:])) == accuracy(online)
    refused = capped("run", "hf://a/b/other.onnx", *ONE[2:])
    assert refused.code == 2 and "can't be reached" in refused.stderr


def test_files_as_users_save_them_in_folders_as_users_name_them(cli, monkeypatch):
    folder = Path("Mes modèles (été) $1")
    folder.mkdir()
    monkeypatch.setenv("BACKBENCH_CACHE", str(folder / "mémoire cache"))
    models.mlp(folder / "Réseau 1.ONNX")
    models.samples(folder / "données test", x=models.normal(4, 1, 8, 64))
    config = {"op_config": {"RELU": {"qtype": "FP32"}}}
    for name, text in {
        "ma config.json": json.dumps(config, indent=1),
        "Scénario 1.TOML": "model = 'Réseau 1.ONNX'\ndata = 'données test'\n"
        "targets = ['ORT:CPU', 'OpenVINO:cpu', 'npu:Emulated']\n"
        "precisions = ['Float32', 'INT8']\n"
        "[target.'NPU:Emulated']\nprecisions = 'Config'\nquant_config = 'ma config.json'\n",
    }.items():
        (folder / name).write_text(text, encoding="utf-8-sig", newline="\r\n")
    where = ("--results", f"{folder}/résultats", "--report", f"{folder}/mon rapport")
    rows = cli("run", f"{folder}/Scénario 1.TOML", "--quick", "--json", *where).json["cases"]
    assert [(row["scenario"], row["inputs"]) for row in rows] == [("Scénario 1", "real")] * 5
    assert all(row["cosine"] > 0.99 for row in rows)
    assert rows[-1]["float_nodes"] == 1
    assert "Scénario 1" in (folder / "mon rapport/index.html").read_text(encoding="utf-8")
