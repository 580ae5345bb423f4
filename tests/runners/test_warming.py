"""The warm-up, on a clock that only the made-up calls move."""

import itertools

import pytest

from backbench_runners import timing, warming

MS = 10**6


@pytest.fixture
def warm_up(monkeypatch):
    def run(first_ms, later_ms, known_cold_calls=0):
        now_ns, made = 0, []

        def call():
            nonlocal now_ns
            made.append(later_ms(len(made)))
            now_ns += round(made[-1] * MS)

        for module in timing, warming:
            monkeypatch.setattr(module, "perf_counter_ns", lambda: now_ns)
        return warming.warm_up(call, first_ms * MS, known_cold_calls, 100 * MS), made

    return run


def test_a_model_that_is_steady_at_once_gets_only_the_least_warm_up(warm_up):
    found, made = warm_up(3, lambda number: 2)
    assert found.is_steady and 100 <= sum(made) < 130


def test_a_slow_first_call_lengthens_the_warm_up_past_a_plateau(warm_up):
    found, _ = warm_up(600, lambda number: 30 if number < 25 else 2)
    assert (found.call_ns, found.is_steady) == (2 * MS, True)


def test_a_plateau_of_long_calls_after_a_slow_start_is_outlasted(warm_up):
    found, _ = warm_up(500, lambda number: 150 if number < 9 else 10)
    assert found.call_ns == 10 * MS


@pytest.mark.parametrize("slow_calls", [1, 2, 4])
def test_later_calls_that_compile_are_not_taken_for_the_steady_ones(warm_up, slow_calls):
    found, _ = warm_up(10, lambda number: 700 if number < slow_calls else 10)
    assert (found.call_ns, found.is_steady) == (10 * MS, True)


def test_a_gradual_gain_is_waited_for(warm_up):
    found, _ = warm_up(20, lambda number: 10 + 10 * 0.98**number)
    assert found.call_ns < 10.5 * MS


@pytest.mark.parametrize(
    ("later_ms", "calls"), [([9800], 1), ([6000, 5900], 2), ([7000, 5000, 4000], 6)]
)
def test_long_calls_are_repeated_only_while_they_get_faster(warm_up, later_ms, calls):
    times_ms = itertools.chain(later_ms, itertools.repeat(later_ms[-1]))
    found, made = warm_up(10_000, lambda number: next(times_ms))
    assert len(made) <= calls and found.is_sample and found.call_ns == later_ms[-1] * MS


def test_a_call_that_the_runtime_is_known_to_need_is_no_sample(warm_up):
    found, made = warm_up(1000, lambda number: 1000, known_cold_calls=1)
    assert (len(made), found.is_steady, found.is_sample) == (1, True, False)


def test_a_model_that_never_settles_is_given_up_on_and_says_so(warm_up):
    found, made = warm_up(1000, lambda number: 500 / (number + 1) ** 0.3)
    assert not found.is_steady and not found.is_sample and sum(made) < 11_000
