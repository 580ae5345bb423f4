"""An Intel GPU's clock and throttling, from the files of Linux's i915 and xe drivers."""

from collections.abc import Callable
from pathlib import Path

from backbench_runners.sensors.gpus import Gpu, GpuMemory, GpuState

ROOT = Path("/sys/class/drm")
_INTEL = "0x8086"
# For each driver: the folder, the actual clock, the highest one, and the files of the reasons.
_LAYOUTS = (
    ("gt/gt0", "rps_act_freq_mhz", "rps_RP0_freq_mhz", "throttle_reason_"),
    ("device/tile0/gt0/freq0", "act_freq", "rp0_freq", "throttle/reason_"),
)
_REASONS = {
    "power limit": ("pl1", "pl2", "pl4", "vr_tdc"),
    "temperature": ("thermal", "prochot", "ratl", "vr_thermalert"),
}


class IntelGpu(Gpu):
    def __init__(self, name: str, memory: Callable[[], GpuMemory | None]) -> None:
        """Watch the machine's Intel GPU. Among several, nothing tells which one a runtime took."""
        self.id, self._memory = name, memory
        cards = [card for card in ROOT.glob("card*") if card.name[4:].isdecimal()]
        cards = [card for card in cards if _read(card / "device/vendor") == _INTEL]
        self._card = cards[0] if len(cards) == 1 else None

    def state(self) -> GpuState:
        for place, actual, highest, prefix in _LAYOUTS:
            if self._card and (clock := _read(self._card / place / actual)):
                folder = self._card / place
                # A GPU that has already gone to sleep shows a clock of 0, and no reasons.
                is_awake = _mhz(clock) is not None
                return GpuState(
                    clock_mhz=_mhz(clock),
                    throttle_reasons=_reasons(folder, prefix) if is_awake else None,
                    max_clock_mhz=_mhz(_read(folder / highest)),
                )
        return GpuState()

    def memory(self) -> GpuMemory | None:
        return self._memory()


def _reasons(folder: Path, prefix: str) -> list[str] | None:
    flags = {
        reason: [_read(folder / f"{prefix}{name}") for name in names]
        for reason, names in _REASONS.items()
    }
    if not any(map(any, flags.values())):
        return None
    return [reason for reason, values in flags.items() if "1" in values]


def _mhz(text: str | None) -> float | None:
    return int(text) or None if text and text.isdecimal() else None


def _read(path: Path) -> str | None:
    try:
        return path.read_text(encoding="ascii", errors="replace").strip()
    except OSError:
        return None
