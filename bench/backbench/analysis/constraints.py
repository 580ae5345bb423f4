"""The limits that a recommendation must keep to."""

from dataclasses import dataclass

from backbench.analysis.regating import regated
from backbench.records.metrics import highest_peak_mib
from backbench.records.row import Row
from backbench.records.schema import CaseRecord
from backbench.scenario.schema import Gate


@dataclass(frozen=True)
class Constraints:
    """What the user demands of a recommendation, beyond the scenario's own accuracy gate."""

    max_memory_mib: float | None = None
    max_latency_ms: float | None = None
    min_cosine: float | None = None
    min_sqnr_db: float | None = None
    max_drop: float | None = None

    def __str__(self) -> str:
        texts = {
            "at most {:,g} MiB": self.max_memory_mib,
            "at most {:,g} ms": self.max_latency_ms,
            "a cosine of {}": self.min_cosine,
            "an SQNR of {:g} dB": self.min_sqnr_db,
            "a drop in the task's score of at most {:g}": self.max_drop,
        }
        return ", ".join(text.format(value) for text, value in texts.items() if value is not None)

    def breach(self, row: Row) -> str | None:
        """Say which limit a case breaks, in words that follow "its". Unknown memory breaks one."""
        if self.max_latency_ms and (row.latency_ms or 0) > self.max_latency_ms:
            return f"latency is over {self.max_latency_ms:,g} ms"
        return self.memory_breach(row)

    def memory_breach(self, row: Row) -> str | None:
        peak_mib = highest_peak_mib(row)
        if not self.max_memory_mib or (peak_mib and peak_mib <= self.max_memory_mib):
            return None
        if not peak_mib:
            return "memory is not known"
        return f"peak of {peak_mib:,.1f} MiB is over {self.max_memory_mib:,g} MiB"

    def regate(self, cases: list[CaseRecord]) -> list[CaseRecord]:
        """Judge one model's cases by the user's gate, if there is one, in place of their own."""
        has_task = any(case.row.task_drop is not None for case in cases)
        max_drop = self.max_drop if has_task else None
        if self.min_cosine is None and self.min_sqnr_db is None and max_drop is None:
            return cases
        gate = Gate(min_cosine=self.min_cosine, min_sqnr_db=self.min_sqnr_db)
        return [case.replace(row=regated(case.row, gate, max_drop)) for case in cases]
