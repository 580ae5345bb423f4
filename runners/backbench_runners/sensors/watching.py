"""The sensors of all the devices that one worker's model runs on."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field

from backbench_runners.sensors.energy import Cycle, measure_cycle
from backbench_runners.sensors.gpus import Gpu, GpuMemory, GpuState
from backbench_runners.sensors.host import host_meter
from backbench_runners.sensors.meters import Meter, MeterError


@dataclass(frozen=True, kw_only=True)
class GpuUse:
    """The GPUs of one worker."""

    pid: int
    ids: dict[str, str]
    """Each GPU's id, by the part that runs on it. A model of one file has the one part ""."""
    memory: dict[str, GpuMemory]
    """By the GPU's id."""


@dataclass(frozen=True, kw_only=True)
class EnergyReading:
    """One cycle, or else the reason why there is none."""

    cycle: Cycle | None = None
    problem: str | None = None
    source: str | None = None
    is_modelled: bool | None = None
    doubtful_parts: list[str] = field(default_factory=list)
    """The parts that are counted only if their device is within the CPU's package."""


class Sensors:
    def __init__(self, parts: dict[str, tuple[str, Gpu | None]]) -> None:
        """Take each part's device, as a target spells it, and its GPU if that has sensors."""
        self._parts = parts
        self._gpus = {gpu.id: gpu for _, gpu in parts.values() if gpu}
        self.states: dict[str, GpuState] = {}
        """What `look` last saw, by the GPU's id."""

    def look(self) -> None:
        self.states = {name: gpu.state() for name, gpu in self._gpus.items()}

    def gpu_use(self) -> GpuUse:
        return GpuUse(
            pid=os.getpid(),
            ids={part: gpu.id for part, (_, gpu) in self._parts.items() if gpu},
            memory={name: found for name, gpu in self._gpus.items() if (found := gpu.memory())},
        )

    def energy(self, call: Callable[[], object], call_s: float) -> EnergyReading:
        try:
            meters, doubtful_parts = self._meters()
            cycle = measure_cycle(meters, call, call_s)
        except MeterError as error:
            return EnergyReading(problem=str(error))
        modelled = {meter.is_modelled for meter in meters}
        return EnergyReading(
            cycle=cycle,
            source=" + ".join(meter.source for meter in meters),
            is_modelled=True if True in modelled else None if None in modelled else False,
            doubtful_parts=doubtful_parts,
        )

    def _meters(self) -> tuple[list[Meter], list[str]]:
        """Give each GPU's own counter, and the host's if some part runs on no such GPU."""
        own = {name: meter for name, gpu in self._gpus.items() if (meter := gpu.meter())}
        on_host = {
            part: device
            for part, (device, gpu) in self._parts.items()
            if not (gpu and gpu.id in own)
        }
        if not on_host:
            return list(own.values()), []
        host = host_meter()
        doubtful = [part for part, device in on_host.items() if device != "cpu"]
        return [*own.values(), host], [] if host.covers_accelerators else doubtful
