"""A run with arriving requests, on a real runtime."""

from pathlib import Path

import small_models

SCENARIO = """model = "mlp.onnx"
[throughput]
rate_per_s = [400, 1_000_000, "max"]
max_latency_ms = 0.001
"""


def test_a_run_has_a_steady_case_an_overloaded_one_and_one_over_its_budget(measure):
    small_models.mlp()
    Path("rates.toml").write_text(SCENARIO, encoding="utf-8")
    rows = {row.variant: row for row in measure("rates.toml", threads=1)}
    steady, overloaded, highest = (rows[f"rate={rate}"] for rate in (400, 1_000_000, "max"))
    assert (steady.rate_per_s, steady.late_share, steady.throughput_per_s) == (400, 1, None)
    assert steady.latency_ms and steady.service_ms and steady.wait_ms is not None
    assert (overloaded.reason_code, overloaded.latency_ms) == ("overloaded", None)
    assert (highest.reason_code, highest.max_rate_per_s) == ("over_budget", None)
    for row in steady, overloaded, highest:
        assert row.status == "ok" and row.peak_rss_mib and row.ran_device == "cpu"
