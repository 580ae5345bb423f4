"""Shows a search: its progress, and its answer."""

import contextlib
import math
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Self

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from backbench.cli.output import console, note, print_json
from backbench.jobs.optimize.destination import LOADER, REPORT
from backbench.jobs.optimize.job import Options, SearchProgress, optimize
from backbench.records.schema import Selection
from backbench.records.searches import Goal, Search
from backbench.report import search_json, search_terminal
from backbench.wording import printable, whole

_BAR_WIDTH = 20
_REPEAT_S = 30
_ROUND = re.compile(r" round \d+( of \d+)?| \(process \d+\)")


class BudgetBar(SearchProgress):
    """Shows the time spent, the present step and the best so far. A log gets them as lines.

    It is drawn only between steps, since a thread would take a core from the calls.
    """

    def __init__(
        self, budget_s: float, goal: Goal, now_s: Callable[[], float] = time.monotonic
    ) -> None:
        self._budget_s, self._goal = budget_s, goal
        self._now_s, self._started_s = now_s, now_s()
        self._console = Console(stderr=True, markup=False, emoji=False, highlight=False)
        self._live = Live(
            console=self._console, auto_refresh=False, transient=True, redirect_stdout=False
        )
        self._activity, self._best = "", ""
        self._logged_s: dict[str, float] = {}

    @property
    def has_measured(self) -> bool:
        return bool(self._best)

    def __enter__(self) -> Self:
        if self._console.is_interactive:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def activity(self, text: str) -> None:
        self._activity = printable(text)
        self._show(self._activity, _ROUND.sub("", self._activity))

    def best(self, case_id: str, speedup: float, peak_mib: float | None, spent_s: float) -> None:
        figure = f"{speedup:.2f}× fp32's speed"
        if self._goal == "memory":
            figure = f"a peak of {whole(peak_mib)} MiB"
        self._best = printable(f"best so far (provisional): {figure}, {case_id}")
        self._show(self._best, self._best)

    def _show(self, news: str, kind: str) -> None:
        """Redraw or, in a log, write the news unless it repeats a recent line of its kind."""
        spent_s = self._now_s() - self._started_s
        spent = f"{spent_s:.0f} of {self._budget_s:g} s"
        if self._console.is_interactive:
            line = Table.grid(padding=(0, 1))
            line.add_column(width=_BAR_WIDTH)
            line.add_column()
            bar = ProgressBar(self._budget_s, spent_s, _BAR_WIDTH)
            line.add_row(bar, _one_line(f"{spent}  {self._activity}"))
            self._live.update(Group(line, _one_line(self._best)), refresh=True)
        elif spent_s >= self._logged_s.get(kind, -math.inf) + _REPEAT_S:
            self._logged_s[kind] = spent_s
            self._console.print(f"[{spent}] {news}", soft_wrap=True)


def _one_line(text: str) -> Text:
    return Text(text, no_wrap=True, overflow="ellipsis")


def search_with_progress(selection: Selection, options: Options) -> tuple[Search, Path]:
    bar = BudgetBar(options.budget_s, options.goal)
    try:
        with bar:
            return optimize(selection, options, bar)
    except (KeyboardInterrupt, OSError):
        if bar.has_measured:
            with contextlib.suppress(OSError):
                note("Stopped. What was measured is kept, and the same command resumes from it.")
        raise


def show_search(search: Search, file: Path, as_json: bool) -> None:
    if as_json:
        print_json(search_json.as_json(search, file))
    else:
        search_terminal.show(search, console())
        print(printable(f"Model: {file}"))
        if (loader := file.with_name(LOADER)).exists():
            print(printable(f"To load it with the settings that were measured: {loader}"))
    note(printable(f"Report: {file.with_name(REPORT) / 'index.html'}"))
