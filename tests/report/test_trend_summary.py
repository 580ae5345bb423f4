"""The charts and the size of a history's Markdown."""

import json
import re
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from backbench.report import trend
from made_up_nights import night, nights
from made_up_runs import case

AWKWARD = 'a"] %%{init: {}}%% <b>``` #35; style:#f; @all 模型'


def charts(cli):
    assert cli("trend", "--summary", "summary.md").code == 0
    tokens = MarkdownIt().parse(Path("summary.md").read_text(encoding="utf-8"))
    return [token.content for token in tokens if token.info == "mermaid"]


def lines(chart):
    return [json.loads(values) for values in re.findall(r"^  line (.*)$", chart, re.MULTILINE)]


def test_a_chart_has_the_latest_runs_and_their_levels_without_exponents(cli):
    times = [1e-5] * 100 + [2e-5] * 10
    for number, ms in enumerate(times):
        night(number, case("fp32", [ms] * 3, timing="estimated"))
    (chart,) = charts(cli)
    assert lines(chart) == [pytest.approx(times[-100:])] * 2
    assert 'title "latency, ms (estimated)"' in chart and not re.search(
        r"\de", chart.split("\n", 1)[1]
    )
    assert '2024-01-11 to 2024-04-19" 11 --> 110' in chart
    assert "Run 101 (2024-04-10): latency regressed +100.0%." in Path("summary.md").read_text(
        "utf-8"
    )


def test_a_label_stays_one_string_and_reads_back_as_it_was(cli):
    nights([0], 10, cpu=AWKWARD)
    assert charts(cli) == []  # one run makes no line
    nights([1], 10, cpu=AWKWARD)
    (chart,) = charts(cli)
    label = re.search(r'^  x-axis "([^"]*)" \["1", "2"\]$', chart, re.MULTILINE)[1]
    assert not set(label) & set("%{<`@:]")
    assert AWKWARD in re.sub(r"#(\d+);", lambda found: chr(int(found[1])), label)


def test_changed_cases_are_charted_first_and_the_summary_fits(cli, monkeypatch):
    monkeypatch.setattr(trend, "_MOST_MARKDOWN_BYTES", 30_000)
    for number in range(6):
        times = {size: 20 if size >= 5 and number >= 3 else 10 for size in range(30)}
        versions = {f"{'*' * 100}{at}": str(number >= 3) for at in range(3)}
        night(number, *(case("fp32", [ms], size=n) for n, ms in times.items()), versions=versions)
    assert [lines(chart)[-1] for chart in charts(cli)] == [[10, 10, 10, 20, 20, 20]] * 24
    text = Path("summary.md").read_text(encoding="utf-8")
    assert len(text.encode()) <= 30_001
    assert re.search(r"\d+ of 25 rows of change points", text) and "left out here: 6." in text
