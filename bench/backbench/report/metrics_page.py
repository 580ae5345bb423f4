"""Prints the page docs/reference/metrics.md: `python -m backbench.report.metrics_page`."""

from backbench.records.metrics import METRICS
from backbench.report.rendering import render


def page() -> str:
    return render("metrics.md", metrics=METRICS)


if __name__ == "__main__":
    print(page(), end="")
