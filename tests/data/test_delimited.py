import csv
import io

import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from backbench.data.tables import table
from backbench.errors import BackbenchError
from raw_data import examples, read

ROWS = [("A warm, funny film", 1), ("Dull from start to end", 0), ("We left; it was bad", 0)]
BODY = '"A warm, funny film",1\nDull from start to end,0\nWe left; it was bad,0\n'
PLAIN = "text,label\n" + BODY
SEMICOLONS = 'A warm, funny film;1\nDull from start to end;0\n"We left; it was bad";0\n'
ONE_COLUMN = "A warm, funny film\nDull from start to end\nWe left; it was bad\n"
reuses_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])

SAME = {
    "plain": PLAIN,
    "semicolons": "text;label\n" + SEMICOLONS,
    "decimal commas": "text;label\n" + SEMICOLONS.replace(";1", ";1,0").replace(";0", ";0,0"),
    "tabs": "text\tlabel\n" + "".join(f"{text}\t{label}\n" for text, label in ROWS),
    "sep line": "sep=;\ntext;label\n" + SEMICOLONS,
    "byte-order mark": "\ufeff" + PLAIN,
    "CRLF": PLAIN.replace("\n", "\r\n"),
    "CR": PLAIN.replace("\n", "\r"),
    "no last line end": PLAIN.rstrip(),
    "blank rows": "\n" + PLAIN.replace("\n", "\n\n,\n  \n"),
    "title": "Reviews of March\n\n" + PLAIN,
    "title that is a usual name": "Reviews\n" + PLAIN,
    "padded title": "Reviews,\n,\n" + PLAIN,
    "title with a comma": "Reviews, March 2024\n" + PLAIN,
    "preamble": "Exported by,Ann\nRows,3\n" + PLAIN,
    "title above unusual names": "Kritiken\nSatz;Urteil\n" + SEMICOLONS,
    "long preamble": "A note\n" * 15 + "text;label\n" + SEMICOLONS,
    "empty columns": PLAIN.replace("\n", ",,\n"),
    "empty first column": "".join(f",{line}\n" for line in PLAIN.splitlines()),
    "header's case": " Text , LABEL \n" + BODY,
    "spaces after commas": 'label, text\n1, "A warm, funny film"\n0, Dull from start to end\n'
    "0, We left; it was bad\n",
    "unusual names": "Satz,Urteil\n" + BODY,
    "no header": BODY,
    "no header, semicolons": SEMICOLONS,
    "repeated header": PLAIN.replace("Dull", "\ufeffText,Label\nDull"),
    "pandas' index": pd.DataFrame(ROWS, columns=["text", "label"]).to_csv(),
    "pandas without names": pd.DataFrame(ROWS).to_csv(),
}


@pytest.mark.parametrize("form", SAME)
def test_tables_as_they_are_saved_give_the_same_examples(form):
    assert read(SAME[form]) == ROWS


@pytest.mark.parametrize("top", ["text\n", "Satz\n", "March\n\ntext\n", ""])
def test_a_single_column(top):
    quoted = ONE_COLUMN.replace("A warm, funny film", '"A warm, funny film"')
    assert read(top + quoted) == [(text, None) for text, _ in ROWS]


@pytest.mark.parametrize("name", ["t.csv", "t.tsv"])
def test_a_single_column_needs_no_quotes_around_commas(name):
    assert read("text\n" + ONE_COLUMN, name) == [(text, None) for text, _ in ROWS]


def test_a_sample_that_ends_in_a_usual_name_is_no_header():
    assert read("good review,1\nbad text,0\nfine,1\n")[0] == ("good review", 1)
    assert len(read("It was a fine film.\ngood review\nWe all liked it a lot\n")) == 3


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        ("Awful\nIt was a bad film\n", "row 1: 'Awful' is taken for the header"),
        ("Great content\nIt was a bad film\n", "row 1: 'Great content' is taken for the header"),
        ("Fine,1\n" + PLAIN, "row 2: 'text,label' is taken for the header"),
        ('text\n"Not closed\nOnly 5"\n', "row 2: quotes join several lines into one sample"),
    ],
)
def test_a_reading_that_may_lose_a_sample_is_said_once(content, warning, caplog):
    read(content)
    assert caplog.text.count(warning) == 1


def test_missing_value_marks_stay_text():
    texts = ["NA", "null", "None", "nan", "N/A", "007", "=1+1"]
    assert read("text,label\n" + "".join(f"{t},1\n" for t in texts)) == [(t, 1) for t in texts]


def test_places_are_a_spreadsheets_rows():
    found = examples('sep=,\nTitle\n\ntext,label\n"Two\r\nlines",1\n,\nLast one,0\n')
    assert [(each.place, *each.texts) for each in found] == [
        ("t.csv, row 4", "Two\nlines"),
        ("t.csv, row 6", "Last one"),
    ]


@pytest.mark.parametrize(
    "texts",
    [
        ['"Never," he said', "It is fine", 'a 5" screen'],
        ['"It opens here', "and goes on", 'and it ends here"'],
        ['"All of it."', 'He said "no" twice', "It is fine"],
        ['" opens and never ends', "It is fine"],
    ],
)
def test_bare_quotes_in_tsv_are_text(texts):
    content = "sentence\tlabel\n" + "".join(f"{text}\t1\n" for text in texts)
    assert read(content, "t.tsv") == [(text, 1) for text in texts]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('text,label\nFine,1\n"Not closed,0\nGood,1\n', "row 3: a quote opens"),
        ('text,label\n"Not closed,0\nGood,1\n"Bad, slow",0\n', "row 2: a quote opens"),
        ('text,label\n"Not closed,0\nGood,1\nOnly 5",0\n', "row 2: a quote is closed only 2 lines"),
        ('label,text\n0,"Not closed\n1,Only 5"\n', "row 2: a quote is closed only"),
        (PLAIN + "Slow, dull,0\n", "row 5: found 3 cells, but the header has 2; put a text"),
        (PLAIN + "Broken in\ntwo,0\n", "row 5: found 1 cell,"),
        (PLAIN + "Total,1\n", "row 5: 'Total,1' looks like a total"),
        (PLAIN + "\nExported on Monday,\n", "row 6: .* a note below the table"),
        (PLAIN + ",1\n", "row 5: the column 'text' is empty"),
        (PLAIN.encode("utf-16"), "line 1 holds a NUL, as UTF-16 does; save the file as UTF-8"),
        (PLAIN.encode("utf-16-le"), "as UTF-16 does"),
        ((PLAIN + "Café,1\n").encode("cp1252"), 'line 5 is not UTF-8.*"CSV UTF-8"'),
        (b"PK\x03\x04\x14\x00\x00\x00", "not text, but a zip archive"),
        ("version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ('{"text": "Fine", "label": 1}\n', "name it .jsonl"),
        ('"text,label"\n"Fine film,1"\n"Bad film,0"\n', "looks like a row of a table"),
        ("text\nFine film,1\nBad film,0\nSo good,1\nSo bad,0\n", "row 2"),
        ("Great movie\nDull from start to end\n", "row 1: .* could be the header or a sample"),
        ("A warm and funny film,postive\nDull,negative\nBad,negative\n", "row 1"),
        (
            "Great,pos\nIt was so bad,neg\nIt was so fine,pos\n",
            "row 1: the label 'pos' names no class",
        ),
        ("When,What did you think of it?\n2024-01-01 10:00,Not much\n", "could be the header"),
        ("text,label,label\nFine film,1,0\n", "2 columns are named 'label'"),
        ("", "the file is empty"),
        ("text,label\n", "found no samples"),
        ("text,label\n,1\n,0\n", "the column 'text' is empty"),
        (",".join(["a"] * 2001) + "\n", "at most 2,000 columns"),
    ],
)
def test_a_bad_table_gets_a_message_with_its_cause(content, message):
    with pytest.raises(BackbenchError, match=message):
        read(content)


def test_long_texts_are_read_up_to_the_limit():
    assert read(f"text,label\n{'word ' * 40_000},1\n") == [("word " * 40_000, 1)]
    with pytest.raises(BackbenchError, match="line 2: a line has at most 4,000,000 characters"):
        read("text\n" + "a" * (table.MAX_ROW_CHARACTERS + 1))


PIECES = st.sampled_from(["fine", "é", " ", ",", ";", "\t", '"', "|", "\n", "NA", "猫", "'", "\\"])
TEXTS = st.lists(PIECES, max_size=8).map(lambda pieces: "It is " + "".join(pieces) + "so")


@reuses_folder
@given(
    st.lists(st.tuples(TEXTS, st.integers(0, 1)), min_size=1, max_size=8),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from([1, -1]),
)
def test_what_the_csv_module_writes_is_read_back(rows, delimiter, quoting, end, order):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, quoting=quoting, lineterminator=end)
    writer.writerows(row[::order] for row in [("text", "label"), *rows])
    assert read(text.getvalue()) == rows


@reuses_folder
@given(
    st.lists(PIECES | st.sampled_from(["text", "label", "1", "a.jpg", "{", "sep="]), max_size=30),
    st.sampled_from(["t.csv", "t.tsv", "t.txt", "t.jsonl"]),
)
def test_any_text_gives_examples_or_a_message(pieces, name):
    try:
        assert all(example.texts[0].strip() for example in examples("".join(pieces), name))
    except BackbenchError as error:
        assert name in str(error)
