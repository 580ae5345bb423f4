"""What the user demands of a recommendation, beyond the scenario's own accuracy gate."""

from dataclasses import dataclass, replace

from backbench.measure.outputs import missed_gate
from backbench.scenario.schema import Gate
from backbench.stats.accuracy import Error
from backbench.store.records import CaseRecord, Row, Run


@dataclass(frozen=True)
class Constraints:
    max_memory_mib: float | None = None
    max_latency_ms: float | None = None
    min_cosine: float | None = None
    min_sqnr_db: float | None = None

    def __str__(self) -> str:
        texts = {
            "at most {:,g} MiB": self.max_memory_mib,
            "at most {:,g} ms": self.max_latency_ms,
            "a cosine of {}": self.min_cosine,
            "an SQNR of {:g} dB": self.min_sqnr_db,
        }
        return ", ".join(text.format(value) for text, value in texts.items() if value is not None)

    def breach(self, row: Row) -> str | None:
        """Worded to follow "its". Memory that is not known is not known to fit."""
        if self.max_latency_ms and (row.latency_ms or 0) > self.max_latency_ms:
            return f"latency is over {self.max_latency_ms:,g} ms"
        return self.memory_breach(row)

    def memory_breach(self, row: Row) -> str | None:
        sizes = [row.device_mem_mib, None if row.is_estimated else row.peak_rss_mib]
        peak_mib = max(filter(None, sizes), default=None)
        if not self.max_memory_mib or (peak_mib and peak_mib <= self.max_memory_mib):
            return None
        if not peak_mib:
            return "memory is not known"
        return f"peak of {peak_mib:,.1f} MiB is over {self.max_memory_mib:,g} MiB"

    def regated(self, run: Run) -> Run:
        """Judged by this gate in place of the scenario's. The record stays as it is."""
        if self.min_cosine is None and self.min_sqnr_db is None:
            return run
        return replace(run, cases=list(map(self._regated, run.cases)))

    def _regated(self, case: CaseRecord) -> CaseRecord:
        row, gate = case.row, Gate(min_cosine=self.min_cosine, min_sqnr_db=self.min_sqnr_db)
        if row.cosine is None or row.sqnr_db is None or row.latency_ms is None:
            return case
        update = gate.model_dump() | {"required": row.fails_run}
        if miss := missed_gate(Error(row.cosine, row.sqnr_db, row.max_abs_err or 0), gate):
            update |= {"status": "inaccurate", "reason_code": "below_gate", "reason": miss}
        elif row.status == "inaccurate":
            update |= {"status": "ok", "reason_code": None, "reason": None}
        return case.model_copy(update={"row": row.model_copy(update=update)})
