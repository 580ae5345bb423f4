"""Finds the runs at which a fact of a model changed. A fact has no noise, so one run shows it."""

import itertools
from collections.abc import Iterator, Sequence
from types import SimpleNamespace

from backbench.records import facts
from backbench.records.facts import CONVERTED_SIZE, FACTS, HASH, Fact, FactValue
from backbench.records.history import PastResult
from backbench.records.row import Record


class FactPoint(Record):
    """A fact that is different in one run of a case than in the last run that knew it."""

    machine_id: str
    """The id of the machine that first had the new value."""
    machine: str
    """That machine, in words."""
    case_id: str
    """The case whose fact changed."""
    fact: str
    """The fact's name."""
    before: FactValue
    """The old value."""
    after: FactValue
    """The new value."""
    ratio: float | None
    """The new value over the old one, if the fact is an amount."""
    run_id: str
    """The first run with the new value."""
    started: str
    """When that run began."""
    previous_run_id: str
    """The last run with the old value."""
    commit_before: str | None
    """The commit of the last run with the old value."""
    commit_after: str | None
    """The commit of the first run with the new value."""


def find(results: Sequence[PastResult]) -> Iterator[FactPoint]:
    """Follow one case through the runs of one machine's name, oldest first.

    A model is the same on every CPU, so its change is found at the first run that has it, even on
    a CPU that has no past. A conversion may depend on the CPU, so its size is followed on each.
    """
    of_model: dict[Fact, PastResult] = {}
    of_conversion: dict[str, PastResult] = {}
    for (machine_id, values), stretch in itertools.groupby(results, _signature):
        alike = list(stretch)
        earlier = dict(of_model)
        if machine_id in of_conversion:
            earlier[CONVERTED_SIZE] = of_conversion[machine_id]
        changed = _changes(earlier, alike[0])
        yield from (_point(fact, earlier[fact], alike[0], *both) for fact, both in changed.items())
        if HASH in changed:  # what is not known of the new model is no change once it is known
            of_model, of_conversion = {}, {}
        for fact, value in zip(FACTS, values, strict=True):
            if value is not None and fact is CONVERTED_SIZE:
                of_conversion[machine_id] = alike[-1]
            elif value is not None:
                of_model[fact] = alike[-1]


def in_brief(fact: Fact, before: FactValue, after: FactValue) -> str:
    """Name a change without its two values, as in `arithmetic +33.3%`."""
    return f"{fact.title} {fact.change_text(before, after).partition(' (')[0]}"


def _signature(result: PastResult) -> tuple[str, list[FactValue | None]]:
    return result.run.machine.machine_id, [fact.value(result.row) for fact in FACTS]


def _changes(
    earlier: dict[Fact, PastResult], result: PastResult
) -> dict[Fact, tuple[FactValue, FactValue]]:
    known = SimpleNamespace(**{fact.field: fact.value(one.row) for fact, one in earlier.items()})
    same_inputs = all(one.inputs_hash == result.inputs_hash for one in earlier.values())
    return facts.changes(known, result.row, same_inputs)


def _point(
    fact: Fact, earlier: PastResult, result: PastResult, before: FactValue, after: FactValue
) -> FactPoint:
    run = result.run
    return FactPoint(
        machine_id=run.machine.machine_id,
        machine=run.machine.label,
        case_id=result.row.case_id,
        fact=fact.name,
        before=before,
        after=after,
        ratio=facts.ratio_of(before, after),
        run_id=run.run_id,
        started=run.started,
        previous_run_id=earlier.run.run_id,
        commit_before=earlier.run.git.commit if earlier.run.git else None,
        commit_after=run.git.commit if run.git else None,
    )
