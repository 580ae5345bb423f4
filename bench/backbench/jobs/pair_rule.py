"""Says when base and head have been sampled enough, and what their samples show."""

import enum
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from backbench.analysis.verdicts import Evidence, judge
from backbench.grouping import group_by
from backbench.measure.forms import Measurement
from backbench.measure.stop_rules import StopRule
from backbench.measure.workload_figures import figures_of
from backbench.records.comparisons import is_suspect, seems_worse
from backbench.records.metrics import Metric, Summary, Thresholds
from backbench.stats import looks, pairs
from backbench.stats.intervals import Estimate
from backbench.stats.pairs import Paired

_MS = 10**6
_OVERTIME_PAIRS = 7
"""How many pairs a slow model may take in spite of the budget. It is a planned look."""
_PAIRS_FOR_A_DOUBT = 11
"""Until this look, sampling also waits for a tail or a load time that only seems worse."""


class _State(enum.Enum):
    """What one metric shows at a look."""

    SETTLED = "it needs no more samples"
    REGRESSED = "it has regressed"
    OPEN = "a main metric is inconclusive"
    OPEN_AND_WORSE = "a main metric is inconclusive, and seems worse than its threshold"
    SUSPECT = "another metric is surely worse, and may be so by more than its threshold"
    DOUBT = "another metric seems worse than its threshold, but may not have changed"


@dataclass(frozen=True)
class PairRule(StopRule):
    """Samples base and head until they have a verdict, or the budget is used up."""

    thresholds: Thresholds
    budget_s: float
    alpha: float = looks.ALPHA
    requires_verdict: bool = False

    # Pairs of processes are the unit, so more of them beat longer ones. A shared machine's speed
    # changes within 100 ms, so many short turns cancel more of it than a few long ones.
    sampling_ns = 400 * _MS
    turn_ns = 5 * _MS
    max_rounds = 30
    long_call_ns = 1500 * _MS
    anchored = False
    is_paired = True

    def finished(self, members: list[Measurement]) -> dict[Measurement, str]:
        reason = self._reason(*members) if len(members) == 2 else "unpaired"
        return dict.fromkeys(members, reason) if reason else {}

    def evidence(self, base: Measurement, head: Measurement, metric: Metric) -> Evidence:
        """Estimate head over base, once sampling has stopped. Both sides must have the metric."""
        if not (found := self._compare(metric, base, head, self.alpha_at(_pair_s(base, head)))):
            plain = Estimate((_figure(metric, head) or 0) / (_figure(metric, base) or 0))
            return Evidence(plain, "only one side loaded a compiled model from its cache")
        return Evidence(found.ratio, figures=(found.base, found.head))

    def alpha_at(self, pair_s: Sequence[float]) -> float:
        """Give the error rate of a look after pairs that took these seconds, or 0 for no look."""
        return self.alpha * looks.pair_share(len(pair_s), self._pairs_in_budget(pair_s))

    def is_out_of_time(self, pair_s: Sequence[float], seems_regressed: bool) -> bool:
        """Say whether to give up at this look. A slow model that seems slower gets more pairs."""
        in_overtime = len(pair_s) < _OVERTIME_PAIRS and (seems_regressed or self.requires_verdict)
        return self._pairs_in_budget(pair_s) is not None and not in_overtime

    def _pairs_in_budget(self, pair_s: Sequence[float]) -> int | None:
        """Count the pairs after which another would not fit, but at least enough for a verdict."""
        for count, spent_s in enumerate(itertools.accumulate(pair_s), 1):
            if count >= looks.MIN_PROCESSES and spent_s + spent_s / count > self.budget_s:
                return count
        return None

    def _reason(self, base: Measurement, head: Measurement) -> str | None:
        pair_s = _pair_s(base, head)
        if not (alpha := self.alpha_at(pair_s)):
            return None
        states = {self._state(metric, base, head, alpha) for metric in self.thresholds.judged()}
        if _State.REGRESSED in states:
            states -= {_State.SUSPECT, _State.DOUBT}  # they can't change the case's verdict
        if len(pair_s) >= _PAIRS_FOR_A_DOUBT or self._pairs_in_budget(pair_s):
            states.discard(_State.DOUBT)
        if states <= {_State.SETTLED, _State.REGRESSED}:
            return "decided"
        seems_regressed = bool(states & {_State.OPEN_AND_WORSE, _State.SUSPECT})
        return "budget" if self.is_out_of_time(pair_s, seems_regressed) else None

    def _compare(
        self, metric: Metric, base: Measurement, head: Measurement, alpha: float
    ) -> Paired | None:
        """Compare a metric. A generation's latency and its parts share one error rate."""
        if metric.summary is Summary.MEDIAN:
            alpha *= self.thresholds.share_of_alpha(metric, figures_of(head).lengths)
        return _paired(metric, base, head, alpha)

    def _state(self, metric: Metric, base: Measurement, head: Measurement, alpha: float) -> _State:
        if metric.is_exact or not (found := self._compare(metric, base, head, alpha)):
            return _State.SETTLED  # more processes would not help
        ratio, threshold = found.ratio, self.thresholds.of(metric, found.base)
        verdict = judge(ratio, threshold, metric)
        # A percentile gets no verdict from too few calls, but they show whether it needs more.
        if verdict != "inconclusive" and _figure(metric, base) and _figure(metric, head):
            return _State.REGRESSED if verdict == "regressed" else _State.SETTLED
        is_worse = seems_worse(metric, threshold, ratio.value)
        if metric.is_main:
            return _State.OPEN_AND_WORSE if is_worse else _State.OPEN
        if is_suspect(metric, threshold, ratio.value, ratio.lo, ratio.hi):
            return _State.SUSPECT
        return _State.DOUBT if is_worse else _State.SETTLED


def _pair_s(base: Measurement, head: Measurement) -> list[float]:
    return [sum(both) for both in zip(base.process_s, head.process_s, strict=True)]


def _paired(metric: Metric, base: Measurement, head: Measurement, alpha: float) -> Paired | None:
    """Compare a metric over the pairs of processes, if both sides have it."""
    sides = figures_of(base), figures_of(head)
    if any(side.why_no_latency() for side in sides):
        return None  # the case's status tells of it
    if not all(side.is_comparable(metric) and metric.applies_to(side.lengths) for side in sides):
        return None
    if metric.summary is Summary.MEDIAN:
        return pairs.of_logs(pairs.median_logs(*(side.turns(metric) for side in sides)), alpha)
    if metric.summary is Summary.PERCENTILE:
        return pairs.of_percentile(base.blocks, head.blocks, metric.percentile, alpha)
    logs = []
    for before, after in zip(_by_process(base), _by_process(head), strict=True):
        # A process that compiled the model is not set against one that loaded the compiled model.
        hits = {side.processes[-1].cache_hit for side in (before, after, base, head)}
        figures = _figure(metric, before), _figure(metric, after)
        if figures[0] and figures[1] and (len(hits) == 1 or metric.summary is Summary.RATE):
            logs.append((math.log(figures[0]), math.log(figures[1])))
    return pairs.of_logs(logs, alpha) if logs else None


def _by_process(measurement: Measurement) -> list[Measurement]:
    turns = group_by(measurement.blocks, lambda block: block.process).values()
    return [
        replace(measurement, blocks=blocks, processes=[process])
        for blocks, process in zip(turns, measurement.processes, strict=True)
    ]


def _figure(metric: Metric, measurement: Measurement) -> float | None:
    estimate = figures_of(measurement).estimate(metric)
    return metric.convert(estimate.value) if estimate else None
