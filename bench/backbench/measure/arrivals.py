"""Sums up the turns of a case with arriving requests, and says whether it kept up with them."""

import statistics
from collections.abc import Sequence
from dataclasses import asdict

from backbench.grouping import group_by
from backbench.records.metrics import UNSTEADY_RATE
from backbench.records.row import OfWorkload, Row
from backbench.records.schema import LoadPoint
from backbench.wording import number
from backbench_runners.timing import Block, QueueTotals

_LEAST_BESIDE_A_STALL = 20  # requests
_MOST_LATE_SHARE = 0.1  # at a highest rate; late requests come in bursts


def _totals(blocks: Sequence[Block]) -> list[QueueTotals]:
    return [block.queue for block in blocks if block.queue]


def _requests(blocks: Sequence[Block]) -> int:
    return sum(len(block.samples_ns) for block in blocks)


def _late_share(blocks: Sequence[Block], budget_ms: float) -> float:
    late = sum(ns > budget_ms * 1e6 for block in blocks for ns in block.samples_ns)
    return late / _requests(blocks)


def _utilization(blocks: Sequence[Block], settings: OfWorkload, skips_stall: bool) -> float:
    """Average the processes' utilizations. One stalled call in each may be left out."""
    shares = []
    for own in group_by(blocks, lambda block: block.process).values():
        totals, requests = _totals(own), _requests(own)
        busy_ns = sum(turn.busy_ns for turn in totals)
        if skips_stall and requests >= _LEAST_BESIDE_A_STALL:
            busy_ns -= max(turn.longest_busy_ns for turn in totals)
            requests -= 1
        rate_per_s = settings.rate_per_s or own[0].calls_per_s or 0
        shares.append(rate_per_s * busy_ns / 1e9 / requests / (settings.requests or 1))
    return statistics.mean(shares)


def why_no_latency(blocks: Sequence[Block], settings: OfWorkload) -> tuple[str, str] | None:
    """Give a reason's code and text if the case has arrivals, and no steady latency under them."""
    if not (totals := _totals(blocks)):
        return None
    if not settings.rate_per_s and (missed := {b.process for b in blocks if not b.calls_per_s}):
        processes = len({block.process for block in blocks})
        problem = f"its p99 is over {settings.latency_budget_ms:g} ms even at the lowest load"
        if len(missed) < processes:  # the others found a rate, so this shows only noise
            return UNSTEADY_RATE, f"{problem} in {len(missed)} of {processes} processes"
        return "over_budget", problem
    utilization = _utilization(blocks, settings, skips_stall=True)
    gave_up = any(turn.unserved for turn in totals)
    if not settings.rate_per_s:
        late = _late_share(blocks, settings.latency_budget_ms or 0)
        if late > _MOST_LATE_SHARE or utilization >= 1 or gave_up:
            problem = f"the rate that it found did not hold, with {late:.0%} of requests late"
            return UNSTEADY_RATE, f"{problem}; the model's or the machine's speed varies"
        return None
    rate = f"{settings.rate_per_s:,.15g} requests per s"
    if utilization >= 1:
        need = f"{number(utilization)} times what it can serve"
        return "overloaded", f"overloaded at {rate}, which is {need}"
    if gave_up:
        return "overloaded", f"overloaded at {rate}: the queue grew until requests were given up"
    return None


def with_queue(row: Row, blocks: Sequence[Block], settings: OfWorkload) -> Row:
    """Add the queue's figures to a row that has its metrics. Other cases' rows stay as they are."""
    if not (totals := _totals(blocks)):
        return row
    requests = _requests(blocks)
    service_ms = sum(turn.service_ns for turn in totals) / requests / 1e6
    row = row.replace(service_ms=service_ms, rate_per_s=settings.rate_per_s or row.max_rate_per_s)
    if row.rate_per_s:
        row = row.replace(utilization=_utilization(blocks, settings, skips_stall=False))
    if problem := why_no_latency(blocks, settings):
        row = row.with_remark(*problem).replace(min_ms=None, max_ms=None)
        return row.replace(reason_code=problem[0]) if row.status == "ok" else row
    latencies_ms = [ns / 1e6 for block in blocks for ns in block.samples_ns]
    row = row.replace(wait_ms=max(statistics.fmean(latencies_ms) - service_ms, 0))
    if budget_ms := settings.latency_budget_ms:
        row = row.replace(late_share=_late_share(blocks, budget_ms))
        if row.max_rate_per_s and (row.p99_ms or 0) > budget_ms:
            remark = f"measured again at this rate, its p99 was {number(row.p99_ms)} ms"
            row = row.with_remark("near_budget", remark)
    # A queue forgets its past over about (utilization / (1 - utilization))² requests.
    load = _utilization(blocks, settings, skips_stall=True)
    if requests / (row.processes or 1) < 2 * (load / (1 - load)) ** 2:
        remark = f"at {load:.0%} of its capacity, a longer run may show longer waits"
        return row.with_remark("near_capacity", remark)
    return row


def load_points(blocks: Sequence[Block]) -> list[LoadPoint]:
    return [
        LoadPoint(process=block.process, **asdict(trial))
        for block in blocks
        if block.queue
        for trial in block.queue.trials
    ]
