from backbench.stats import laps
from backbench_runners.timing import Block

TURN = Block(0, 0, [100, 130], laps_ns={"stage:a": [20, 30], "stage:b": [70, 95]})


def test_the_hand_overs_are_what_no_stage_accounts_for():
    assert laps.of_stage([TURN], "a")[0].samples_ns == [20, 30]
    assert laps.of_hand_overs([TURN])[0].samples_ns == [10, 5]


def test_an_estimate_replaces_the_replays_time_and_nothing_else():
    turns = [laps.with_estimates(TURN, {"b": 4})]
    assert turns[0].samples_ns == [34, 39]
    assert laps.of_stage(turns, "b")[0].samples_ns == [4, 4]
    assert laps.of_hand_overs(turns)[0].samples_ns == [10, 5]


def test_the_stages_add_up_to_the_median_when_each_call_is_delayed_in_another():
    delays = [[100 if call % 3 == stage else 10 for call in range(9)] for stage in range(3)]
    laps_ns = {f"stage:{stage}": own for stage, own in enumerate(delays)}
    typical = laps.typical_call([Block(0, 0, [125] * 9, laps_ns=laps_ns)])
    assert sum(ns for (ns,) in typical.laps_ns.values()) == 120
    assert laps.of_hand_overs([typical])[0].samples_ns == [5]


def test_a_typical_call_leaves_out_a_stall():
    stalled = Block(0, 1, [9000], laps_ns={"stage:a": [8900], "stage:b": [90]})
    assert laps.of_stage([laps.typical_call([TURN, stalled])], "a")[0].samples_ns == [30]
