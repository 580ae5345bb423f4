import io
from pathlib import Path

import pytest
from rich.console import Console

from backbench.analysis.case_table import annotated_table
from backbench.report import files, terminal
from backbench.report.content import Report
from made_up_runs import case, run


def timed(precision, ms, **fields):
    return case(precision, [ms * 0.99, ms, ms * 1.01], **{"model_hash": "source"} | fields)


def other(name, precision, ms, weights, **fields):
    return timed(precision, ms, variant=name, model_hash=name, stored_weights=weights, **fields)


def speedups(*cases):
    table = annotated_table([run(*cases)])
    ids = list(table["case_id"])
    pairs = zip(table["speedup"], table["speedup_over"], strict=True)
    return [(round(gain, 2), ids.index(over)) if over in ids else None for gain, over in pairs]


def test_a_quantized_variant_is_set_against_the_plain_model_in_its_shape_mode():
    assert speedups(
        timed("fp32", 8),
        timed("fp32", 12, variant="dynamic"),
        other("q", "int8-dynamic", 4, "int8"),
        other("q,dynamic", "int8-dynamic", 4, "int8"),
        other("q", "int8-dynamic", 4, "int8", target="onnxruntime:cpu"),
    ) == [None, None, (2, 0), (3, 1), None]


def test_a_variant_in_fp32_keeps_its_own_baseline():
    cases = timed("fp32", 8), other("ane", "fp32", 6, "fp32"), other("ane", "int8", 2, "fp32")
    assert speedups(*cases) == [None, None, (3, 1)]


@pytest.fixture
def compared():
    def named(name, role="compared"):
        return {"model_file": name, "file_role": role, "file_mib": len(name)}

    judged = {"reference": "onnxruntime:cpu, the fp16-weights model as stored, computed exactly"}
    return [
        timed("fp16-weights", 8, stored_weights="fp16", **named("half.onnx", "reference")),
        timed("bf16", 4, stored_weights="fp16", **named("half.onnx", "converted")),
        other("full", "fp32", 16, "fp32", **named("full.onnx")),
        other("q", "int8", 2, "int8", ran_precision="fp32", **named("q.onnx"), **judged),
    ]


def test_compared_files_are_set_against_the_reference_whatever_its_precision(compared):
    assert speedups(*compared) == [None, (2, 0), (0.5, 0), (4, 0)]


def test_the_report_names_the_file_and_never_says_over_fp32(compared):
    report = Report([run(*compared)])
    (answer,) = report.answers
    assert answer.use == "openvino:cpu [q.onnx] int8"
    assert "4.00× (4.00–4.00) over half.onnx" in answer.costs
    assert "Most products ran in fp32." in answer.notes
    assert not any("what the file itself says" in note for note in answer.notes)
    assert any("The reference is not in fp32" in note for note in answer.notes)

    terminal.show(report, Console(file=(shown := io.StringIO()), width=200))
    files.write(report, Path("report"), Path("results"))
    pages = [Path("report", name).read_text("utf-8") for name in ("index.html", "report.md")]
    for text in " ".join(shown.getvalue().split()), *pages:
        assert "over the reference file" in text and "File MiB" in text
        assert "over fp32" not in text and "against fp32" not in text
