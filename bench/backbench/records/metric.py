"""What a row of the table of metrics holds."""

import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from backbench.wording import number, whole
from backbench_runners.timing import Block


class Summary(enum.Enum):
    """How a metric's samples are summed up. Each value completes "The figure is ..."."""

    MEDIAN = "the median of the processes' median calls, with a 95% interval"
    PERCENTILE = "a percentile of all calls, if there are enough to carry it"
    RATE = "the geometric mean of the processes' rates, with a 95% interval"
    INVERSE = "one second over the metric of the same name, which has the verdict for both"
    SHARE = "a share of the time of all calls"
    PER_PROCESS = "the median of one reading in each process"
    OF_CYCLES = "the mean over one process's cycles of calls and rest, with a 95% interval"
    WORST_SAMPLE = "the worst output of the worst sample"
    OF_TASK = "the task's score over all judged samples"


@dataclass(frozen=True, kw_only=True)
class Metric:
    field: str
    """Its column in the case table. A `PER_PROCESS` metric is a field of `Process` too."""
    title: str
    """What heads its column in a report."""
    name: str
    """What verdicts call it. Metrics with one name share a verdict, which is the worst."""
    unit: str
    summary: Summary
    better: Literal["lower", "higher"] = "lower"
    threshold: float | None = None
    """The least change that counts, as a share of the base. Without one it is not judged."""
    floor: float = 0.0
    """A smaller change, in the metric's unit, never counts."""
    is_main: bool = False
    """Whether a comparison is undecided while this metric is. The others are noisier."""
    interval: tuple[str, str] | None = None
    """The columns that hold the ends of its interval."""
    percentile: float = 0.0
    convert: Callable[[float], float] = float
    """Turns the column's value into the unit."""
    follows_anchor: bool = False
    """Whether it gets worse when the whole machine slows down."""
    is_of_worker: bool = False
    """Whether it describes the worker's process, and so says nothing of an estimated case."""
    is_of_cold_start: bool = False
    """Whether it times work that a cached, compiled model saves."""
    exported_as: tuple[str, str] | None = None
    """Its name and unit in other tools' formats, if they are not the ones above."""
    least_new_tokens: int = 0
    """Above 0, only a generation of so many tokens has it."""
    portion_ns: Callable[[Block, int], list[int]] | None = None
    """Gives the part of each call that it times, from a turn and the number of new tokens."""
    is_exact: bool = False
    """Whether every process reads the same, so that a verdict needs no interval."""
    modelled_if: str | None = None
    """The column that says whether the hardware only estimated the figure."""

    def caveat(self, row: Any) -> str:
        """Give the label that must follow a figure which the hardware estimated."""
        return " (modelled)" if self.modelled_if and getattr(row, self.modelled_if) else ""

    def applies_to(self, row: Any) -> bool:
        """Say whether a case can have it. Anything with `new_tokens` will do as the row."""
        return (row.new_tokens or 0) >= self.least_new_tokens

    def turns(self, blocks: Sequence[Block], row: Any) -> Sequence[Block]:
        """Give a case's turns, with each sample cut to the part that this metric times."""
        if not self.portion_ns:
            return blocks
        return [replace(one, samples_ns=self.portion_ns(one, row.new_tokens)) for one in blocks]

    def value(self, row: Any) -> float | None:
        """Read the metric from a `Row`, or from the history's `ShortRow`."""
        stored = getattr(row, self.field)
        if stored is None or (self.is_of_worker and row.timing == "estimated"):
            return None
        return self.convert(stored)

    def is_comparable(self, row: Any) -> bool:
        """Say whether a change in it counts. Latencies at two highest rates don't compare."""
        is_latency = self.summary in (Summary.MEDIAN, Summary.PERCENTILE)
        return not (is_latency and row.max_rate_per_s)

    def is_cached(self, row: Any) -> bool:
        """Say whether a cache hit shaped the figure. Only rows that agree in this are compared."""
        if not row.cache_hit:
            return False
        # A model with a compile time is built in another process, which costs the worker no memory.
        return self.is_of_cold_start or (self.is_of_worker and row.compile_ms is None)

    def kind_of_memory(self, row: Any) -> str | None:
        """Name what a figure of the worker's memory counts. Only equal kinds are compared."""
        if not (self.is_of_worker and self.unit == "MiB"):
            return None
        return row.memory_kind or "rss"

    @property
    def follows_outputs(self) -> bool:
        """Whether the outputs decide it, so that it has no noise and is never an estimate."""
        return self.summary in (Summary.WORST_SAMPLE, Summary.OF_TASK)

    @property
    def anchor_sign(self) -> int:
        """1 if it rises with the anchor's time, -1 if it falls, and 0 if it does neither."""
        if not self.follows_anchor:
            return 0
        return 1 if self.better == "lower" else -1

    def write(self, value: float | None) -> str:
        is_whole = self.unit.startswith("MiB") and not self.is_exact
        return whole(value) if is_whole else number(value)

    def is_worse(self, rose: bool) -> bool:
        return rose == (self.better == "lower")
