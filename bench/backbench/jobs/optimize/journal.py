"""Keeps a search's measurements in the cache until the search has ended."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

from pydantic import ValidationError

from backbench.models.cache import Cache
from backbench.records import store
from backbench.records.row import Record
from backbench.records.schema import CaseRecord

Figures = dict[str, list[float]]
"""Some figures for each layer of a model."""


class Entry(Record):
    case_id: str
    """For an entry of `figures`, words that say what they are."""
    timed: CaseRecord | None = None
    relative_time: float | None = None
    judged: CaseRecord | None = None
    figures: Figures = {}


class Journal:
    def __init__(self, path: Path, append: Callable[[Record], None]) -> None:
        self._append = append
        self.earlier: dict[str, Entry] = {}
        """What a search that was cut short had measured."""
        for line in path.read_bytes().splitlines():
            with contextlib.suppress(ValidationError):  # a damaged line is measured again
                entry = Entry.model_validate_json(line)
                self.earlier[entry.case_id] = entry

    @property
    def earlier_trials(self) -> int:
        """How many of the earlier entries are of a candidate, and not of a model's layers."""
        return sum(not entry.figures for entry in self.earlier.values())

    def find(self, case_id: str) -> Entry:
        return self.earlier.get(case_id) or Entry(case_id=case_id)

    def add(self, entry: Entry) -> None:
        self._append(entry)


@contextlib.contextmanager
def opened(cache: Cache, key: str, label: str) -> Iterator[Journal]:
    """Open the journal of one search. It is emptied unless an error or a signal ends the block."""
    path = cache.folder("search", key, label) / "trials.jsonl"
    with store.appending(path) as append:
        yield Journal(path, append)
        path.write_bytes(b"")
