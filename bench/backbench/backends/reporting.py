"""What a backend adds to reports. The report lays it out, and escapes it, in each format."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from backbench.records.row import Row
from backbench.records.schema import CaseRecord
from backbench.wording import Column, Table

if TYPE_CHECKING:  # a report in the terminal doesn't wait for matplotlib
    from matplotlib.figure import Figure

ColourOf = Callable[[str | None], str]
"""Gives a precision's colour in every chart, and a neutral grey for None."""


@dataclass(frozen=True)
class Plot:
    caption: str
    draw: Callable[["Figure", str, ColourOf], None]
    """A function that draws on an empty, page-wide figure. It also gets the section's title."""


@dataclass(frozen=True, kw_only=True)
class CaseSection:
    """What a backend has to say of one case, beyond the case's row."""

    findings: list[str] = field(default_factory=list)
    """The sentences that matter most. A page highlights them."""
    notes: list[str] = field(default_factory=list)
    basis: list[str] = field(default_factory=list)
    """What the figures rest on. The terminal leaves it out."""
    table: Table | None = None
    brief_table: Table | None = None
    """A few rows and columns, which the terminal shows if the case misses its gate."""
    plot: Plot | None = None


class Reporting:
    """A backend's parts of a report. By default there are none."""

    columns: Sequence[Column[Row]] = ()
    """More columns for its cases, in the table of accelerators."""
    estimate_note = "It is an estimate."
    """What follows the total of a profile whose times are estimated."""
    subject = ""
    """What its sections are about, such as "nodes". It heads them, and names their files."""

    def section(self, record: CaseRecord) -> CaseSection | None:
        """Describe one of the backend's cases that has a latency."""
        return None

    def csv_rows(self, record: CaseRecord) -> Sequence[Mapping[str, object]]:
        """Return a case's lines of the CSV file. The report puts its ids in front of each."""
        return []
