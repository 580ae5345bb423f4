"""Tells a reader when the times that are compared don't include the same copies."""

from collections.abc import Iterable

from backbench.grouping import group_by
from backbench.records.row import Row
from backbench.wording import listing
from backbench_runners.regions import PINNED


def notes(rows: Iterable[Row]) -> list[str]:
    """Return one sentence if the rows' timed regions differ, and otherwise none."""
    by_region = group_by((row for row in rows if row.timed_region), lambda row: row.timed_region)
    if len(by_region) < 2:
        return []
    each = (
        f"{region} on {listing(dict.fromkeys(row.target for row in alike))}"
        for region, alike in by_region.items()
    )
    return [
        f"The timed regions differ: {'; '.join(each)}. "
        "A time from pinned memory leaves out the copy to that memory."
    ]


def change(base: Row, head: Row) -> str | None:
    """Say how the two sides of a comparison differ in their timed region, if they may."""
    before, now = base.timed_region, head.timed_region
    if before and now and before != now:
        return f"the timed region changed from {before} to {now}"
    if not before and now == PINNED:  # an older version gave most runtimes pageable memory
        return f"head timed {now}, and base doesn't say what it timed"
    return None
