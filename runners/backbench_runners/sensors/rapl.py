"""The CPU's energy counters (RAPL), as Linux's powercap files show them."""

import contextlib
import threading
from collections.abc import Iterator
from pathlib import Path
from time import monotonic

from backbench_runners.sensors.meters import Meter, MeterError

ROOT = Path("/sys/class/powercap")
# AMD's counters have the first name too. The second shows the same package through other registers.
_DRIVERS = ("intel-rapl", "intel-rapl-mmio")
_MOST_WATTS = 2000  # more than any one zone draws
_READINGS_PER_WRAP = 4
_ABSENT = (
    "this machine shows no RAPL counters. Virtual machines, containers and Arm CPUs seldom do; "
    "on an x86 host, try `sudo modprobe intel_rapl_msr`"
)
_FORBIDDEN = (
    "only root may read the RAPL counters. To let every user, put "
    '`SUBSYSTEM=="powercap", ACTION=="add", RUN+="/bin/chmod a+r /sys%p/energy_uj"` in '
    "/etc/udev/rules.d/70-rapl.rules, and run `sudo udevadm trigger -c add -s powercap`. "
    "Linux hides them because they can leak what other programs compute"
)


def advance_uj(before_uj: int, after_uj: int, range_uj: int) -> int:
    """Subtract two readings of a counter that restarts at 0 after `range_uj`, at most once."""
    return (after_uj - before_uj) % (range_uj + 1)


def separate_zones(root: Path) -> list[Path]:
    """Choose the zones that don't overlap: each package, and the memory beside it.

    A package holds `core` and `uncore`, but not `dram`, although that is listed below it. `psys`
    holds them all, and what else it holds is up to the board's maker, so it is the last resort.
    """
    names = [
        {zone: _text(zone / "name") for zone in sorted(root.glob(f"{driver}:*"))}
        for driver in _DRIVERS
    ]
    for zones in names:
        if any(name.startswith("package") for name in zones.values()):
            return [zone for zone, name in zones.items() if name.startswith(("package", "dram"))]
    return [zone for zones in names for zone, name in zones.items() if name == "psys"][:1]


class Rapl(Meter):
    _last_s: float
    _last_uj: list[int]
    _total_uj: int
    _has_gap: bool

    def __init__(self) -> None:
        self._zones = separate_zones(ROOT)
        if not self._zones:
            raise MeterError(_ABSENT)
        self._ranges_uj = [_number(zone / "max_energy_range_uj") for zone in self._zones]
        if not all(self._ranges_uj):
            raise MeterError("the RAPL counters don't tell their range")
        self._wrap_s = min(self._ranges_uj) / 1e6 / _MOST_WATTS
        self._lock = threading.Lock()
        self._restart()
        names = dict.fromkeys(_text(zone / "name") for zone in self._zones)
        self.source = f"RAPL ({', '.join(names)})"

    def read_mj(self) -> float:
        with self._lock:
            now_s, now_uj = monotonic(), self._counters_uj()
            self._has_gap |= now_s - self._last_s > self._wrap_s
            self._total_uj += sum(map(advance_uj, self._last_uj, now_uj, self._ranges_uj))
            self._last_s, self._last_uj = now_s, now_uj
            if self._has_gap:
                raise MeterError("a RAPL counter may have wrapped twice between two readings")
            return self._total_uj / 1e3

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Read the counters in a thread, so that none can go all the way round in a long call."""
        self._restart()
        done = threading.Event()

        def poll() -> None:
            with contextlib.suppress(MeterError):  # the caller's next reading raises it too
                while not done.wait(self._wrap_s / _READINGS_PER_WRAP):
                    self.read_mj()

        poller = threading.Thread(target=poll)
        poller.start()
        try:
            yield
        finally:
            done.set()
            poller.join()

    def _restart(self) -> None:
        self._last_s, self._last_uj = monotonic(), self._counters_uj()
        self._total_uj, self._has_gap = 0, False

    def _counters_uj(self) -> list[int]:
        return [_number(zone / "energy_uj") for zone in self._zones]


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="ascii", errors="replace").strip()
    except PermissionError as error:
        raise MeterError(_FORBIDDEN) from error
    except OSError as error:
        raise MeterError(f"RAPL's {path.name} can't be read: {error.strerror}") from error


def _number(path: Path) -> int:
    if not (text := _text(path)).isdecimal():
        raise MeterError(f"RAPL's {path.name} holds no number")
    return int(text)
