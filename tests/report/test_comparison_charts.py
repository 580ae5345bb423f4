"""The pictures of a comparison, and the Markdown that shows them."""

import io
import math
from html.parser import HTMLParser
from pathlib import Path

import matplotlib as mpl
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from PIL import Image, ImageColor

from backbench.records.comparisons import FactChange, Outcome
from backbench.records.profiles import Difference
from backbench.report import comparison, comparison_history
from backbench.report.comparison_canvas import THEMES, fitted, width_of
from backbench.report.comparison_charts import draw
from backbench.report.comparison_pictures import plan
from backbench.report.comparison_ratio_chart import Axis
from made_up_outcomes import judged, outcome
from made_up_runs import past_run

CASE = "model/openvino:cpu/fp32/n=8/"
LIGHT = THEMES[0]
RATIOS = "comparison-1-ratios-light.png"
HOSTILE = '"><img src=x>\n\n</picture> [a](b) $\\frac$ \x00\u202e模型 e\u0301\u0301 @all'


def slower(name="/conv", base_ms=1.0, delta_ms=0.5):
    return Difference(
        node=name, op_type="Conv", nodes=[], base_ms=base_ms, head_ms=1.5, delta_ms=delta_ms
    )


def throughput(name, ratio, verdict):
    return judged(name, ratio, verdict).replace(metric="throughput", unit="items/s")


def with_pictures(outcomes, history=()):
    files = draw(outcomes, history)
    urls = {name: f"https://example.com/a b,c/{name}" for name in files}
    return files, comparison.markdown(outcomes, urls, history)


def tags_of(text):
    found, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.append((tag, dict(attributes)))
    parser.feed(MarkdownIt("commonmark").enable("table").render(text))
    return found


def extent(png, row, colour):
    """Give the first and last pixel of a colour on the axis, along the middle of a row."""
    pixels = np.asarray(Image.open(io.BytesIO(png)).convert("RGB"))[2 * (56 + 36 * row + 18), :1270]
    found = np.flatnonzero((pixels == ImageColor.getrgb(colour)).all(axis=1))
    return found[0], found[-1]


def recent(machine="m", **fields):
    row = judged(CASE, 1.5, "regressed").replace(**{"machine_id": "m1"} | fields)
    history = comparison_history.read([Path("results")])
    return comparison_history.recent_runs(outcome(row, machine=machine), row, history)


def test_intervals_and_thresholds_lie_on_one_log_axis_with_worse_to_the_right():
    rows = [
        throughput("a", 1 / 2, "regressed").replace(threshold=0.2, ratio_lo=0.4, ratio_hi=0.625),
        judged("b", 1.4, "regressed", 1.1).replace(threshold=0.1),
    ]
    png = draw([outcome(*reversed(rows))])[RATIOS]
    left, right = extent(png, 0, LIGHT.band)
    middle, scale = (left + right) / 2, (right - left) / 2 / math.log(1.2)

    def at(*factors):
        return pytest.approx([middle + scale * math.log(factor) for factor in factors], abs=7)

    assert list(extent(png, 0, LIGHT.regressed)) == at(1.6, 2.5)
    assert list(extent(png, 1, LIGHT.band)) == at(1 / 1.1, 1.1)
    assert list(extent(png, 1, LIGHT.regressed)) == at(1.4 / 1.1, 1.4 * 1.1)


def test_a_huge_change_leaves_the_axis_only_if_a_small_one_needs_the_room():
    huge, small = judged("a", 60, "regressed"), judged("b", 1.1, "regressed")
    assert Axis.around([huge], 0).holds(math.log(60))
    assert not Axis.around([huge, small], 0).holds(math.log(3))


def test_worst_first_minds_which_way_is_better():
    score = judged("", 1, "inconclusive").replace(metric="task-score")
    rows = [
        throughput("rose", 1.05, "inconclusive"),
        score.replace(case_id="accuracy fell", ratio=0.97, unit="accuracy"),
        score.replace(case_id="perplexity fell", ratio=0.9, unit="perplexity"),
        throughput("fell", 0.9, "inconclusive"),
    ]
    shown = [row.case_id for row in plan([outcome(*rows)], [])[0].ratios.rows]
    assert shown == ["fell", "accuracy fell", "rose", "perplexity fell"]


def test_pictures_are_opaque_and_the_same_bytes_whatever_the_users_style():
    found = [outcome(judged("a", 1.2, "regressed"))]
    files = draw(found)
    with mpl.rc_context({"savefig.transparent": True, "savefig.bbox": "tight", "font.size": 30}):
        assert draw(found) == files
    for theme in THEMES:
        image = Image.open(io.BytesIO(files[f"comparison-1-ratios-{theme.name}.png"]))
        assert image.getpixel((0, 0)) == (*ImageColor.getrgb(theme.background), 255)
        assert (image.width, image.getchannel("A").getextrema()) == (1660, (255, 255))


def test_the_comment_reads_verdict_picture_facts_table_details():
    for number in range(3):
        past_run(number, 10 + number)
    row = judged(CASE, 1.5, "regressed").replace(operators=[slower()], machine_id="m1")
    fact = FactChange(case_id=CASE, fact="parameters", base=100, head=150)
    history = comparison_history.read([Path("results")])
    files, text = with_pictures([outcome(row, facts=[fact])], history)
    marks = "Regressed", RATIOS, " changed: ", "| Verdict", "case-1-light", "/conv (Conv, +0.500"
    places = [text.rindex(mark) for mark in marks]
    assert places == sorted(places) and "```" not in text
    tags = tags_of(text)
    sources = [one["srcset"] for tag, one in tags if tag == "source"]
    assert sorted(sources) == [f"https://example.com/a%20b%2Cc/{name}" for name in sorted(files)]
    ratios, details = (one["alt"] for tag, one in tags if tag == "img")
    assert "latency +50.0% (+47.1% to +53.0%), regressed" in ratios
    assert "3 runs on the same machine, A CPU (m1), it was between 10.0 and 12.0 ms" in details


def test_without_images_or_times_there_is_no_picture():
    row = judged("a", 1.2, "regressed").replace(operators=[slower()])
    for images in None, {}, {RATIOS: "only one theme"}:
        text = comparison.markdown([outcome(row)], images)
        assert "```diff" in text and "Slower in a: /conv" in text and "<img" not in text
    assert draw([outcome(judged("a", 1, "unchanged").replace(stop_reason="identical"))]) == {}


def test_a_history_is_of_one_machine_and_says_whose():
    assert recent() is None
    for number, machine in enumerate(["m1", "m2", "m1", "m2", "m3"]):
        past_run(number, 10 + number, machine_id=machine)
    own, other = recent(), recent(machine_id="m3")  # one run is no history
    assert (own.values, own.place) == (pytest.approx([10, 12]), "the same machine")
    assert (other.values, other.place) == (pytest.approx([11, 13]), "another machine")
    assert other.machine == "A CPU (m2)"


def test_a_history_mixes_neither_estimates_nor_hardware():
    past_run(0, 50, hardware_id="before an upgrade")
    for number in range(1, 5):
        past_run(number, number, row={"timing": "estimated" if number % 2 else "measured"})
    measured, estimated = recent(), recent(timing="estimated")
    assert (measured.values, measured.caveats) == (pytest.approx([2, 4]), "")
    assert (estimated.values, estimated.caveats) == (pytest.approx([1, 3]), " (estimated)")


def test_compare_writes_the_history_and_removes_an_earlier_reports_pictures(cli):
    for number in range(8):
        past_run(number, 20 if number == 6 else 10 + number / 100)
    assert cli("compare", "r005", "r006", "--report", "out").code == 1
    assert "last 6 runs on the same" in Path("out/comparison.md").read_text(encoding="utf-8")
    assert Path("out/comparison-1-case-1-dark.png").exists()
    Path("out/comparison-mine.png").touch()
    assert cli("compare", "r004", "r005", "--report", "out").code == 0
    left = {path.name for path in Path("out").glob("*.png")}
    assert left == {RATIOS, "comparison-1-ratios-dark.png", "comparison-mine.png"}


def test_a_forged_outcome_adds_no_markup_and_breaks_nothing():
    past_run(0, 10), past_run(1, 10)
    operators = [slower(HOSTILE * 999, 1e308, 1e308), slower(None, -5, -1e308)]
    huge = judged(CASE, 2, "regressed").replace(
        ratio=1e308, base=1e308, head=-1e308, threshold=1e308, operators=operators, machine_id="m1"
    )
    tiny = judged(HOSTILE, 2, "regressed").replace(ratio=5e-324, ratio_lo=9, unit=HOSTILE * 9999)
    moved = tiny.replace(output_cosine=1e308, output_sqnr_db=1, output_max_abs_err=1)
    forged = Outcome.model_validate_json(outcome(huge, moved, machine=HOSTILE).model_dump_json())
    unchecked = [huge.replace(ratio=ratio) for ratio in (math.nan, math.inf)]
    forged = forged.replace(comparisons=forged.comparisons + unchecked)
    files, text = with_pictures([forged], comparison_history.read([Path("results")]))
    tags = tags_of(text)
    assert [sorted(one) for tag, one in tags if tag == "img"] == [["alt", "src", "width"]] * 2
    assert "a" not in dict(tags) and len(files) == 4 and len(text) < 10_000


def test_many_outcomes_and_rows_get_a_bounded_number_of_each():
    rows = [judged(f"c{at}", 1.1 + at / 1000, "regressed") for at in range(500)]
    tails = [row.replace(metric="p99", ratio=5) for row in rows]
    passing = outcome(judged("fine", 1, "unchanged"), verdict="unchanged")
    pictures = plan([passing, *[outcome(*rows, *tails)] * 4], [])
    assert [len(one.regressions) for one in pictures] == [3, 3, 3, 0, 0]
    assert [one.ratios for one in pictures[3:]] == [None, None]
    assert pictures[0].ratios.rows == rows[:-21:-1] and pictures[0].ratios.total == 1000


def test_a_long_name_keeps_its_short_parts():
    shown = fitted("distilbert-base-uncased/onnxruntime:cpu/int8/batch=1,seq=128", 290)
    assert "…" in shown and shown.endswith(":cpu/int8/batch=1,seq=128")


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.text(max_size=300))
def test_any_text_is_one_line_that_fits(text):
    shown = fitted(text, 150)
    assert shown.isprintable() and width_of(shown) <= 150


@pytest.mark.parametrize(
    ("layers", "ending"),
    [(5, "+0.500 ms)."), (12, "+0.500 ms). The JSON lists 7 more (Conv, +3.50 ms in all).")],
)
def test_operators_past_the_fifth_are_summed_up_and_not_dropped(layers, ending):
    operators = [slower(f"/layer.{layer}") for layer in range(layers)]
    row = judged("a", 1.5, "regressed").replace(operators=operators)
    (note,) = comparison.Section(outcome(row), most_rows=10).remarks
    assert note.endswith(f"/layer.4 (Conv, {ending}")
