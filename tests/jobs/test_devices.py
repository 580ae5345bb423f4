"""The checks of `backbench devices --check`, and the bundles that it writes."""

import getpass
import platform
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import bundles
from backbench.backends.catalog import installed
from backbench.jobs.devices import figures, job
from backbench.jobs.devices.bundles import read_bundle
from backbench.jobs.devices.known_models import Convolutions
from backbench.records.conformance import Device
from backbench.records.row import Row
from backbench.scenario import selection
from marks import needs_rtx

BUNDLE = Path("bundle.json")


def check(cli, target, *flags):
    return cli("devices", "--check", "-t", target, "--json", *flags)


def failed(checks):
    return {check["check"] for check in checks if check["passed"] is False}


@pytest.fixture
def only_in(monkeypatch):
    """Lists the targets as usable in one precision, without asking their runtimes."""

    def install(precision):
        def listed(chosen):
            return [Device(target=t, usable=True, precisions=[precision]) for t in chosen.targets]

        monkeypatch.setattr(job, "list_devices", listed)

    return install


@pytest.mark.runtime
@pytest.mark.parametrize("target", installed().targets)
def test_each_usable_target_conforms(target, monkeypatch):
    chosen = selection.parse(installed(), None, [target])
    (device,) = job.list_devices(chosen)
    if not device.usable:
        pytest.skip(device.reason)
    monkeypatch.setattr(job, "list_devices", lambda _: [device])
    checks = job.check_devices(chosen, print, bundle=BUNDLE).checks
    assert [check for check in checks if check.passed is False] == []
    assert {"outputs", "device"} <= {check.check for check in checks if check.passed}
    bundle = read_bundle(BUNDLE)
    assert (bundle.is_complete, bundle.checks) == (True, checks)
    assert bundles.differences(BUNDLE) == []


@pytest.mark.parametrize(
    ("fault", "part", "name"),
    [("wrong", "products", "outputs"), ("elsewhere", "products", "runs"), ("lazy", "time", "time")],
)
def test_the_checks_catch_a_faulty_backend(cli, faulty_backend, monkeypatch, fault, part, name):
    monkeypatch.setattr(figures, "_LARGER", (Convolutions(192),))  # the largest is slow to save
    done = check(cli, f"faulty:{fault}", "--only", part)
    assert (done.code, failed(done.json["checks"])) == (1, {name})
    assert list(done.json) == ["machine", "versions", "devices", "checks"]


def test_a_crash_a_fault_and_an_interruption_are_all_in_the_bundle(
    cli, faulty_backend, only_in, monkeypatch
):
    def interrupt(trials):
        assert read_bundle(BUNDLE).checks  # it is on disk already, in case the machine goes down
        yield trials.check("fp32", "memory", True, "")
        raise KeyboardInterrupt

    only_in("fp32")
    monkeypatch.setitem(job.PARTS, "dynamic", lambda trials: Path.cwd().joinpath("gone").stat())
    monkeypatch.setitem(job.PARTS, "memory", interrupt)
    done = check(
        cli, "faulty:crash", "--bundle", BUNDLE, "--only", "Products,dynamic,memory,energy"
    )
    bundle = read_bundle(BUNDLE)
    assert (done.code, bundle.is_complete) == (130, False)
    crash, _, fault, last = bundle.checks
    assert (crash.passed, fault.passed, last.part) == (False, False, "memory")
    assert "the worker crashed" in crash.found
    logs = {one.part: "".join(one.stderr) for one in bundle.evidence if one.stderr}
    assert "a runtime's chatter" in logs["products"]
    assert 'File "<path:job.py>"' in logs["dynamic"]
    text = BUNDLE.read_text("utf-8")
    for secret in (Path.cwd().name, sys.prefix, f"{getpass.getuser()}/", f'"{platform.node()}"'):
        assert secret not in text
    assert not {"machine_id", "hardware_id", "name"} & bundle.machine.keys()


@pytest.mark.parametrize(
    ("target", "module"),
    [pytest.param("tensorrt:cuda", "nvidia", marks=needs_rtx), ("coreml:ane", "mac")],
)
def test_an_accelerators_bundle_can_be_replayed(cli, double, only_in, target, module):
    backend = target.partition(":")[0]
    if backend == "coreml":
        pytest.importorskip("coremltools")
    double(backend, module)
    only_in("fp16")
    assert check(cli, target, "--bundle", BUNDLE, "--only", "products").code == 0
    assert {reply.parser.split()[0] for reply in bundles.replies(BUNDLE)} >= {backend}
    assert bundles.differences(BUNDLE) == []


def verdict_on(part, *fields):
    """Run a part on rows that have these fields, in the order in which it asks for them."""
    usual = {"precision": "fp32", "latency_ms": 2.0}
    rows = iter(Row.model_construct(**usual | own) for own in fields)
    trials = SimpleNamespace(
        main_precision="fp32",
        row=lambda *_: next(rows),
        prepare=lambda *_: [None],
        measure=lambda *_: SimpleNamespace(row=next(rows)),
        check=lambda precision, name, passed, found: passed,
    )
    (passed,) = job.PARTS[part](trials)
    return passed


@pytest.mark.parametrize(
    ("heavy", "passed"),
    [
        ({"steady_rss_mib": 147}, True),
        ({"steady_rss_mib": 101}, False),
        ({"steady_rss_mib": 101, "device_kind": "discrete", "device_mem_mib": 324}, True),
        ({"steady_rss_mib": 101, "device_kind": "discrete", "device_mem_mib": 300}, False),
        ({"steady_rss_mib": 101, "device_kind": "discrete"}, None),
    ],
)
def test_the_weights_must_show_in_a_figure_of_memory(heavy, passed):
    assert verdict_on("memory", {"steady_rss_mib": 100, "device_mem_mib": 300}, heavy) is passed


@pytest.mark.parametrize(("mj", "passed"), [(60, True), (60e3, False), (-60, False), (None, None)])
def test_the_energy_must_imply_a_possible_power(mj, passed):
    assert verdict_on("energy", {}, {"energy_above_idle_mj": mj}) is passed


def test_an_unknown_part_is_refused(cli):
    done = cli("devices", "--only", "profiles", "--bundle", BUNDLE)
    assert (done.code, BUNDLE.exists()) == (2, False)
    assert "profile" in done.stderr.partition(";")[2]
