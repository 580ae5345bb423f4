from dataclasses import replace
from pathlib import Path

import small_models
from backbench.scenario.workloads import WORKLOAD_TABLES, WorkloadTable
from repeated_workload import Repeated


class RepeatedTable(WorkloadTable):
    calls: int

    def cases(self, case, backend, selection):
        return [replace(case.labelled(calls=self.calls), workload=Repeated(self.calls))]


def test_a_new_workload_needs_only_its_class_and_its_table(cli, faulty_backend, monkeypatch):
    monkeypatch.setitem(WORKLOAD_TABLES, "repeated", RepeatedTable)
    Path("s.toml").write_text(f"model = '{small_models.mlp()}'\nrepeated.calls = 5")
    flags = "-t", "faulty:sleep", "-p", "fp32", "--quick", "--json", "--report", "out"
    found = cli("run", "s.toml", *flags).json
    single, repeated = found["cases"]
    assert (single["variant"], repeated["variant"]) == ("", "calls=5")
    assert repeated["min_ms"] >= 5 * 20  # the runner sleeps for 20 ms in each call
    assert repeated["cosine"] > 0.999 and repeated["group"] != single["group"]
    assert "calls=5" in Path("out/report.md").read_text(encoding="utf-8")
