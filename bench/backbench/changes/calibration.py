"""How often `ab` is wrong on this machine: trials whose true answer is known."""

import contextlib
import itertools
import logging
import math
import random
import shutil
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import get_args

from backbench.changes import duel
from backbench.changes.duel import Terms
from backbench.errors import BackbenchError
from backbench.measure.bench import Bench, open_bench
from backbench.measure.entrant import Entrant, entrants
from backbench.measure.worker import Limits, Worker
from backbench.models import sources
from backbench.scenario.loading import LoadedScenario
from backbench.scenario.schema import Scenario
from backbench.scenario.selection import Selection
from backbench.stats.latency import paired_logs
from backbench.stats.verdict import Verdict, judge
from backbench.store.records import CaseRecord, Machine, Record

MODEL = "builtin:text-encoder?width=128&vocab=1000&depth={}"
DEPTH, DEEPER = 20, 21
SEQUENTIAL_THRESHOLD = 0.05
_WANTED_MS = 14.0
_BURSTS = "backbench_runners.bursts:BurstService"
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Condition:
    name: str
    depth: int
    loaded: bool


CONDITIONS = (
    Condition("identical", DEPTH, loaded=False),
    Condition("identical, under bursts of load", DEPTH, loaded=True),
    Condition("5% more layers", DEEPER, loaded=False),
)


class Trial(Record):
    verdict: Verdict
    """Of latency."""
    alarm: bool
    """Whether any metric regressed."""
    seconds: float
    ratio: float
    base_ms: float
    logs: list[float]
    """The logarithm of the ratio, in each pair of processes."""
    sequential_ratio: float


class Tally(Record):
    trials: int
    regressed: int
    inconclusive: int
    unchanged: int
    improved: int


class Finding(Record):
    condition: str
    live: Tally
    replayed: Tally
    """Drawn from the live trials' pairs of processes. Not measured anew."""
    sequential_alarms: int
    ratio: float
    median_s: float
    max_s: float
    live_trials: list[Trial]


class Calibration(Record):
    machine: Machine
    case_id: str
    latency_ms: float
    threshold: float
    budget_s: float
    findings: list[Finding]


@dataclass
class _Stage:
    base: Entrant
    heads: dict[int, Entrant]
    trials: dict[Condition, list[Trial]] = field(default_factory=dict)


def calibrate(
    selection: Selection, terms: Terms, live: int, replays: int, tell: Callable[[str], None]
) -> Calibration:
    """The conditions take turns, so an interrupted calibration still has some of each."""
    with contextlib.ExitStack() as stack:
        left, right = (
            stack.enter_context(open_bench(selection, Limits(), lambda _: None)) for _ in range(2)
        )
        tokens = _tokens(left)
        heads = {depth: _entrant(right, depth, tokens) for depth in (DEPTH, DEEPER)}
        stage = _Stage(_entrant(left, DEPTH, tokens), heads)
        try:
            for number, condition in itertools.product(range(1, live + 1), CONDITIONS):
                with _bursts(condition.loaded):
                    trial = _trial(stage.base, stage.heads[condition.depth], terms)
                stage.trials.setdefault(condition, []).append(trial)
                said = f"{trial.verdict}, {trial.ratio:.3f} in {trial.seconds:.0f} s"
                tell(f"[{number}/{live}] {condition.name}: {said}")
        except KeyboardInterrupt:
            if not stage.trials:
                raise
            _log.warning("stopped early; the figures are of the finished trials")
    every = [trial for trials in stage.trials.values() for trial in trials]
    return Calibration(
        machine=left.machine,
        case_id=stage.base.case.id,
        latency_ms=statistics.median(trial.base_ms for trial in every),
        threshold=terms.thresholds.latency,
        budget_s=terms.budget_s,
        findings=[_finding(c.name, trials, terms, replays) for c, trials in stage.trials.items()],
    )


def _entrant(bench: Bench, depth: int, tokens: int) -> Entrant:
    """From a copy of its own, as a real side has: two files lie differently in memory."""
    folder = bench.scratch / f"depth-{depth}"
    if not folder.exists():
        model = sources.open_model(MODEL.format(depth), folder, bench.cache)
        shutil.copytree(bench.preparer.source(model).make().parent, folder)
    scenario = Scenario.model_validate(
        {"model": "model.onnx", "weights": "synthetic", "dims": {"seq": tokens}}
    )
    plans = bench.plans([LoadedScenario("calibration", scenario, "the calibration", folder)])
    return entrants(bench, plans, "calibration")[0]


def _tokens(bench: Bench) -> int:
    """The length at which a call takes 10 to 20 ms here."""
    tokens = 64
    for _ in range(4):
        ratio = _WANTED_MS / _alone_ms(_entrant(bench, DEPTH, tokens))
        if 0.85 < ratio < 1.15:
            break
        tokens = min(max(8 * round(tokens * ratio**0.85 / 8), 8), 2048)
    return tokens


def _alone_ms(one: Entrant) -> float:
    return _latency_ms(duel.alone(one))


def _latency_ms(record: CaseRecord) -> float:
    row = record.row
    if row.latency_ms is None or row.is_estimated:
        raise BackbenchError(f"can't calibrate on {row.target}: {row.reason or 'it is not timed'}")
    return row.latency_ms


def _trial(base: Entrant, head: Entrant, terms: Terms) -> Trial:
    started = time.monotonic()
    pair, comparisons = duel.fight(base, head, terms)
    seconds, base_ms, _ = time.monotonic() - started, _latency_ms(pair.base), _latency_ms(pair.head)
    latency = next(one for one in comparisons if one.metric == "latency")
    before, after = _alone_ms(base), _alone_ms(head)
    return Trial(
        verdict=latency.verdict,
        alarm=any(one.verdict == "regressed" for one in comparisons),
        seconds=seconds,
        ratio=latency.ratio or math.nan,
        base_ms=base_ms,
        logs=paired_logs(pair.head.blocks, pair.base.blocks),
        sequential_ratio=after / before,
    )


@contextlib.contextmanager
def _bursts(wanted: bool) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        if wanted:
            stack.enter_context(Worker(_BURSTS, Limits())).call("start")
        yield


def _finding(name: str, trials: list[Trial], terms: Terms, replays: int) -> Finding:
    seconds = [trial.seconds for trial in trials]
    identical = name != CONDITIONS[-1].name
    return Finding(
        condition=name,
        live=_tally(["regressed" if t.alarm and identical else t.verdict for t in trials]),
        replayed=_tally(replay(trials, terms, replays)),
        sequential_alarms=sum(t.sequential_ratio > 1 + SEQUENTIAL_THRESHOLD for t in trials),
        ratio=statistics.median(trial.ratio for trial in trials),
        median_s=statistics.median(seconds),
        max_s=max(seconds),
        live_trials=trials,
    )


def replay(trials: list[Trial], terms: Terms, count: int) -> list[Verdict]:
    """Draw recorded pairs until the rule stops, as many as the budget would have bought."""
    pool = [log for trial in trials for log in trial.logs]
    most = max(int(terms.budget_s * len(pool) / sum(trial.seconds for trial in trials)), 1)
    most, draw = min(most, len(pool)), random.Random(0)

    def once() -> Verdict:
        logs = draw.sample(pool, most)
        ratios = (terms.ratio(logs[:count], count == most) for count in range(1, most + 1))
        looks = (judge(ratio, terms.thresholds.latency) for ratio in ratios)
        return next((verdict for verdict in looks if verdict != "inconclusive"), "inconclusive")

    return [once() for _ in range(count)]


def _tally(verdicts: list[Verdict]) -> Tally:
    counts = {name: verdicts.count(name) for name in get_args(Verdict)}
    return Tally(trials=len(verdicts), **counts)
