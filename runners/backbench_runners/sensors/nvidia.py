"""An NVIDIA GPU's state, memory and energy counter, through NVML."""

import os
from typing import Any

from backbench_runners.identity import pid_namespace
from backbench_runners.sensors.gpus import Gpu, GpuMemory, GpuState
from backbench_runners.sensors.meters import Meter, MeterError

_MIB = 2**20
_HOST_NAMESPACE = "pid:[4026531836]"  # Linux always gives its first namespace this number
# NVML's other reasons are that the GPU is idle, or that its owner has set the clocks.
_REASONS = {
    0x04: "power limit",
    0x08: "hardware slowdown",
    0x20 | 0x40: "temperature",
    0x80: "power brake",
}


class NvidiaGpu(Gpu):
    def __init__(self, nvml: Any, handle: Any) -> None:
        self._nvml, self._handle = nvml, handle
        self.id = f"NVIDIA {self._ask('UUID') or self._ask('Index')}"
        namespace = pid_namespace() or ""
        self._is_contained = "pid:[" in namespace and _HOST_NAMESPACE not in namespace

    def state(self) -> GpuState:
        # The reasons come first, since they are the first to change once the calls have ended.
        bits = self._ask("CurrentClocksEventReasons")
        if bits is None:  # the name before driver 535
            bits = self._ask("CurrentClocksThrottleReasons")
        reasons = None if bits is None else [name for bit, name in _REASONS.items() if bits & bit]
        clock_mhz = self._ask("ClockInfo", self._nvml.NVML_CLOCK_SM)
        memory_clock_mhz = self._ask("ClockInfo", self._nvml.NVML_CLOCK_MEM)
        processes = self._ask("ComputeRunningProcesses")
        pids = None if processes is None else [process.pid for process in processes]
        return GpuState(
            clock_mhz=clock_mhz,
            max_clock_mhz=self._ask("MaxClockInfo", self._nvml.NVML_CLOCK_SM),
            memory_clock_mhz=memory_clock_mhz,
            throttle_reasons=reasons,
            pids=pids,
            # A driver that knows this process by its id in a container looks only into that.
            may_hide_pids=self._is_contained and os.getpid() in (pids or []),
        )

    def memory(self) -> GpuMemory | None:
        if not (info := self._ask("MemoryInfo")):  # a GPU that shares the host's memory has none
            return None
        processes = self._ask("ComputeRunningProcesses") or []
        used = sum(one.usedGpuMemory or 0 for one in processes if one.pid == os.getpid())
        return GpuMemory(
            total_mib=info.total / _MIB, free_mib=info.free / _MIB, used_mib=used / _MIB or None
        )

    def meter(self) -> Meter:
        board = _Board(self)
        board.read_mj()
        return board

    def energy_mj(self) -> float | None:
        return self._ask("TotalEnergyConsumption")  # type: ignore[no-any-return]

    def _ask(self, what: str, *arguments: object) -> Any:
        function = getattr(self._nvml, f"nvmlDeviceGet{what}", None)
        try:
            return function(self._handle, *arguments) if function else None
        except self._nvml.NVMLError:
            return None


class _Board(Meter):
    source = "NVML (the GPU's board)"
    is_modelled = False
    step_s = 0.1

    def __init__(self, gpu: NvidiaGpu) -> None:
        self._gpu = gpu

    def read_mj(self) -> float:
        if (energy_mj := self._gpu.energy_mj()) is None:
            raise MeterError("the GPU has no energy counter; it takes Volta or later, not virtual")
        return energy_mj
