"""The scheduler on a fake clock, with processes that only pretend to take time."""

import contextlib
import itertools

import pytest

from backbench.errors import CaseError
from backbench.measure.stop_rules import Budget, Once, StopRule
from backbench.stats.intervals import latency_ms
from backbench_runners.workloads import CallsInFlight
from fake_processes import MS, FakeCase, Machine


class Sampling(Budget):
    """The shipped settings, whatever `hurried` has made of them."""

    turn_ns, max_rounds, anchored = 30 * MS, 15, True


class Pairs(StopRule):
    turn_ns, max_rounds, is_paired = 30 * MS, 15, True

    def finished(self, members):
        is_done = len(members) < 2 or len(members[0].processes) == 3
        return dict.fromkeys(members, "decided") if is_done else {}


def test_every_case_has_one_turn_in_each_round_and_the_order_changes():
    machine = Machine()
    machine.measure(Sampling(12, 0.02), *map(FakeCase, "abc"))
    rounds = itertools.groupby(machine.turns, lambda taken: (taken[1].process, taken[1].round))
    orders = ["".join(name for name, _ in taken) for _, taken in rounds]
    assert len(orders) == 5 * 15
    assert all(sorted(order) == list("abc") for order in orders)
    assert len(set(orders)) > 3


def test_no_process_imports_while_another_loads_its_model():
    machine = Machine()
    machine.measure(Sampling(12, 0.02), *map(FakeCase, "abc"))
    importing = set()
    for step, name in machine.events:
        if step == "start":
            importing.add(name)
        elif step == "ready":
            importing.remove(name)
        else:
            assert not importing


def test_steady_cases_stop_at_the_first_planned_look():
    (steady,) = Machine().measure(Sampling(600, 0.02), FakeCase("steady"))
    assert (len(steady.processes), steady.stop_reason) == (5, "precision")


def test_an_interval_that_is_tight_between_two_looks_does_not_stop_the_sampling():
    (case,) = Machine().measure(Sampling(600, 0.02), FakeCase("a", (100, 102, 101, 101, 104)))
    first_six = [block for block in case.blocks if block.process < 6]
    assert latency_ms(first_six).within(0.02)
    assert (len(case.processes), case.stop_reason) == (13, "precision")


def test_a_noisy_case_uses_its_own_budget_and_no_more():
    machine = Machine()
    noisy, steady = machine.measure(Sampling(10, 0.02), FakeCase("a", (1, 2, 5)), FakeCase("b"))
    assert (noisy.stop_reason, steady.stop_reason) == ("budget", "precision")
    assert 10 - max(noisy.process_s) < sum(noisy.process_s) <= 10
    assert machine.now_s == pytest.approx(sum(noisy.process_s + steady.process_s))


def test_a_slow_case_takes_nothing_from_the_others():
    (alone,) = Machine().measure(Sampling(10, 0.02), FakeCase("a", (1, 2, 5)))
    fast, slow = Machine().measure(
        Sampling(10, 0.02), FakeCase("a", (1, 2, 5)), FakeCase("slow", (20_000,))
    )
    assert fast.blocks == alone.blocks and len(fast.processes) > 10
    assert len(slow.blocks) == len(slow.processes) == 3


def test_a_slower_cases_rounds_are_spread_among_those_of_every_faster_one():
    cases = [FakeCase(str(ms), (ms,)) for ms in (1, 110, 130, 260)]
    rounds = [
        {block.round for block in measured.blocks}
        for measured in Machine().measure(Sampling(10, 0.02), *cases)
    ]
    assert [len(own) for own in rounds] == [15, 5, 4, 2]
    assert rounds[0] > rounds[1] > rounds[2] > rounds[3]
    assert rounds[2] == {0, 4, 8, 12}


@pytest.mark.parametrize(("call_ms", "is_steady", "turns"), [(900, 1, 0), (900, 0, 3), (300, 1, 6)])
def test_only_a_long_steady_call_of_the_warm_up_serves_as_a_turn(call_ms, is_steady, turns):
    machine = Machine()
    (case,) = machine.measure(
        Sampling(1, 0.02), FakeCase("a", (call_ms,), warms_in_one_call=is_steady)
    )
    assert len(machine.turns) == turns and len(case.blocks) >= 3
    assert {ns for block in case.blocks for ns in block.samples_ns} == {call_ms * MS}


@pytest.mark.parametrize(("disturbed", "rounds"), [((), 15), (range(10), 22), (range(999), 60)])
def test_a_pair_repeats_the_rounds_that_were_disturbed_within_a_limit(disturbed, rounds):
    sides = Machine().measure(Pairs(), FakeCase("a"), FakeCase("b", disturbed_rounds=disturbed))
    assert [len(side.blocks) for side in sides] == [3 * rounds] * 2


def test_a_pair_that_does_not_fit_in_memory_is_measured_one_side_after_the_other():
    machine = Machine(room_mib=1000)
    base, head = machine.measure(Pairs(), *(FakeCase(name, peak_mib=600) for name in "ab"))
    assert base.group == head.group and len(base.processes) == len(head.processes) == 3
    steps = [step for step, _ in machine.events if step in ("load", "finish")]
    assert steps == ["load", "finish"] * 6


def test_a_pair_that_runs_out_of_memory_together_starts_again_apart():
    machine, large = Machine(), FakeCase("large", fails={("turn", 1): "out_of_memory"})
    base, head = machine.measure(Pairs(), large, FakeCase("small"))
    assert not (base.error or head.error) and base.group == head.group
    assert len(base.processes) == len(head.processes) == 3


@pytest.mark.parametrize(("call_ms", "processes"), [(6000, 3), (7000, 1)])
def test_a_slow_case_may_take_twenty_budgets_to_get_an_interval(call_ms, processes):
    (slow,) = Machine().measure(Sampling(1, 0.02), FakeCase("slow", (call_ms,)))
    assert len(slow.processes) == len(slow.blocks) == processes


def test_no_case_gets_more_than_twenty_processes():
    (noisy,) = Machine().measure(Sampling(86_400, 0.001), FakeCase("a", (1, 2, 5)))
    assert (len(noisy.processes), noisy.stop_reason) == (20, "budget")


@pytest.mark.parametrize("process", [0, 1])
@pytest.mark.parametrize("step", ["start", "ready", "load", "turn", "finish"])
def test_a_failure_at_any_step_ends_only_its_own_case(step, process):
    broken = FakeCase("broken", fails={(step, process): "crash"})
    failed, other = Machine().measure(Sampling(12, 0.02), broken, FakeCase("other"))
    assert (failed.error.code, failed.error.reason) == ("crash", step)
    assert other.error is None and len(other.blocks) == 5 * 15


def test_cases_that_do_not_fit_together_take_turns_in_separate_groups():
    cases = [FakeCase(name, peak_mib=400) for name in "abc"] + [FakeCase("d", weights_mib=300)]
    a, b, c, d = Machine(room_mib=1000).measure(Once(), *cases)
    assert a.group == b.group and len({b.group, c.group, d.group}) == 3


@pytest.mark.parametrize(("failing", "error"), [([0], None), ([0, 1], "out_of_memory")])
def test_a_case_that_runs_out_of_memory_beside_others_is_tried_once_more_alone(failing, error):
    large = FakeCase("large", fails={("load", number): "out_of_memory" for number in failing})
    machine = Machine()
    small, retried = machine.measure(Once(), FakeCase("small"), large)
    assert machine.started["large"] == 2 and retried.group != small.group
    assert (retried.error and retried.error.code) == error


@pytest.mark.parametrize(
    ("case", "rewarm_ms", "duration_ms", "rounds"),
    [
        (FakeCase("a"), 3, 30, 15),
        (FakeCase("a", (250,)), 0, 30, 2),
        (FakeCase("a", target="fake:gpu"), 10, 10, 15),  # as `hurried` has shortened them
        (FakeCase("a", workload=CallsInFlight(2, None)), 3, 400, 4),
    ],
)
def test_a_turn_suits_the_device_the_call_and_the_workload(case, rewarm_ms, duration_ms, rounds):
    machine = Machine()
    machine.measure(Sampling(12, 0.02), case)
    lengths = [(turn.rewarm_ns, turn.duration_ns) for _, turn in machine.turns if not turn.process]
    assert lengths == [(rewarm_ms * MS, duration_ms * MS)] * rounds


def test_the_anchor_is_timed_in_every_round_of_its_group():
    machine = Machine()
    (measured,) = machine.measure(Sampling(12, 0.02), FakeCase("a"))
    (anchor,) = machine.anchors
    assert anchor.group == measured.group and measured.anchor_ms == pytest.approx(2)
    rounds = [[(block.process, block.round) for block in end.blocks] for end in (anchor, measured)]
    assert rounds[0] == rounds[1]


def test_losing_the_anchor_loses_no_case():
    def crash():
        raise CaseError("crash", "the anchor")

    machine = Machine()
    machine.start_anchor = crash
    (measured,) = machine.measure(Sampling(12, 0.02), FakeCase("a"))
    assert measured.blocks and measured.anchor_ms is None and not machine.anchors


def test_a_caller_that_stops_early_leaves_no_process():
    machine, broken = Machine(), FakeCase("broken", fails={("turn", 0): "crash"})
    with contextlib.closing(machine.ends(Once(), FakeCase("other"), broken)) as ends:
        assert next(ends).error and machine.alive
    assert not machine.alive


def test_a_full_gpu_ends_a_group_although_the_host_has_room():
    def on(gpu, name):
        return FakeCase(name, target=f"fake:{gpu}", gpu=gpu, gpu_mib=3000)

    cases = [on("1", "a"), on("0", "b"), on("0", "c"), FakeCase("d"), on("1", "e"), on("0", "f")]
    groups = [case.group for case in Machine().measure(Once(), *cases)]
    assert len(set(groups[:5])) == 1 and groups[5] != groups[0]
