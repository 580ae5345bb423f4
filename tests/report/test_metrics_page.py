from pathlib import Path

from backbench.report import metrics_page


def test_the_page_of_metrics_is_current():
    kept = (Path(__file__).parents[2] / "docs/reference/metrics.md").read_text(encoding="utf-8")
    assert kept == metrics_page.page(), "run `python -m backbench.report.metrics_page` into it"
