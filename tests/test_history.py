"""`compare` and `trend`, on made-up runs."""

import json
import math
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

import made_up_runs as made_up
from backbench.changes import stored, trend
from backbench.changes.records import Thresholds
from backbench.store import history
from backbench.store.records import Git


def night(number, ms, anchor_ms=None, row=None, **header):
    case = made_up.case("fp32", [ms] * 3, anchor_ms=anchor_ms, **row or {})
    return made_up.run(case, run_id=f"r{number:03}", **header)


def nights(count, drift=0.0, **others):
    draw = np.random.default_rng(0)
    for number in range(count):
        ms, anchor_ms = 10 * np.exp(draw.normal(0, drift) + draw.normal(0, 0.004, 2))
        night(number, ms, anchor_ms, **others)


def compared(base="r900", head="r901"):
    outcome = stored.compare(base, head, Path("results"), Thresholds())
    return {one.metric: one for one in outcome.comparisons}, outcome


def test_without_history_nothing_is_decided(cli):
    night(900, 10, 10), night(901, 20, 10)
    done = cli("compare", "results/r900.jsonl", "r901", "--json")
    latency = next(one for one in done.json["comparisons"] if one["metric"] == "latency")
    assert (done.code, done.json["verdict"]) == (0, "inconclusive")
    assert (latency["ratio"], latency["ratio_lo"]) == (pytest.approx(2), None)


def test_a_steady_history_shows_a_small_regression(cli):
    nights(20), night(900, 10, 10), night(901, 10.6, 10)
    done = cli("compare", "r900", "r901")
    assert done.code == 1
    assert done.stdout.startswith("Regressed: 1 of 1 case")
    assert compared("r901", "r900")[0]["latency"].verdict == "improved"


def test_the_anchor_tells_a_slow_night_from_a_slow_commit():
    nights(20, drift=0.15), night(900, 10, 10)
    night(901, 13, 13), night(902, 13, 11.8, row={"model_hash": "new"})
    assert compared()[0]["latency"].verdict != "regressed"
    latency = compared(head="r902")[0]["latency"]
    assert (latency.verdict, latency.ratio) == ("regressed", pytest.approx(1.1, abs=0.01))


def test_another_machines_history_is_not_this_ones():
    nights(20, machine_id="other"), night(900, 10, 10), night(901, 20, 10)
    assert compared()[0]["latency"].verdict == "inconclusive"


def test_the_anchor_stands_in_where_the_model_changes_every_night():
    for number in range(8):
        night(number, 10 + number, 10 + 0.02 * (number % 2), row={"model_hash": str(number)})
    night(900, 10, 10), night(901, 12, 10)
    latency = compared()[0]["latency"]
    assert (latency.verdict, latency.reason) == ("regressed", "noise is from the anchor")


def test_other_hardware_and_settings_are_warned_of():
    nights(20), night(900, 10, 10, versions={"openvino": "1"})
    other = {"machine_id": "m2", "hardware_id": "h2", "versions": {"openvino": "2"}}
    night(901, 20, 10, row={"threads": 1}, **other)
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
    night(900, 10, row=before), night(901, 5, row=before | after)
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
    night(900, 10, row={"sqnr_db": before}), night(901, 10, row={"sqnr_db": after})
    assert compared()[0]["accuracy"].verdict == verdict


@pytest.mark.parametrize(
    ("before", "after", "verdict"),
    [(100, 109, "unchanged"), (100, 111, "regressed"), (1000, 1040, "unchanged")],
)
def test_memory_must_pass_both_of_its_thresholds(before, after, verdict):
    nights(5, row={"peak_rss_mib": before})
    night(900, 10, row={"peak_rss_mib": before}), night(901, 10, row={"peak_rss_mib": after})
    assert compared()[0]["memory"].verdict == verdict


def test_trend_names_the_commits_and_the_versions_at_a_step(cli):
    name, draw = "<b>$x$|=1", np.random.default_rng(1)
    for number in range(40):
        ms, anchor_ms = 10 * np.exp(draw.normal(0, 0.15) + draw.normal(0, 0.01, 2))
        late, git = number >= 25, Git(commit=f"{number:02}" * 20, dirty=False)
        row = {"scenario": name, "peak_rss_mib": 200 if number >= 10 else 100}
        versions = {"openvino:gpu driver": "31" if late else "30", "numpy": "2"}
        night(number, ms * 1.1**late, anchor_ms, row, git=git, versions=versions)
    done = cli("trend", "--json", "-o", "site")
    latency, memory = done.json["change_points"]
    assert (done.code, latency["run_id"], memory["run_id"]) == (0, "r025", "r010")
    assert (latency["commit_before"], latency["commit_after"]) == ("24" * 20, "25" * 20)
    assert latency["causes"] == ["openvino:gpu driver 30 → 31"]
    assert (latency["ratio"], memory["ratio"]) == pytest.approx((1.1, 2), abs=0.02)

    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.append(tag), texts.append
    parser.feed(Path("site/index.html").read_text(encoding="utf-8"))
    assert (tags.count("svg"), "b" in tags) == (2, False)
    assert any(text.startswith(name) for text in texts)
    assert "2424242424..2525252525" in Path("site/trend.md").read_text(encoding="utf-8")


def test_machines_have_their_own_series_and_a_broken_case_is_dated():
    nights(8)
    for number in 20, 21, 22:
        state = {"status": "failed", "reason": "it crashed"} if number > 20 else {}
        night(number, 50, row=state, machine_id="m2")
    series = trend.analyse(history.read([Path("results")]), "", Thresholds())
    assert [(one.machine_id, len(one.entries)) for one in series] == [("m1", 8), ("m2", 3)]
    (change,) = [change for one in series for change in one.changes]
    assert (change.run_id, change.metric, change.reason) == ("r021", "status", "failed: it crashed")


def test_the_history_reads_rewritten_records_and_skips_damage(caplog):
    paths = [night(number, 10 + number).path for number in range(3)]
    lines = [json.dumps(json.loads(line), sort_keys=True) for line in paths[0].open()]
    paths[0].write_bytes("\r\n".join(lines).encode())
    paths[1].write_bytes(paths[1].read_bytes()[:-20])
    read = history.read([Path("results")])
    assert [[case.row.latency_ms for case in one.cases] for one in read] == [[10], [], [12]]
    assert "line 2 was cut off" in caplog.text


def test_a_long_history_keeps_its_outliers_in_the_chart():
    from backbench.report import trend_chart

    logs = np.zeros(5000)
    logs[1234] = math.log(3)
    kept = trend_chart._kept(logs)
    assert 1234 in kept and len(kept) <= 500


def test_trend_says_when_there_is_nothing(cli):
    assert "no such file or folder" in cli("trend").stderr
    nights(2)
    done = cli("trend", "--match", "other")
    assert (done.code, "no run has measured a case like 'other'" in done.stderr) == (2, True)
