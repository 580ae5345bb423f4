"""Finds the class that a label names, by the config's name for it or by its index."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

from backbench.errors import BackbenchError
from backbench.wording import listing, printable, short, suggest

# Three digits after the mark could be thousands, so they make no number here.
_NUMBER = re.compile(r"[+-]?\d{1,9}([.,](?!\d{3}$)\d{1,20})?([eE][+-]?\d{1,2})?")
_ONE_NUMBER = re.compile(r"[^0-9]*([0-9]{1,9})[^0-9]*")
_BOOLEANS = {"false": 0, "true": 1}


def fold(name: str) -> str:
    """Spell a name so that letter case, spaces, underscores and hyphens make no difference."""
    plain = unicodedata.normalize("NFKC", name).casefold().replace("\ufeff", "")
    return " ".join(re.sub(r"_|(?<=\w)-(?=\w)", " ", plain).split())


def whole_number(label: str) -> int | None:
    if not _NUMBER.fullmatch(label := label.strip()):
        return None
    number = float(label.replace(",", "."))
    return int(number) if number.is_integer() else None


class Classes:
    """A classifier's classes. Without their names, any index is taken."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names

    def is_name(self, label: str) -> bool:
        return whole_number(label) is None and bool(self._named(label))

    def accepts(self, label: str) -> bool:
        """Say whether a label could name a class, however the numbers beside it are read."""
        if (number := whole_number(label)) is None:
            return bool(self._named(label)) or self._boolean(label) is not None
        return self._is_index(number) or number in self._numbers

    def reader(
        self, labels: Iterable[tuple[str, str]], advice: str = ""
    ) -> Callable[[str, str], int]:
        """Make the function from a place and its label to the class's index.

        `labels` has every place with its label. It is read only if the classes' names hold
        numbers, since only all labels together show whether a number is a name or an index.
        """
        numbers_are_names = self._numbers_are_names(labels)
        known: dict[str, int] = {}

        def index(place: str, label: str) -> int:
            if label not in known:
                try:
                    known[label] = self.index(label, numbers_are_names)
                except ValueError as error:
                    found = f"{place}: the label {short(label)!r}"
                    raise BackbenchError(f"{found} {printable(str(error))}{advice}") from None
            return known[label]

        return index

    def index(self, label: str, numbers_are_names: bool = False) -> int:
        """Give a label's class, or raise a ValueError that says what is wrong with the label."""
        number = whole_number(label)
        if number is not None and numbers_are_names:
            return self._numbers[number]
        if number is not None:
            if self._is_index(number):
                return number
            span = f"0 to {len(self.names) - 1}" if self.names else "0 up"
            if number == -1:
                raise ValueError(f"often marks a sample without one; the classes go from {span}")
            raise ValueError(f"is out of range; the classes go from {span}")
        named = self._named(label)
        if len(named) == 1:
            return named[0]
        if named:
            classes = listing(f"{index} ({self.names[index]!r})" for index in named)
            raise ValueError(f"fits the classes {classes}; write the index")
        if (boolean := self._boolean(label)) is not None:
            return boolean
        if not self.names:
            raise ValueError(
                "is no index, and the model has no config.json that names its classes; "
                "write each label as its class's index, from 0, or put a config.json such as "
                '{"id2label": {"0": "cat", "1": "dog"}} beside the model'
            )
        synonyms = (part.strip() for name in self.names for part in name.split(","))
        raise ValueError(f"names no class of the model; {suggest(label[:200], synonyms)}")

    def _is_index(self, number: int) -> bool:
        return number >= 0 and (not self.names or number < len(self.names))

    def _boolean(self, label: str) -> int | None:
        return _BOOLEANS.get(label.strip().casefold()) if len(self.names) in (0, 2) else None

    def _named(self, label: str) -> list[int]:
        """List the classes of this name. A whole name goes before one of a class's synonyms."""
        names, synonyms, folded_names, folded_synonyms = self._spellings
        exact, folded = label.strip(), fold(label)
        close = synonyms.get(exact, set()) | folded_names.get(folded, set())
        return sorted(names.get(exact) or close or folded_synonyms.get(folded, set()))

    @cached_property
    def _spellings(self) -> list[dict[str, set[int]]]:
        tables: list[dict[str, set[int]]] = [defaultdict(set) for _ in range(4)]
        names, synonyms, folded_names, folded_synonyms = tables
        for index, name in enumerate(self.names):
            names[name.strip()].add(index)
            folded_names[fold(name)].add(index)
            for synonym in filter(None, map(str.strip, name.split(","))):
                synonyms[synonym].add(index)
                folded_synonyms[fold(synonym)].add(index)
        return tables

    @cached_property
    def _bare_numbers(self) -> dict[int, int]:
        numbers = map(whole_number, self.names)
        return {number: index for index, number in enumerate(numbers) if number is not None}

    @cached_property
    def _numbers(self) -> dict[int, int]:
        """Map the number in a class's name, such as `5` or `5 stars`, to the class's index."""
        found = map(_ONE_NUMBER.fullmatch, self.names)
        numbers = {int(match[1]): index for index, match in enumerate(found) if match}
        return self._bare_numbers or (numbers if len(numbers) == len(self.names) else {})

    def _numbers_are_names(self, labels: Iterable[tuple[str, str]]) -> bool:
        if all(number == index for number, index in self._numbers.items()):
            return False
        no_name = no_index = differing = None
        for place, label in labels:
            if (number := whole_number(label)) is None:
                continue
            if number not in self._numbers:
                no_name = no_name or (place, number)
            if not self._is_index(number):
                no_index = no_index or (place, number)
            elif self._numbers.get(number, number) != number:
                differing = differing or (place, number)
            if not self.accepts(label):
                raise BackbenchError(
                    f"{place}: the label {number} is neither a class's name nor its index; "
                    f"the classes are {listing(map(repr, self.names), 10)}"
                )
        if no_name and no_index:
            raise BackbenchError(
                f"{no_name[0]}: the label {no_name[1]} can only be an index, but {no_index[1]} "
                f"({no_index[0]}) can only be a class's name; write all labels in one way"
            )
        if differing and not (no_name or no_index or self._bare_numbers):
            place, number = differing
            raise BackbenchError(
                f"{place}: the label {number} could mean {self.names[self._numbers[number]]!r}, "
                f"or {self.names[number]!r}, which has that index; write the classes' names"
            )
        return not no_name
