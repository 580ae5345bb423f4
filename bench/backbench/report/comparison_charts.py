"""Draws the pictures of a comparison as PNG files, each for a light page and for a dark one."""

from collections.abc import Sequence

from backbench.records.comparisons import Outcome
from backbench.report import comparison_ratio_chart, comparison_regression_chart
from backbench.report.comparison_canvas import THEMES
from backbench.report.comparison_history import History
from backbench.report.comparison_pictures import plan


def draw(outcomes: Sequence[Outcome], history: History = ()) -> dict[str, bytes]:
    """Return the files by name, or none if nothing was timed. No name holds an outcome's text.

    `comparison_history.read` gives the history. To show the files, pass their URLs, and the same
    outcomes and history, to `comparison.markdown`.
    """
    files = {}
    for pictures in plan(outcomes, history):
        for theme in THEMES:
            if ratios := pictures.ratios:
                files[ratios.file_name(theme.name)] = comparison_ratio_chart.draw(ratios, theme)
            for case in pictures.regressions:
                if case.operators or case.recent:
                    files[case.file_name(theme.name)] = comparison_regression_chart.draw(
                        case, theme
                    )
    return files
