"""Splits a scenario's samples into those that calibrate and those that are judged."""

from collections.abc import Sequence

from backbench.data.samples import SampleFile
from backbench.files import content_key
from backbench.grouping import group_by

SizedFile = tuple[SampleFile, dict[str, int]]
"""A sample, and the sizes that it gives the model's dimensions."""
ALL_JUDGED = (
    "every sample in `calibration` is also in `data`, which would flatter the accuracy; "
    "leave `calibration` out, and `data` is split between the two"
)
_LEAST_KEPT = 32
MOST_EXAMPLES = 128
"""The most examples of raw data that calibrate."""
EXAMPLES_FOR_MOST = 5 * MOST_EXAMPLES
"""Raw data with this many examples spares them all."""


def spare_count(examples: int, judged: int | None) -> int:
    """Say how many examples of raw data calibrate: a fifth, or of a few, a quarter."""
    usual = max(examples // 5, min(examples // 4, 16), min(examples - 1, 1))
    return _leaving(min(usual, MOST_EXAMPLES), examples, judged)


def _leaving(count: int, total: int, judged: int | None) -> int:
    """Lower a count to leave `judged` of the total, as long as enough still calibrate."""
    return min(count, max(total - (judged or 0), _LEAST_KEPT))


def spare(data: Sequence[SizedFile], judged: int | None, seed: int) -> list[SizedFile]:
    """Draw half the samples of each shape to calibrate on. The first is timed, so it stays."""
    distinct = {file.checksum: (file, sizes) for file, sizes in data}.values()
    chosen = []
    for alike in group_by(distinct, lambda sample: content_key(sample[1])).values():
        shuffled = sorted(alike[1:], key=lambda sample: content_key(seed, sample[0].checksum))
        chosen += shuffled[: _leaving(len(alike) // 2, len(alike), judged)]
    return chosen


def without(data: Sequence[SizedFile], taken: Sequence[SizedFile]) -> list[SizedFile]:
    """Leave out some samples, and every copy of them."""
    checksums = {file.checksum for file, _ in taken}
    return [(file, sizes) for file, sizes in data if file.checksum not in checksums]
