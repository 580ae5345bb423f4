"""Reads what the stages' feeds name, and puts the stages in the order in which they run."""

import graphlib
from collections.abc import Mapping, Sequence


def split_source(source: str) -> tuple[str, str]:
    """Split "stage.output". A stage's name has no dot, and an output's may."""
    stage, _, output = source.partition(".")
    return stage, output


def unread(needs: Mapping[str, Sequence[str]]) -> list[str]:
    """Name the stages that feed no other. `needs` has the stages that each one is fed by."""
    read = {giver for name, givers in needs.items() for giver in givers if giver != name}
    return [name for name in needs if name not in read]


def run_order(needs: Mapping[str, Sequence[str]]) -> list[str]:
    """Order the stages as written, except that each comes after those that feed it.

    The last is the last written of those that feed no other. For a cycle, raise a
    `graphlib.CycleError`, whose second argument lists stages of which each feeds the next.
    """
    others = {name: [one for one in givers if one != name] for name, givers in needs.items()}
    graphlib.TopologicalSorter(others).prepare()
    last = unread(needs)[-1]
    order: list[str] = []
    while waiting := [name for name in needs if name not in (*order, last)]:
        order.append(next(name for name in waiting if {*others[name]} <= {*order}))
    return [*order, last]
