"""Divides a change in a pipeline's latency among its stages and its hand-overs."""

from backbench.records.schema import CaseRecord
from backbench.records.stages import StageChange
from backbench.stats import laps, pairs
from backbench.stats.intervals import Estimate
from backbench.stats.looks import ALPHA


def between(base: CaseRecord, head: CaseRecord, ratio: Estimate) -> list[StageChange]:
    """List every stage of either side, first the one that moved furthest the way the whole did."""
    if not (base.stages and head.stages):
        return []
    before, after = ({one.stage: one for one in side.stages} for side in (base, head))
    took_turns = base.row.group is not None and base.row.group == head.row.group
    found = []
    for name in after | before:
        old, new = before.get(name), after.get(name)
        is_estimated = any(side and side.is_estimated for side in (old, new))
        change = StageChange(
            stage=name,
            base_ms=old.latency_ms if old else None,
            head_ms=new.latency_ms if new else None,
            timing="estimated" if is_estimated else "measured",
        )
        is_paired = took_turns and old and new and not is_estimated
        found.append(_paired(change, base, head) if is_paired else change)
    rest = StageChange(
        stage=None, base_ms=base.row.hand_over_ms, head_ms=head.row.hand_over_ms, timing="measured"
    )
    found.append(_paired(rest, base, head) if took_turns else rest)
    return sorted(found, key=lambda change: change.delta_ms, reverse=ratio.value > 1)


def _paired(change: StageChange, base: CaseRecord, head: CaseRecord) -> StageChange:
    """Take the two times from the rounds that the verdict rests on, in which drift cancels."""
    sides = ([laps.typical_call([turn]) for turn in side.blocks] for side in (base, head))
    before, after = (
        laps.of_stage(turns, change.stage) if change.stage else laps.of_hand_overs(turns)
        for turns in sides
    )
    both = pairs.of_logs(pairs.median_logs(before, after), ALPHA)
    return change.replace(base_ms=both.base, head_ms=both.head)
