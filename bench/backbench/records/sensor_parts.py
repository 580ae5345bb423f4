"""The parts of a row that the hardware's own sensors give."""

from backbench.records.record import Record
from backbench.wording import count


class Energy(Record):
    """What one call adds to the energy that the hardware takes anyway."""

    energy_above_idle_mj: float | None = None
    """The energy that one call adds to what the hardware takes when it is idle."""
    energy_above_idle_lo_mj: float | None = None
    energy_above_idle_hi_mj: float | None = None
    idle_power_w: float | None = None
    """The power between the calls, with the model loaded."""
    energy_source: str | None = None
    """The counters that were read, and what they cover."""
    energy_is_modelled: bool | None = None
    """True for Apple's values, which are estimates. Null for RAPL, which may be either."""
    energy_note: str | None = None
    """Why there is no figure, and the remedy if there is one."""


class GpuConditions(Record):
    """The state of the GPU at the end of each of a case's turns."""

    gpu_clock_mhz: float | None = None
    """The median clock of the GPU's cores, over the turns."""
    gpu_lowest_clock_mhz: float | None = None
    """The lowest clock of the GPU's cores, over the turns."""
    gpu_max_clock_mhz: float | None = None
    """The highest clock that the GPU has."""
    gpu_memory_clock_mhz: float | None = None
    """The median clock of the GPU's memory."""
    throttled_share: float | None = None
    """The share of turns that ended throttled by power or temperature."""
    throttle_reasons: str | None = None
    """Why the GPU was throttled."""
    gpu_tenants: int | None = None
    """The most processes, other than backbench's workers, that were on it at once."""

    @property
    def gpu_warning(self) -> str | None:
        """What may have slowed the case, through no fault of its model."""
        found = []
        if self.throttled_share:
            turns = f"{max(self.throttled_share, 0.01):.0%} of the turns"
            found.append(f"was throttled in {turns} ({self.throttle_reasons})")
        if self.gpu_tenants:
            found.append(f"was shared with {count(self.gpu_tenants, 'other program')}")
        return f"the GPU {' and '.join(found)}" if found else None
