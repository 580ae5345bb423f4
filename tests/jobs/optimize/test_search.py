"""The search's choices, its budget and its acceptance, on made-up figures."""

import pytest

from backbench.backends.candidates import Setting
from backbench.errors import BackbenchError
from made_up_search import Figures, Machine
from small_models import mlp

FP32 = {"": Figures(10)}


@pytest.fixture
def optimize(plan, monkeypatch, tmp_path):
    monkeypatch.setenv("BACKBENCH_CACHE", str(tmp_path / "cache"))
    (case,) = plan(f'model = "{mlp()}"\naccuracy.samples = 100', precisions=["fp32"]).cases
    return lambda machine, **options: machine.optimize(case, monkeypatch, **options)


def name(result):
    return result.case.row.variant


def judged_on_all(machine):
    searched = [sample.key for sample in machine.halves.searched]
    return [variant for variant, keys in machine.judged if keys == searched]


def test_the_fastest_that_passes_wins_and_the_hopeless_are_dropped(optimize):
    others = {"wrong": Figures(2, 0.9), "slow": Figures(12), "good": Figures(5), "dull": Figures(7)}
    accepted = optimize(machine := Machine(FP32 | others))
    assert name(accepted.winner) == "good"
    assert accepted.winner.speedup == pytest.approx(2, rel=0.01)
    assert accepted.winner.speedup_lo < 2 < accepted.winner.speedup_hi
    assert judged_on_all(machine) == ["good"]
    assert machine.timed[1] == ["", "wrong", "slow", "good", "dull"]
    processes = [(name(one), one.case.row.processes) for one in accepted.finalists]
    assert processes == [("", 6), ("good", 6), ("wrong", 3)]


def test_the_search_never_sees_the_samples_that_accept(optimize):
    accepted = optimize(machine := Machine(FP32 | {"good": Figures(5)}))
    held_out = [sample.key for sample in machine.halves.held_out]
    assert len(held_out) == len(machine.seen) == 50
    assert not machine.seen.intersection(held_out)
    assert [sample.key for sample in accepted.prepared.case.samples] == held_out


def test_a_favourite_that_misses_on_unseen_samples_gives_way_to_a_safer_one(optimize):
    others = {"overfit": Figures(4, 0.9993, held_out_cosine=0.998), "safe": Figures(8, 0.9999)}
    accepted = optimize(Machine(FP32 | others))
    assert name(accepted.winner) == "safe"
    assert [case_id.rpartition("/")[2] for case_id in accepted.rejected] == ["overfit"]


def test_the_luck_that_picked_the_winner_is_not_in_its_speed_up(optimize):
    accepted = optimize(Machine(FP32 | {"lucky": Figures(8, lucky_ms=4, lucky_processes=2)}))
    assert accepted.winner.speedup == pytest.approx(1.25, rel=0.01)


def test_a_gain_that_was_only_luck_leaves_fp32_the_winner(optimize):
    accepted = optimize(Machine(FP32 | {"lucky": Figures(10, lucky_ms=8, lucky_processes=2)}))
    assert accepted.winner is accepted.baseline
    assert len(accepted.rejected) == 1


def test_the_search_leaves_room_in_the_gate_for_unseen_samples(optimize):
    others = {"tight": Figures(4, 0.99905), "roomy": Figures(5, 0.9995)}
    assert name(optimize(Machine(FP32 | others)).winner) == "roomy"


@pytest.mark.parametrize(("ms", "winner"), [(9, "spin=0"), (9.9, "")])
def test_fp32_wins_with_a_setting_only_if_that_clearly_gains(optimize, ms, winner):
    figures = FP32 | {"spin=0": Figures(ms), "wrong": Figures(3, 0.99)}
    accepted = optimize(Machine(figures, [Setting(name="spin=0", options={"spin": "0"})]))
    assert (name(accepted.winner), accepted.winner.speedup) == (winner, 1)
    missed = accepted.finalists[-1]
    assert (name(missed), missed.outcome) == ("wrong", "missed")
    assert missed.speedup == pytest.approx((ms if winner else 10) / 3, rel=0.01)


def test_a_setting_that_was_only_lucky_is_not_kept(optimize):
    figures = FP32 | {"spin=0": Figures(10.5, lucky_ms=9)}
    accepted = optimize(Machine(figures, [Setting(name="spin=0", options={"spin": "0"})]))
    assert name(accepted.winner) == ""


@pytest.mark.parametrize("rough", [Figures(8, 0.99), Figures(8, 0.9993, held_out_cosine=0.998)])
def test_a_setting_with_which_fp32_misses_the_gate_does_not_win(optimize, rough):
    setting = Setting(name="rough=1", options={"rough": "1"})
    winner = optimize(Machine(FP32 | {"rough=1": rough}, [setting])).winner
    assert (name(winner), winner.outcome) == ("", "passed")


def test_close_rivals_are_timed_again_before_one_is_preferred(optimize):
    others = {"lucky": Figures(5.4, lucky_ms=4.9), "better": Figures(5)}
    assert name(optimize(Machine(FP32 | others)).winner) == "better"


def test_the_other_recipes_of_a_slow_precision_are_never_built(optimize):
    optimize(machine := Machine(FP32 | {f"recipe{index}": Figures(14) for index in range(8)}))
    assert len(machine.converted) == 4
    assert not machine.searcher.trials.left_out and not machine.searcher.trials.clock.ran_out


@pytest.mark.parametrize(("cosine", "winner"), [(0.9995, "recipe0"), (0.99999, "four")])
def test_four_bits_are_built_only_if_eight_leave_most_of_the_gate(optimize, cosine, winner):
    eight = {f"recipe{n}": Figures(7 + n, cosine, precision="int8-weights") for n in range(4)}
    machine = Machine(FP32 | eight | {"four": Figures(3, precision="int4-weights")})
    assert name(optimize(machine).winner) == winner
    assert ("four" in machine.converted) == (winner == "four")


@pytest.mark.parametrize(("goal", "winner"), [("latency", ""), ("memory", "arena=0")])
def test_a_setting_that_only_saves_memory_is_tried_for_that_goal(optimize, goal, winner):
    setting = Setting(name="arena=0", options={"arena": "0"}, only_saves_memory=True)
    machine = Machine(FP32 | {"arena=0": Figures(5, mib=50)}, [setting])
    assert name(optimize(machine, goal=goal).winner) == winner


def test_fixed_threads_stay_fixed(optimize):
    machine = Machine(FP32 | {"threads=9": Figures(5)}, [Setting(name="threads=9", threads=9)])
    assert name(optimize(machine).winner) == ""


def test_the_goal_memory_takes_the_lowest_peak_even_if_it_is_slower(optimize):
    others = {"fast": Figures(5, mib=90), "small": Figures(20, mib=60)}
    accepted = optimize(Machine(FP32 | others), goal="memory")
    assert name(accepted.winner) == "small"
    assert accepted.winner.speedup == pytest.approx(0.5, rel=0.01)


@pytest.mark.parametrize("budget_s", [40, 70, 100, 150])
def test_it_keeps_to_its_budget(optimize, budget_s):
    many = {f"recipe{index}": Figures(9 - index / 10) for index in range(40)}
    accepted = optimize(machine := Machine(FP32 | many), budget_s=budget_s)
    assert budget_s / 2 < machine.now_s <= budget_s
    assert machine.searcher.trials.clock.ran_out
    assert accepted.winner.speedup > 1.1
    assert accepted.winner.case.row.processes >= 3


def test_with_no_time_at_all_fp32_is_still_measured_properly(optimize):
    accepted = optimize(machine := Machine(FP32 | {"good": Figures(5)}), budget_s=0.1)
    assert (name(accepted.winner), accepted.winner.case.row.processes) == ("", 3)
    assert not machine.converted


def test_an_interrupted_search_resumes_and_a_finished_one_starts_anew(optimize):
    figures = FP32 | {f"recipe{index}": Figures(9 - index) for index in range(8)}
    with pytest.raises(KeyboardInterrupt):
        optimize(Machine(figures, stops_at_s=45))
    assert name(optimize(second := Machine(figures)).winner) == "recipe7"
    assert second.timed[0] == ["", "recipe4", "recipe5", "recipe6", "recipe7"]
    optimize(third := Machine(figures))
    assert third.timed[:2] == [[""], ["", "recipe0", "recipe1", "recipe2", "recipe3"]]


def test_what_failed_is_tried_again_by_the_next_search(optimize):
    with pytest.raises(BackbenchError, match="over the memory limit"):
        optimize(Machine({"": Figures(10, fails=True)}))
    assert optimize(Machine(FP32)).winner.outcome == "passed"
