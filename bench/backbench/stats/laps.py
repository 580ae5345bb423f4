"""Divides a pipeline's samples among its stages and the hand-overs between them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from backbench_runners.pipelines import EMULATOR_LAP, STAGE_LAP
from backbench_runners.timing import Block


def has_stages(blocks: Sequence[Block]) -> bool:
    return bool(blocks) and all(_stage_laps(block) for block in blocks)


def of_stage(blocks: Sequence[Block], stage: str) -> list[Block]:
    """Return the same turns, with one stage's time as their samples."""
    return [_with_samples(block, _stage_laps(block)[stage]) for block in blocks]


def of_emulator(blocks: Sequence[Block], stage: str) -> list[Block]:
    """Return the same turns, with the time that the emulator took for a stage as their samples."""
    return [_with_samples(block, (block.laps_ns or {})[EMULATOR_LAP + stage]) for block in blocks]


def of_hand_overs(blocks: Sequence[Block]) -> list[Block]:
    """Return the same turns, with what no stage accounts for as their samples."""
    found = []
    for block in blocks:
        calls = zip(block.samples_ns, *_stage_laps(block).values(), strict=True)
        found.append(_with_samples(block, [whole - sum(laps) for whole, *laps in calls]))
    return found


def typical_call(turns: Sequence[Block]) -> Block:
    """Sum up turns as one sample: the mean of the fifth of their calls nearest to the median.

    Its laps add up to it. Each lap's own median would leave out the delays that most calls have,
    but in different stages.
    """
    samples_ns = np.concatenate([turn.samples_ns for turn in turns])
    outer = min(math.ceil(0.4 * len(samples_ns)), (len(samples_ns) - 1) // 2)
    middle = np.argsort(samples_ns)[outer : len(samples_ns) - outer]
    laps_ns = {
        name: [int(np.concatenate([(turn.laps_ns or {})[name] for turn in turns])[middle].mean())]
        for name in turns[0].laps_ns or {}
    }
    return replace(turns[0], samples_ns=[int(samples_ns[middle].mean())], laps_ns=laps_ns)


def with_estimates(block: Block, estimates_ns: Mapping[str, int]) -> Block:
    """Put each emulated stage's estimate in place of the time that its replay took."""
    samples_ns, laps_ns = block.samples_ns, dict(block.laps_ns or {})
    for stage, estimate_ns in estimates_ns.items():
        calls = zip(samples_ns, laps_ns[STAGE_LAP + stage], strict=True)
        samples_ns = [whole - replay + estimate_ns for whole, replay in calls]
        laps_ns[STAGE_LAP + stage] = [estimate_ns] * len(samples_ns)
    return replace(block, samples_ns=samples_ns, laps_ns=laps_ns)


def _stage_laps(block: Block) -> dict[str, list[int]]:
    laps = (block.laps_ns or {}).items()
    return {name.removeprefix(STAGE_LAP): own for name, own in laps if name.startswith(STAGE_LAP)}


def _with_samples(block: Block, samples_ns: list[int]) -> Block:
    return replace(block, samples_ns=samples_ns, laps_ns=None)
