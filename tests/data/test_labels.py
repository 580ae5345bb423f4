import pytest
from hypothesis import given
from hypothesis import strategies as st

from backbench.data.labels import Classes
from backbench.errors import BackbenchError

DIGITS = ["1", "2", "3", "4", "5"]
STARS = ["1 star", "2 stars", "3 stars", "4 stars", "5 stars"]
THINGS = ["tench, Tinca tinca", "crane", "crane", "Cardigan, Welsh corgi", "cardigan", "sea lion"]


def indices(names, *labels):
    placed = [(f"row {number}", label) for number, label in enumerate(labels, 1)]
    index = Classes(names).reader(placed)
    return [index(*each) for each in placed]


@pytest.mark.parametrize(
    ("names", "labels", "expected"),
    [
        (
            ["NO", "YES"],
            ["1", "0.0", "1,0", "1.00E+00", " 0 ", "TRUE", "yes"],
            [1, 0, 1, 1, 0, 1, 1],
        ),
        (["True", "False"], ["true", "FALSE"], [0, 1]),
        (["a", "A"], ["A", "a"], [1, 0]),
        (THINGS, ["tench", "tinca_tinca", "Tench, tinca tinca", "SEA-LION"], [0, 0, 0, 5]),
        (THINGS, ["cardigan", "welsh corgi"], [4, 3]),
        (["LABEL_0", "LABEL_1"], ["1", "label 0"], [1, 0]),
        ([], ["0", "17"], [0, 17]),
        (DIGITS, ["1", "5", "3.0"], [0, 4, 2]),
        (DIGITS, ["1", "4"], [0, 3]),
        (DIGITS, ["1", "4", "0"], [1, 4, 0]),
        (["1", "0"], ["0", "1"], [1, 0]),
        (["-1", "0", "1"], ["-1", "1"], [0, 2]),
        (STARS, ["1", "5"], [0, 4]),
        (STARS, ["1", "0"], [1, 0]),
        (STARS, ["1 Star", "4_stars"], [0, 3]),
    ],
)
def test_labels_name_their_classes(names, labels, expected):
    assert indices(names, *labels) == expected


@pytest.mark.parametrize(
    ("names", "labels", "message"),
    [
        (THINGS, ["crane"], r"fits the classes 1 \('crane'\), 2 \('crane'\); write the index"),
        (THINGS, ["Cardigan"], "fits the classes 3"),
        (THINGS, ["tensh"], "did you mean 'tench'"),
        (THINGS, ["true"], "names no class"),
        (THINGS, ["1", "6"], "row 2: the label '6' is out of range; the classes go from 0 to 5"),
        ([], ["1,000"], "is no index"),
        ([], ["positive"], "no config.json that names its classes.*id2label"),
        (DIGITS, ["0", "2", "5"], r"row 1: the label 0 can only be an index, but 5 \(row 3\)"),
        (DIGITS, ["1", "6"], "row 2: the label 6 is neither"),
        (STARS, ["2", "4"], "row 1: the label 2 could mean '2 stars', or '3 stars'"),
    ],
)
def test_a_label_that_names_no_single_class_is_refused(names, labels, message):
    with pytest.raises(BackbenchError, match=message):
        indices(names, *labels)


@given(st.lists(st.integers(-3, 12), min_size=2, max_size=8, unique=True), st.data())
def test_names_that_are_numbers_are_never_taken_for_indices(numbers, data):
    names = list(map(str, numbers))
    labels = data.draw(st.lists(st.sampled_from(names), min_size=1))
    assert indices(names, *labels) == [names.index(label) for label in labels]
