"""The checks of `backbench devices --check`."""

from pathlib import Path

import pytest

from backbench.backends.catalog import installed
from backbench.jobs.devices import check_target, list_devices
from backbench.scenario import selection


@pytest.mark.runtime
@pytest.mark.parametrize("target", installed().targets)
def test_each_usable_target_conforms(target):
    (device,) = list_devices(selection.parse(installed(), None, [target]))
    if not device.usable:
        pytest.skip(device.reason)
    checks = list(check_target(target, device.precisions, {}, Path()))
    assert [check for check in checks if check.passed is False] == []
    assert {"outputs", "device"} <= {check.check for check in checks if check.passed}


@pytest.mark.parametrize(
    ("fault", "failed"),
    [("wrong", "outputs"), ("elsewhere", "runs"), ("lazy", "time")],
)
def test_the_checks_catch_a_faulty_backend(cli, faulty_backend, fault, failed):
    done = cli("devices", "--check", "-t", f"faulty:{fault}", "--json")
    assert done.code == 1
    assert {check["check"] for check in done.json["checks"] if check["passed"] is False} == {failed}
