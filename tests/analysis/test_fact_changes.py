"""The facts that differ between two runs, as `compare` finds and words them."""

import json
from pathlib import Path

import pytest
from pydantic import ValidationError

import made_up_runs as made_up
from backbench.jobs.compare import compare
from backbench.records.comparisons import FactChange, Outcome
from backbench.records.facts import ARITHMETIC, FILE_SIZE, PARAMETERS
from backbench.records.metrics import Thresholds
from backbench.records.store import read_run
from backbench.report import comparison, fact_changes

OLD = {"model_hash": "a" * 64, "gmacs": 1.2, "parameters": 3000, "model_mib": 2, "file_mib": 2}
NEW = {"model_hash": "b" * 64, "gmacs": 1.6, "parameters": 4000, "model_mib": 3, "file_mib": 3}
OF_WEIGHTS = (
    "parameters +33.3% (3,000 → 4,000); file size +50.0% (2.00 MiB → 3.00 MiB); "
    "hash aaaaaaaa → bbbbbbbb."
)


def compared(base, head):
    for run_id, cases in ("r1", base), ("r2", head):
        records = (made_up.case(**{"precision": "fp32", "times_ms": [2]} | one) for one in cases)
        made_up.run(*records, run_id=run_id)
    return compare("r1", "r2", Path("results"), Thresholds())


def test_changed_facts_stand_in_every_output_though_the_timing_is_inconclusive(cli):
    compared(*([side, side | {"precision": "int8"}] for side in (OLD, NEW)))
    done = cli("compare", "r1", "r2", "--report", "out", "--summary", "job.md")
    found = json.loads(Path("out/comparison.json").read_bytes())
    assert (done.code, found["verdict"]) == (0, "inconclusive")
    assert [(one["fact"], one["base"], one["head"]) for one in found["facts"]] == 2 * [
        ("arithmetic", 1.2, 1.6),
        ("parameters", 3000, 4000),
        ("file-size", 2, 3),
        ("hash", "a" * 64, "b" * 64),
    ]
    sentence = f"model changed: arithmetic +33.3% (1.20 GMAC → 1.60 GMAC); {OF_WEIGHTS}"
    for text in done.stdout, Path("job.md").read_text(encoding="utf-8"):
        assert " ".join(text.split()).count(sentence) == 1
        assert "the model changed (arithmetic +33.3%)" in " ".join(text.split())


def test_an_unchanged_timing_is_not_headed_as_no_change():
    outcome = compared([OLD], [OLD | {"model_hash": "b" * 64}])
    rows = [row.replace(verdict="unchanged") for row in outcome.comparisons]
    outcome = outcome.replace(comparisons=rows, verdict="unchanged")
    expected = "No regression in 1 case, but the model changed (another hash)"
    assert comparison.headline([outcome]) == expected
    assert comparison.headline([outcome.replace(facts=[])]) == "Unchanged: 1 case"


@pytest.mark.parametrize(
    ("head_gmacs", "said"),
    [
        (3.2, "arithmetic +33.3% in each of 2 cases"),
        (
            4.8,
            "arithmetic +33.3% to +100.0% over 2 cases, "
            "most in model/openvino:cpu/fp32/n=16/ (2.40 GMAC → 4.80 GMAC)",
        ),
        (2.4, "arithmetic +33.3% (1.20 GMAC → 1.60 GMAC) in 1 of 2 cases"),
    ],
)
def test_a_models_shapes_share_one_sentence(head_gmacs, said):
    base = [OLD, OLD | {"size": 16, "gmacs": 2.4}]
    outcome = compared(base, [NEW, NEW | {"size": 16, "gmacs": head_gmacs}])
    assert fact_changes.sentences(outcome) == [f"model changed: {said}; {OF_WEIGHTS}"]


def test_a_targets_own_model_is_named_by_its_case():
    other = OLD | {"target": "onnxruntime:cpu"}
    (sentence,) = fact_changes.sentences(compared([OLD, other], [NEW, other]))
    assert sentence.startswith("model/openvino:cpu/fp32/n=8/ changed: ")


@pytest.mark.parametrize(
    ("base", "head", "changed"),
    [
        ({}, NEW, []),
        (OLD, {}, []),
        (OLD | {"gmacs": 0}, OLD | {"model_hash": "b"}, ["arithmetic", "hash"]),
        (OLD, NEW | {"model_hash": OLD["model_hash"], "file_mib": 2}, []),  # counted otherwise
        (OLD, OLD | {"file_mib": 1}, ["size-as-run"]),
        (OLD | {"compile_ms": 9}, OLD | {"file_mib": 1, "compile_ms": 9}, []),
        (OLD, OLD | {"size": 16, "gmacs": 2.4}, []),
        (OLD, NEW | {"size": 16}, ["arithmetic", "parameters", "file-size", "hash"]),
    ],
)
def test_only_what_both_sides_know_of_the_model_is_a_change(base, head, changed):
    assert [one.fact for one in compared([base], [head]).facts] == changed


def test_a_record_of_an_older_release_compares_by_the_facts_that_it_has():
    old = read_run(Path(__file__).parents[1] / "fixtures/dd23fb0/run.jsonl")
    case = next(case for case in old.cases if case.row.gmacs)
    changes = {"gmacs": case.row.gmacs * 2, "model_hash": "b", "parameters": 9, "model_mib": 1}
    made_up.run(case.replace(row=case.row.replace(**changes)))
    outcome = compare(str(old.path), "r1", Path("results"), Thresholds())
    assert [one.fact for one in outcome.facts] == ["arithmetic", "hash"]
    without_facts = outcome.model_dump(exclude={"facts", "agreements", "min_agreement"})
    assert Outcome.model_validate(without_facts).facts == []


def test_small_changes_and_those_from_zero_are_written_as_they_are():
    assert FILE_SIZE.change_text(44, 44 + 12 / 2**20) == "+12 B (now 44.0 MiB)"
    assert PARAMETERS.change_text(25_000_010, 25_000_000) == "-10 (now 25.0 million)"
    assert ARITHMETIC.change_text(0, 0.002) == "0 MAC → 2.00 MMAC"


@pytest.mark.parametrize("value", ["many", -1, float("nan"), 10**400])
def test_a_forks_amount_must_be_one(value):
    with pytest.raises(ValidationError):
        FactChange(case_id="c", fact="parameters", base=1, head=value)
