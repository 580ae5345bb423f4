"""Tells whether one more case fits on the GPUs beside those that are loaded."""

from collections.abc import Iterable, Mapping, Sequence

from backbench.targets import device_of
from backbench_runners.sensors.gpus import GpuMemory

_CONTEXT_MIB = 500  # what a runtime takes on a GPU before it has a model
_SHARE = 0.8

GpusByTarget = Mapping[str, tuple[str, GpuMemory]]
"""For each of a case's targets that has memory of its own: the GPU's id, and that memory."""


def fits_on_gpus(
    targets: Iterable[str], weights_mib: float, loaded: Sequence[GpusByTarget]
) -> bool:
    """Judge a case by its weights, and by the largest that is on its GPU.

    `loaded` is in the order of loading. Only a loaded case tells which GPU a target means, and two
    runtimes may name one GPU differently. So a new accelerator's target must fit on every GPU.
    """
    gpu_of = {target: gpu for case in loaded for target, (gpu, _) in case.items()}
    wanted: set[str] = set()
    for target in targets:
        if target in gpu_of:
            wanted.add(gpu_of[target])
        elif device_of(target) != "cpu":
            wanted.update(gpu_of.values())
    by_gpu = [dict(case.values()) for case in loaded]
    return all(_fits(weights_mib, [case[gpu] for case in by_gpu if gpu in case]) for gpu in wanted)


def _fits(weights_mib: float, readings: list[GpuMemory]) -> bool:
    free_mib, need_mib = readings[0].total_mib, 2 * weights_mib + _CONTEXT_MIB
    for reading in readings:
        # A driver may tell only what is free, as in a container, or only what a process holds.
        left_mib = reading.free_mib
        if left_mib is None:
            left_mib = free_mib - (reading.used_mib or 0)
        need_mib = max(need_mib, reading.used_mib or free_mib - left_mib)
        free_mib = left_mib
    return need_mib <= _SHARE * free_mib
