"""The one table of facts: what is known of a model exactly, so that any difference is a change.

`ab`, `compare` and `trend` read it. A fact has no threshold and no verdict.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from backbench.wording import change, number

FactValue = int | float | str


@dataclass(frozen=True, kw_only=True)
class Fact:
    name: str
    """Its name in JSON."""
    title: str
    """Its name within a sentence."""
    field: str
    """The column of the case table that holds it."""
    write_amount: Callable[[float], str] | None = None
    """Writes an amount with its unit. A hash has none."""

    @property
    def is_amount(self) -> bool:
        return self.write_amount is not None

    def value(self, row: object) -> FactValue | None:
        """Read it from a row, whole or short. None means that it is unknown."""
        if self is CONVERTED_SIZE and getattr(row, "compile_ms", None) is not None:
            return None  # two builds of one engine differ in size
        found: FactValue | None = getattr(row, self.field, None)
        return found

    def text(self, value: FactValue) -> str:
        return self.write_amount(float(value)) if self.write_amount else str(value)[:8]

    def change_text(self, before: FactValue, after: FactValue) -> str:
        """Write a change, such as `+33.3% (1.20 GMAC → 1.60 GMAC)`."""
        both = f"{self.text(before)} → {self.text(after)}"
        if not self.is_amount or (ratio := ratio_of(before, after)) is None:
            return both
        if abs(ratio - 1) < _LEAST_VISIBLE:
            sign, difference = "+" if ratio > 1 else "-", abs(float(after) - float(before))
            return f"{sign}{self.text(difference)} (now {self.text(after)})"
        return f"{change(ratio)} ({both})"


_LEAST_VISIBLE = 0.01
"""A smaller change may not show in three digits, so it is written as a difference."""


def _with_unit(amount: float, step: int, units: Sequence[str]) -> str:
    """Write a whole number of the first unit in the largest of the units that it reaches."""
    power = max(at for at in range(len(units)) if at == 0 or round(amount) >= step**at)
    figure = number(amount / step**power) if power else f"{amount:.0f}"
    return f"{figure} {units[power]}".rstrip()


def _arithmetic(gmacs: float) -> str:
    return _with_unit(gmacs * 1e9, 1000, ("MAC", "kMAC", "MMAC", "GMAC", "TMAC"))


def _parameters(amount: float) -> str:
    if amount < 1e6:
        return f"{amount:,.0f}"
    return f"{number(amount / 1e6)} million" if amount < 1e9 else f"{number(amount / 1e9)} billion"


def _size(mib: float) -> str:
    return _with_unit(mib * 2**20, 1024, ("B", "KiB", "MiB", "GiB"))


ARITHMETIC = Fact(name="arithmetic", title="arithmetic", field="gmacs", write_amount=_arithmetic)
PARAMETERS = Fact(
    name="parameters", title="parameters", field="parameters", write_amount=_parameters
)
FILE_SIZE = Fact(name="file-size", title="file size", field="model_mib", write_amount=_size)
CONVERTED_SIZE = Fact(name="size-as-run", title="size as run", field="file_mib", write_amount=_size)
HASH = Fact(name="hash", title="hash", field="model_hash")
FACTS = (ARITHMETIC, PARAMETERS, FILE_SIZE, CONVERTED_SIZE, HASH)
BY_NAME = {fact.name: fact for fact in FACTS}


def changes(
    before: object, after: object, same_inputs: bool = False
) -> dict[Fact, tuple[FactValue, FactValue]]:
    """Give the facts that two rows of one case both know, and that differ, with both values."""
    found = {}
    for fact in FACTS:
        old, new = fact.value(before), fact.value(after)
        if old is not None and new is not None and old != new:
            found[fact] = old, new
    if HASH.value(before) is not None and HASH.value(before) == HASH.value(after):
        # The model is the same, so two releases of backbench have counted differently.
        for fact in (PARAMETERS, FILE_SIZE, *([ARITHMETIC] if same_inputs else [])):
            found.pop(fact, None)
    if FILE_SIZE in found:  # the size of every conversion follows it
        found.pop(CONVERTED_SIZE, None)
    return found


def ratio_of(before: FactValue, after: FactValue) -> float | None:
    """Return the later amount over the earlier. A hash, and a rise from 0, have no ratio."""
    if isinstance(before, str) or isinstance(after, str) or before < 1e-12:
        return None
    return after / before
