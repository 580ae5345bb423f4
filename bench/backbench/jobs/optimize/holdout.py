"""Divides a case's samples into those that the search sees and those that accept its winner."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from backbench.files import content_key
from backbench.grouping import group_by
from backbench.scenario.cases import Sample


@dataclass(frozen=True)
class Holdout:
    searched: list[Sample]
    """In such an order that a leading part is a fair sample of them."""
    held_out: list[Sample]


def halved(samples: Sequence[Sample], seed: int) -> Holdout:
    """Split each label's samples in two by a seeded shuffle, which no sequence length changes.

    Where the judged samples have shapes of their own, both halves start with the timed one.
    """
    if own := [sample for sample in samples if sample.has_own_shape]:
        halves = _halved(own, seed)
        searched = [samples[0], *halves.searched] if halves.searched else []
        return Holdout(searched, [samples[0], *halves.held_out])
    return _halved(samples, seed)


def _halved(samples: Sequence[Sample], seed: int) -> Holdout:
    distinct = {sample.key: sample for sample in samples}.values()
    shuffled = sorted(distinct, key=lambda one: content_key(seed, one.example_keys or one.key))
    by_label = group_by(shuffled, lambda one: one.examples[0].class_index if one.examples else None)
    in_turn = list(itertools.chain.from_iterable(by_label.values()))
    searched = {sample.key for sample in in_turn[1::2]}
    return Holdout(
        searched=[sample for sample in shuffled if sample.key in searched],
        held_out=[sample for sample in shuffled if sample.key not in searched],
    )


def unseen(samples: Sequence[Sample], searched: Sequence[Sample]) -> list[Sample]:
    """Keep those of another shape's samples that hold any example which the search has not seen.

    A larger batch than the search's has examples of both halves, so asking for all would keep none.
    """
    seen = {key for sample in searched for key in sample.example_keys}
    return [one for one in samples if not (one.example_keys and seen.issuperset(one.example_keys))]


def count(samples: Sequence[Sample]) -> int:
    judged = [sample for sample in samples if sample.has_own_shape] or samples
    return sum(len(sample.examples) or 1 for sample in judged)
