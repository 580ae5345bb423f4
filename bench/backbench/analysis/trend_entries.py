"""Groups the change points of a series that are one event, such as a slower median and tail."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from backbench.analysis.trend import Series
from backbench.records.comparisons import ChangePoint


@dataclass(frozen=True)
class Entry:
    """A row of the table: a change point, and those of lesser metrics that came with it."""

    series: Series
    change: ChangePoint
    followers: list[ChangePoint] = field(default_factory=list)


def entries(case: Series) -> Iterator[Entry]:
    """Give each step a row, but let a lesser metric join a like step that is within one run."""
    if not case.changes:
        return
    places = {result.run.run_id: at for at, result in enumerate(case.results)}
    leaders: dict[tuple[int, str, bool], Entry] = {}
    for track in sorted(case.tracks, key=lambda track: not track.metric.is_main):
        is_speed = track.metric.follows_anchor
        for change in track.changes:
            at = places[change.run_id]
            near = (leaders.get((at + by, change.verdict, is_speed)) for by in (0, -1, 1))
            if not track.metric.is_main and (leader := next(filter(None, near), None)):
                leader.followers.append(change)
            else:
                entry = Entry(case, change)
                leaders.setdefault((at, change.verdict, is_speed), entry)
                yield entry
    yield from (Entry(case, change) for change in case.changes if change.metric == "status")
