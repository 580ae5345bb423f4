"""Asks OpenVINO about its devices, which are spelled as in a target."""

from typing import Any

from backbench_runners.protocol import DeviceKind
from backbench_runners.readings import MIB
from backbench_runners.sensors.gpus import Gpu, GpuMemory
from backbench_runners.sensors.intel import IntelGpu

_DRIVERS = {
    "gpu": "an Intel GPU and its OpenCL driver (on Linux intel-opencl-icd, and the render group)",
    "npu": "an Intel NPU and its driver (on Linux intel-level-zero-npu, and the render group)",
}
_KINDS: dict[str, DeviceKind] = {"INTEGRATED": "integrated", "DISCRETE": "discrete"}
_INTEL = "vendor=0x8086"


class Devices:
    def __init__(self, core: Any) -> None:
        self._core = core

    def names(self) -> dict[str, str]:
        """Give each device's name for people. The first GPU is `gpu`, whatever its number."""
        found = {}
        for listed in self._core.available_devices:
            device, name = listed.lower(), self.property(listed, "FULL_DEVICE_NAME").strip()
            # OpenVINO numbers them only if there are several, and then two may have one name.
            name += f", {listed}" if "." in listed else ""
            found[device.removesuffix(".0")] = name
        return found

    def explain_missing(self, device: str) -> str:
        family, names = device.partition(".")[0], self.names()
        needs = None if family in names else _DRIVERS.get(family)
        advice = f"it needs {needs}" if needs else f"it finds: {', '.join(names)}"
        return f"OpenVINO finds no {device} device; {advice}"

    def is_intels(self, device: str) -> bool:
        """Say whether a device is not another vendor's GPU. OpenVINO lists every OpenCL GPU."""
        if not device.startswith("gpu"):
            return True
        return _INTEL in self.property(device, "DEVICE_ARCHITECTURE")

    def has_pinned_tensors(self, device: str) -> bool:
        """Say whether a request's own tensors are in host memory that the device reads directly."""
        if device.startswith("gpu"):
            return "GPU_USM_MEMORY" in self.property(device, "OPTIMIZATION_CAPABILITIES")
        return device.startswith("npu")

    def kind(self, device: str) -> DeviceKind | None:
        return _KINDS.get(self.property(device, "DEVICE_TYPE").name)

    def driver(self, device: str) -> str | None:
        name = f"{device.partition('.')[0].upper()}_DRIVER_VERSION"
        return str(self.property(device, name)) if self.supports(device, name) else None

    def gpu_mib(self, device: str) -> float:
        """Read what this process holds on a GPU now. `usm_host` is the host's memory."""
        in_use = self.property(device, "GPU_MEMORY_STATISTICS")
        return float(sum(size for kind, size in in_use.items() if kind != "usm_host") / MIB)

    def gpu(self, device: str) -> Gpu | None:
        if not (device.startswith("gpu") and self.is_intels(device)):
            return None
        return IntelGpu(f"OpenVINO's {device.removesuffix('.0')}", lambda: self._memory(device))

    def _memory(self, device: str) -> GpuMemory | None:
        total = "GPU_DEVICE_TOTAL_MEM_SIZE"
        if self.kind(device) != "discrete" or not self.supports(device, total):
            return None
        total_mib = self.property(device, total) / MIB
        return GpuMemory(total_mib=total_mib, used_mib=self.gpu_mib(device))

    def npu_mib(self, device: str) -> float:
        name = "NPU_DEVICE_ALLOC_MEM_SIZE"
        is_counted = device.startswith("npu") and self.supports(device, name)
        return int(self.property(device, name)) / MIB if is_counted else 0

    def property(self, device: str, name: str) -> Any:
        return self._core.get_property(device.upper(), name)

    def supports(self, device: str, name: str) -> bool:
        return name in self.property(device, "SUPPORTED_PROPERTIES")
