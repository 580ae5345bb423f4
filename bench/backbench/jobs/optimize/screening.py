"""Lets the search time a long generation by its first tokens. The acceptance times all of them."""

from dataclasses import dataclass, replace

from backbench.analysis.rankings import speedup
from backbench.files import content_key
from backbench.models.generation.assembly import NEW_TOKENS, GenerationAssembly
from backbench.records.row import Row
from backbench.records.schema import CaseRecord
from backbench.records.searches import Goal
from backbench.scenario.cases import Case, Sample
from backbench.scenario.shapes import Point
from backbench_runners.generation.loop import CONTINUATION

_SCREENED_TOKENS = 16


@dataclass(frozen=True)
class Screening:
    new_tokens: int | None = None
    """The real number of new tokens, if the search makes fewer."""

    @classmethod
    def of(cls, case: Case, goal: Goal) -> "Screening":
        """A search for memory keeps the real length, with which the cache grows."""
        if goal != "latency" or not isinstance(case.model.assembly, GenerationAssembly):
            return cls()
        new_tokens = case.point.sizes[NEW_TOKENS]
        return cls(new_tokens) if new_tokens >= 2 * _SCREENED_TOKENS else cls()

    def shortened(self, case: Case) -> Case:
        """Cut the answer short, unless the case is calibrated on its own steps."""
        if not self.new_tokens or case.precision == "int8":
            return case
        shapes = {**case.point.shapes, CONTINUATION: [1, _SCREENED_TOKENS]}
        return replace(
            case,
            point=Point({**case.point.sizes, NEW_TOKENS: _SCREENED_TOKENS}, shapes),
            bounds=[shapes] * 3,
            samples=list(map(_shortened, case.samples)),
        )

    def latency_ms(self, row: Row) -> float:
        """Estimate the real latency. Later tokens attend to more, so it is a little too low."""
        if not (self.new_tokens and row.ttft_ms and row.tpot_ms):
            return row.latency_ms or 0
        return row.ttft_ms + (self.new_tokens - 1) * row.tpot_ms

    def speedup(self, record: CaseRecord, baseline: CaseRecord) -> float:
        """Compare two timings, with the prompt and the steps weighted as in the real generation."""
        paired = speedup(record, baseline).ratio.value
        if not (self.new_tokens and record.row.latency_ms and baseline.row.latency_ms):
            return paired
        own = self.latency_ms(record.row) / record.row.latency_ms
        return paired * self.latency_ms(baseline.row) / baseline.row.latency_ms / own


def _shortened(sample: Sample) -> Sample:
    if sample.has_own_shape:
        return sample
    tensors = sample.tensors()
    cut = {**tensors, CONTINUATION: tensors[CONTINUATION][:, :_SCREENED_TOKENS]}
    return replace(sample, key=content_key(sample.key, _SCREENED_TOKENS), tensors=lambda: cut)
