"""Runs `backbench optimize` on a scenario, and sets its winner beside the peers' models."""

import json
import shutil
import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from backbench import machine
from backbench.models.cache import Cache
from benchmarks.common import Finding, backbench
from benchmarks.optimizing.peers import LIBRARIES, Build, Peers, note
from benchmarks.optimizing.plain import Way
from benchmarks.optimizing.problem import Problem, Verdict
from benchmarks.optimizing.recipes import CONTROLLED, FLOATS
from benchmarks.optimizing.timing import Ratio, one_round, speedup

_ROUNDS, _TURNS, _SCREENING_TURNS = 6, 10, 5
_MOST_RIVALS, _RIVAL_MARGIN = 3, 1.15
_TOLERANCE = 0.05


@dataclass(frozen=True)
class Terms:
    cap_s: float
    """The time after which NNCF's accuracy control is ended."""
    least_speedup: float | None = None
    flags: tuple[str, ...] = ()
    """Further flags of `optimize`. They must not change the samples or the gate."""


def compare(scenario: Path, peers: Peers, terms: Terms, folder: Path) -> Iterator[Finding]:
    yield Finding(scenario.stem, _setting(peers.problem), None)
    winner, seconds = _search(scenario, terms.flags, folder)
    ours = Way("load.py", str(folder / "winner" / "load.py"), winner["threads"])
    printed = Ratio(winner["speedup"], winner["speedup_lo"], winner["speedup_hi"])
    yield Finding("optimize", f"{seconds:.0f} s; {winner['case_id']}, printed {printed}", None)
    verdict = peers.verdict(ours)
    yield Finding("load.py passes the gate", verdict.text, verdict.passes)

    judged = peers.whole_model_recipes()
    controlled = peers.build(CONTROLLED, terms.cap_s)
    if not controlled.is_capped:
        way = Way(CONTROLLED, controlled.file, machine.usable_cores())
        judged[CONTROLLED] = way, peers.kept_verdict(way)
    timed = [way for way, verdict in judged.values() if verdict.passes or way.name == CONTROLLED]
    screened = _screen(timed, ours.threads, peers)
    for name, (_, verdict) in judged.items():
        rough = [f"; about {ms:.2f} ms" for way, ms in screened.items() if way.name == name]
        outcome = "passes" if verdict.passes else "misses"
        yield Finding(name, f"{outcome}, {verdict.text}{''.join(rough)}", None)

    ways, rounds = [ours, *_finalists(screened)], []
    for number in range(_ROUNDS):
        note(f"timing {len(ways)} models, round {number + 1} of {_ROUNDS}")
        rounds.append(one_round(ways, peers.problem_file, _TURNS))
    times = {way: [found[way] for found in rounds] for way in ways}
    ratios = {way: speedup(times[ours], times[way]) for way in ways[1:]}
    for way, ratio in ratios.items():
        own_ms, other_ms = (statistics.geometric_mean(times[one]) for one in (ours, way))
        yield Finding(f"load.py over {way}", f"{ratio}: {own_ms:.2f} ms, {other_ms:.2f} ms", None)
    yield _against_recipes(ratios)
    yield _against_control(ratios, judged[CONTROLLED][1] if CONTROLLED in judged else None)
    yield search_times(seconds, controlled)
    yield from _against_float(ratios, printed, terms.least_speedup)


def _setting(problem: Problem) -> str:
    cpu, vnni = machine.describe_machine(Cache()).cpu, "with" if problem.has_vnni else "without"
    versions = ", ".join(" ".join(pair) for pair in machine.versions(LIBRARIES).items())
    counts = ", ".join(f"{len(labels)} {part}" for part, labels in problem.labels.items())
    gate = f"{problem.metric} may lose {problem.allowed_loss:.6g}"
    return f"{cpu} {vnni} VNNI, {machine.usable_cores()} cores; {versions}; {gate}; {counts}"


def _search(scenario: Path, flags: tuple[str, ...], folder: Path) -> tuple[dict[str, Any], float]:
    """Return the winner's row and the command's time, with only downloads and exports cached."""
    for entry in Cache().entries():
        if entry.kind not in ("hub", "export"):
            shutil.rmtree(entry.path)
    note("running backbench optimize")
    started = time.perf_counter()
    answer = backbench(folder, "optimize", scenario, "-o", "winner", "--json", *flags)
    return json.loads(answer)["winner"], time.perf_counter() - started


def _screen(ways: list[Way], winners_threads: int, peers: Peers) -> dict[Way, float]:
    """Find each model's fastest shapes and threads, in a round that no ratio rests on."""
    forms = [
        replace(way, threads=threads, is_static=is_static)
        for way in ways
        for threads in sorted({way.threads, winners_threads})
        for is_static in (True, False)
    ]
    note(f"screening {len(forms)} ways to run {len(ways)} models")
    times = one_round(forms, peers.problem_file, _SCREENING_TURNS)
    fastest: dict[str, Way] = {}
    for form in sorted(times, key=times.__getitem__):
        fastest.setdefault(form.name, form)
    return {form: times[form] for form in fastest.values()}


def _finalists(screened: dict[Way, float]) -> list[Way]:
    """Keep fp32, the controlled model, and the few recipes that may be the fastest."""
    recipes = [way for way in screened if way.name not in (*FLOATS, CONTROLLED)]
    rivals = [way for way in recipes if screened[way] <= _RIVAL_MARGIN * screened[recipes[0]]]
    return [way for way in screened if way not in recipes or way in rivals[:_MOST_RIVALS]]


def _against_recipes(ratios: dict[Way, Ratio]) -> Finding:
    """Compare with the fastest that passes, which is fp32 if no recipe beats that."""
    way = min((way for way in ratios if way.name != CONTROLLED), key=lambda way: ratios[way].value)
    target, ratio = "at least as fast as the fastest passing recipe", ratios[way]
    return Finding(target, f"{ratio.outcome}, {ratio} over {way}", ratio.is_no_slower)


def _against_control(ratios: dict[Way, Ratio], verdict: Verdict | None) -> Finding:
    target = "at least as fast as the result of NNCF's accuracy control"
    if not verdict:
        return Finding(target, "not shown: NNCF had no result when it was ended", None)
    (ratio,) = (ratio for way, ratio in ratios.items() if way.name == CONTROLLED)
    if not verdict.passes:
        text = f"{ratio.outcome}, {ratio}, but NNCF's model misses the gate on held-out samples"
        return Finding(target, text, None)
    return Finding(target, f"{ratio.outcome}, {ratio}", ratio.is_no_slower)


def search_times(seconds: float, controlled: Build) -> Finding:
    """Judge only where NNCF reverts layers. A capped run can show a pass, but never a miss."""
    target = "at most half of NNCF's search time, where it reverts layers"
    theirs = f"{'over ' if controlled.is_capped else ''}{controlled.seconds:.0f} s"
    text = f"{seconds:.0f} s against {theirs}; NNCF reverted {controlled.reverted or 'no layers'}"
    is_half = seconds <= controlled.seconds / 2
    if controlled.is_capped and not (is_half and controlled.reverted):
        return Finding(target, f"not shown under this cap: {text}", None)
    return Finding(target, text, is_half if controlled.reverted else None)


def _against_float(
    ratios: dict[Way, Ratio], printed: Ratio, least_speedup: float | None
) -> Iterator[Finding]:
    way = min((way for way in ratios if way.name in FLOATS), key=lambda way: ratios[way].value)
    ratio = ratios[way]
    if least_speedup:
        target = f"at least {least_speedup} times the fastest fp32"
        yield Finding(target, f"{ratio} over {way}", ratio.value >= least_speedup)
    else:
        yield Finding("over the fastest fp32", f"{ratio} over {way}", None)
    is_within = printed.low * (1 - _TOLERANCE) <= ratio.value <= printed.high * (1 + _TOLERANCE)
    target = f"load.py's speed-up within the printed interval, give or take {_TOLERANCE:.0%}"
    yield Finding(target, f"{ratio} against the printed {printed}", is_within)
