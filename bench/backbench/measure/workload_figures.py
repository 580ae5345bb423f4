"""Says which rules turn each workload's turns into figures."""

from functools import cached_property

from backbench.measure import arrivals
from backbench.measure.figures import Figures
from backbench.measure.forms import Measurement
from backbench.measure.pipeline_figures import OfPipeline
from backbench.records.metrics import MAX_RATE, Metric, Summary
from backbench.records.row import OfGeneration, Row
from backbench.records.schema import CaseRecord
from backbench_runners.arrivals import Arrivals, HighestRate
from backbench_runners.generation.loop import Generation, Generations
from backbench_runners.pipelines import PipelineCalls


class _OfArrivals(Figures):
    def why_no_latency(self) -> tuple[str, str] | None:
        return arrivals.why_no_latency(self.blocks, self.case.of_workload)

    def completed(self, record: CaseRecord) -> CaseRecord:
        row = arrivals.with_queue(record.row, self.blocks, self.case.of_workload)
        return record.replace(row=row, load_points=arrivals.load_points(self.blocks))


class _OfHighestRate(_OfArrivals):
    wanted_processes = 5  # its rates scatter widely, and five give half the interval of three

    def is_comparable(self, metric: Metric) -> bool:
        """Each process runs at the rate that it found, so the latencies are of no one load."""
        return metric.summary not in (Summary.MEDIAN, Summary.PERCENTILE)

    def items_per_call(self, metric: Metric) -> int | None:
        return 1 if metric is MAX_RATE else None


class _OfGeneration(Figures):
    @cached_property
    def lengths(self) -> OfGeneration:
        assembly = self.case.model.assembly
        wiring = assembly and assembly.wiring(self.case.point.shapes)
        assert isinstance(wiring, Generation)
        return OfGeneration(prompt_tokens=wiring.prompt_tokens, new_tokens=wiring.new_tokens)

    def completed(self, record: CaseRecord) -> CaseRecord:
        return record.replace(row=Row.of(record.row, self.lengths))


_BY_WORKLOAD: dict[str | None, type[Figures]] = {
    Arrivals.name: _OfArrivals,
    HighestRate.name: _OfHighestRate,
    Generations.name: _OfGeneration,
    PipelineCalls.name: OfPipeline,
}


def figures_of(measurement: Measurement) -> Figures:
    return _BY_WORKLOAD.get(measurement.prepared.case.workload.name, Figures)(measurement)
