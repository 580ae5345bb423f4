import csv
import html
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from backbench.errors import printable
from backbench.report import content, files, rendering, tables, wording
from backbench.report.constraints import Constraints
from made_up_runs import case, run

FP32 = case("fp32", [100, 101, 99], peak_rss_mib=300)
MISSES = {"status": "inaccurate", "cosine": 0.9, "reason": "cosine 0.9 is below the gate"}
MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def answer(*cases):
    return content.compose([run(*cases)]).answers[0]


def test_the_answer_is_the_fastest_that_passes():
    found = answer(FP32, case("bf16", [50, 50.5, 49.5]), case("int8", [20, 20, 20], **MISSES))
    assert (found.use, found.speedup) == ("openvino:cpu bf16", "2.00× (2.00–2.00)")
    assert found.memory == "100 MiB (-200 against fp32)"
    assert found.accuracy == "cosine 0.999900, SQNR 37.0 dB"
    assert found.notes == ["openvino:cpu int8 takes 20.0 ms, but its cosine 0.9 is below the gate."]


def test_rivals_within_noise_are_named():
    found = answer(FP32, case("fp32", [96, 104, 98], target="onnxruntime:cpu"))
    assert found.notes == ["Within noise of openvino:cpu fp32."]


def test_one_process_claims_no_interval():
    found = answer(case("fp32", [100]), case("bf16", [95]))
    assert (found.latency, found.speedup) == ("95.0 ms (1 sample)", "1.05× (no interval)")
    assert found.notes == ["Too few processes to tell it from openvino:cpu fp32."]


def test_a_slow_baseline_does_not_flatter_the_winner():
    found = answer(FP32, case("int8", [50, 50.5, 49.5]), case("fp32", [60, 60.6, 59.4], "ort:cpu"))
    assert found.notes == ["1.20× (1.20–1.20) as fast as ort:cpu fp32."]


def test_cases_that_were_not_interleaved_are_marked():
    assert "unpaired" in answer(FP32, case("int8", [50, 51, 49], group="other")).speedup


def test_synthetic_accuracy_is_only_indicative():
    assert (
        "only indicative: synthetic inputs"
        in answer(case("fp32", [9], inputs="synthetic")).accuracy
    )


def test_an_unjudged_precision_is_not_recommended():
    unjudged = {"cosine": None, "sqnr_db": None, "reason": "no accuracy figure: it is random"}
    found = answer(case("fp32", [100], **unjudged), case("int8", [10], **unjudged))
    assert (found.use, found.accuracy) == ("openvino:cpu fp32", unjudged["reason"])


def test_nothing_is_recommended_when_nothing_passes():
    found = answer(case("int8", [10], **MISSES))
    assert found.use is None
    assert found.notes[0] == "No case passes the accuracy gate."


def test_machines_are_kept_apart_and_the_latest_run_counts():
    runs = [
        run(case("fp32", [100]), case("int8", [10])),
        run(case("fp32", [70]), case("int8", status="failed", reason="crashed"), run_id="r2"),
        run(case("fp32", [5]), run_id="r3", machine_id="m2"),
    ]
    report = content.compose(runs)
    assert [(a.scenario, a.latency) for a in report.answers] == [
        ("model on A CPU (m1)", "70.0 ms (1 sample)"),
        ("model on A CPU (m2)", "5.00 ms (1 sample)"),
    ]
    assert len(report.problems) == 1


def test_skipped_cases_take_a_line_per_cause():
    skipped = [case("fp16", size=n, status="skipped", reason="no fp16") for n in range(1, 41)]
    assert content.compose([run(*skipped)]).skipped == [
        "openvino:cpu fp16 (40 cases of model): no fp16"
    ]


def test_only_accelerators_get_the_table_of_devices_with_what_is_known():
    gpu = case("fp16", [5], target="tensorrt:cuda", device_name="A GPU", energy_mj=12.0)
    (sheet,) = content.compose([run(FP32, gpu)]).sheets
    devices = tables.of_sheet(sheet)[-1]
    (entry,) = devices.rows
    cells = {column.title: column.cell(entry) for column in devices.columns[1:]}
    assert cells == {"Case": "tensorrt:cuda fp16", "Device": "A GPU", "Energy mJ": "12.0"}


@pytest.mark.parametrize(
    ("demands", "use", "note"),
    [
        ({}, "bf16", "its cosine 0.9 is below the gate"),
        ({"min_cosine": 0.8}, "int8", ""),
        ({"min_sqnr_db": 50}, "fp32", "SQNR 37.0 dB is below the gate of 50 dB"),
        ({"max_memory_mib": 400, "min_cosine": 0.8}, "fp32", "peak of 450.0 MiB is over 400 MiB"),
        ({"max_latency_ms": 50}, "bf16", "interval reaches past 50 ms"),
        ({"max_latency_ms": 30}, None, "No case passes the accuracy gate with at most 30 ms"),
    ],
)
def test_constraints_change_the_recommendation(demands, use, note):
    stored = run(
        case("fp32", [100, 101, 99], peak_rss_mib=300, sqnr_db=120),
        case("bf16", [50, 50.5, 49.5], device_mem_mib=500),
        case("int8", [20, 20, 20], peak_rss_mib=450, **MISSES),
    )
    report = content.compose([stored], Constraints(**demands))
    assert report.answers[0].use == (use and f"openvino:cpu {use}")
    assert note in " ".join(report.answers[0].notes) and not report.problems


def test_constraints_take_units_and_reach_the_json(cli):
    run(FP32, case("bf16", [50, 50, 50], peak_rss_mib=2000))
    for limit, precision in ("2GiB", "bf16"), ("2 gb", "fp32"), ("100", None):
        found = cli("report", "--max-memory", limit, "--max-latency", "0.2s", "--json").json
        assert [one["precision"] for one in found["recommendations"]] == [precision]
    assert "expected a number of ms" in cli("report", "--max-latency", "1,5").stderr


def test_the_cost_of_dynamic_shapes_and_machines_side_by_side():
    first = run(FP32, case("fp32", [120, 121.2, 118.8], variant="dynamic"))
    second = run(case("int8", [5]), run_id="r2", machine_id="m2")
    sheets = content.compose([first, second]).sheets

    def cells(table):
        return [[column.cell(row) for column in table.columns] for row in table.rows]

    assert cells(tables.of_sheet(sheets[0])[1])[0][4] == "1.20× (1.20–1.20)"
    assert cells(tables.side_by_side(sheets)) == [
        [
            "model",
            "n=8",
            "100 ms (97.5–103), openvino:cpu fp32",
            "5.00 ms (1 sample), openvino:cpu int8",
        ]
    ]


def test_a_miss_never_reads_as_the_gate():
    assert (wording.cosine(0.9989999), wording.cosine(0.999)) == ("0.998999", "0.999000")


def test_every_format_is_written_and_users_text_stays_text():
    name = "=cmd|<script>alert(1)</script> *a* $\\frac$ [x](y)\nz 模型"
    cases = [
        case(precision, [ms * n, ms * n + 1, ms * n + 2], size=n, scenario=name, variant="$\\x$")
        for precision, ms in (("fp32", 9), ("int8", 4))
        for n in (8, 16)
    ]
    runs = [run(*cases, case("fp16", status="failed", reason="<img src=x>"))]
    page = files.write(content.compose(runs), runs, Path("out")).read_text(encoding="utf-8")
    rendered = MARKDOWN.render(Path("out/report.md").read_text(encoding="utf-8"))
    for document in page, rendered:
        assert "<script>alert" not in document and "<img src=x" not in document
        assert printable(name) in html.unescape(document)
    assert (page.count("<table"), rendered.count("<table")) == (5, 4)
    assert re.findall(r'src="([^",]*)', page) == ["data:image/svg+xml;base64"] * 3
    for source in re.findall(r'src="([^"]*)', rendered):
        assert Path("out", source).read_bytes().startswith(b"\x89PNG")
    with Path("out/cases.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert (rows[0]["scenario"], rows[0]["latency_ms"], rows[0]["p99_ms"]) == (
        f"'{name}",
        "73.0",
        "",
    )


@given(st.text("ab_*`|<>[]()!&;#\\~-+:/. \n", min_size=1).filter(lambda text: text == text.strip()))
def test_any_text_survives_a_markdown_table(text):
    rendered = MARKDOWN.render(f"| h |\n|---|\n| {rendering.markdown_text(text)} |")
    (cell,) = re.findall(r"<td>(.*)</td>", rendered)
    assert "<" not in cell and html.unescape(cell) == printable(text)
