"""What a GPU's driver tells of it. Whatever it doesn't tell is None."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from backbench_runners.sensors.meters import Meter


@dataclass(frozen=True, kw_only=True)
class GpuState:
    """A GPU at one moment."""

    clock_mhz: float | None = None
    max_clock_mhz: float | None = None
    memory_clock_mhz: float | None = None
    throttle_reasons: list[str] | None = None
    pids: list[int] | None = None
    """The processes that compute on it. In a container, these may be the host's ids for them."""
    may_hide_pids: bool = False
    """Whether the processes outside this container may be missing from `pids`."""


@dataclass(frozen=True, kw_only=True)
class GpuMemory:
    """The memory of a GPU that has its own."""

    total_mib: float
    free_mib: float | None = None
    used_mib: float | None = None
    """What this process holds."""


class Gpu(ABC):
    id: str
    """The same in every process and runtime that uses this GPU."""

    @abstractmethod
    def state(self) -> GpuState: ...

    def memory(self) -> GpuMemory | None:
        return None

    def meter(self) -> Meter | None:
        """Give its own energy counter. Raise MeterError if it should have one, and does not."""
        return None
