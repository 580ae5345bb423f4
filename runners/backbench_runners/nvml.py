"""An NVIDIA GPU's memory and energy. What NVML can't tell is None."""

import contextlib
import os
import time
from collections.abc import Callable
from typing import Any

from backbench_runners.readings import MIB
from backbench_runners.sensors.nvidia import NvidiaGpu
from backbench_runners.timing import UNLIMITED_CALLS, time_calls

_WARM_NS = 300 * 10**6
_ENERGY_NS = 2 * 10**9  # the counter moves in steps of up to 100 ms


class Monitor:
    def __init__(self, pci_bus_id: str | None = None) -> None:
        """Watch the GPU at an address, or else the one that this process uses, or the only one."""
        self._gpus: list[Any] = []
        try:
            import pynvml
        except ImportError:
            return
        self._nvml = pynvml
        with contextlib.suppress(pynvml.NVMLError):
            pynvml.nvmlInit()
            if pci_bus_id:
                self._gpus = [pynvml.nvmlDeviceGetHandleByPciBusId(pci_bus_id)]
            else:
                indices = range(pynvml.nvmlDeviceGetCount())
                self._gpus = [pynvml.nvmlDeviceGetHandleByIndex(index) for index in indices]

    def driver(self) -> str | None:
        if self._gpus:
            with contextlib.suppress(self._nvml.NVMLError):
                return str(self._nvml.nvmlSystemGetDriverVersion())
        return None

    def memory_mib(self) -> float | None:
        """Read the memory in use. A container hides the process ids, and Windows the sizes."""
        return sum(map(self._used_bytes, self._gpus)) / MIB or None

    def gpu(self) -> NvidiaGpu | None:
        gpus = self._candidates()
        return NvidiaGpu(self._nvml, gpus[0]) if len(gpus) == 1 else None

    def energy_mj(self, call: Callable[[], object]) -> float | None:
        """Measure what the whole board draws per call, its idle power included."""
        if len(gpus := self._candidates()) != 1:
            return None
        read = self._nvml.nvmlDeviceGetTotalEnergyConsumption
        try:
            read(gpus[0])
            time_calls(call, _WARM_NS, UNLIMITED_CALLS)
            before_mj, started_ns = read(gpus[0]), time.perf_counter_ns()
            calls_ns = time_calls(call, _ENERGY_NS, UNLIMITED_CALLS)
            spent_mj, window_ns = read(gpus[0]) - before_mj, time.perf_counter_ns() - started_ns
        except self._nvml.NVMLError:  # GPUs before Volta, and virtual ones, have no counter
            return None
        # A reading takes milliseconds, which belong to no call.
        return float(spent_mj * sum(calls_ns) / window_ns / len(calls_ns)) or None

    def _candidates(self) -> list[Any]:
        """List the GPUs that this process is known to use, or else all that it may."""
        return [gpu for gpu in self._gpus if self._used_bytes(gpu)] or self._gpus

    def _used_bytes(self, gpu: Any) -> int:
        with contextlib.suppress(self._nvml.NVMLError):
            for process in self._nvml.nvmlDeviceGetComputeRunningProcesses(gpu):
                if process.pid == os.getpid():
                    return int(process.usedGpuMemory or 0)
        return 0
