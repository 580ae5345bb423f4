"""Finds this machine's own energy counter."""

import platform

from backbench_runners.sensors.apple import AppleChip
from backbench_runners.sensors.meters import Meter, MeterError
from backbench_runners.sensors.rapl import Rapl

_BY_SYSTEM: dict[str, type[Rapl] | type[AppleChip]] = {"Linux": Rapl, "Darwin": AppleChip}


def host_meter() -> Meter:
    """Open the counter, or raise MeterError at once."""
    if (system := platform.system()) not in _BY_SYSTEM:
        raise MeterError(f"backbench reads the CPU's energy on Linux and macOS, not on {system}")
    return _BY_SYSTEM[system]()
