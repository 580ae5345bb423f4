"""Intervals hold however the sampling ends. The benchmark `coverage` runs many more trials."""

import numpy as np
import pytest

from backbench.stats import looks
from benchmarks import interval_coverage
from benchmarks.interval_coverage import Machine


@pytest.mark.parametrize("last", range(3, 21))
def test_the_looks_of_a_run_spend_no_more_than_its_error_rate(last):
    early = [looks.run_alpha(count, True) for count in range(last) if looks.is_planned(count)]
    assert sum(early) + looks.run_alpha(last, False) <= 0.05 + 1e-12


@pytest.mark.parametrize("in_budget", [3, 4, 9, 300])
def test_the_looks_of_ab_spend_its_whole_error_rate(in_budget):
    assert sum(looks.pair_share(count, in_budget) for count in range(999)) == pytest.approx(1)


def test_the_intervals_of_a_run_hold_when_it_often_stops_early():
    hits = interval_coverage.of_run(Machine(0.01, True, 0.8), 300)
    assert 50 < len(hits["latency, stopped early"]) < 290
    assert min(map(np.mean, hits.values())) >= 0.94


def test_the_intervals_of_ab_hold_for_every_metric():
    hits = interval_coverage.of_ab(Machine(0.01, True, 1.5), 60)
    assert {"latency", "p90", "p99", "throughput", "load", "memory"} <= hits.keys()
    assert min(map(np.mean, hits.values())) >= 0.94
