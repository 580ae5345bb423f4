"""The history's words and files."""

from collections.abc import Sequence
from pathlib import Path

from backbench.changes.records import ChangePoint
from backbench.changes.trend import Series
from backbench.report import trend_chart, wording
from backbench.report.comparison import clip
from backbench.report.rendering import render
from backbench.report.wording import Column

METHOD = (
    "A change point is a step that lasts for three runs or more, is beyond the threshold, and "
    "stands out from the series' own noise. Latency is first corrected for the machine's speed, "
    "as far as it follows the anchor workload. What else changed there is a lead, not a proof."
)
KEY = (
    "A dot is a run, in its precision's colour, and a line is a level. Where the anchor corrects "
    "the runs, the faint dots are as measured. The axes are logarithmic, and don't start at 0. "
    "Memory and accuracy are charted where they changed."
)
_MOST_CHARTS = 2000
_MOST_ROWS = 200


def commits(change: ChangePoint) -> str:
    before, after = change.commit_before, change.commit_after
    if not (before and after):
        return wording.UNKNOWN
    return f"none: both at {after[:10]}" if before == after else f"{before[:10]}..{after[:10]}"


def _levels(change: ChangePoint) -> str:
    if change.reason:
        return clip(change.reason)
    label = " (estimated)" * (change.timing == "estimated" and change.metric != "accuracy")
    label += " (software adapter)" * (change.device_kind == "software")
    return f"{wording.number(change.before)} → {wording.number(change.after)} {change.unit}{label}"


COLUMNS: tuple[Column[ChangePoint], ...] = (
    Column("Case", lambda change: clip(change.case_id), numeric=False),
    Column("Since", lambda change: change.started[:10], numeric=False),
    Column("Metric", lambda change: change.metric, numeric=False),
    Column("Change", lambda change: wording.change(change.ratio)),
    Column("Level", _levels, numeric=False),
    Column("Commits", commits, numeric=False),
    Column("Also changed", lambda change: "; ".join(map(clip, change.causes)), numeric=False),
)


def summary(series: Sequence[Series]) -> str:
    steps = changes(series)
    runs = {night.run_id for one in series for night, _ in one.entries}
    machines = {one.machine_id for one in series}
    worse = sum(change.verdict == "regressed" for change in steps)
    found = f"{wording.count(len(steps), 'change point')}, {worse} for the worse,"
    cases = wording.count(len({one.case_id for one in series}), "case")
    return (
        f"{found if steps else 'No change point'} in {wording.count(len(runs), 'run')} of "
        f"{cases} on {wording.count(len(machines), 'machine')}."
    )


def changes(series: Sequence[Series]) -> list[ChangePoint]:
    """The latest first."""
    found = (change for one in series for change in one.changes)
    return sorted(found, key=lambda change: change.started, reverse=True)


def by_machine(series: Sequence[Series]) -> dict[str, list[ChangePoint]]:
    grouped: dict[str, list[ChangePoint]] = {}
    for change in changes(series)[:_MOST_ROWS]:
        grouped.setdefault(change.machine, []).append(change)
    return grouped


def notes(series: Sequence[Series]) -> list[str]:
    count = sum(len(one.changes) for one in series)
    cut = f"The latest {_MOST_ROWS} of {count} change points are listed; trend.json has all."
    return [cut] * (count > _MOST_ROWS) + [METHOD]


def markdown(series: Sequence[Series]) -> str:
    return render("trend.md", **_shared(series))


def write(series: Sequence[Series], folder: Path) -> Path:
    """Return the page's path."""
    shown = sorted(series, key=lambda one: not one.changes)[:_MOST_CHARTS]
    machines: dict[str, list[Series]] = {}
    for one in shown:
        machines.setdefault(one.machine, []).append(one)
    page = render(
        "trend.html",
        **_shared(series),
        machines=machines,
        key=KEY,
        left_out=len(series) - len(shown),
        frame=trend_chart,
    )
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in ("index.html", page), ("trend.md", markdown(series)):
        (folder / name).write_text(text, encoding="utf-8", newline="\n")
    return folder / "index.html"


def _shared(series: Sequence[Series]) -> dict[str, object]:
    return {
        "summary": summary(series),
        "changes": by_machine(series),
        "columns": COLUMNS,
        "notes": notes(series),
    }
