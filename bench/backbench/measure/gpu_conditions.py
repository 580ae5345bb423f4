"""Sums up the state that a case's GPU was in, turn by turn."""

import statistics
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from backbench.records.sensor_parts import GpuConditions
from backbench_runners.sensors.gpus import GpuState
from backbench_runners.sensors.watching import GpuUse


@dataclass(frozen=True)
class GpuTurn:
    """One GPU at the end of one turn."""

    gpu: str
    state: GpuState
    tenants: int | None


def gpu_turns(states: dict[str, GpuState], workers: Collection[GpuUse]) -> list[GpuTurn]:
    """Note the states. `workers` are all of backbench's that hold a model, suspended or not."""
    return [GpuTurn(gpu, state, _tenants(gpu, state, workers)) for gpu, state in states.items()]


def _tenants(gpu: str, state: GpuState, workers: Collection[GpuUse]) -> int | None:
    if state.pids is None:
        return None
    here = [worker.pid for worker in workers if gpu in worker.ids.values()]
    if set(here) <= set(state.pids):
        others = len(set(state.pids) - {worker.pid for worker in workers})
        return None if state.may_hide_pids and not others else others
    # In a container the ids are the host's, so that only their number says something.
    others = len(state.pids) - len(here)
    return others if others >= 0 else None


def conditions(turns: Sequence[GpuTurn]) -> GpuConditions:
    """Sum up the turns. A case on several GPUs has no one clock."""
    states = [turn.state for turn in turns]
    clocked = states if len({turn.gpu for turn in turns}) == 1 else []
    clocks = [state.clock_mhz for state in clocked if state.clock_mhz]
    memory_clocks = [state.memory_clock_mhz for state in clocked if state.memory_clock_mhz]
    reasons = [state.throttle_reasons for state in states if state.throttle_reasons is not None]
    return GpuConditions(
        gpu_clock_mhz=statistics.median(clocks) if clocks else None,
        gpu_lowest_clock_mhz=min(clocks, default=None),
        gpu_max_clock_mhz=max(filter(None, (one.max_clock_mhz for one in clocked)), default=None),
        gpu_memory_clock_mhz=statistics.median(memory_clocks) if memory_clocks else None,
        throttled_share=sum(map(bool, reasons)) / len(reasons) if reasons else None,
        throttle_reasons=", ".join(sorted({name for some in reasons for name in some})) or None,
        gpu_tenants=max((t.tenants for t in turns if t.tenants is not None), default=None),
    )
