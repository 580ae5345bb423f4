"""Measures how often `ab` is wrong on this machine, with trials whose true answer is known."""

import contextlib
import itertools
import logging
import math
import random
import shutil
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import get_args

from backbench.analysis.verdicts import judge
from backbench.backends import recipes
from backbench.backends.catalog import installed
from backbench.backends.workspace import Workspace
from backbench.errors import BackbenchError
from backbench.jobs.ab import check_added_case, measure_pair
from backbench.jobs.pair_rule import PairRule
from backbench.machine import describe_machine
from backbench.measure.forms import PreparedCase
from backbench.measure.preparation import Preparer
from backbench.measure.probe import Probe, open_probe
from backbench.measure.worker import Worker
from backbench.models import sources
from backbench.precisions import ALL
from backbench.records.comparisons import Verdict, seems_worse, worst
from backbench.records.metrics import LATENCY
from backbench.records.row import NO_RUN, Record, Row
from backbench.records.schema import Machine, Selection
from backbench.scenario.loading import LoadedScenario, scenario_type
from backbench.stats.intervals import mean_ratio
from backbench.stats.pairs import paired_logs
from backbench_runners.anchor import BurstService

MODEL = "builtin:text-encoder?width=128&vocab=1000&depth={}"
DEPTH = 20
SEQUENTIAL_THRESHOLD = 0.05
_FINE_DEPTH = 33  # one more layer is 3% more
_WANTED_MS = 14.0
_REPLAYS = 1000
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Condition:
    name: str
    extra_layers: int = 0
    under_load: bool = False
    is_deeper: bool = False


CONDITIONS = (
    Condition("identical"),
    Condition("identical, under bursts of load", under_load=True),
    Condition("5% more layers", extra_layers=1),
    Condition("3% more layers", extra_layers=1, is_deeper=True),
)


class Trial(Record):
    verdict: Verdict
    """The verdict on latency."""
    case_verdict: Verdict
    """The verdict over all metrics."""
    alarm: bool
    """Whether any metric regressed."""
    seconds: float
    """How long the trial took."""
    ratio: float
    """The latency of head over that of base."""
    base_ms: float
    """The latency of base."""
    logs: list[float]
    """The logarithm of the ratio, in each pair of processes."""
    sequential_ratio: float
    """The ratio when base and then head are timed, in one process each."""


class Tally(Record):
    trials: int
    """The number of trials."""
    regressed: int
    """How many of them ended as `regressed`."""
    inconclusive: int
    """How many of them ended as `inconclusive`."""
    unchanged: int
    """How many of them ended as `unchanged`."""
    improved: int
    """How many of them ended as `improved`."""


class Finding(Record):
    condition: str
    """How head differed from base."""
    live: Tally
    """The trials that were measured."""
    replayed: Tally
    """Trials that were drawn from the live ones' pairs of processes, and not measured anew."""
    sequential_alarms: int
    """In how many live trials a threshold of 5% on `sequential_ratio` raised an alarm."""
    ratio: float
    """The median of the live trials' ratios."""
    median_s: float
    """The median time of a live trial."""
    max_s: float
    """The longest time of a live trial."""
    live_trials: list[Trial]
    """Each live trial."""


class ErrorRates(Record):
    machine: Machine
    """The machine that was measured."""
    case_id: str
    """The case that was measured."""
    latency_ms: float
    """The latency of base."""
    threshold: float
    """The least change in latency that counted, as a share."""
    budget_s: float
    """Each trial's budget."""
    findings: list[Finding]
    """The results of each condition."""


def measure(
    selection: Selection, rule: PairRule, count: int, tell: Callable[[str], None]
) -> ErrorRates:
    """Make `count` trials of each condition. They take turns, so Ctrl-C leaves some of each."""
    if selection.targets[1:] or selection.precisions[1:] or ALL in selection.precisions:
        raise BackbenchError("--calibrate takes one target and one precision")
    if LATENCY not in rule.thresholds.judged():
        raise BackbenchError("--calibrate judges latency, so that metric can't be turned off")
    targets, precisions = selection.targets or ["onnxruntime:cpu"], selection.precisions or ["fp32"]
    selection = selection.replace(targets=targets, precisions=precisions)
    most_minutes = count * len(CONDITIONS) * (rule.budget_s + 4) / 60
    tell(f"This takes up to {most_minutes:.0f} minutes. Ctrl-C ends it with the figures so far.")
    trials: dict[Condition, list[Trial]] = {}
    with open_probe(selection) as probe:
        tokens = _choose_tokens(probe)
        sides = {condition: _prepare_sides(condition, tokens, probe) for condition in CONDITIONS}
        try:
            for number, condition in itertools.product(range(1, count + 1), CONDITIONS):
                with contextlib.ExitStack() as stack:
                    if condition.under_load:
                        bursts = stack.enter_context(Worker(BurstService, probe.workspace.limits))
                        bursts.remote.start()
                    trial = _trial(*sides[condition], rule, probe.workspace)
                trials.setdefault(condition, []).append(trial)
                said = f"{trial.verdict}, {trial.ratio:.3f} in {trial.seconds:.0f} s"
                tell(f"[{number}/{count}] {condition.name}: {said}")
        except KeyboardInterrupt:
            if not trials:
                raise
            _log.warning("stopped early; the figures are of the finished trials")
    return ErrorRates(
        machine=describe_machine(probe.workspace.cache),
        case_id=sides[CONDITIONS[0]][0].case.id,
        latency_ms=statistics.median(trial.base_ms for trial in trials[CONDITIONS[0]]),
        threshold=rule.thresholds.of(LATENCY),
        budget_s=rule.budget_s,
        findings=[_finding(condition, some, rule) for condition, some in trials.items()],
    )


def replay(trials: list[Trial], rule: PairRule, count: int) -> list[Verdict]:
    """Simulate trials from recorded pairs of processes, each of which takes their mean time."""
    pool = [log for trial in trials for log in trial.logs]
    each_s = sum(trial.seconds for trial in trials) / len(pool)
    threshold, draw = rule.thresholds.of(LATENCY), random.Random(0)

    def once() -> Verdict:
        logs: list[float] = []
        while True:
            logs.append(draw.choice(pool))
            pair_s = [each_s] * len(logs)
            if alpha := rule.alpha_at(pair_s):
                ratio = mean_ratio(logs, alpha)
                verdict = judge(ratio, threshold, LATENCY)
                is_worse = seems_worse(LATENCY, threshold, ratio.value)
                if verdict != "inconclusive" or rule.is_out_of_time(pair_s, is_worse):
                    return verdict

    return [once() for _ in range(count)]


def _prepare_sides(
    condition: Condition, tokens: int, probe: Probe
) -> tuple[PreparedCase, PreparedCase]:
    depth = _FINE_DEPTH if condition.is_deeper else DEPTH
    base = _prepare("base", depth, tokens, probe)
    return base, _prepare("head", depth + condition.extra_layers, tokens, probe)


def _prepare(side: str, depth: int, tokens: int, probe: Probe) -> PreparedCase:
    """Prepare one side's case on its own copy of the model, as in a real comparison."""
    workspace, catalog = probe.workspace, installed()
    folder = workspace.scratch / f"{side}-{depth}"
    if not folder.exists():
        model = sources.open_model(MODEL.format(depth), folder, workspace.cache, catalog.formats)
        shutil.copytree(recipes.as_stored(model, workspace).make().parent, folder)
    keys = {"model": "model.onnx", "weights": "synthetic", "dims": {"seq": tokens}}
    scenario = scenario_type(catalog).model_validate(keys, context=catalog)
    loaded = LoadedScenario("calibration", scenario, "the calibration", folder)
    return Preparer(probe).prepare(probe.plan(probe.selection, [loaded])[0].cases[0])


def _choose_tokens(probe: Probe) -> int:
    """Find the length at which a call takes 10 to 20 ms on this machine."""
    tokens = 64
    for _ in range(4):
        prepared = _prepare("base", DEPTH, tokens, probe)
        ratio = _WANTED_MS / _time_alone_ms(prepared, probe.workspace)
        if 0.85 < ratio < 1.15:
            break
        tokens = min(max(8 * round(tokens * ratio**0.85 / 8), 8), 2048)
    return tokens


def _time_alone_ms(prepared: PreparedCase, workspace: Workspace) -> float:
    return _measured_ms(check_added_case(prepared, NO_RUN, workspace).row)


def _measured_ms(row: Row) -> float:
    if row.latency_ms is None or row.is_estimated:
        raise BackbenchError(f"can't calibrate on {row.target}: {row.reason or 'it is not timed'}")
    return row.latency_ms


def _trial(base: PreparedCase, head: PreparedCase, rule: PairRule, workspace: Workspace) -> Trial:
    started = time.monotonic()
    pair, comparisons = measure_pair(base, head, rule, workspace)
    seconds = time.monotonic() - started
    base_ms, _ = _measured_ms(pair.base.row), _measured_ms(pair.head.row)
    latency = next(found for found in comparisons if found.metric == LATENCY.name)
    before, after = _time_alone_ms(base, workspace), _time_alone_ms(head, workspace)
    return Trial(
        verdict=latency.verdict,
        case_verdict=worst(comparisons),
        alarm=any(found.verdict == "regressed" for found in comparisons),
        seconds=seconds,
        ratio=latency.ratio or math.nan,
        base_ms=base_ms,
        logs=paired_logs(pair.head.blocks, pair.base.blocks),
        sequential_ratio=after / before,
    )


def _finding(condition: Condition, trials: list[Trial], rule: PairRule) -> Finding:
    seconds, identical = [trial.seconds for trial in trials], not condition.extra_layers
    return Finding(
        condition=condition.name,
        live=_tally([trial.case_verdict if identical else trial.verdict for trial in trials]),
        replayed=_tally(replay(trials, rule, _REPLAYS)),
        sequential_alarms=sum(t.sequential_ratio > 1 + SEQUENTIAL_THRESHOLD for t in trials),
        ratio=statistics.median(trial.ratio for trial in trials),
        median_s=statistics.median(seconds),
        max_s=max(seconds),
        live_trials=trials,
    )


def _tally(verdicts: list[Verdict]) -> Tally:
    return Tally(trials=len(verdicts), **{name: verdicts.count(name) for name in get_args(Verdict)})
