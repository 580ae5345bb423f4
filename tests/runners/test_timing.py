"""The timing loop, with several requests in flight."""

import functools
import threading
import time

import pytest

from backbench_runners import timing
from backbench_runners.protocol import StatefulCall
from backbench_runners.timing import time_calls, time_concurrently


class Requests:
    """Calls that note the most calls in flight while each timed one lasts."""

    def __init__(self, count):
        self.count, self.in_flight_by_sample = count, []
        self._changed, self._local = threading.Condition(), threading.local()
        self._most_in_flight, self._warm = {}, set()

    def time_calls(self, call, duration_ns, max_calls):
        self._local.is_timed = max_calls != timing.UNLIMITED_CALLS
        try:
            return time_calls(call, duration_ns, max_calls)
        finally:
            self._local.is_timed = False

    def call(self, at):
        most = self._most_in_flight
        with self._changed:
            most[at] = 0
            most.update({key: max(seen, len(most)) for key, seen in most.items()})
            self._changed.notify_all()
            if self._local.is_timed:
                assert len(self._warm) == self.count, "a sample began before every loop ran"
                # A loop that is between two calls joins at once. One that has stopped never does.
                assert self._changed.wait_for(lambda: most[at] == self.count, timeout=5), most
        time.sleep(0.002 * 3**at)  # so that the loops start and end their samples far apart
        with self._changed:
            self._warm.add(at)
            seen = most.pop(at)
            if self._local.is_timed:
                self.in_flight_by_sample.append(seen)


def test_all_requests_are_in_flight_for_every_sample(monkeypatch):
    requests = Requests(3)
    monkeypatch.setattr(timing, "time_calls", requests.time_calls)
    calls = [functools.partial(requests.call, at) for at in range(3)]
    samples_ns, rate = time_concurrently(calls, 0, 10**11, 30)
    assert (len(samples_ns), requests.in_flight_by_sample) == (30, [3] * 30)
    assert 0 < rate <= 1 / 0.002 + 1 / 0.006 + 1 / 0.018


def test_a_failing_request_ends_the_others():
    with pytest.raises(ZeroDivisionError):
        time_concurrently([lambda: time.sleep(0.001), lambda: 1 / 0], 0, 10**10, 20)


def test_a_reset_comes_before_every_call_and_is_in_no_sample(monkeypatch):
    spent_ns = []
    monkeypatch.setattr(timing, "perf_counter_ns", lambda: sum(spent_ns))
    call = StatefulCall(run=lambda: spent_ns.append(1), reset=lambda: spent_ns.append(100))
    assert time_calls(call, 10**9, 3) == [1, 1, 1]
    assert spent_ns == [100, 1] * 3
    assert time_calls(call, 150, 10) == [1, 1]
