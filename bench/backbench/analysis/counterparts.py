"""Pairs the cases of two sides that are to be compared."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeVar

from backbench.precisions import arithmetic_of
from backbench.records.row import OfCase, Row

if TYPE_CHECKING:
    from backbench.scenario.cases import Case

_Named = TypeVar("_Named", bound="Case | OfCase")


def match(
    base: Sequence[_Named], head: Sequence[_Named], by_name: bool = False
) -> tuple[list[tuple[_Named | None, _Named]], list[_Named]]:
    """Return each of head's cases after its counterpart in base, and base's cases that are left.

    If each side has one scenario, the scenarios' names may differ, unless `by_name` is set.
    """
    named = by_name or any(len({c.scenario for c in side}) > 1 for side in (base, head))

    def key(case: _Named, precision: str) -> tuple[str, ...]:
        return case.scenario if named else "", case.target, precision, case.shape, case.variant

    left = {key(case, case.precision): case for case in base}
    found = [left.pop(key(case, case.precision), None) for case in head]
    # A file whose weights were compressed in between is named otherwise, but asked for alike.
    alike = {key(case, _as_asked(case)): exact for exact, case in left.items()}
    for index, case in enumerate(head):
        if not found[index] and (exact := alike.pop(key(case, _as_asked(case)), None)):
            found[index] = left.pop(exact)
    return list(zip(found, head, strict=True)), [*left.values()]


def _as_asked(case: "Case | OfCase") -> str:
    """Name the precision that selects a case. A conversion is selected only by its own name."""
    if isinstance(case, OfCase):
        is_converted = isinstance(case, Row) and case.recipe not in (None, "as stored")
    else:
        is_converted = not (case.is_as_stored or case.model.is_native)
    is_named_by_file = case.precision.endswith(("-weights", "-dynamic")) and not is_converted
    return arithmetic_of(case.precision) if is_named_by_file else case.precision
