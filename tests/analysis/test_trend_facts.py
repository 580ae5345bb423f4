"""Changes of a model in a history, and the histories that share a machine's name."""

import json
from pathlib import Path

from made_up_nights import nights

OLD = {"gmacs": 1.2, "parameters": 3000, "model_mib": 2.0, "file_mib": 2.0, "model_hash": "a" * 64}
NEW = {"gmacs": 1.6, "parameters": 4500, "model_mib": 3.0, "file_mib": 3.0, "model_hash": "b" * 64}


def found(cli):
    points = cli("trend", "--json").json["fact_changes"]
    return [(one["fact"], one["previous_run_id"][:4], one["run_id"][:4]) for one in points]


def test_two_runs_at_one_speed_show_a_changed_model_in_every_format(cli):
    nights([0], 10, OLD)
    nights([1], 10, NEW)
    done = cli("trend", "-o", "site", "--summary", "summary.md")
    assert "No change point" in done.stdout and "+33.3%" in done.stdout
    for name in "summary.md", "site/trend.md", "site/index.html":
        text = Path(name).read_text(encoding="utf-8")
        assert "arithmetic +33.3% (1.20 GMAC → 1.60 GMAC); parameters +50.0%" in text
        assert "0000000000..0101010101" in text and "The model changed in 1 case." in text
    document = json.loads(Path("site/trend.json").read_bytes())
    assert document["change_points"] == []
    assert {one["fact"]: (one["before"], one["after"]) for one in document["fact_changes"]} == {
        "arithmetic": (1.2, 1.6),
        "parameters": (3000, 4500),
        "file-size": (2, 3),
        "hash": ("a" * 64, "b" * 64),
    }


def test_an_unknown_fact_is_no_change_and_hides_none(cli):
    nights([0], 10, {"model_hash": OLD["model_hash"]})  # an older record
    nights([1], 10, OLD)
    nights([2], 10, {"status": "failed", "reason": "no such file"})
    nights([3], 10, OLD | {"model_hash": "c" * 64, "file_mib": None})
    nights([4], 10, OLD | {"model_hash": "c" * 64, "file_mib": 2.5})
    assert found(cli) == [("hash", "n001", "n003")]


def test_a_model_changes_once_for_a_name_even_on_a_cpu_without_a_past(cli):
    nights([0, 1], 10, OLD)
    nights([2], 20, NEW, cpu="EPYC")
    nights([3], 10, NEW)
    nights([4], 10, OLD, name="another")
    facts = "arithmetic", "parameters", "file-size", "hash"
    assert found(cli) == [(fact, "n001", "n002") for fact in facts]


def test_the_size_of_a_conversion_is_followed_on_each_cpu(cli):
    nights([0, 2], 10, OLD)
    nights([1, 3, 5], 10, OLD | {"file_mib": 1.0}, cpu="EPYC")
    nights([4], 10, OLD | {"file_mib": 2.2})
    assert found(cli) == [("size-as-run", "n002", "n004")]


def test_the_cpu_models_of_a_name_stand_together_and_each_has_its_own_past(cli):
    nights(range(0, 12, 2), 10, OLD)
    nights(range(12, 24, 2), 12, NEW)
    nights(range(1, 12, 2), 30, OLD, cpu="EPYC")
    nights(range(13, 24, 2), 30, NEW, cpu="EPYC")
    document = cli("trend", "--json", "-o", "site").json
    (change,) = document["change_points"]
    assert (change["machine_id"], change["run_id"]) == ("Xeon-hosted", "n012-hosted")
    assert change["causes"] == ["the model aaaaaaaa → bbbbbbbb", "arithmetic +33.3%"]
    assert [one["machine_name"] for one in document["series"]] == ["hosted"] * 2
    page = Path("site/index.html").read_text(encoding="utf-8")
    assert (page.count("<h2>History of"), page.count("<svg"), page.count("<polygon")) == (1, 2, 1)
    assert "on 1 machine (2 CPU models)" in page and "<td>Xeon (Xeon-h)</td>" in page
    text = Path("site/trend.md").read_text(encoding="utf-8")
    assert (text.count("\n#### "), text.count("```mermaid")) == (1, 2)
