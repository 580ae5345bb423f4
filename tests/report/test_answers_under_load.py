"""The recommended setting for several requests in flight."""

import made_up_runs as made_up
from backbench.analysis.rankings import Constraints
from backbench.report import content


def test_the_best_setting_is_the_fastest_within_the_budget():
    def setting(requests, rate, p99_ms, **fields):
        figures = {"throughput_per_s": rate, "p99_ms": p99_ms, "latency_budget_ms": 25} | fields
        return made_up.case(
            "fp32", [9], variant=f"requests={requests}", requests=requests, **figures
        )

    stored = made_up.run(
        setting(1, 100, 10),
        setting(2, 150, 20),
        setting(3, 170, None, max_ms=30),
        setting(4, 180, 40),
        setting(5, 900, 9, status="inaccurate"),
    )
    for limit_ms, said in (
        (None, "requests=2]"),
        (35, "requests=3]"),
        (50, "requests=4]"),
        (5, "No setting"),
    ):
        report = content.Report([stored], Constraints(max_latency_ms=limit_ms))
        assert said in report.under_load[0]
        assert not report.answers
