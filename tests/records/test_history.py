import json
from pathlib import Path

import pytest

from backbench.errors import BackbenchError
from backbench.records import history
from backbench.records.schema import AnchorRecord
from backbench.records.store import read_run
from made_up_runs import case, past_run, run


def test_the_history_reads_rewritten_records_and_skips_damage(caplog):
    paths = [past_run(number, 10 + number).path for number in range(3)]
    lines = [json.dumps(json.loads(line), sort_keys=True) for line in paths[0].open()]
    paths[0].write_bytes("\r\n".join(lines).encode())
    paths[1].write_bytes(paths[1].read_bytes()[:-20])
    read = history.read([Path("results")])
    assert [result.row.latency_ms for result in read] == [10, 12]
    assert "line 2 was cut off" in caplog.text


def test_each_damaged_record_among_many_is_reported_once(caplog):
    first = past_run(0, 10).path
    text = first.read_text(encoding="utf-8")
    for number in range(1, 40):
        copy = text.replace("r000", f"r{number:03}") + "\n" * (70_000 if number == 7 else 0)
        damaged = {
            5: copy[1:],
            6: "",
            8: copy + "{}\n",
            9: copy.replace('"format":1', '"format":2'),
        }
        first.with_stem(f"r{number:03}").write_text(damaged.get(number, copy), encoding="utf-8")
    assert len(history.read([first.parent], skip_newer=True)) == 37
    assert sorted(Path(message.split(".jsonl")[0]).name for message in caplog.messages) == [
        "r005",
        "r006",
        "r008",
        "r009",
    ]
    with pytest.raises(BackbenchError, match=r"r009\.jsonl: the record has format 2"):
        history.read([first.parent])


def test_an_anchor_has_the_kind_of_its_own_group_even_in_a_rewritten_record():
    cases = [case(name, [1], anchor_ms=2, group=name) for name in ("fp32", "fp16", "int8")]
    path = run(*cases, versions={"numpy": "2"}).path
    anchors = [AnchorRecord(workload=f"of {g}", group=g, blocks=[]) for g in ("fp32", "fp16")]
    with path.open("a", encoding="utf-8") as file:
        print(
            anchors[0].model_dump_json(), json.dumps(anchors[1].model_dump()), sep="\n", file=file
        )
    kinds = [(name, "2", "2", "1") for name in ("of fp32", "of fp16", None)]
    assert [result.anchor for result in history.read([path.parent])] == kinds
    assert [result.anchor for result in history.of_run(read_run(path)).values()] == kinds


def test_a_named_file_of_another_kind_is_called_what_it_is(cli):
    Path("model.bin").write_bytes(b"GGUF\x03\0\0\0" + bytes(64))
    done = cli("compare", "model.bin", "model.bin")
    assert done.code == 2 and "not a run record, but" in done.stderr and "GGUF" in done.stderr
