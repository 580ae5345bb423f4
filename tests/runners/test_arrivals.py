"""The queue's arithmetic, on a clock that only calls and sleeps move."""

import itertools
import statistics
from dataclasses import replace

import numpy as np
import pytest

from backbench.measure import arrivals
from backbench.records.row import OfWorkload
from backbench_runners.arrivals import Arrivals, Queue, Queued
from backbench_runners.protocol import StatefulCall, UnsupportedError
from backbench_runners.queueing import Clock, due_times_ns, poisson_gaps, serve, simulate
from backbench_runners.workloads import Turn

MS = 10**6


class FakeTime:
    def __init__(self, services_ns, overshoot_ns=0):
        self.ns, self.services_ns, self.overshoot_ns = 0, iter(services_ns), overshoot_ns
        self.clock = Clock(lambda: self.ns, self.sleep_until)

    def sleep_until(self, due_ns):
        if due_ns > self.ns:
            self.ns = due_ns + self.overshoot_ns

    def call(self):
        self.ns += next(self.services_ns)


@pytest.fixture
def queue(monkeypatch):
    def make(service_ms, budget_ms=None, first_ms=()):
        usual = itertools.repeat(service_ms * MS)
        time = FakeTime(itertools.chain((ms * MS for ms in first_ms), usual), overshoot_ns=MS // 5)
        monkeypatch.setattr(Queued, "clock", time.clock)
        workload = Arrivals(rate_per_s=1, servers=1, streams=None, seed=0, budget_ms=budget_ms)
        return Queue(workload, [time.call], [service_ms * MS]), time

    return make


def turns(queue, rate_per_s, process=0, rounds=3):
    each = {"process": process, "rewarm_ns": 0, "duration_ns": 400 * MS, "max_calls": 250}
    return [queue.take_turn(Turn(round=number, **each), rate_per_s) for number in range(rounds)]


@pytest.mark.parametrize("overshoot_ns", [0, MS])
def test_latencies_follow_lindleys_recursion_however_late_a_sleep_ends(overshoot_ns):
    services = np.random.default_rng(0).integers(MS, 9 * MS, 500).tolist()
    due = due_times_ns(poisson_gaps(500, 1), 150, np.inf)
    waits = [0]
    for service, gap in zip(services, np.diff(due), strict=False):
        waits.append(max(waits[-1] + service - gap, 0))
    expected = np.add(waits, services).tolist()
    time = FakeTime(services, overshoot_ns)
    assert serve([time.call], due, [0], np.inf, time.clock).latencies_ns == expected
    assert simulate(due, services, 1)[0] == expected


def test_a_stall_while_it_sleeps_counts():
    time = FakeTime([MS], overshoot_ns=1000 * MS)
    served = serve([time.call], [MS], [0], np.inf, time.clock)
    assert served.latencies_ns[0] > 980 * MS
    assert served.occupied_ns == served.latencies_ns  # so a search for the highest rate sees it


def test_a_reset_delays_only_a_request_that_waits():
    time = FakeTime(itertools.repeat(MS))
    served = serve([StatefulCall(time.call, time.call)], [0, 0, 9 * MS], [0], np.inf, time.clock)
    assert served.latencies_ns == [MS, 3 * MS, MS]
    assert (served.totals.service_ns, served.totals.busy_ns) == (3 * MS, 6 * MS)


def test_several_servers_serve_each_request_once():
    made = []
    served = serve([lambda: made.append(1)] * 3, [0] * 200, [0] * 3, np.inf, Clock())
    assert len(made) == len(served.latencies_ns) == 200
    assert simulate([0, 0, 0], [5], 2) == ([5, 5, 10], [5, 10])


@pytest.mark.parametrize("load", [0.5, 0.8])
def test_the_mean_wait_over_short_turns_is_that_of_m_d_1(queue, load):
    blocks = [block for at in range(4) for block in turns(queue(10)[0], load * 100, at, 200)]
    wait_ms = statistics.fmean(ns for block in blocks for ns in block.samples_ns) / MS - 10
    assert wait_ms == pytest.approx(10 * load / (2 * (1 - load)), rel=0.1)


def test_a_stall_shows_in_p99_and_is_no_overload(queue):
    blocks = turns(queue(5, first_ms=[5] * 50 + [2000])[0], 100)
    latencies = [ns for block in blocks for ns in block.samples_ns]
    assert len(latencies) >= 299
    assert np.quantile(latencies, 0.99) > 1900 * MS
    assert arrivals.why_no_latency(blocks, OfWorkload(rate_per_s=100)) is None


@pytest.mark.parametrize("rate_per_s", [105, 1_000_000])
def test_an_overload_ends_soon_and_is_named(queue, rate_per_s):
    overloaded, time = queue(10)
    blocks = turns(overloaded, rate_per_s)
    assert time.ns < 5000 * MS
    assert arrivals.why_no_latency(blocks, OfWorkload(rate_per_s=rate_per_s))[0] == "overloaded"


def test_the_highest_rate_is_where_m_d_1_puts_p99_at_the_budget(queue):
    # By Erlang's formula, 1% of requests wait over 4 service times at a load of 0.561.
    misled, time = queue(10, budget_ms=50)
    misled.services_ns = [7 * MS]  # calls are quicker back to back than under load
    rate_per_s, trials = misled.highest_rate(0)
    assert rate_per_s == pytest.approx(56.1, rel=0.03)
    assert [trial.requests for trial in trials] == [459] * 3
    assert time.ns < 30_000 * MS


def test_one_stall_in_a_trial_does_not_decide_the_highest_rate(queue):
    rate_per_s, trials = queue(10, budget_ms=50, first_ms=[10] * 99 + [90])[0].highest_rate(0)
    assert not trials[0].is_in_budget
    assert 45 < rate_per_s < 56


def test_there_is_no_rate_if_an_idle_server_is_late(queue):
    assert queue(10, budget_ms=9)[0].highest_rate(0) == (None, [])


def test_a_search_that_would_take_too_long_is_refused(queue):
    with pytest.raises(UnsupportedError, match="as numbers"):
        queue(500, budget_ms=5000)[0].highest_rate(0)


def test_a_highest_rate_that_does_not_hold_is_no_result(queue):
    blocks = [replace(block, calls_per_s=90) for block in turns(queue(10)[0], 90)]
    assert arrivals.why_no_latency(blocks, OfWorkload(latency_budget_ms=20))[0] == "unsteady_rate"


@pytest.mark.parametrize(
    ("rates", "code"), [([None, None], "over_budget"), ([9, None], "unsteady_rate")]
)
def test_only_a_budget_that_no_process_keeps_is_missed(queue, rates, code):
    (block,) = turns(queue(10)[0], 9, rounds=1)
    blocks = [replace(block, process=at, calls_per_s=rate) for at, rate in enumerate(rates)]
    assert arrivals.why_no_latency(blocks, OfWorkload(latency_budget_ms=20))[0] == code
