"""The tools that refresh the guides, generate the reference and build the site."""

import sys
from pathlib import Path

import pytest

from backbench.records.record import Record
from backbench.records.row import Row
from manual import command_line, guides, reference, site
from manual.fields import UndescribedError, table_of, undescribed
from manual.guide_format import GuideError
from manual.json_documents import CASE, DOCUMENTS, document_of

GUIDE = """Save this.

```python title="tools/count.py"
import pathlib, sys
pathlib.Path("chart-1.png").write_text("picture")
print("one", "two", "three  ", pathlib.Path("four").resolve(), sep="\\n")
print("note", file=sys.stderr)
sys.exit(len(sys.argv) - 1)
```

```console
$ python tools/count.py
stale
```

<!-- guide: exit=1 from=^two until="^four" -->
```console
$ python \\
    tools/count.py "a b"
```

<!-- guide: stderr until=^two -->
```console
$ python tools/count.py
```

<!-- guide: from=chart-*.png -->
![A chart](images/chart.png)

```sh
never run
```
"""


def refreshed(text):
    (page := Path("guide.md")).write_text(text)
    guides.refresh(page, guides.in_environment(Path(sys.executable).parent))
    return page.read_text()


def test_a_guide_gets_its_real_output_and_pictures():
    expected = (
        GUIDE.replace("stale\n", "one\ntwo\nthree\nfour\n")
        .replace('"a b"\n', '"a b"\n...\ntwo\nthree\n...\n')
        .replace("count.py\n```", "count.py\nnote\none\n...\n```")
    )
    assert refreshed(GUIDE) == expected
    assert Path("images/chart.png").read_text() == "picture"
    assert refreshed(expected) == expected


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("exit=1 ", "", "ended with 1"),
        ("from=^two", "from=^five", "no line matches"),
        ("from=^two", "form=^two", "unknown option form"),
        ("from=chart-", "from=plot-", "found 0"),
        ('"a b"', "| head", "without a shell"),
        ('title="tools', 'title="../tools', "outside the guide's folder"),
    ],
)
def test_a_guide_that_goes_wrong_is_left_as_it_was(old, new, message):
    with pytest.raises(GuideError, match=message):
        refreshed(GUIDE.replace(old, new))
    assert Path("guide.md").read_text() == GUIDE.replace(old, new)
    assert not Path("images").exists()


def test_the_generated_reference_is_up_to_date():
    for name, text in reference.pages().items():
        kept = (reference.FOLDER / name).read_text("utf-8")
        assert kept == text, f"{name} is stale; run `python -m manual reference`"


def test_the_reference_has_every_column_and_every_command_that_prints_json():
    page = reference.pages()["fields.md"]
    assert [name for name in Row.model_fields if f"`{name}`" not in page] == []
    described = {name for document in DOCUMENTS for name in document.commands}
    flags = {c.name: [flag.spelling for flag in c.flags] for c in command_line.commands()}
    assert {name for name in flags if "`--json`" in flags[name]} <= described


def test_a_field_without_a_description_is_refused():
    class Figures(Record):
        time_ms: float
        """The time."""
        time_lo_ms: float
        time_hi_ms: float
        size_mib: float

    with pytest.raises(UndescribedError, match=r"Figures\.size_mib"):
        table_of(Figures)
    (time,) = table_of(Figures, ("size_mib",)).fields
    assert (time.description, time.interval) == ("The time.", ("time_lo_ms", "time_hi_ms"))


def test_a_printed_key_that_the_reference_lacks_is_named():
    printed = {"winner": {"cosine": 1, "parts": [{"part": "a", "new": 1}]}, "other": 1}
    table = document_of(["optimize", "model.onnx"]).table
    assert list(undescribed(printed, table)) == ["winner.parts.new", "other"]
    assert list(undescribed({"latency_lo_ms": 1}, CASE)) == []


def test_the_overview_leads_to_every_page():
    sections = site.navigation(site.ROOT / "docs")
    assert {"Choose a precision": "guides/choose-a-precision.md"} in sections[1]["Guides"]
    Path("index.md").write_text("# A\n\n## B\n\n| [C](c.md) | c |\n")
    Path("c.md").touch(), Path("lost.md").touch()
    with pytest.raises(site.SiteError, match=r"no other: lost\.md$"):
        site.navigation(Path())


def test_a_link_out_of_the_manual_becomes_a_path_on_the_site():
    (page := Path("docs/guides/a.md")).parent.mkdir(parents=True)
    Path("x.toml").touch()
    page.write_text("[a file](../../x.toml), [`x.toml`](../../x.toml), [a page](../b.md#c)")
    expected = "a file (`x.toml`), `x.toml`, [a page](../b.md#c)"
    assert site.without_repository_links(page, Path("docs")) == expected
    page.write_text("[gone](../../y.toml)")
    with pytest.raises(site.SiteError, match="does not exist"):
        site.without_repository_links(page, Path("docs"))
