"""An unknown device or precision, and a timed region that differs, reach whoever reads a result."""

from types import SimpleNamespace

import pytest

from backbench.analysis import timed_regions
from backbench.analysis.rankings import Constraints, ThroughputRanking
from backbench.analysis.regating import regated
from backbench.cli.runs import lacks_targets
from backbench.records.row import Row
from backbench.report import answers
from backbench.scenario.schema import Gate
from backbench_runners.regions import PAGEABLE, PINNED

DOUBT = "the runtime doesn't say how much of it ran in fp32"


def row(target="onnxruntime:qnn", **fields):
    names = dict.fromkeys(("scenario", "shape", "variant", "case_id", "run_id", "machine_id"), "m")
    figures = {"status": "ok", "latency_ms": 1.0, "max_ms": 2.0, "throughput_per_s": 9.0}
    return Row(target=target, precision="fp32", **names | figures | fields)


@pytest.mark.parametrize(
    ("device_share", "code"), [(1.0, "precision_unknown"), (None, "placement_unknown")]
)
def test_a_doubt_outlives_another_gate(device_share, code):
    judged = row(cosine=0.9, sqnr_db=7.0, device_share=device_share).with_doubt(code, DOUBT)
    missed = regated(judged, Gate(min_cosine=0.99), None)
    assert (missed.status, missed.reason.count(DOUBT)) == ("inaccurate", 1)
    passed = regated(missed, Gate(min_cosine=0.5), None)
    assert (passed.status, passed.reason_code, passed.reason) == ("ok", code, DOUBT)


def test_a_runtimes_warning_stays_a_doubt_of_the_placement():
    warning = "a compile for the Neural Engine failed"
    judged = row(cosine=0.9, sqnr_db=7.0, device_share=1.0, runtime_warning=warning)
    missed = regated(judged.with_doubt("placement_unknown", warning), Gate(min_cosine=0.99), None)
    assert regated(missed, Gate(min_cosine=0.5), None).reason_code == "placement_unknown"


def test_fp32_that_may_be_less_is_trusted_only_if_it_was_judged():
    assert row().is_trusted
    assert not row(doubt=DOUBT).is_trusted
    assert row(doubt=DOUBT, cosine=1.0).is_trusted


def test_a_recommendation_carries_its_doubt_and_the_regions():
    best = row(cosine=1.0, doubt=DOUBT, timed_region=PAGEABLE)
    rival = row("tensorrt:cuda", throughput_per_s=1.0, timed_region=PINNED)
    text = answers.under_load(ThroughputRanking("load", [best, rival], Constraints()))
    assert f"Caution: {DOUBT}." in text
    assert f"{PAGEABLE} on onnxruntime:qnn; {PINNED} on tensorrt:cuda." in text
    assert timed_regions.notes([best, best, row("npu:emulated")]) == []


def test_a_comparison_notes_a_region_that_changed():
    old, pageable, pinned = (row(timed_region=one) for one in (None, PAGEABLE, PINNED))
    assert f"from {PAGEABLE} to {PINNED}" in timed_regions.change(pageable, pinned)
    assert "base doesn't say" in timed_regions.change(old, pinned)
    assert not timed_regions.change(old, pageable)
    assert not timed_regions.change(pinned, pinned)


def test_strict_names_an_unconfirmed_case_and_does_not_fail(capsys):
    assert not lacks_targets(SimpleNamespace(targets=["onnxruntime:qnn"]), [row(doubt=DOUBT)])
    assert f"m is unconfirmed: {DOUBT}" in " ".join(capsys.readouterr().err.split())
