import shutil
from pathlib import Path

import pytest

import backbench
from backbench.errors import describe_os_error
from backbench.records.store import find_runs, read_run
from made_up_runs import case, run

EXAMPLE = Path(__file__).parents[2] / "results" / "example"


def test_copying_files_merges_results():
    first = run(case("fp32", [5]))
    second = run(case("fp32", [7]), run_id="r2", machine_id="m2", folder="theirs")
    shutil.copy(second.path, "results")
    shutil.copy(first.path, "results/a copy.jsonl")
    table = backbench.load("results")
    assert list(zip(table["machine_id"], table["latency_ms"], strict=True)) == [
        ("m1", 5),
        ("m2", 7),
    ]
    assert [found.header.run_id for found in find_runs([], Path("results"))] == ["r2"]


def test_a_record_cut_anywhere_keeps_its_whole_cases():
    path = run(case("fp32", [5]), case("int8", [2])).path
    header, first, second = path.read_bytes().splitlines(keepends=True)
    for length in range(0, len(second) - 1, 37):
        path.write_bytes(header + first + second[:length])
        found = read_run(path)
        assert [record.row.precision for record in found.cases] == ["fp32"]
        assert len(found.missing) == 1


def test_a_damaged_line_is_reported_and_costs_only_itself(caplog):
    path = run(case("fp32", [5]), case("int8", [2])).path
    path.write_bytes(path.read_bytes().replace(b'"precision":"fp32"', b"\0\0"))
    assert list(backbench.load(path)["precision"]) == ["int8"]
    assert "line 2 is damaged" in caplog.text


@pytest.mark.parametrize(
    "resave", [lambda b: b.replace(b"\n", b"\r\n"), lambda b: b"\xef\xbb\xbf" + b]
)
def test_a_record_that_an_editor_saved_reads_the_same(resave):
    stored = run(case("fp32", [5]))
    stored.path.write_bytes(resave(stored.path.read_bytes()))
    assert read_run(stored.path) == stored


def test_a_newer_format_asks_for_an_upgrade():
    path = run(case("fp32", [5])).path
    path.write_bytes(path.read_bytes().replace(b'"format":1', b'"format":99'))
    with pytest.raises(backbench.BackbenchError, match=r"format 99.*upgrade"):
        backbench.load(path)


def test_the_example_opens_whole():
    (path,) = EXAMPLE.glob("*.jsonl")
    stored = read_run(path)
    assert stored.cases and not stored.missing


def test_a_full_disk_names_the_record(monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError) as raised:
        run(case("fp32", [5]))
    assert "r1.jsonl: the disk is full" in describe_os_error(raised.value)
