import tracemalloc
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from backbench.data import split
from backbench.data.draw import draw
from backbench.data.examples import Dataset, Example


def labelled(rows):
    """Make a data set of (text, class) pairs, from a function that yields them."""
    return Dataset("text", lambda: (Example("", (text,), class_index=c) for text, c in rows()))


def texts(drawn):
    return [one.example.texts[0] for one in drawn.shuffled]


@given(st.lists(st.integers(1, 80), min_size=1, max_size=5), st.integers(1, 200), st.integers(0, 9))
def test_every_leading_part_keeps_the_shares_of_the_labels(sizes, most, seed):
    rows = [(f"{c}.{n}", c) for c, size in enumerate(sizes) for n in range(size)]
    drawn = draw(labelled(lambda: rows), most, seed)
    assert len(set(texts(drawn))) == min(most, len(rows))
    seen = Counter()
    for length, one in enumerate(drawn.shuffled, 1):
        seen[one.example.class_index] += 1
        for label, size in enumerate(sizes):
            share = size / len(rows)
            assert abs(seen[label] - length * share) <= 1 + share * (len(sizes) - 2) + 1e-9


def test_the_seed_decides_the_draw_and_the_order_of_the_rows_does_not():
    rows = [(str(n), n % 3) for n in range(300)]
    first = texts(draw(labelled(lambda: rows), 30, 0))
    assert texts(draw(labelled(lambda: reversed(rows)), 30, 0)) == first
    assert len(set(texts(draw(labelled(lambda: rows), 30, 1))) & set(first)) < 15


def test_many_rare_labels_are_not_favoured_over_a_common_one():
    rows = [(str(n), n if n < 500 else -1) for n in range(5000)]
    rare = [
        one for one in draw(labelled(lambda: rows), 200, 0).shuffled if one.example.class_index >= 0
    ]
    assert 10 <= len(rare) <= 32  # a tenth of 200 is expected


def test_a_repeated_text_is_drawn_once_whatever_its_label():
    rows = [("a", 0), ("b", 1), ("a", 0), ("a", 1), ("c", 0)]
    drawn = draw(labelled(lambda: rows), 10, 0)
    assert (sorted(texts(drawn)), drawn.repeats, drawn.total) == (["a", "b", "c"], 2, 5)


def test_a_copy_of_a_file_is_drawn_once(tmp_path):
    for name, content in ("a", "1"), ("b", "2"), ("copy", "1"):
        (tmp_path / name).write_text(content)
    examples = [Example(path.name, file=path) for path in tmp_path.iterdir()]
    drawn = draw(Dataset("image", lambda: iter(examples)), 10, 0)
    assert sorted(one.example.file.read_text() for one in drawn.shuffled) == ["1", "2"]


def test_memory_does_not_grow_with_the_rows():
    def peak_bytes(count):
        tracemalloc.start()
        try:
            draw(labelled(lambda: ((f"{n:0100}", n % 2) for n in range(count))), 200, 0)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak_bytes(10_000) < 1.25 * peak_bytes(1000)


@pytest.mark.parametrize(
    ("examples", "asked", "calibrating"),
    [
        (1, None, 0),
        (2, None, 1),
        (8, None, 2),
        (60, None, 15),
        (500, None, 100),
        (100_000, None, 128),
        (500, 450, 50),
        (500, 500, 32),
        (60, 60, 15),
    ],
)
def test_how_many_examples_calibrate(examples, asked, calibrating):
    assert split.spare_count(examples, asked) == calibrating
