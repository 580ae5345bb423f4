import json
import os
import tracemalloc
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from backbench.data.datasets import files_of, is_raw
from backbench.errors import BackbenchError
from raw_data import examples, opened, read, touch

ROWS = [("A warm, funny film", 1), ('He said "no"\nand left', 0), ("NA", 0), ("Café ☕ time", 1)]
PETS = ("cat", "dog")
WRITERS = {
    "t.csv": lambda frame, name: frame.to_csv(name),
    "t.TSV": lambda frame, name: frame.to_csv(name, sep="\t", index=False),
    "t.jsonl": lambda frame, name: frame.to_json(name, orient="records", lines=True),
    "t.ndjson": lambda frame, name: frame.to_json(name, orient="records", lines=True),
    "t.parquet": lambda frame, name: frame.to_parquet(name),
}


def pets(path="pets", **options):
    return [(e.place, e.class_index) for e in opened(path, names=PETS, **options).examples()]


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("label_type", [int, float, bool, "category"])
def test_what_pandas_writes_is_read_back(name, label_type):
    frame = pd.DataFrame(ROWS, columns=["text", "label"], index=[7, 3, 9, 4])
    frame = frame.astype({"label": label_type}).assign(at=pd.Timestamp(0).date(), tags=[[1]] * 4)
    WRITERS[name](frame.astype({"at": str}) if "json" in name else frame, name)
    assert [(*each.texts, each.class_index) for each in opened(name).examples()] == ROWS


@pytest.mark.parametrize("name", ["t.csv", "t.jsonl", "t.parquet"])
def test_memory_does_not_grow_with_the_rows(name):
    def peak_bytes(rows):
        texts = [f"Film {number} was long and slow" for number in range(rows)]
        WRITERS[name](pd.DataFrame({"text": texts, "label": 0}), name)
        tracemalloc.start()
        try:
            assert sum(1 for _ in opened(name).examples()) == rows
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak_bytes(1000) + 50_000 > peak_bytes(5000)


def test_parquet_labels_go_by_the_data_sets_own_names():
    features = {"label": {"names": ["positive", "negative"], "_type": "ClassLabel"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    table = pa.table({"text": ["Very good", "Very bad"], "label": [0, 1]}, metadata=metadata)
    pq.write_table(table, "t.parquet")
    found = [(each.place, each.class_index) for each in opened("t.parquet").examples()]
    assert found == [("t.parquet, row 1", 1), ("t.parquet, row 2", 0)]


def test_images_inside_parquet_get_a_message():
    pq.write_table(pa.table({"image": [{"bytes": b"\xff"}], "label": [0]}), "t.parquet")
    with pytest.raises(BackbenchError, match="'image' holds lists, objects or bytes"):
        opened("t.parquet")


def test_lines_of_text():
    found = examples('\ufeffFine, I think\r\n\r\n"Open quote\n  text\nRated 5', "t.txt")
    assert [(each.place, *each.texts) for each in found] == [
        ("t.txt, line 1", "Fine, I think"),
        ("t.txt, line 3", '"Open quote'),
        ("t.txt, line 4", "  text"),
        ("t.txt, line 5", "Rated 5"),
    ]
    assert len(read("".join(f"This is sample {n}\n" for n in range(8)), "t.txt")) == 8


@pytest.mark.parametrize(
    "form",
    ["{0}\t{1}", "{0},{1}", "{0}; {2}", "{1} {0}", "{0}@{2}", "__label__{1} {0}", "a{1}.jpg {1}"],
)
def test_a_table_is_not_read_as_lines(form):
    rows = [(f"Film {name} was long", at % 2, "positive") for at, name in enumerate("abcdef")]
    with pytest.raises(BackbenchError, match=r"line 1: .* looks like a row of a table"):
        read("".join(form.format(*row) + "\n" for row in rows), "t.txt")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.xlsx", "", 'save the sheet as "CSV UTF-8"'),
        ("t.json", "[]", "save it so as .jsonl"),
        ("t.csv.gz", "", "unpack it"),
        ("t.pkl", "", "never opened"),
        ("t.npz", "", "name the folder"),
        ("t.png", "", "name the folder"),
        ("t.dat", "", "expected a .csv"),
        ("t.txt", "\n", "found no samples"),
        ("t.csv", "<!DOCTYPE html>", "but an HTML page"),
        ("t.parquet", "text,label\n", "not a readable Parquet table"),
        ("t.jsonl", '{"text": "Fine"}\n\n{"text": "Cut', "line 3: not valid JSON"),
        ("t.jsonl", '[{"text": "Fine"}]', "line 1: .* expected one object on each line"),
        ("t.jsonl", '{"text": "Fine", "text": "Bad"}', "line 1: the key 'text' is there twice"),
        ("t.jsonl", '{"text": "Fine \\ud83d"}', "line 1: .* half of a character"),
        ("t.jsonl", '{"text": "Fine", "label": [0, 1]}', "line 1: .* holds a list"),
        ("t.jsonl", '{"text": "Fine"}\n{"text": "Bad", "label": 0}', "line 1: .*'label' is empty"),
        ("t.jsonl", '{"a":' * 5000, "line 1: nested too deeply"),
    ],
    ids=lambda value: value[:30],
)
def test_a_file_that_cannot_be_read_gets_advice(name, content, message):
    with pytest.raises(BackbenchError, match=message):
        read(content, name)


def test_only_a_folder_of_arrays_is_not_raw():
    touch("arrays/0.NPZ", "arrays/a.png", "images/a.png", "images/._a.npz", "t.csv")
    assert [is_raw(Path(name)) for name in ("arrays", "images", "t.csv")] == [False, True, True]
    with pytest.raises(BackbenchError, match=r"^absent\.csv: no such file$"):
        is_raw(Path("absent.csv"))


def test_subfolders_are_labels(caplog):
    touch("pets/Dog/b.JPG", "pets/Dog/a.png", "pets/cat/c.webp", "pets/README.md")
    touch("pets/.git/x.png", "pets/__MACOSX/cat/c.png", "pets/cat/Thumbs.db", "pets/cat/._c.png")
    Path("pets/empty").mkdir()
    assert pets() == [("Dog/a.png", 1), ("Dog/b.JPG", 1), ("cat/c.webp", 0)]
    assert files_of(Path("pets")) == [Path("pets", place) for place, _ in pets()]
    assert not caplog.text
    touch("pets/cat/photo")
    assert len(pets()) == 3
    assert "left out 1 file without the suffix of an image or a sound" in caplog.text


def test_a_flat_folder_has_no_labels(caplog):
    touch("pets/b.wav", "pets/a.FLAC", "pets/answers.csv")
    assert pets() == [("a.FLAC", None), ("b.wav", None)]
    assert opened("pets").medium == "sound"
    assert "answers.csv has them, name that file" in caplog.text


@pytest.mark.skipif(os.name == "nt", reason="links need a privilege")
def test_links_are_followed_and_loops_end():
    touch("pets/cat/a.png", "elsewhere/b.png")
    Path("pets/dog").symlink_to("../elsewhere")
    Path("pets/cat/up").symlink_to("..")
    Path("pets/cat/further").symlink_to("../..")
    Path("pets/cat/itself").symlink_to("itself")
    assert pets() == [("cat/a.png", 0), ("dog/b.png", 1)]
    Path("pets/cat/gone.png").symlink_to("absent.png")
    with pytest.raises(BackbenchError, match=r"gone\.png: not a file"):
        pets()


@pytest.mark.parametrize(
    ("files", "message", "is_about_labels"),
    [
        (["cat/a.png", "b.png"], r"both loose \(b.png\) and in subfolders", True),
        (["train/cat/a.png", "test/cat/b.png"], "more than one folder.*such as pets.test", True),
        (["train/a.png", "test/b.png"], "parts of a data set, not labels", True),
        (["cats/a.png"], "pets.cats: the label 'cats' .* did you mean 'cat'", True),
        (["cat/a.png", "cat/b.wav"], "both images .* and sounds", False),
        (["cat/a.png", "cat/b.HEIC"], "b.HEIC: .heic files can't be read; convert", False),
        (["a.wav", "b.m4a"], "convert it to .wav", False),
        (["cat/a.txt"], "no images or sounds; texts go in one table", False),
        (["t.csv"], "name a table in it", False),
        (["a/" * 18 + "a.png"], "at most 16 deep", False),
    ],
)
def test_a_folder_that_is_laid_out_wrongly(files, message, is_about_labels):
    touch(*(f"pets/{file}" for file in files))
    with pytest.raises(BackbenchError, match=message):
        pets()
    if is_about_labels:
        assert pets(label="") == pets(labels=False) == [(file, None) for file in sorted(files)]


def test_a_table_names_files_from_its_own_folder():
    touch("pets/img/my cat.jpg", "pets/img/b.png", "pets/img/unlisted.png")
    table = Path("pets/metadata.csv")
    table.write_text("file_name,label\nimg/my cat.jpg,cat\nimg\\b.png,dog\n")
    files = [Path("pets/img/my cat.jpg"), Path("pets/img/b.png")]
    for path in table, table.parent:
        dataset = opened(path, names=PETS)
        found = [(each.texts, each.file, each.class_index) for each in dataset.examples()]
        assert (dataset.medium, found) == ("image", [((), files[0], 0), ((), files[1], 1)])
        assert files_of(path) == [table, *sorted(files)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("path\na.png\nb.png\n", "row 3: no such file as b.png"),
        ("path\na.png\na.wav\n", "row 3: 'a.wav' is among images"),
        ("path\na.png\na.png\na.heic\n", "row 4: .*heic files can't be read"),
        ("path\nhttps://example.org/a.png\n", "row 2: .* is an address"),
        ("file_name\nimg_a\nimg_b\n", "row 2: .* expected the name of an image or a sound"),
        ("path,caption\na.png,A cat on a mat\n", "any of the columns 'path', 'caption'"),
    ],
)
def test_file_names_are_never_read_as_text(content, message):
    touch("a.png", "a.wav")
    with pytest.raises(BackbenchError, match=message):
        read(content)


def test_only_a_table_has_columns_to_name():
    with pytest.raises(BackbenchError, match="only a table has columns"):
        read("Fine\n", "t.txt", label="label")
    assert read("Fine\n", "t.txt", inputs=["review"], labels=False) == [("Fine", None)]
