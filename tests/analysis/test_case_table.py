import numpy as np
import pandas as pd
import pytest
from scipy import stats

from backbench.analysis.case_table import annotated_table, case_table
from backbench.records.row import Row
from backbench.records.schema import Git
from made_up_runs import case, run

ADDED = ["started", "commit", "speedup", "speedup_lo", "speedup_hi", "speedup_over"]


def test_the_annotated_table_adds_its_columns_at_the_end():
    git = Git(commit="ab" * 20, dirty=False)
    runs = [
        run(case("fp32", [5]), started="2026-03-01T01:30:00.000+02:00", git=git),
        run(case("fp32", [5]), run_id="r2", started="not a date"),
    ]
    table = annotated_table(runs)
    assert list(table) == [*Row.model_fields, *ADDED]
    pd.testing.assert_frame_equal(table.drop(columns=ADDED), case_table(runs))
    assert table["started"][0] == pd.Timestamp("2026-02-28 23:30", tz="UTC")
    assert str(table["started"].dt.tz) == "UTC" and pd.isna(table["started"][1])
    assert table["commit"][0] == "ab" * 20 and pd.isna(table["commit"][1])
    assert list(annotated_table([run(run_id="empty")])) == list(table)


def test_a_speedup_is_the_paired_t_interval_over_processes():
    fp32_ms, int8_ms = [100, 104, 97, 101], [52, 49, 50, 47]
    table = annotated_table([run(case("fp32", fp32_ms), case("int8", int8_ms))])
    lo, hi = np.exp(stats.ttest_rel(np.log(fp32_ms), np.log(int8_ms)).confidence_interval())
    gain = stats.gmean(fp32_ms) / stats.gmean(int8_ms)
    assert list(table.loc[1, ADDED[2:5]]) == pytest.approx([gain, lo, hi])
    assert table["speedup_over"][1] == table["case_id"][0]
    assert table.loc[0, ADDED[2:]].isna().all()


def test_a_speedup_stays_within_its_run_target_shape_and_kind_of_timing():
    first = run(
        case("fp32", [100]),
        case("fp32", [400], size=16),
        case("int8", [100], size=16),
        case("int8", [10], size=32),
        case("int8", [10], "onnxruntime:cpu"),
        case("int8", [10], variant="requests=2", requests=2, throughput_per_s=200),
        case("fp16", status="skipped"),
        case("fp32", [], "a:b", timing="estimated", latency_ms=1),
        case("int8", [10], "a:b"),
    )
    table = annotated_table([first, run(case("int8", [10]), run_id="r2")])
    assert table["speedup"].dropna().to_dict() == {2: pytest.approx(4)}
    assert table["speedup_lo"].isna().all() and table["speedup_lo"].dtype == float
