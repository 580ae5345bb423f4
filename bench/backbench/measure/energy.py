"""Measures a case's energy after its timing, while every other worker is suspended."""

from collections.abc import Callable, Sequence

from backbench.records.sensor_parts import Energy
from backbench.stats.energy import LEAST_CYCLES, above_idle_mj, idle_power_w
from backbench_runners.protocol import Placement
from backbench_runners.sensors.watching import EnergyReading

_USUAL_S = 10  # slow calls get fewer cycles, to stay within this
_LONGEST_CALL_S = 20
_IN_THE_PACKAGE = ("integrated", "software")


def read_cycles(
    read: Callable[[float], EnergyReading], cycles: int, call_s: float
) -> list[EnergyReading]:
    """Take the readings. A problem ends them, so a machine without counters loses no time."""
    if call_s > _LONGEST_CALL_S:
        problem = f"calls of over {_LONGEST_CALL_S} s are not repeated for their energy"
        return [EnergyReading(problem=problem)]
    readings = [read(call_s)]
    while readings[-1].cycle and len(readings) < cycles:
        if len(readings) >= LEAST_CYCLES and (len(readings) + 1) * call_s > _USUAL_S:
            break
        readings.append(read(call_s))
    return readings


def energy_of(readings: Sequence[EnergyReading], placement: Placement) -> Energy:
    """Sum up the readings. The placement tells whether the counters cover the case's devices."""
    last, cycles = readings[-1], [reading.cycle for reading in readings if reading.cycle]
    if last.problem:
        return Energy(energy_note=last.problem)
    parts = placement.parts or {"": placement}
    kinds = [parts[name].device_kind for name in last.doubtful_parts if name in parts]
    if any(kind not in _IN_THE_PACKAGE for kind in kinds):
        return Energy(energy_note=f"the device is not known to be covered by {last.source}")
    if not all(cycle.busy.energy_mj > 0 for cycle in cycles):
        return Energy(energy_note=f"{last.source} stands still, as in many virtual machines")
    known = Energy(
        energy_source=last.source,
        energy_is_modelled=last.is_modelled,
        idle_power_w=idle_power_w(cycles),
    )
    found = above_idle_mj(cycles)
    return Energy(
        **known.model_dump(exclude_unset=True),
        energy_above_idle_mj=found.value if found else None,
        energy_above_idle_lo_mj=found.lo if found else None,
        energy_above_idle_hi_mj=found.hi if found else None,
        energy_note=None if found else "the difference from idle is within the noise",
    )
