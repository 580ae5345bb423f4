import pytest
from rich.console import Console

from backbench.analysis.rankings import Constraints
from backbench.report import content, tables, terminal
from made_up_runs import MISSES, case, cells, run, scored

SURE = scored("accuracy", 0.908, 0.91, 0.002, -0.004, 0.008)
MAY_MISS = scored("accuracy", 0.904, 0.91, 0.006, -0.006, 0.018)
MAY_PASS = scored("accuracy", 0.89, 0.91, 0.02, 0.0, 0.04)
UNGATED = scored("accuracy", 0.904, 0.91, 0.006, -0.006, 0.018, max_drop=None)


def fp32(max_drop=0.01, **fields):
    task = scored("accuracy", 0.91, 0.91, 0, -0.05, 0.05, max_drop)
    return case("fp32", [100, 101, 99], **task | {"sqnr_db": 120, "cosine": 1} | fields)


def int8(fields, ms=40, **more):
    return case("int8", [ms, ms * 1.01, ms * 0.99], **fields | more)


def report(*cases, **demands):
    return content.Report([run(*cases)], Constraints(**demands))


def answer(*cases, **demands):
    return report(*cases, **demands).answers[0]


@pytest.mark.parametrize(
    ("fields", "score", "drop"),
    [
        (
            SURE,
            "accuracy 90.8% against the reference's 91.0%, on 500 samples",
            "a drop of 0.2 points (95% interval -0.4 to 0.8); the gate allows 1 point",
        ),
        (
            scored("accuracy", 0.914, 0.91, -0.004, -0.012, 0.004, 0.005),
            "accuracy 91.4% against the reference's 91.0%, on 500 samples",
            "0.4 points better (95% interval 1.2 better to 0.4 worse); the gate allows 0.5 points",
        ),
        (
            scored("neighbour_overlap", 0.93, 1, 0.07, 0.06, 0.08, 0.1, samples=2000),
            "neighbour overlap 93.0% against the reference, on 2,000 samples",
            "a drop of 7.0 points (95% interval 6.0 to 8.0); the gate allows 10 points",
        ),
        (
            scored("ssim", 0.9931, 1, 0.0069, 0.005, 0.008) | {"psnr_db": 38.24},
            "SSIM 0.9931 (PSNR 38.2 dB) against the reference, on 500 samples",
            "a drop of 0.0069 (95% interval 0.0050 to 0.0080); the gate allows 0.01",
        ),
        (
            scored("perplexity", 20.1, 20, 0.005, 0.002, 0.008),
            "perplexity 20.10 against the reference's 20.00, on 500 samples",
            "a rise of 0.50% (95% interval 0.20 to 0.80); the gate allows 1%",
        ),
        (
            scored("mine:bleu", 31.5, 31.2, -0.3, -0.5, -0.1, 0.5),
            "mine:bleu 31.50 against the reference's 31.20, on 500 samples",
            "0.30 better (95% interval 0.10 to 0.50 better); the gate allows 0.5",
        ),
    ],
)
def test_the_answer_leads_with_the_task_in_its_own_unit(fields, score, drop):
    found = answer(int8(fields))
    assert (found.task, found.notes) == ([score, drop], [])


def test_a_pass_that_may_be_a_miss_says_how_to_settle_it(cli):
    doubt, how = answer(fp32(), int8(MAY_MISS)).notes
    (found,) = cli("report", "--json").json["recommendations"]
    assert (found["precision"], found["is_settled"]) == ("int8", False)
    # The interval reaches three times as far as the gate is, so it takes about nine times as many.
    assert found["samples_to_settle"] == pytest.approx(9 * 500, rel=0.3)
    assert doubt.startswith("The interval reaches past the gate, so this pass may be a miss.")
    asked = int(how.split("--samples ")[1].split(".")[0])
    assert f"About {asked:,} samples" in doubt
    assert found["samples_to_settle"] <= asked <= 1.1 * found["samples_to_settle"]


def test_a_faster_miss_that_may_be_a_pass_is_told_but_fp32_is_not_doubted():
    shown = report(fp32(), int8(MAY_PASS))
    found = shown.answers[0]
    assert found.use == "openvino:cpu fp32" and "pass may be a miss" not in str(found)
    assert found.notes[0].startswith(
        "openvino:cpu int8 takes 40.0 ms, but misses the gate of 1 point: accuracy 89.0%, a drop "
        "of 2.0 points (0.0 to 4.0). Its interval reaches inside the gate, so this miss may be a"
    )
    (chosen,) = content.as_json(shown)["recommendations"]
    assert (chosen["is_settled"], chosen["samples_to_settle"]) == (True, None)
    assert [miss["case_id"] for miss in chosen["unsettled_misses"]] == [int8({}).row.case_id]


def test_fp32_that_differs_by_more_than_rounding_is_doubted_like_any_case():
    assert "may be a miss" in answer(fp32(sqnr_db=40)).notes[0]


def test_a_drop_on_the_gate_passes_and_no_number_of_samples_is_promised():
    found = answer(int8(scored("accuracy", 0.98, 0.99, 0.99 - 0.98, 0, 0.02)))
    assert found.task[1].startswith("a drop of 1.0 points")
    assert "too near the gate" in found.notes[0]


def test_when_fp32_wins_a_slower_precision_still_gets_its_verdict():
    (note,) = answer(fp32(), int8(SURE, ms=150)).notes
    assert "no faster, though it passes the gate: accuracy 90.8%" in note


def test_when_nothing_passes_the_reference_and_the_samples_are_still_given():
    found = answer(int8(scored("accuracy", 0.5, 0.91, 0.41, 0.3, 0.5)))
    assert found.use is None
    assert found.notes[-1] == "That accuracy is on 500 samples, where the reference's is 91.0%."


def test_a_miss_of_the_cosine_alone_points_to_max_drop_which_then_gates(cli):
    miss, hint = answer(fp32(None), int8(UNGATED, **MISSES)).notes
    assert "cosine 0.9 is below the gate: accuracy 90.4%, a drop of 0.6 points" in miss
    assert "--max-drop 1% gates on accuracy instead" in hint
    for gate, precision in ("1%", "int8"), ("0.01", "int8"), ("0.5%", "fp32"):
        (found,) = cli("report", "--max-drop", gate, "--json").json["recommendations"]
        assert found["precision"] == precision
    assert "write 1%" in cli("report", "--max-drop", "1").stderr


@pytest.mark.parametrize(
    ("fields", "demands", "use", "gate"),
    [
        (MAY_PASS, {"max_drop": 0.02}, "int8", "2 points."),
        (MAY_PASS, {"min_cosine": 0.5}, "fp32", "1 point and cosine 0.5."),
        (MAY_MISS, {"min_cosine": 0.99999}, "fp32", "1 point and cosine 0.99999."),
        (MAY_PASS, {"min_cosine": 0.5, "max_drop": 0.03}, "int8", "3 points and cosine 0.5."),
    ],
)
def test_a_recorded_max_drop_holds_until_another_is_given(fields, demands, use, gate):
    shown = report(fp32(), int8(fields), **demands)
    assert shown.answers[0].use == f"openvino:cpu {use}"
    stated = f"The gate for fp32, int8 is a drop in accuracy of at most {gate}"
    assert stated in content.footnotes(shown.models[0])


def test_more_samples_are_not_advised_for_a_case_that_misses_the_cosine_anyway():
    assert "samples would" not in str(answer(fp32(), int8(MAY_PASS), min_cosine=0.99999).notes)


def test_another_gate_keeps_the_doubt_of_the_labels():
    reason = f"{MAY_PASS['reason']}; no more than a guess; check the labels"
    found = answer(int8(MAY_PASS, reason=reason), max_drop=0.5)
    assert found.notes == ["Caution: no more than a guess; check the labels."]


def test_max_drop_recommends_no_unscored_case_and_leaves_a_model_without_a_task_alone():
    found = answer(fp32(None), int8({}), max_drop=0.01)
    assert found.use == "openvino:cpu fp32" and "task was not scored" in found.notes[0]
    found = content.Report([run(int8({}), run_id="r2")], Constraints(max_drop=0.01)).answers[0]
    assert found.use and found.notes == ["No task was scored here, so --max-drop changes nothing."]


def test_a_score_on_made_up_inputs_is_only_indicative():
    assert "only indicative: synthetic inputs" in answer(int8(SURE, inputs="synthetic")).task[0]


def test_cut_text_and_agreement_are_explained():
    agreement, cut = answer(int8(scored("agreement", 1, 1, 0, 0, 0.005), cut_samples=3)).notes
    assert agreement.startswith("Agreement is not accuracy")
    assert cut.startswith("3 of the samples were cut") and "--dim" in cut


def test_the_table_has_the_tasks_columns_and_marks_what_is_unsure():
    (results,) = report(fp32(agreement=1), int8(MAY_MISS, agreement=0.9996)).models
    table = tables.of_model(results)[0]
    found = dict(
        zip((c.title for c in table.columns), zip(*cells(table), strict=True), strict=True)
    )
    assert found["Accuracy"] == ("91.0%", "90.4%")
    assert found["Drop points"] == ("0", "0.6 (-0.6 to 1.8)")
    assert found["Agreement"] == ("100.0%", "99.96%")
    assert found["Gate"] == ("passes", "passes (unsure)")


@pytest.mark.parametrize("width", [80, 100])
@pytest.mark.parametrize("processes", [1, 3])
@pytest.mark.parametrize("fields", [MAY_MISS, UNGATED])
def test_no_word_of_the_terminals_table_is_split(width, processes, fields):
    cases = [
        case(precision, [ms] * processes, "onnxruntime:cpu", file_mib=ms, **fields)
        for precision, ms in (("fp32", 255), ("int8", 64))
    ]
    console = Console(record=True, width=width)
    terminal.show(report(*cases), console)
    table = console.export_text().split("\nmodel, n=8\n")[1]
    words = table.split()
    assert words.count("onnxruntime:cpu") == words.count("90.4%") == words.count("(-0.6") == 2
    assert "SQNR" not in words and {"Accuracy", "Speed-up", "passes"} <= set(words)
