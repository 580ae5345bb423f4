import base64
import csv
import html
import io
import re
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from PIL import Image
from rich.console import Console

from backbench.records.schema import ChangedSample
from backbench.report import changed_samples, content, files, terminal
from backbench.wording import printable
from made_up_runs import case, run, scored

MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])
TEXT = "=a|b \\| `c` [d](e) <b>f</b> [red]g $\\h$ \x1b[2J\n# i"


def picture(side=8, kind="PNG"):
    Image.new("RGB", (side, side), "red").save(file := io.BytesIO(), kind)
    return base64.b64encode(file.getvalue()).decode()


def changed(metric="accuracy", **fields):
    sample = {"place": "a.csv, row 2", "reference_answer": "yes", "answer": "no"} | fields
    record = case("int8", [5], **scored(metric, 0.9, 0.9, 0, -0.1, 0.1))
    return record.replace(changed_samples=[ChangedSample(**sample)])


@pytest.mark.runtime
def test_every_format_shows_the_samples_and_their_text_stays_text():
    fields = dict.fromkeys(("place", "text", "label", "reference_answer", "answer"), TEXT)
    metric = "=$\\x$|<i>:f"
    report = content.Report([run(changed(metric, **fields, pictures={"output": picture()}))])
    page = files.write(report, Path("out")).read_text(encoding="utf-8")
    rendered = MARKDOWN.render(Path("out/report.md").read_text(encoding="utf-8"))
    for document in page, rendered:
        cells = [html.unescape(cell) for cell in re.findall(r"<td[^>]*>([^<]*)</td>", document)]
        assert cells.count(printable(TEXT)) == 5 and "<i>" not in document
    assert f'src="data:image/png;base64,{picture()}"' in page
    assert 'src="charts/1-sample-1.png"' in rendered
    assert Path("out/charts/1-sample-1.png").read_bytes() == base64.b64decode(picture())
    with Path("out/cases.csv").open(encoding="utf-8", newline="") as file:
        assert next(csv.DictReader(file))["task_metric"] == f"'{metric}"

    terminal.show(report, console := Console(record=True, width=400))
    assert console.export_text().count(printable(TEXT)) == 5
    assert content.as_json(report)["changed_samples"][0]["text"] == TEXT

    failed = run(case("fp32", status="failed", reason="no"), run_id="r2")
    files.write(content.Report([failed]), Path("out"))
    assert not list(Path("out/charts").iterdir())


@pytest.mark.parametrize(
    "text",
    [
        '"><script>alert(1)</script>',
        "é",
        "",
        base64.b64encode(b"<svg onload='alert(1)'/>").decode(),
        picture(kind="JPEG"),
        picture()[:60],
        picture(side=1025),
        base64.b64encode(base64.b64decode(picture()) + bytes(2**20)).decode(),
    ],
    ids=["markup", "not ASCII", "empty", "SVG", "JPEG", "cut short", "too wide", "too long"],
)
def test_only_a_small_png_is_shown(text):
    report = content.Report([run(changed(pictures={"input": picture(), "output": text}))])
    (section,) = changed_samples.sections(report.models[0], "1")
    assert section.titles == ["Sample", "Input", "Reference", "This case"]
    assert content.as_json(report)["changed_samples"][0]["pictures"] == {"input": picture()}


def test_when_fp32_wins_the_terminal_shows_the_faster_case_that_missed():
    miss = changed()
    miss = miss.replace(row=miss.row.replace(**scored("accuracy", 0.5, 0.9, 0.4, 0.3, 0.5)))
    winner = case("fp32", [9], **scored("accuracy", 0.9, 0.9, 0, 0, 0))
    terminal.show(content.Report([run(winner, miss)]), console := Console(record=True, width=80))
    assert console.export_text().split("changed most with ")[1].splitlines()[:3] == [
        "openvino:cpu int8",
        "  a.csv, row 2",
        "    reference: yes → int8: no",
    ]
