"""What commit dd23fb0 wrote and read must read the same in every later release."""

import json
from pathlib import Path

import pandas as pd
import pytest

import backbench
from backbench.backends.catalog import installed
from backbench.jobs import compare as compare_job
from backbench.records.metrics import Thresholds
from backbench.records.store import read_run
from backbench.report import content, files
from backbench.scenario import loading
from made_up_runs import run

FOLDER = Path(__file__).parents[1] / "fixtures" / "dd23fb0"
RECORD = FOLDER / "run.jsonl"


def assert_holds(found, expected, where=""):
    """Assert that every stored value came back. A later release may add fields."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_holds(found[key], value, f"{where}.{key}")
    elif isinstance(expected, list):
        for at, pair in enumerate(zip(found, expected, strict=True)):
            assert_holds(*pair, f"{where}[{at}]")
    else:
        assert found == expected, where


@pytest.mark.parametrize("name", ["scenario", "drafted"])
def test_a_scenario_reads_to_the_same_values(name):
    text = (FOLDER / f"{name}.toml").read_text(encoding="utf-8")
    Path("case.toml").write_text(text.replace('= "FILL IN"', "= [32, 128]"), encoding="utf-8")
    scenario = loading.read(Path("case.toml"), installed()).scenario
    expected = json.loads((FOLDER / f"{name}.json").read_bytes())
    assert_holds(scenario.model_dump(mode="json", by_alias=True), expected)


def test_the_record_opens_whole(caplog):
    stored, lines = read_run(RECORD), list(map(json.loads, RECORD.read_bytes().splitlines()))
    cases = {line["row"]["case_id"]: line for line in lines if line["kind"] == "case"}
    assert_holds(stored.header.model_dump(mode="json"), lines[0])
    assert_holds({c.row.case_id: c.model_dump(mode="json") for c in stored.cases}, cases)
    anchors = [line for line in lines if line["kind"] == "anchor"]
    assert_holds([anchor.model_dump(mode="json") for anchor in stored.anchors], anchors)
    assert len(cases) == 8 and anchors and not (stored.missing or caplog.text)


def test_the_record_loads_with_its_columns_in_order():
    table = backbench.load(RECORD)
    stored = list(json.loads(RECORD.read_bytes().splitlines()[1])["row"])
    assert [column for column in table if column in stored] == stored
    assert table["status"].value_counts().to_dict() == {"ok": 6, "skipped": 2}
    gains = table[["speedup", "speedup_lo", "speedup_hi"]].dropna(how="all")
    assert gains.round(2).values.tolist() == [[1.81, 1.43, 2.28]]  # as that release reported


@pytest.mark.runtime
def test_the_record_gives_the_same_findings():
    runs = [read_run(RECORD)]
    files.write(content.Report(runs), Path("out"))
    text = Path("out/report.md").read_text(encoding="utf-8")
    for said in (
        "**onnxruntime:cpu int8** | 3.95 ms (too few samples) | 1.81× (1.43–2.28)",
        "npu:emulated int8 passes the gate, in ≥ 0.0604 ms (estimated).",
        "under load: The most items per second within a p99 of 500 ms are 140 (130–150)",
        "first has the largest error alone: SQNR 37.0 dB.",
        "openvino:gpu fp16 (2 cases of tiny): OpenVINO finds no gpu device",
    ):
        assert said in text
    assert pd.read_csv("out/nodes.csv")["node"].tolist()[:3] == ["embed", "sum", "first"]


def test_the_record_compares_with_a_new_one():
    stored = read_run(RECORD)
    slower = [
        c.replace(row=c.row.replace(latency_ms=1.0)) if c.row.is_estimated else c
        for c in stored.cases
    ]
    outcome = compare_job.compare(
        str(RECORD), str(run(*slower).path), Path("results"), Thresholds()
    )
    regressed = [(c.precision, c.metric) for c in outcome.comparisons if c.verdict == "regressed"]
    assert regressed == [("int8", "latency"), ("config", "latency")]
    assert (len(outcome.skipped), outcome.added, outcome.removed) == (2, [], [])
