"""Checks backbench's latency against that of the vendor's own tool."""

from collections.abc import Iterator, Sequence

from backbench.backends.catalog import installed
from backbench.backends.vendor_tools import CallTimes, TimedCase
from backbench.errors import CaseError
from backbench.jobs.devices.answers import did_not_run
from backbench.jobs.devices.figures import long_enough
from backbench.jobs.devices.trials import Trials
from backbench.records.conformance import Check
from backbench.wording import number, toml_key

_MOST_ROUNDS = 3
_AGREES, _DIFFERS = 1.25, 1.5
_CALL_MS = 0.2
"""What a call from Python may cost beyond the runtime's own clock."""


def check_against_vendor(trials: Trials) -> Iterator[Check]:
    """Time one file with the same settings in backbench and in the tool, in alternation."""
    precision, backend = trials.main_precision, installed().backend(trials.target)
    # One thread is disturbed less than a pool, whose slowest thread sets the pace.
    keys = f"target.{toml_key(trials.target)}.threads = 1"
    (prepared,) = trials.prepare(long_enough(trials), [precision], keys)
    ours, theirs = list[CallTimes](), list[CallTimes]()
    for _ in range(_MOST_ROUNDS):
        record = trials.measure(prepared)
        row, loadable = record.row, prepared.loadable
        if not (row.latency_ms and row.min_ms and loadable):
            yield did_not_run(trials, row, "latency")
            return
        ours.append(CallTimes(tool="backbench", min_ms=row.min_ms, median_ms=row.latency_ms))
        timed = TimedCase(
            spec=loadable.spec,
            settings=record.settings or {},
            row=row,
            python=loadable.runtime.python,
            folder=trials.folder,
            timeout_s=trials.probe.workspace.limits.timeout_s,
        )
        try:
            with trials.noting(precision):
                theirs.append(backend.vendor_times(timed))
        except CaseError as error:
            yield trials.check(precision, "latency", None if error.skips else False, error.reason)
            return
        if verdict(ours, theirs):
            break
    passed = verdict(ours, theirs)
    found = f"{number(_best_ms(ours))} ms, and {number(_best_ms(theirs))} by {theirs[0].tool}"
    noise = "; the machine is too noisy to tell" if passed is None else ""
    yield trials.check(precision, "latency", passed, found + noise)


def verdict(ours: Sequence[CallTimes], theirs: Sequence[CallTimes]) -> bool | None:
    """Say whether two series of rounds agree, or return None if noise may explain the gap.

    Noise only slows calls down. So they differ only if the fastest call of one side, over all its
    rounds, is much slower than the other side's median in its slowest round.
    """
    low_ms, high_ms = sorted((_best_ms(ours), _best_ms(theirs)))
    if high_ms <= _AGREES * low_ms + _CALL_MS:
        return True
    for slow, fast in ((ours, theirs), (theirs, ours)):
        slowest_round_ms = max(one.median_ms for one in fast)
        if min(one.min_ms or 0 for one in slow) > _DIFFERS * slowest_round_ms + _CALL_MS:
            return False
    return None


def _best_ms(rounds: Sequence[CallTimes]) -> float:
    return min(one.median_ms for one in rounds)
