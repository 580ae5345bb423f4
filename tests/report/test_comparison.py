"""The Markdown of a comparison, as a pull request shows it."""

import pytest
from markdown_it import MarkdownIt

from backbench.records.comparisons import Agreement
from backbench.report import comparison
from made_up_outcomes import judged, outcome

MARKDOWN = MarkdownIt("commonmark").enable("table")


def test_the_chart_puts_each_mark_where_its_ratio_is():
    lines = comparison.ratio_chart([judged("a", 1.1 ** (9 / 15), "regressed", 1.1 ** (3 / 15))])
    assert [line.in_diff[:33] for line in lines] == [
        "  -9% faster     |    slower +10%",
        "-             :  |  :  [==o==]   ",
    ]


@pytest.mark.parametrize(
    ("lo", "hi", "marks"),
    [(1.199, 1.201, "[o]"), (1.19, 1.2, "[o]"), (1.2, 1.215, "[o]"), (1.2, 1.2, "o")],
)
def test_a_narrow_interval_keeps_both_brackets_and_an_exact_ratio_has_none(lo, hi, marks):
    row = judged("a", 1.2, "regressed").replace(ratio_lo=lo, ratio_hi=hi)
    assert comparison.ratio_chart([row])[1].text[:31].split()[-1] == marks


@pytest.mark.parametrize(
    ("cosine", "sqnr_db", "is_scale"),
    [(1, 0, True), (0.9999, 20, True), (0.995, 20, False), (1, 120, False), (-1, -6, False)],
)
def test_a_change_of_scale_is_told_from_noise(cosine, sqnr_db, is_scale):
    drift = {"output_cosine": cosine, "output_sqnr_db": sqnr_db, "output_max_abs_err": 1}
    text = comparison.markdown([outcome(judged("a", 1, "unchanged").replace(**drift))])
    assert ("outputs moved" in text, "scale changed" in text) == (True, is_scale)


@pytest.mark.parametrize("machines", [1, pytest.param(200, marks=pytest.mark.runtime)])
def test_a_thousand_cases_fit_in_a_comment_with_the_worst_on_top(machines):
    names = [f"{'é|' * 200}{number}" for number in range(1000)]
    cases = [judged(name, 1.1 + at / 1000, "regressed") for at, name in enumerate(names)]
    some, names = (cases, names) if machines == 1 else (cases[-5:], names[:25])
    text = comparison.markdown([outcome(*some, added=names, warnings=names)] * machines)
    assert len(text.encode()) < 65_000
    assert text.startswith("## backbench: Regressed: 1000 of 1000 cases")
    assert "999 |" in next(line for line in text.splitlines() if "**regressed**" in line)


def test_names_stay_text_and_mention_nobody():
    name = "```\n</sub><img src=x> [a](b) | @all #1 :tada: $x$"
    row = judged(name, 2, "regressed").replace(reason=name)
    text = comparison.markdown([outcome(row, added=[name], machine=name)])
    page = MARKDOWN.render(text)
    assert "<img" not in page and "<a " not in page
    assert (page.count("<td"), page.count("<pre>")) == (len(comparison.COLUMNS), 1)
    outside = page[: page.index("<pre>")] + page[page.index("</pre>") :]
    assert not any(live in outside for live in ("@all", "#1", ":tada:"))


def test_a_missed_agreement_is_in_the_headline_and_above_the_chart():
    missed = Agreement(case_id="a", result="missed", cosine=0.5, reason="cosine 0.5")
    gate = {"min_agreement": 0.99, "agreements": [missed], "failed": {"a": missed.reason}}
    text = comparison.markdown([outcome(judged("a", 1, "unchanged"), verdict="unchanged", **gate)])
    assert text.startswith("## backbench: Failed: the outputs moved too far")
    assert text.index("Failing in head: a (cosine 0.5)") < text.index("```diff")
    assert "agree with base's to cosine 0.99 in 0 of 1 case" in text
