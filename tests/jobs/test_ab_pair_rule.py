"""The rule that says when base and head have been sampled enough, on made-up measurements."""

from dataclasses import replace
from pathlib import Path

import pytest

import small_models as models
from backbench.jobs.ab import PairRule
from backbench.measure.forms import Measurement, PreparedCase
from backbench.records import metrics
from backbench.records.row import Status
from backbench.records.schema import Process
from backbench_runners.timing import Block

RULE = PairRule(metrics.Thresholds(), budget_s=100)
STEADY, NOISY = [1, 1.001] * 4, [0.5, 2] * 4


@pytest.fixture
def measured(plan):
    case = plan(f'model = "{models.mlp()}"').cases[0]
    prepared = PreparedCase(
        case=case, parts=(case.names, Status(status="ok")), first_outputs=Path()
    )

    def make(latency=STEADY, memory=STEADY, others=STEADY):
        """Each argument holds a factor for each process."""
        measurement = Measurement(prepared, group="g")
        for index, (slower, larger, other) in enumerate(zip(latency, memory, others, strict=True)):
            samples_ns = [round(1e6 * slower)] * 80 + [round(9e6 * other)] * 20
            measurement.blocks.append(Block(index, 0, samples_ns, calls_per_s=other))
            sizes = {"peak_rss_mib": 500 * larger, "steady_rss_mib": 1, "device_mem_mib": None}
            process = Process(load_ms=other, first_call_ms=1, cache_hit=False, **sizes)
            measurement.processes.append(process)
        return measurement

    return make


def test_sampling_goes_on_until_latency_and_memory_are_both_decided(measured):
    assert RULE.stop_reason([measured(), measured(others=NOISY)], 10) == "decided"
    assert RULE.stop_reason([measured(), measured(latency=NOISY)], 10) is None
    assert RULE.stop_reason([measured(), measured(memory=NOISY)], 10) is None
    assert RULE.stop_reason([measured(), measured(memory=NOISY)], 95) == "budget"
    assert RULE.stop_reason([measured()], 10) == "unpaired"


def test_the_floor_hides_noise_in_a_small_amount_of_memory(measured):
    small, noisy = ([factor / 1000 for factor in factors] for factors in (STEADY, NOISY))
    assert RULE.stop_reason([measured(memory=small), measured(memory=noisy)], 10) == "decided"


@pytest.mark.parametrize("name", ["load", "p90", "throughput"])
def test_a_metric_that_gains_a_threshold_is_waited_for_and_estimated(measured, monkeypatch, name):
    added = next(replace(m, threshold=0.1) for m in metrics.METRICS if m.name == name)
    monkeypatch.setattr(metrics, "METRICS", [*metrics.METRICS, added])
    assert RULE.stop_reason([measured(), measured(others=NOISY)], 10) is None
    sides = measured(), measured(others=[3, 3.01] * 4)
    assert RULE.stop_reason(list(sides), 10) == "decided"
    ratio = RULE.evidence(*sides, added).ratio
    assert 2.9 < ratio.lo < ratio.value < ratio.hi < 3.1
