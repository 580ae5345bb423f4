"""The rule that says when base and head have been sampled enough, on made-up measurements."""

import itertools
from dataclasses import replace
from pathlib import Path

import pytest

import small_models as models
from backbench.analysis import verdicts
from backbench.jobs.pair_rule import PairRule
from backbench.measure.forms import Measurement, PreparedCase
from backbench.measure.recording import to_record
from backbench.records.comparisons import worst
from backbench.records.metrics import Thresholds
from backbench.records.row import NO_RUN, Status
from backbench.records.schema import Process
from backbench_runners.timing import Block

RULE = PairRule(Thresholds(), budget_s=40)
STEADY, NOISY = [1, 1.001], [0.5, 2]


@pytest.fixture
def judged(plan):
    """Sample until the rule stops. Each keyword holds head's factors, which repeat."""
    case = plan(f'model = "{models.mlp()}"').cases[0]
    parts = case.names, Status(status="ok")
    prepared = PreparedCase(case=case, parts=parts, first_outputs=Path())

    def add_process(side, factors, process_s, mib, calls):
        number = len(side.processes)
        of = {name: values[number % len(values)] for name, values in factors.items()}.get
        samples_ns = [round(1e6 * of("latency", 1))] * calls[0] + [
            round(9e6 * of("tail", 1))
        ] * calls[1]
        side.blocks.append(Block(number, 0, samples_ns, calls_per_s=of("rate", 1)))
        sizes = {"peak_rss_mib": mib * of("memory", 1), "steady_rss_mib": 1, "device_mem_mib": None}
        times = {"load_ms": 100 * of("load", 1), "first_call_ms": 100 * of("first_call", 1)}
        side.processes.append(Process(cache_hit=bool(of("cached")), **times, **sizes))
        side.process_s.append(process_s)

    def run(rule=RULE, process_s=1, mib=500, calls=(80, 20), **factors):
        base, head = Measurement(prepared, "g"), Measurement(prepared, "g")
        for _ in itertools.takewhile(lambda _: not head.stop_reason, range(99)):
            add_process(base, {}, process_s, mib, calls)
            add_process(head, factors, process_s, mib, calls)
            head.stop_reason = rule.finished([base, head]).get(head)
        pair = verdicts.Pair(to_record(base, NO_RUN), to_record(head, NO_RUN))
        rows = verdicts.compare(pair, lambda m: rule.evidence(base, head, m), rule.thresholds)
        return (worst(rows), len(head.processes), head.stop_reason), {r.metric: r for r in rows}

    return run


def test_steady_sides_are_decided_at_the_first_look(judged):
    outcome, rows = judged(latency=STEADY)
    assert outcome == ("unchanged", 4, "decided")
    assert {"throughput", "p90", "p99", "load", "first-call", "steady-memory"} < rows.keys()


@pytest.mark.parametrize("name", ["latency", "memory", "rate"])
def test_a_noisy_main_metric_is_waited_for_until_the_budget_ends(judged, name):
    assert judged(**{name: NOISY})[0] == ("inconclusive", 20, "budget")


def test_the_floor_hides_noise_in_a_small_amount_of_memory(judged):
    assert judged(memory=NOISY, mib=0.5)[0] == ("unchanged", 4, "decided")


def test_a_noisy_load_time_leaves_the_case_decided(judged):
    outcome, rows = judged(load=NOISY)
    assert outcome == ("unchanged", 4, "decided") and rows["load"].verdict == "inconclusive"


def test_a_load_time_that_is_surely_worse_but_not_by_how_much_leaves_it_undecided(judged):
    assert judged(load=[1.1, 1.35])[0] == ("inconclusive", 20, "budget")


@pytest.mark.parametrize(
    ("factors", "metric"),
    [
        ({"rate": [0.8, 0.81]}, "throughput"),
        ({"tail": [3, 3.1]}, "p99"),
        ({"load": [1.5, 4]}, "load"),
        ({"first_call": [3, 3.1]}, "first-call"),
    ],
)
def test_any_metric_can_regress_alone(judged, factors, metric):
    (verdict, *_), rows = judged(**factors)
    assert verdict == rows[metric].verdict == "regressed"
    assert rows["latency"].verdict == "unchanged"
    assert rows[metric].head / rows[metric].base == pytest.approx(rows[metric].ratio)


def test_a_tail_that_looks_worse_is_sampled_until_it_carries_a_p99(judged):
    assert judged(calls=(20, 1), latency=STEADY)[0] == ("unchanged", 4, "decided")
    outcome, rows = judged(calls=(20, 1), tail=[20, 21])
    assert outcome == ("regressed", 17, "decided") and rows["p99"].verdict == "regressed"


def test_a_model_too_slow_for_the_budget_is_judged_all_the_same(judged):
    assert judged(process_s=500, latency=[2, 2.02])[0] == ("regressed", 3, "decided")
    assert judged(process_s=500, latency=[1.7, 2.4])[0] == ("regressed", 7, "decided")


def test_a_slow_model_that_seems_no_slower_gets_more_pairs_only_if_a_verdict_is_required(judged):
    wobbly = {"process_s": 500, "latency": [0.993, 1.007]}
    assert judged(**wobbly)[0] == ("inconclusive", 3, "budget")
    assert judged(replace(RULE, requires_verdict=True), **wobbly)[0] == ("unchanged", 7, "decided")


def test_a_load_from_the_cache_is_not_set_against_a_compile(judged):
    _, rows = judged(cached=[1], load=[0.1])
    assert (rows["load"].verdict, rows["load"].ratio_lo) == ("inconclusive", None)
