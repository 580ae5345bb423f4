"""Splits one folder's samples into those that calibrate and those that are judged."""

from collections.abc import Sequence

from backbench.data.samples import SampleFile
from backbench.files import content_key
from backbench.grouping import group_by

SizedFile = tuple[SampleFile, dict[str, int]]
"""A sample, and the sizes that it gives the model's dimensions."""
_LEAST_KEPT = 32


def spare(data: Sequence[SizedFile], judged: int | None) -> list[SizedFile]:
    """Choose every second sample of each shape to calibrate on.

    If that leaves fewer than `judged`, the judged ones get more, as long as enough still calibrate.
    """
    distinct = {file.checksum: (file, sizes) for file, sizes in data}.values()
    chosen = []
    for alike in group_by(distinct, lambda sample: content_key(sample[1])).values():
        half = alike[1::2]
        lacking = (judged or 0) - (len(alike) - len(half))
        chosen += half[max(min(lacking, len(half) - _LEAST_KEPT), 0) :]
    return chosen


def without(data: Sequence[SizedFile], taken: Sequence[SizedFile]) -> list[SizedFile]:
    """Leave out some samples, and every copy of them."""
    checksums = {file.checksum for file, _ in taken}
    return [(file, sizes) for file, sizes in data if file.checksum not in checksums]
