"""`backbench ab --calibrate`."""

import numpy as np

from backbench.jobs import error_rates
from backbench.jobs.pair_rule import PairRule
from backbench.records.metrics import Thresholds


def test_live_trials_are_told_from_replayed_ones(cli, monkeypatch):
    monkeypatch.setattr(PairRule, "max_rounds", 2)
    monkeypatch.setattr(error_rates, "DEPTH", 1)
    monkeypatch.setattr(error_rates, "_WANTED_MS", 1)
    monkeypatch.setattr(error_rates, "CONDITIONS", error_rates.CONDITIONS[1:3])
    flags = ("--trials", 1, "--budget", 0.1, "--threshold", "900%")
    findings = cli("ab", "--calibrate", *flags, "--json").json["findings"]
    assert [found["live"]["trials"] for found in findings] == [1, 1]
    assert [found["replayed"]["trials"] for found in findings] == [1000, 1000]
    assert all(len(found["live_trials"][0]["logs"]) >= 3 for found in findings)


def test_replay_catches_a_slowdown_and_nothing_else():
    def replayed(mean):
        logs = np.random.default_rng(2).normal(mean, 0.015, (20, 16)).tolist()
        fields = {"verdict": "unchanged", "case_verdict": "unchanged", "alarm": False}
        fields |= {"ratio": 1, "sequential_ratio": 1, "seconds": 40, "base_ms": 1}
        trials = [error_rates.Trial(logs=pairs, **fields) for pairs in logs]
        return error_rates.replay(trials, PairRule(Thresholds(), 40), 100).count("regressed")

    assert replayed(0) == 0
    assert replayed(0.05) >= 95
