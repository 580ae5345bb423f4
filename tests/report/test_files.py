import csv
import html
import re
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from rich.console import Console

from backbench.backends.base import Backend
from backbench.backends.catalog import installed
from backbench.backends.reporting import CaseSection, Plot, Reporting
from backbench.report import content, files, terminal
from backbench.wording import Column, Table, printable
from made_up_runs import MISSES, case, run

MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])


@pytest.mark.runtime
def test_every_format_is_written_and_users_text_stays_text():
    name = "=cmd|<script>alert(1)</script> *a* $\\frac$ [x](y)\nz 模型"
    cases = [
        case(precision, [ms * n, ms * n + 1, ms * n + 2], size=n, scenario=name, variant="$\\x$")
        for precision, ms in (("fp32", 9), ("int8", 4))
        for n in (8, 16)
    ]
    runs = [run(*cases, case("fp16", status="failed", reason="<img src=x>"))]
    page = files.write(content.Report(runs), Path("out")).read_text(encoding="utf-8")
    rendered = MARKDOWN.render(Path("out/report.md").read_text(encoding="utf-8"))
    for document in page, rendered:
        assert "<script>alert" not in document and "<img src=x" not in document
        assert printable(name) in html.unescape(document)
    assert (page.count("<table"), rendered.count("<table")) == (5, 4)
    assert re.findall(r'src="([^",]*)', page) == ["data:image/svg+xml;base64"] * 4
    for source in re.findall(r'src="([^"]*)', rendered):
        assert Path("out", source).read_bytes().startswith(b"\x89PNG")
    with Path("out/cases.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert (rows[0]["scenario"], rows[0]["latency_ms"], rows[0]["p99_ms"]) == (
        f"'{name}",
        "73.0",
        "",
    )


class KernelsReporting(Reporting):
    columns = (Column("Cores", lambda row: "<8>"),)
    subject = "kernels"

    def section(self, record):
        table = Table("The slowest kernels.", [Column("Kernel", str)], ["<conv>"])
        plot = Plot("Kernels by time", lambda figure, title, colour_of: figure.subplots())
        return CaseSection(findings=["<conv> is slow."], table=table, brief_table=table, plot=plot)

    def csv_rows(self, record):
        return [{"kernel": "=conv", "tiles": 3}, {"kernel": "add", "tiles": None}]


class DspBackend(Backend):
    name = "dsp"
    reporting = KernelsReporting()


@pytest.mark.runtime
def test_a_backend_brings_its_own_column_section_chart_and_csv(monkeypatch):
    monkeypatch.setitem(installed().backends, "dsp", DspBackend())
    runs = [run(case("int8", [5], "dsp:main", **MISSES))]
    report, console = content.Report(runs), Console(record=True, width=200)
    page = files.write(report, Path("out")).read_text(encoding="utf-8")
    for part in "Cores", "&lt;8&gt;", "Kernels of dsp:main int8, n=8", "&lt;conv&gt; is slow.":
        assert part in page
    assert "(charts/1-kernels-1.png)" in Path("out/report.md").read_text(encoding="utf-8")
    assert Path("out/kernels.csv").read_text(encoding="utf-8").splitlines() == [
        "run_id,case_id,kernel,tiles",
        "r1,model/dsp:main/int8/n=8/,'=conv,3",
        "r1,model/dsp:main/int8/n=8/,add,",
    ]
    terminal.show(report, console)
    assert console.export_text().count("<conv>") == 2

    Path("out/charts/1-mine.png").touch()
    runs = [run(case("fp32", status="failed", reason="no"), run_id="r2")]
    files.write(content.Report(runs), Path("out"))
    assert [path.name for path in Path("out/charts").iterdir()] == ["1-mine.png"]
    assert not Path("out/kernels.csv").exists()
