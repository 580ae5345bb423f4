"""`trend`, on made-up runs."""

from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

from backbench.analysis import trend
from backbench.records import history
from backbench.records.metrics import Thresholds
from backbench.records.schema import Git
from made_up_runs import past_run, past_runs


def test_trend_names_the_commits_and_the_versions_at_a_step(cli):
    name, draw = "<b>$x$|=1", np.random.default_rng(1)
    for number in range(40):
        ms, anchor_ms = 10 * np.exp(draw.normal(0, 0.15) + draw.normal(0, 0.01, 2))
        late, git = number >= 25, Git(commit=f"{number:02}" * 20, dirty=False)
        row = {"scenario": name, "peak_rss_mib": 200 if number >= 10 else 100}
        versions = {"openvino:gpu driver": "31" if late else "30", "numpy": "2"}
        past_run(number, ms * 1.1**late, anchor_ms, row, git=git, versions=versions)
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
    past_runs(8)
    for number in 20, 21, 22:
        state = {"status": "failed", "reason": "it crashed"} if number > 20 else {}
        past_run(number, 50, row=state, machine_id="m2")
    series = trend.analyse(history.read([Path("results")]), "", Thresholds())
    assert [(each.machine.machine_id, len(each.results)) for each in series] == [
        ("m1", 8),
        ("m2", 3),
    ]
    (change,) = [change for each in series for change in each.changes]
    assert (change.run_id, change.metric, change.reason) == ("r021", "status", "failed: it crashed")


def test_trend_says_when_there_is_nothing(cli):
    assert "no such file or folder" in cli("trend").stderr
    past_runs(2)
    done = cli("trend", "--match", "other")
    assert (done.code, "no run has measured a case like 'other'" in done.stderr) == (2, True)
