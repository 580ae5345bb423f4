"""Stages that read one device's memory are counted once, whatever their runtimes call it."""

from types import SimpleNamespace

import pytest

from backbench_runners.assemblies import AssemblyRunner
from backbench_runners.protocol import Runner


class Stage(Runner):
    version = load = bind = outputs = placement = None

    def __init__(self, name, gpu_id):
        self._name, self._gpu_id = name, gpu_id

    def devices(self):
        return {"cuda": self._name}

    def gpu(self):
        return SimpleNamespace(id=self._gpu_id)

    def device_mem_mib(self):
        return 300


def total_mib(parts, devices):
    specs = {name: SimpleNamespace(device=one) for name, one in zip(parts, devices, strict=True)}
    return AssemblyRunner.device_mem_mib(SimpleNamespace(parts=parts, specs=specs))


@pytest.mark.parametrize(
    ("name", "gpu_id", "expected"), [("CUDAExecutionProvider", "GPU-0", 300), ("L4", "GPU-1", 600)]
)
def test_a_gpu_is_known_by_its_id_and_not_by_its_name(name, gpu_id, expected):
    parts = {"a": Stage("L4", "GPU-0"), "b": Stage(name, gpu_id)}
    assert total_mib(parts, ["cuda", "cuda"]) == expected
