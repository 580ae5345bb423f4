"""`backbench ab --calibrate`."""

from backbench.jobs import error_rates
from backbench.jobs.ab import PairRule


def test_live_trials_are_told_from_replayed_ones(cli, monkeypatch):
    monkeypatch.setattr(PairRule, "max_rounds", 3)
    monkeypatch.setattr(error_rates, "DEPTH", 1)
    monkeypatch.setattr(error_rates, "_WANTED_MS", 1)
    findings = cli("ab", "--calibrate", "--trials", 1, "--budget", 0.1, "--json").json["findings"]
    assert [found["live"]["trials"] for found in findings] == [1, 1, 1]
    assert [found["replayed"]["inconclusive"] for found in findings] == [1000] * 3
