"""Draws a seeded sample of raw data that keeps the labels' shares, in memory that is bounded."""

import hashlib
import heapq
import json
import math
from collections import Counter
from dataclasses import dataclass

from backbench.data.examples import Dataset, Example
from backbench.files import content_key, hash_file


@dataclass(frozen=True)
class Drawn:
    example: Example
    key: str
    """A hash of its text or its file, without its label."""
    number: int
    """Its position in the data."""


@dataclass(frozen=True)
class Draw:
    shuffled: list[Drawn]
    """Distinct examples, in such an order that every leading part keeps the labels' shares."""
    total: int
    """How many examples the data has."""
    repeats: int
    """How many were left out because they equal one that was drawn."""


def draw(dataset: Dataset, most: int, seed: int) -> Draw:
    """Read the data twice: to check it and count its labels, and then to draw from each label.

    The order of the rows has no effect on which of them are drawn.
    """
    counts = Counter(example.class_index for example in dataset.examples())
    total = counts.total()
    classes = {label: _Lowest(math.ceil(most * n / total) + 1) for label, n in counts.items()}
    for number, example in enumerate(dataset.examples()):
        name = example.place if example.file else example.texts
        classes[example.class_index].offer(_chance(seed, name), number, example)

    spread = []
    for label, lowest in classes.items():
        # Each label's examples are spaced evenly between 0 and 1, from a random start.
        start = _chance(seed, label) / 2**128
        size = counts[label] if lowest.has_left_out else len(lowest.kept)
        spread += [
            ((i + start) / size, lowest.kept[at]) for i, at in enumerate(sorted(lowest.kept))
        ]

    distinct: dict[str, Drawn] = {}
    repeats = 0
    for _, kept in sorted(spread, key=lambda pair: pair[0]):
        if len(distinct) == most:
            break
        example = kept.example
        key = hash_file(example.file) if example.file else content_key(example.texts)
        repeats += kept.repeats + (key in distinct)
        distinct.setdefault(key, Drawn(example, key, kept.number))
    return Draw(list(distinct.values()), total, repeats)


def _chance(seed: int, value: object) -> int:
    """Give a value a random number of 128 bits, which is the same every time."""
    return int.from_bytes(hashlib.sha256(json.dumps([seed, value]).encode()).digest()[:16])


@dataclass
class _Kept:
    number: int
    example: Example
    repeats: int = 0


class _Lowest:
    """Keeps the examples with the lowest random numbers. Equal examples have the same number."""

    def __init__(self, most: int) -> None:
        self.kept: dict[int, _Kept] = {}
        self.has_left_out = False
        self._most = most
        self._negated: list[int] = []

    def offer(self, chance: int, number: int, example: Example) -> None:
        if chance in self.kept:
            self.kept[chance].repeats += 1
            return
        self.kept[chance] = _Kept(number, example)
        heapq.heappush(self._negated, -chance)
        if len(self.kept) > self._most:
            del self.kept[-heapq.heappop(self._negated)]
            self.has_left_out = True
