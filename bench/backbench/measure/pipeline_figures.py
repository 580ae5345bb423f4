"""Turns a pipeline's turns into the figures of its stages, and labels what is estimated."""

from functools import cached_property

from backbench.grouping import group_by
from backbench.measure.figures import Figures
from backbench.measure.forms import PreparedPart
from backbench.records.metrics import LATENCY, PEAK_MEMORY, STEADY_MEMORY, Metric
from backbench.records.row import ReadBack, Row
from backbench.records.schema import CaseRecord
from backbench.records.stages import Stage
from backbench.stats import laps
from backbench.stats.intervals import Estimate, latency_ms
from backbench.stats.looks import run_alpha
from backbench_runners.timing import Block

_READ_BACK = {"ran_device", "ran_precision", "device_share", "precision_share", "threads"}


class OfPipeline(Figures):
    @cached_property
    def _estimates(self) -> list[Row]:
        parts = self.measurement.prepared.prepared_parts.values()
        return [part.estimate for part in parts if part.estimate]

    @cached_property
    def _typical(self) -> list[Block]:
        by_process = group_by(self.blocks, lambda turn: turn.process)
        return [laps.typical_call(turns) for turns in by_process.values()]

    def estimate(self, metric: Metric, alpha: float | None = None) -> Estimate | None:
        """An emulator has no tails, load time or memory that would say anything of its device."""
        if self._estimates and metric is not LATENCY:
            return None
        return super().estimate(metric, alpha)

    def completed(self, record: CaseRecord) -> CaseRecord:
        hand_over_ms = latency_ms(laps.of_hand_overs(self._typical)).value
        stages = [self._stage(*one) for one in self.measurement.prepared.prepared_parts.items()]
        # Medians over the processes don't add up exactly, so the shares are of their sum.
        whole_ms = hand_over_ms + sum(stage.latency_ms or 0 for stage in stages)
        stages = [stage.replace(share=(stage.latency_ms or 0) / whole_ms) for stage in stages]
        row = record.row.replace(hand_over_ms=hand_over_ms)
        if self._estimates:
            row = self._as_estimate(row, stages)
        return record.replace(row=row, stages=stages)

    def _stage(self, name: str, part: PreparedPart) -> Stage:
        measurement = self.measurement
        errors = measurement.stage_errors.get(name)
        stage = Stage(
            stage=name,
            target=part.case.target,
            precision=part.case.precision_name,
            repeats=part.calls,
            part_id=part.case.id,
            model_hash=part.case.model.digest,
            cosine=[error.cosine if error else None for error in errors] if errors else None,
            sqnr_db=[error.sqnr_db if error else None for error in errors] if errors else None,
            recipe=part.recipe,
            **measurement.part_read_backs.get(name, ReadBack()).model_dump(include=_READ_BACK),
        )
        if part.estimate and part.compiled:
            return stage.replace(
                timing="estimated",
                latency_ms=part.estimated_ms,
                device_mem_mib=part.estimate.device_mem_mib,
                emulation_ms=latency_ms(laps.of_emulator(self.blocks, name)).value / part.calls,
                emulation=part.compiled.details,
            )
        alpha = run_alpha(len(measurement.processes), measurement.stop_reason == "precision")
        time = latency_ms(laps.of_stage(self._typical, name), alpha)
        return stage.replace(
            timing="measured", latency_ms=time.value, latency_lo_ms=time.lo, latency_hi_ms=time.hi
        )

    def _as_estimate(self, row: Row, stages: list[Stage]) -> Row:
        """Give the row the fields of any emulated case. An interval would hide the real doubt."""
        of_worker = {m.field: self._of_processes(m) for m in (PEAK_MEMORY, STEADY_MEMORY)}
        return row.replace(
            timing="estimated",
            **dict.fromkeys(("latency_lo_ms", "latency_hi_ms", "min_ms", "max_ms", "file_mib")),
            **{field: found.value if found else None for field, found in of_worker.items()},
            device_mem_mib=sum(one.device_mem_mib or 0 for one in self._estimates),
            float_nodes=sum(one.float_nodes or 0 for one in self._estimates),
            emulation_ms=sum((stage.emulation_ms or 0) * stage.repeats for stage in stages),
        )
