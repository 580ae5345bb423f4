"""`compare`, on made-up runs."""

from pathlib import Path

import pytest

from backbench.jobs import compare as compare_job
from backbench.records.metrics import Thresholds
from made_up_runs import past_run, past_runs


def compared(base="r900", head="r901"):
    outcome = compare_job.compare(base, head, Path("results"), Thresholds())
    return {row.metric: row for row in outcome.comparisons}, outcome


def test_without_history_nothing_is_decided(cli):
    past_run(900, 10, 10), past_run(901, 20, 10)
    done = cli("compare", "results/r900.jsonl", "r901", "--json")
    latency = next(row for row in done.json["comparisons"] if row["metric"] == "latency")
    assert (done.code, done.json["verdict"]) == (0, "inconclusive")
    assert (latency["ratio"], latency["ratio_lo"]) == (pytest.approx(2), None)


def test_a_steady_history_shows_a_small_regression(cli):
    past_runs(20), past_run(900, 10, 10), past_run(901, 10.6, 10)
    done = cli("compare", "r900", "r901")
    assert done.code == 1
    assert done.stdout.startswith("Regressed: 1 of 1 case")
    assert compared("r901", "r900")[0]["latency"].verdict == "improved"


def test_the_anchor_tells_a_slow_machine_from_a_slow_commit():
    past_runs(20, drift=0.15), past_run(900, 10, 10)
    past_run(901, 13, 13), past_run(902, 13, 11.8, row={"model_hash": "new"})
    assert compared()[0]["latency"].verdict != "regressed"
    latency = compared(head="r902")[0]["latency"]
    assert (latency.verdict, latency.ratio) == ("regressed", pytest.approx(1.1, abs=0.01))


def test_another_machines_history_is_not_this_ones():
    past_runs(20, machine_id="other"), past_run(900, 10, 10), past_run(901, 20, 10)
    assert compared()[0]["latency"].verdict == "inconclusive"


def test_the_anchor_stands_in_where_the_model_changes_in_every_run():
    for number in range(8):
        past_run(number, 10 + number, 10 + 0.02 * (number % 2), row={"model_hash": str(number)})
    past_run(900, 10, 10), past_run(901, 12, 10)
    latency = compared()[0]["latency"]
    assert (latency.verdict, latency.reason) == ("regressed", "noise is from the anchor")


def test_other_hardware_and_settings_are_warned_of():
    past_runs(20), past_run(900, 10, 10, versions={"openvino": "1"})
    other = {"machine_id": "m2", "hardware_id": "h2", "versions": {"openvino": "2"}}
    past_run(901, 20, 10, row={"threads": 1}, **other)
    found, outcome = compared()
    assert found["latency"].verdict == "inconclusive"
    for said in "the hardware differs", "openvino differs: 1 in base, 2 in head", "threads differ":
        assert said in "\n".join(outcome.warnings)


@pytest.mark.parametrize(
    ("after", "said"),
    [
        ({"ran_precision": "bf16"}, "real precision changed from fp32 to bf16"),
        ({"ran_device": "cpu"}, "real device changed from gpu to cpu"),
        ({"device_kind": "software"}, "to a software adapter"),
        ({"status": "skipped", "reason_code": "device_fallback"}, "newly skipped"),
        ({"status": "inaccurate"}, "newly inaccurate"),
    ],
)
def test_running_another_way_is_a_regression(after, said):
    before = {"ran_precision": "fp32", "ran_device": "gpu"}
    past_run(900, 10, row=before), past_run(901, 5, row=before | after)
    found, outcome = compared()
    assert outcome.verdict == "regressed"
    assert said in found["status"].reason


@pytest.mark.parametrize(
    ("before", "after", "verdict"),
    [
        (40, 38.5, "unchanged"),
        (40, 37.5, "regressed"),
        (200, 110, "unchanged"),
        (30, 40, "improved"),
    ],
)
def test_accuracy_is_judged_above_fp32s_rounding(before, after, verdict):
    past_run(900, 10, row={"sqnr_db": before}), past_run(901, 10, row={"sqnr_db": after})
    assert compared()[0]["accuracy"].verdict == verdict


@pytest.mark.parametrize(
    ("before", "after", "verdict"),
    [(100, 109, "unchanged"), (100, 111, "regressed"), (1000, 1040, "unchanged")],
)
def test_memory_must_pass_both_of_its_thresholds(before, after, verdict):
    past_runs(5, row={"peak_rss_mib": before})
    past_run(900, 10, row={"peak_rss_mib": before}), past_run(901, 10, row={"peak_rss_mib": after})
    assert compared()[0]["memory"].verdict == verdict
