"""What `optimize` says and writes of made-up searches."""

import io
import itertools
import json
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from matplotlib.text import Annotation, Text
from rich.console import Console

import made_up_runs
from backbench.analysis import looser_gates
from backbench.analysis.gate_use import gate_use
from backbench.records.searches import FloatLayer
from backbench.report import search_answers, search_chart, search_json, search_terminal, searches
from backbench.report.search_tables import Tables
from made_up_searches import result, search

NAME = "=a|<img src=x onerror=alert(1)>$b$"


def said(found):
    answer = search_answers.answer(found)
    return " ".join([answer.verdict, *answer.findings, *answer.details, *answer.notes])


def task(drop, **fields):
    lo, hi = drop - 0.012, drop + 0.014
    return made_up_runs.scored("accuracy", 0.9 - drop, 0.9, drop, lo, hi, samples=200, **fields)


def layer(node):
    return FloatLayer(node=node, op_type="MatMul", error_share=0.6, saved_ms=0.1, reason="coarse")


def test_the_answer_has_the_accepted_figures_and_none_of_the_searchs():
    winner = result("mixed", 1.6, "int8", 0.9993, [layer("fc")], file_mib=22, recipe="smoothed")
    text = said(search(winner, tried=[result("mixed", 1.93, "int8", 0.99977)]))
    for part in (
        "use openvino:cpu mixed [int8]",
        "1.60× (1.57–1.63) as fast as the fastest fp32 case",
        "On 200 held-out samples, its worst output has a cosine of 0.999300",
        "its file has 22.0 MiB (fp32: 86.0)",
        "Recipe: smoothed. 1 layer stays in float: fc. Settings: 2 threads.",
        "100 for calibration, 199 for the search, and 200 held out",
    ):
        assert part in text
    assert "1.93" not in text
    assert "0.99977" not in text


def test_only_the_settings_that_the_search_changed_are_named():
    def with_settings(one, **config):
        return one.replace(case=one.case.replace(settings={"config": config}))

    default = with_settings(result("fp32", 1), HINT="LATENCY")
    winner = with_settings(result("int8", 2), HINT="LATENCY", GROUP=32)
    assert "Settings: 2 threads, GROUP=32." in said(search(winner, baseline=default))


def test_an_unsure_pass_asks_for_twice_the_samples_that_would_settle_it():
    text = said(search(result("int8", 2, **task(0.005))))
    assert "may be a miss. About 1,400 samples would settle it." in text
    assert "`--samples 2800`" in text


@pytest.mark.parametrize(
    ("fields", "flags"),
    [
        ({"cosine": 0.998}, "--min-cosine 0.9974"),
        (task(0.025), "--max-drop 2.5%"),
        ({"min_cosine": -1, "min_sqnr_db": 40, "status": "inaccurate"}, "--min-sqnr-db 35"),
        ({"cosine": 0.998, "min_sqnr_db": 20}, "--min-cosine 0.9974 --min-sqnr-db 20"),
    ],
)
def test_if_fp32_wins_the_answer_gives_the_flag_that_buys_more(fields, flags):
    text = said(search(None, result("int8", 1.1, **fields)))
    assert "the winner is fp32 with its best settings" in text
    assert f"With `{flags}`, openvino:cpu int8 should pass, and it is 1.10× (1.08–1.12)" in text


@pytest.mark.parametrize(("speedup", "is_told"), [(1.6, False), (2, True)])
def test_beside_a_winner_only_a_much_faster_miss_is_told(speedup, is_told):
    found = search(result("fp16", 1.5), result("int8", speedup, cosine=0.99))
    assert ("--min-cosine" in said(found)) == is_told


def test_a_looser_gate_fits_the_searchs_samples_too():
    found = search(None, result("int8", 2), tried=[result("int8", 2, cosine=0.99)])
    assert "`--min-cosine 0.987`" in said(found)
    assert "It passes on the held-out samples, but on the search's it missed" in said(found)


@given(st.floats(-0.5, 0.9989), st.floats(-20, 39), st.floats(0.011, 50))
def test_a_looser_gate_leaves_the_room_that_a_search_asks_for(cosine, sqnr_db, drop):
    gates = {"min_sqnr_db": 40, "max_drop": 0.01, "task_drop": drop}
    row = result("int8", 2, cosine=cosine, sqnr_db=sqnr_db, **gates).case.row
    loosened = row.replace(**vars(looser_gates.admitting([row])))
    assert gate_use(loosened, with_task=False) <= 0.8
    assert drop <= loosened.max_drop * (1 + 1e-9) <= drop * 1.11


@pytest.mark.parametrize(
    ("tried", "part"),
    [
        (result("int8", 0.9, cosine=0.9), "Nothing that was tried clearly beats fp32"),
        (result("int8", 2, cosine=0.9), "int8 looked better but did not pass"),
        (result("int8", 2), "int8 passed and looked better, but was not measured afresh."),
        (result("int8", 2, outcome="untried"), "int8 looked better. It was not measured afresh"),
        (
            result("int8", 1, status="skipped", reason="no kernels", outcome="unusable").replace(
                speedup=None
            ),
            "openvino:cpu int8 could not be used: no kernels.",
        ),
    ],
)
def test_no_gain_is_promised_without_a_finalist(tried, part):
    text = said(search(None, tried=[tried]))
    assert part in text
    assert "--min-cosine" not in text


def test_favourites_that_were_turned_down_are_named():
    missed, slow = result("int8", 1.6, cosine=0.9985), result("bf16", 1.01)
    ids = [one.case.row.case_id for one in (missed, slow)]
    text = said(search(result("fp16", 1.5), missed, slow, rejected=ids))
    assert "preferred openvino:cpu int8, but on the held-out samples its cosine 0.998500" in text
    assert "preferred openvino:cpu bf16, but measured afresh it is 1.01× (0.99–1.03)" in text
    assert "its pass is less sure" in text
    assert "while the machine is idle" not in text


def test_a_large_gain_that_noise_hid_is_worth_another_search():
    noisy = result("int8", 1.23).replace(speedup_lo=0.87, speedup_hi=1.76)
    text = said(search(None, noisy, rejected=[noisy.case.row.case_id]))
    assert "no clear gain. The timings varied widely, so search again" in text


def test_a_noisy_timing_is_not_blamed_on_the_samples():
    noisy = result("int8", 1.2, latency_lo_ms=4.0, latency_hi_ms=17.0)
    noisy = noisy.replace(speedup_lo=0.6, speedup_hi=2.4)
    text = said(search(noisy))
    assert "1.20× (0.60–2.40)" in text
    assert "it takes 8.33 ms (noisy timing)" in text
    table = Tables(search(noisy)).finalists
    cells = {column.cell(noisy) for column in table.columns}
    assert cells >= {"1.20× (0.60–2.40)", "8.33 ms (noisy timing)"}


def test_the_answer_tells_of_time_resuming_and_synthetic_figures():
    winner = result("int8", 2, inputs="synthetic", weights="synthetic")
    tried = [winner, result("int4-weights", 3, outcome="untried")]
    text = said(search(winner, tried=tried, out_of_time=True, left_out=["a b"], resumed_trials=7))
    assert "Not tried: a b. Not finished: openvino:cpu int4-weights." in text
    assert "which had measured 7 candidates" in text
    assert "(only indicative: synthetic weights and inputs)" in text


def test_the_goal_memory_is_judged_by_the_peak():
    small, smaller = result("int8", 0.8, peak_rss_mib=60), {"peak_rss_mib": 40, "cosine": 0.99}
    answer = search_answers.answer(search(small, result("int4", 0.5, **smaller), goal="memory"))
    assert answer.findings[0] == "Its peak memory is 60 MiB (fp32: 100)."
    assert "has a peak of 40 MiB against the winner's 60" in answer.notes[0]


def test_a_winner_that_misses_is_not_recommended():
    text = said(search(None, baseline=result("fp32", 1, cosine=0.9)))
    assert text.startswith("nothing passes the gate Even openvino:cpu fp32 is not accepted")


def test_the_terminal_keeps_to_100_columns_and_flags_stay_whole():
    winner = result("mixed", 1.6, "int8," + "long-name," * 9, **task(0.005))
    out = io.StringIO()
    found = search(winner, result("int8", 2, **task(0.03)))
    search_terminal.show(found, Console(file=out, width=200))
    assert max(map(len, out.getvalue().splitlines())) <= 100
    for part in "`--max-drop 3%`", "2.00× (1.96–2.04)", "winner (unsure)":
        assert part in out.getvalue()


def test_the_json_has_rows_of_the_case_table():
    found = search(result("int8", 2))
    document = search_json.as_json(found, Path("model.onnx"))
    winner = document["winner"]
    assert winner.items() >= found.winner.case.row.model_dump().items()
    assert (winner["speedup_lo"], winner["speedup"], winner["speedup_hi"]) == (1.96, 2, 2.04)
    assert winner["file"] == "model.onnx"
    assert [(r["precision"], r["speedup"]) for r in document["front"]] == [("int8", 2), ("fp32", 1)]
    assert {row["is_provisional"] for row in document["tried"]} == {True}


def test_the_reports_files_keep_users_text_as_text():
    winner = result("mixed", 2, NAME, layers=[layer(NAME)], scenario=NAME)
    failed = result("int8", 1, status="failed", reason=NAME, outcome="unusable")
    page = searches.write(search(winner, tried=[winner, failed]), Path("out")).read_text("utf-8")
    markdown = Path("out/report.md").read_text("utf-8")
    assert "<img src=x" not in page
    assert "<td>coarse</td>" in page
    assert (
        r"| =a\|\<img src=x onerror=alert(1)\>\$b\$ | MatMul | 60.0% | 0.100 | coarse |" in markdown
    )
    assert Path("out/charts/search.png").read_bytes().startswith(b"\x89PNG")
    table = pd.read_csv("out/candidates.csv")
    assert list(table.is_provisional) == [False, False, True, True]
    assert table.float_layers[1] == table.reason[3] == f"'{NAME}"
    assert json.loads(Path("out/search.json").read_text("utf-8"))["winner"]["speedup"] == 2


@pytest.mark.parametrize(
    ("fields", "goal"),
    [({}, "latency"), (task(0), "memory"), ({"min_cosine": -1, "min_sqnr_db": 30}, "latency")],
)
def test_the_labels_of_25_points_in_a_cluster_are_apart(fields, goal):
    tried = [result("int8", 1.5 + at / 1000, f"g={at}", **fields) for at in range(25)]
    baseline = result("fp32", 1, **fields)
    figure = Figure((10, 4), layout="constrained")
    search_chart.draw(figure, search(tried[0], baseline=baseline, tried=tried, goal=goal))
    figure.draw_without_rendering()
    labels = [text for text in figure.axes[0].texts if isinstance(text, Annotation)]
    assert {label.get_text() for label in labels} == set(map(str, range(1, 27)))
    boxes = list(map(Text.get_window_extent, labels))
    assert not any(one.overlaps(other) for one, other in itertools.combinations(boxes, 2))
    intervals = [line for line in figure.axes[0].lines if line.get_linewidth() == 1.5]
    intervals = [line.get_window_extent() for line in intervals if len(line.get_xdata()) == 2]
    assert intervals
    assert not any(box.overlaps(interval) for box in boxes for interval in intervals)
