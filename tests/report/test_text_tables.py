"""Tables and prose within a width."""

import re
from collections import Counter
from operator import itemgetter

from hypothesis import given, settings
from hypothesis import strategies as st
from rich.cells import cell_len

from backbench.report.line_breaks import folded, wrapped
from backbench.report.text_tables import lay_out
from backbench.wording import Column

FIGURES = st.sampled_from(["7.29 ms (6.19–8.53)", "1,234,567", "+12.3% (+10.1% to +14.5%)", "0.98"])
NAMES = st.text("ab模/, `", max_size=150).map(lambda text: f"a{text}b")


def lines(titles, rows, width):
    """Lay out a table whose numeric columns have titles that start with a capital."""
    columns = [Column(title, itemgetter(at), title[0].isupper()) for at, title in enumerate(titles)]
    return lay_out(columns, rows, width).lines


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.booleans(), min_size=1, max_size=9), st.sampled_from([30, 80, 100]), st.data())
def test_any_table_fits_and_keeps_every_figure_whole_and_every_letter(kinds, width, data):
    row = st.tuples(*(FIGURES if is_numeric else NAMES for is_numeric in kinds))
    rows = data.draw(st.lists(row, min_size=1, max_size=3))
    # A name that the row before has too may be printed once, so no two rows get the same one.
    rows = [
        [cell if is_numeric else cell + ending for cell, is_numeric in zip(row, kinds, strict=True)]
        for row, ending in zip(rows, "xyz", strict=False)
    ]
    found = lines(["X Y" if is_numeric else "x y" for is_numeric in kinds], rows, width)
    assert max(map(cell_len, found)) <= width
    shown, given = "\n".join(found), " ".join(cell for row in rows for cell in row)
    for pattern in r"\d[\d.,–]*", "[ab模/]":
        assert Counter(re.findall(pattern, shown)) == Counter(re.findall(pattern, given))


def test_titles_wrap_first_and_then_all_of_a_columns_intervals_move_below():
    titles = ["case", "Latency", "Peak MiB"]
    rows = [("a", "7.29 ms (6.19–8.53)", "9"), ("b", "30 ms (27–32)", "12")]
    assert lines(titles, rows, 31) == [
        "                           Peak",
        "case              Latency   MiB",
        "a     7.29 ms (6.19–8.53)     9",
        "b           30 ms (27–32)    12",
    ]
    assert lines(titles, rows, 24)[2:] == [
        "a         7.29 ms     9",
        "      (6.19–8.53)",
        "b           30 ms    12",
        "          (27–32)",
    ]


def test_a_long_name_stands_whole_above_its_figures_and_a_remark_below():
    name = "/encoder/layer.0/attention/self/MatMul"
    rows = [(name, "Conv", "1.5", "it ran on another device", "")]
    assert lines(["node", "type", "Ms", "note", "empty"], rows, 38)[2:] == [
        name,
        "  Conv  1.5  it ran on another device",
    ]
    assert lines(["type", "Ms", "note"], [("Conv", "1.5", name[:30])], 38)[1:] == [
        "Conv  1.5",
        f"  note: {name[:30]}",
    ]


def test_prose_keeps_commands_paths_and_figures_whole():
    path = "/a/very/long/path/to/a/model.onnx"
    text = f"Run `pip install a b c` on {path} in 3.63 ms (3.30–4.28) with --samples 500 more."
    assert wrapped(text, 21, "- ", "  ") == [
        "- Run",
        "  `pip install a b c`",
        "  on",
        f"  {path}",
        "  in",
        "  3.63 ms (3.30–4.28)",
        "  with --samples 500",
        "  more.",
    ]


def test_a_name_that_no_line_holds_breaks_after_a_separator():
    assert folded("model/cpu/batch=16,seq=1,024", 12) == ["model/cpu/", "batch=16,", "seq=1,024"]


def test_rows_with_the_same_long_name_stand_under_it_together():
    first, second = "model/onnxruntime:cpu/fp32/n=8", "model/onnxruntime:cpu/int8/n=8"
    rows = [(first, "latency", "1.5"), (first, "p90", "2.5"), (second, "p90", "3.5")]
    assert lines(["case", "metric", "Ms"], rows, 32)[2:] == [
        first,
        "  latency  1.5",
        "  p90      2.5",
        second,
        "  p90      3.5",
    ]
