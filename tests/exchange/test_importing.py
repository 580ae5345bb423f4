"""Reading other tools' results, and `backbench import`."""

import json
import statistics
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import backbench
from backbench.exchange import importing
from backbench.exchange.importing import Labels

SAMPLES = Path(__file__).parents[3] / "shared" / "samples" / "results"


CALLS = [{"h2dMs": 0.5, "computeMs": ms, "d2hMs": 0, "latencyMs": ms + 0.5} for ms in (4, 2, 3)]


STATS = {"median": 0.002, "min": 0.001, "max": 0.004, "rounds": 9, "mean": 0.0021}


def imported(path, **labels):
    return importing.read(importing.load(path), path, Labels(**labels))


def read(document, **labels):
    text = document if isinstance(document, str) else json.dumps(document)
    Path("in.json").write_text(text, encoding="utf-8")
    return imported(Path("in.json"), **labels)


def test_trtexec_times_keep_what_is_known_and_nothing_else(cli):
    Path("times.json").write_bytes(b"\xef\xbb\xbf" + json.dumps(CALLS, indent="\r\n").encode())
    for _ in range(2):
        (row,) = cli("import", "times.json", "-p", "Float16", "--json").json["cases"]
    assert (row["latency_ms"], row["compute_ms"], row["upload_ms"]) == (3.5, 3, 0.5)
    assert (row["precision"], row["samples"]) == ("fp16", 3)
    unknown = "download_ms", "ran_precision", "latency_lo_ms", "p90_ms", "peak_rss_mib", "weights"
    assert [row[name] for name in unknown] == [None] * len(unknown)
    assert len(backbench.load("results")) == 1
    assert cli("report").code == 0


def test_pytest_benchmarks_file_comes_back_out(cli):
    document = {
        "benchmarks": [{"name": "test_a", "fullname": "t.py::test_a", "stats": STATS}],
        "machine_info": {"node": "secret-host", "system": "Linux"},
        "commit_info": {"id": "unversioned"},
        "datetime": "2020-01-02T03:04:05+01:00",
    }
    header, (case,) = read(document)
    assert (header.started, header.git) == ("2020-01-02T02:04:05.000+00:00", None)
    assert (case.row.case_id, case.row.latency_ms, case.row.samples) == ("t.py::test_a", 2, 9)
    assert "secret-host" not in header.model_dump_json()
    assert cli("import", "in.json").code == cli("report").code == 0
    (again,) = cli("export", "-f", "pytest-benchmark").json["benchmarks"]
    assert STATS.items() <= again["stats"].items()


@pytest.mark.parametrize(
    ("document", "said"),
    [
        ('[{"latencyMs": 1', "not valid JSON.*line 1"),
        ("[" * 100_000, "nested too deeply"),
        ('[{"latencyMs": NaN, "computeMs": 1}]', r"`\[0\].latencyMs`"),
        ([*CALLS, {"latencyMs": -1, "computeMs": 1}], r"`\[3\].latencyMs`"),
        ([], "holds no results"),
        ({"cases": []}, "another kind of JSON"),
        ({"benchmarks": [{"name": "a"}]}, r"`benchmarks\[0\].stats` is required"),
        ({"benchmarks": [{"name": "a", "stats": STATS}] * 2}, "2 benchmarks are named 'a'"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_is_refused_with_its_cause(document, said):
    with pytest.raises(backbench.BackbenchError, match=said):
        read(document)


KEYS = st.sampled_from(["benchmarks", "name", "stats", "latencyMs", "computeMs", *STATS])


LEAVES = st.none() | st.floats() | st.integers() | st.text(max_size=2)


@given(st.recursive(LEAVES, lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner)))
def test_any_json_is_read_or_refused(document):
    try:
        _, cases = read(json.dumps(document))
    except backbench.BackbenchError as error:
        assert "in.json" in str(error)
    else:
        assert all(case.row.latency_ms > 0 for case in cases)


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="the public samples are not here")
def test_real_files_give_their_own_medians():
    for path in SAMPLES.glob("trtexec*timing.json"):
        (case,) = imported(path)[1]
        times = [call["latencyMs"] for call in json.loads(path.read_bytes())]
        assert (case.row.latency_ms, case.row.upload_ms) == (statistics.median(times), None)
    for path in SAMPLES.glob("pytest-benchmark*"):
        medians = [
            1e3 * each["stats"]["median"] for each in json.loads(path.read_bytes())["benchmarks"]
        ]
        assert [case.row.latency_ms for case in imported(path)[1]] == medians
