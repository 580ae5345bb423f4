"""Finds the facts that differ between base and head."""

from collections.abc import Iterable, Sequence

from backbench.grouping import group_by
from backbench.records import facts
from backbench.records.comparisons import FactChange
from backbench.records.row import Row
from backbench.records.schema import CaseRecord


def of_case(base: CaseRecord, head: CaseRecord) -> list[FactChange]:
    return _between(base.row, head.row, base.input_shapes == head.input_shapes)


def of_reshaped(
    removed: Sequence[Row], added: Sequence[Row], paired: Iterable[Row]
) -> list[FactChange]:
    """Compare a model whose shapes all changed with it, so that none of its cases has a pair.

    Its arithmetic is compared only if each side has one shape.
    """
    before, covered = group_by(removed, _but_shape), set(map(_but_shape, paired))
    found = []
    for key, rows in group_by(added, _but_shape).items():
        if key in covered or key not in before:
            continue
        old, *others = before[key]
        if others or len(rows) > 1:
            old = old.replace(gmacs=None)
        for row in rows:
            if row.model_hash != old.model_hash:
                found += _between(old, row, same_shapes=False)
    return found


def _but_shape(row: Row) -> tuple[str, ...]:
    return row.scenario, row.target, row.precision, row.variant


def _between(base: Row, head: Row, same_shapes: bool) -> list[FactChange]:
    return [
        FactChange(case_id=head.case_id, scenario=head.scenario, fact=fact.name, base=old, head=new)
        for fact, (old, new) in facts.changes(base, head, same_shapes).items()
    ]
