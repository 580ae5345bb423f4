"""The checks that a target's figures follow its work: time, profile, memory and energy."""

from collections.abc import Iterator

from backbench.jobs.devices.answers import SMALL, did_not_run
from backbench.jobs.devices.known_models import Convolutions, Products
from backbench.jobs.devices.trials import Trials
from backbench.jobs.profile import operators
from backbench.measure.stop_rules import Once, Quick
from backbench.records.conformance import Check
from backbench.records.row import NO_RUN
from backbench.wording import number

# A large GPU needs the last before the work shows through the cost of a call.
_LARGER = (Convolutions(288), Convolutions(1152))
_LEAST_GROWTH = 2.0
_LONG_ENOUGH_MS = 1.0
_HEAVY = Products(width=2048, rows=4)
_PLAUSIBLE_W = (0.01, 2000)


class _FewCalls(operators.Brief):
    """Keeps the profiler's raw reply small."""

    max_rounds = 3
    calls_per_turn = 3


class _WithEnergy(Once):
    energy_cycles = Quick.energy_cycles


def long_enough(trials: Trials) -> Convolutions:
    """Find the smallest model whose time is not mostly the fixed cost of a call."""
    for model in (SMALL, _LARGER[0]):
        latency_ms = trials.row(model, trials.main_precision).latency_ms
        if latency_ms is None or latency_ms >= _LONG_ENOUGH_MS:
            return model
    return _LARGER[-1]


def check_time(trials: Trials) -> Iterator[Check]:
    """Check that more work takes more time, which fails if a runner doesn't wait for its device."""
    small = trials.row(SMALL, trials.main_precision)
    if not (small.latency_ms and small.gmacs):
        if small in trials.notes[trials.part, small.precision].rows:  # or it has been reported
            yield did_not_run(trials, small, "time")
        return
    for model in _LARGER:
        large = trials.row(model, small.precision)
        if not (large.latency_ms and large.gmacs):
            yield trials.check(small.precision, "time", False, large.reason or "")
            return
        growth = large.latency_ms / small.latency_ms
        found = f"{large.gmacs / small.gmacs:.0f}× the work takes {growth:.1f}× the time"
        if growth >= _LEAST_GROWTH:
            break
    yield trials.check(small.precision, "time", growth >= _LEAST_GROWTH, found)


def check_profile(trials: Trials) -> Iterator[Check]:
    """Check that the profile finds the convolutions, which are nearly all of the work."""
    precision, model = trials.main_precision, long_enough(trials)
    cases = trials.prepare(model, [precision])
    with trials.noting(precision):
        (done,) = operators.profile_together(cases, _FewCalls(), trials.probe.workspace, NO_RUN)
    trials.keep(done.record.row)
    if not (profile := done.profile).ops:
        why = done.record.row.replace(reason_code=profile.reason_code, reason=profile.reason)
        yield did_not_run(trials, why, "profile")
        return
    nodes = {node for op in profile.ops for node in op.nodes if "/Conv" in node}
    found = (
        f"it names {len(nodes)} of {model.layers} convolutions; its times add up to "
        f"{number(profile.total_ms)} ms, and a call takes {number(profile.latency_ms)}"
    )
    is_whole = len(nodes) == model.layers and profile.total_ms > 0
    yield trials.check(precision, "profile", is_whole, found)


def check_memory(trials: Trials) -> Iterator[Check]:
    """Check that larger weights show in the memory figures, on the host or on the device."""
    light, heavy = (trials.row(one, trials.main_precision) for one in (Products(), _HEAVY))
    for row in (light, heavy):
        if row.latency_ms is None:
            yield did_not_run(trials, row, "memory")
            return
    pairs = {
        "the host": (light.steady_rss_mib, heavy.steady_rss_mib),
        "the device": (light.device_mem_mib, heavy.device_mem_mib),
    }
    added_mib = {where: b - a for where, (a, b) in pairs.items() if a is not None and b is not None}
    weights_mib = _HEAVY.weights_mib - Products().weights_mib
    # In 16 bits the weights take half as much, and half of that leaves room for the allocators.
    passed: bool | None = any(mib >= weights_mib / 4 for mib in added_mib.values())
    amounts = " and ".join(f"{mib:.0f} MiB on {where}" for where, mib in added_mib.items())
    found = f"{weights_mib:.0f} MiB more of fp32 weights add {amounts or 'an unknown amount'}"
    is_hidden = heavy.device_kind is not None and "the device" not in added_mib
    if not passed and (is_hidden or not added_mib):
        passed, found = None, f"{found}; the device's memory can't be read"
    yield trials.check(heavy.precision, "memory", passed, found)


def check_energy(trials: Trials) -> Iterator[Check]:
    """Check that the energy implies a possible power, which a wrong unit or a wrap would not."""
    (prepared,) = trials.prepare(long_enough(trials), [trials.main_precision])
    row = trials.measure(prepared, _WithEnergy()).row
    if row.latency_ms is None:
        yield did_not_run(trials, row, "energy")
    elif (energy_mj := row.energy_above_idle_mj) is None:
        yield trials.check(row.precision, "energy", None, row.energy_note or "")
    else:
        watts, (least, most) = energy_mj / row.latency_ms, _PLAUSIBLE_W
        found = f"{number(energy_mj)} mJ a call above idle, or {number(watts)} W"
        passed = least <= watts <= most
        yield trials.check(row.precision, "energy", passed, f"{found}, by {row.energy_source}")
