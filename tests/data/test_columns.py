import pytest

from backbench.errors import BackbenchError
from raw_data import examples, read

TEXTS = ["A warm and funny film", "Dull from start to end", "We all left early", "I loved it so"]
OTHERS = ["What a good cast", "Not for me at all", "Seen on a plane", "Best of the year"]
LABELS = [1, 0, 0, 1]
NAMES = ["positive", "negative", "negative", "positive"]
LABELLED = list(zip(TEXTS, LABELS, strict=True))
UNLABELLED = [(text, None) for text in TEXTS]


def table(**columns):
    rows = [columns, *zip(*columns.values(), strict=True)]
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


@pytest.mark.parametrize(
    "other",
    [
        {"id": [0, 1, 2, 3]},
        {"n": [0, 1, 2, 3]},
        {"ref": ["a3f9", "b77c", "c1d2", "d00e"]},
        {"when": ["Mon Apr 06 22:19:45 2009"] * 2 + ["2024-03-01", "5 Jan 2024"]},
        {"author": ["Ann Lee", "Bo", "Cy Young", "Di"]},
        {"source": ["The web shop's own reviews"] * 4},
        {"page": [f"https://example.org/{name}" for name in "abcd"]},
        {"note": ["", "", "", "Please check this one"]},
        {"price": [9.5, 12, 3.25, 7]},
        {"verified": [1, 1, 0, 0]},
        {"category": ["books", "toys", "books", "toys"]},
        {"label_text": NAMES},
        {"label_name": ["good", "bad", "bad", "good"]},
        {"predicted_label": [1, 1, 1, 0]},
    ],
    ids=lambda other: next(iter(other)),
)
@pytest.mark.parametrize("name", ["text", "opinion"])
def test_other_columns_are_passed_over(other, name):
    assert read(table(**other, **{name: TEXTS}, label=LABELS)) == LABELLED


def test_two_columns_of_text_are_ambiguous_whatever_their_names():
    content = table(text=TEXTS, remark=OTHERS, label=LABELS)
    with pytest.raises(BackbenchError, match=r"'text', 'remark'; name one, as in --input text"):
        read(content)
    assert read(content, inputs=["TEXT"]) == LABELLED
    assert read(content, inputs=["remark", "text"]) == list(zip(OTHERS, TEXTS, LABELS, strict=True))


def test_single_words_and_scripts_without_spaces_are_text():
    assert read(table(id=[1, 2], word=["fine", "bad"], label=[1, 0])) == [("fine", 1), ("bad", 0)]
    texts = ["这部电影非常好看", "我不喜欢这部电影"]
    content = table(user=["ann", "bo"], 评论=texts, 标签=[1, 0])
    assert read(content) == [(texts[0], 1), (texts[1], 0)]


def test_labels_are_found_by_their_values(caplog):
    assert read(table(text=TEXTS, verdict=NAMES)) == LABELLED
    assert not caplog.text
    assert read(table(text=TEXTS, liked=[True, False, False, True])) == LABELLED
    assert "'liked' is taken for the labels" in caplog.text


def test_labels_are_found_in_a_long_sorted_table():
    found = read(table(text=TEXTS * 300, liked=[0] * 1100 + [1] * 100))
    assert sum(label for _, label in found) == 100


@pytest.mark.parametrize(
    "columns",
    [
        {"label": LABELS, "gold": [1, 1, 0, 1]},
        {"label": LABELS, "label_text": ["negative", "positive", "positive", "negative"]},
        {"ann": LABELS, "bo": [1, 1, 0, 1]},
        {"sentiment": ["pos", "neg", "neg", "pos"], "verified": [1, 1, 0, 0]},
        {"label": ["a", "b", "b", "a"], "sentiment": NAMES},
    ],
    ids="-".join,
)
def test_label_columns_that_differ_are_ambiguous(columns):
    content, (first, second) = table(text=TEXTS, **columns), columns
    with pytest.raises(BackbenchError, match=r"could be any of.*\(t.csv, row .*--label") as raised:
        read(content)
    assert repr(first) in str(raised.value) and repr(second) in str(raised.value)
    assert read(content, label="") == read(content, labels=False) == UNLABELLED


@pytest.mark.parametrize("name", ["label", "verdict"])
@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([1, 0, 7, 1], "row 4: the label '7' is out of range"),
        ([1, 0, -1, 1], "row 4: the label '-1' often marks a sample without one"),
        ([1, 0, "", 1], "row 4: the column .* is empty"),
        ([1, 0, 0.5, 1], "row 4: the label '0.5'"),
        ([*NAMES[:3], "postive"], "row 5: .* did you mean 'POSITIVE'"),
    ],
)
def test_one_bad_label_is_an_error(name, labels, message):
    with pytest.raises(BackbenchError, match=message):
        read(table(text=TEXTS, **{name: labels}))


def test_a_label_column_without_a_good_value_is_an_error():
    for labels in [-1] * 4, ["pos", "neg", "neg", "pos"]:
        with pytest.raises(BackbenchError, match=r'(?s)row 2: .*--label "" none'):
            read(table(text=TEXTS, label=labels))
    with pytest.raises(BackbenchError, match="row 2: the column 'label' is empty"):
        read(table(text=TEXTS * 300, label=[""] * 1199 + [1]))


@pytest.mark.parametrize("other", [{"label": [""] * 4}, {"stars": [5, 2, 3, 4]}])
def test_going_without_labels_is_said(other, caplog):
    assert read(table(text=TEXTS, **other)) == UNLABELLED
    assert f"found no labels of this model in {next(iter(other))!r}" in caplog.text


def test_labels_of_other_tasks_stay_text():
    content = table(text=TEXTS, target=[0.5, 2.25, -1, 3])
    found = examples(content, kind=None, names=())
    assert [(each.label, each.class_index) for each in found][1:3] == [("2.25", None), ("-1", None)]
    assert read(content, kind="embedding", names=(), label="absent", labels=False) == UNLABELLED


def test_columns_without_a_header_go_by_number():
    content = "".join(f"{a},{b},{c}\n" for a, b, c in zip(TEXTS, OTHERS, LABELS, strict=True))
    assert read(content, inputs=["1"], label="3") == LABELLED


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inputs": ["txet"]}, "--input names no column 'txet'; did you mean 'text'"),
        ({"label": "lable"}, "--label names no column 'lable'; did you mean 'label'"),
        ({"inputs": ["label"], "label": "label"}, "both the input and the labels"),
    ],
)
def test_a_wrongly_named_column(options, message):
    with pytest.raises(BackbenchError, match=message):
        read(table(text=TEXTS, label=LABELS), **options)


def test_a_table_of_numbers_is_pointed_to_npz_files():
    with pytest.raises(BackbenchError, match=r"save each row as an \.npz file"):
        read(table(width=[1.5, 2.5, 0.5, 4], height=[3, 1, 8, 2.5], label=LABELS))
