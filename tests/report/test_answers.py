import pytest

from backbench.analysis.rankings import Constraints
from backbench.report import content
from made_up_runs import MISSES, case, run

FP32 = case("fp32", [100, 101, 99], peak_rss_mib=300)


def answer(*cases):
    return content.Report([run(*cases)]).answers[0]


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
    assert (found.latency, found.speedup) == ("95.0 ms (too few samples)", "1.05× (no interval)")
    assert found.notes == ["Too few processes to tell it from openvino:cpu fp32."]


def test_a_slow_baseline_does_not_inflate_the_speedup():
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
    report = content.Report([stored], Constraints(**demands))
    assert report.answers[0].use == (use and f"openvino:cpu {use}")
    assert note in " ".join(report.answers[0].notes) and not report.problems


def test_constraints_take_units_and_reach_the_json(cli):
    run(FP32, case("bf16", [50, 50, 50], peak_rss_mib=2000))
    for limit, precision in ("2GiB", "bf16"), ("2 gb", "fp32"), ("100", None):
        found = cli("report", "--max-memory", limit, "--max-latency", "0.2s", "--json").json
        assert [row["precision"] for row in found["recommendations"]] == [precision]
    assert "expected a number of ms" in cli("report", "--max-latency", "1,5").stderr
