"""`backbench devices`."""

from backbench.backends.catalog import installed


def test_devices_lists_every_target_with_a_cause(cli):
    devices = {device["target"]: device for device in cli("devices", "--json").json["devices"]}
    assert set(devices) >= set(installed().targets)
    assert {"fp32", "int8"} <= set(devices["openvino:cpu"]["precisions"])
    assert all(device["usable"] != bool(device["reason"]) for device in devices.values())
