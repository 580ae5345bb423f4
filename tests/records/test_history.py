import json
from pathlib import Path

from backbench.records import history
from made_up_runs import past_run


def test_the_history_reads_rewritten_records_and_skips_damage(caplog):
    paths = [past_run(number, 10 + number).path for number in range(3)]
    lines = [json.dumps(json.loads(line), sort_keys=True) for line in paths[0].open()]
    paths[0].write_bytes("\r\n".join(lines).encode())
    paths[1].write_bytes(paths[1].read_bytes()[:-20])
    read = history.read([Path("results")])
    assert [result.row.latency_ms for result in read] == [10, 12]
    assert "line 2 was cut off" in caplog.text
