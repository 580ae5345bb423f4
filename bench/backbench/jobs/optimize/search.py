"""Decides which candidates to try, and in which order, within the budget."""

import contextlib
import itertools
import math
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass

from backbench.analysis.gate_use import gate_use
from backbench.backends.candidates import Candidate, Setting
from backbench.backends.catalog import installed
from backbench.errors import CaseError, nothing_could
from backbench.grouping import group_by
from backbench.jobs.optimize import hopeless, mixing
from backbench.jobs.optimize.trials import Trial, Trials
from backbench.records.searches import Goal, PartResult
from backbench.scenario.cases import Case
from backbench.targets import device_of

_BATCH = 4
# The shares of the search's time by which each stage ends.
_FIRST_RECIPES, _MIXING, _LAST_RECIPES = 0.45, 0.8, 0.9
_JUDGING = 0.1
"""The further share in which the recipes that a stage has timed may be judged."""
_CLEAR_GAIN = 0.97
"""One process times a candidate, so a smaller gain than this may well be chance."""
_CLOSE = 1.2
_MOST_RIVALS = 3
_MOST_MIXED = 3
_FEW_THREADS, _SHORT_CALL_MS = 4, 5.0
"""A call that is longer keeps this many threads busy."""


@dataclass(frozen=True)
class Searcher:
    trials: Trials
    goal: Goal
    precisions: Collection[str]
    """The reduced precisions to try. If there are none, all are tried."""
    may_set_threads: bool
    announce: Callable[[Trial, Trial], None]
    """Is told of the best trial so far, and of the fastest in fp32."""

    def run(self) -> None:
        """Try whole recipes, then mixes, then settings, and then the recipes that were put off."""
        self._time_floats()
        offered = list(self._offered())
        with self.trials.clock.putting_off():
            self._try_recipes(offered, _FIRST_RECIPES)
        self._settle_close_rivals(before_mixing=True)
        self._mix()
        with self.trials.clock.putting_off():
            self._try_recipes(offered, _MIXING)
        self._settle_close_rivals()
        self._try_settings(self.best)
        if self.best.candidate.precision != "fp32":
            self._try_settings(self.baseline)
        self._judge_second_choice()
        best = self.best
        self._try_recipes(offered, _LAST_RECIPES)
        if self.best is not best:
            self._try_settings(self.best)

    def explained(self, candidate: Candidate) -> list[PartResult]:
        """Say what each part gets in a candidate, and why. A single file has no parts."""
        return []

    @property
    def floats(self) -> list[Trial]:
        return [t for t in self.trials if t.candidate.precision == "fp32" and t.is_eligible]

    @property
    def baseline(self) -> Trial:
        return min(self.floats, key=lambda trial: trial.cost("latency"))

    @property
    def best(self) -> Trial:
        """The best that is known to pass. fp32 is taken to pass until the acceptance says not."""
        sound = [trial for trial in self.floats if trial.row.status == "ok"] or self.floats
        return min(
            [*sound, *(trial for trial in self.trials if trial.is_eligible and trial.passes)],
            key=self.cost,
        )

    def cost(self, trial: Trial) -> float:
        return trial.cost(self.goal)

    def _time_floats(self) -> None:
        candidates = [Candidate(target=target, precision="fp32") for target in self.trials.plain]
        known = (trial for trial in map(self.trials.of, candidates) if trial.relative_time)
        self.trials.time(candidates, next(known, None))
        if not self.floats:
            rows, software = (trial.row for trial in self.trials), "its device is only software"
            raise nothing_could("run", (f"{row.target}: {row.reason or software}" for row in rows))
        self.announce(self.best, self.baseline)

    def _offered(self) -> Iterator[Candidate]:
        """Take the targets' candidates in turn, without those that a device is known to lack."""
        by_target = []
        # A device without fp32, such as the Neural Engine, competes with another target's.
        lacking = [t for t in self.trials if t.row.reason_code == "precision_unsupported"]
        for trial in [*sorted(self.floats, key=self.cost), *lacking]:
            offered = self._candidates(self.trials.plain[trial.candidate.target])
            by_target.append([one for one in offered if self._is_possible(one)])
        return filter(None, itertools.chain(*itertools.zip_longest(*by_target)))

    def _candidates(self, case: Case) -> list[Candidate]:
        return installed().backend(case.target).candidates(case, self.trials.workspace)

    def _is_possible(self, candidate: Candidate) -> bool:
        is_asked = not self.precisions or candidate.latest.precision in self.precisions
        if not (is_asked and self._serves_goal(candidate)):
            return False
        with contextlib.suppress(CaseError):
            return bool(self.trials.artifacts(self.trials.case(candidate)))
        return False

    def _serves_goal(self, offer: Candidate | Setting) -> bool:
        return self.goal == "memory" or not offer.only_saves_memory

    def _try_recipes(self, offered: list[Candidate], share: float) -> None:
        """Time those that are not yet timed, a few at once, and judge the promising ones."""
        self._judge_contenders(share + _JUDGING)  # a search that was cut short may have left some
        waiting = offered
        while waiting := [one for one in waiting if self._is_worth_timing(self.trials.of(one))]:
            self.trials.time(waiting[:_BATCH], self.baseline, share)
            self._judge_contenders(share + _JUDGING)
            waiting = waiting[_BATCH:]

    def _is_worth_timing(self, trial: Trial) -> bool:
        if trial.timed or self.goal != "latency":
            return not trial.timed
        timed = [other for other in self.trials if other.is_eligible]
        trial.is_needless = hopeless.is_hopeless(trial.candidate, timed, self.best)
        return not trial.is_needless

    def _contenders(self) -> list[Trial]:
        """List those that would beat the best if they passed, from the best."""
        to_beat = self.cost(self.best)
        found = (trial for trial in self.trials if trial.is_eligible and self.cost(trial) < to_beat)
        return sorted(found, key=self.cost)

    def _judge_contenders(self, share: float = 1.0) -> None:
        """Judge them on all of the search's samples, until one passes."""
        for trial in self._contenders():
            if trial.is_settled:
                continue
            if self.trials.judge(trial.candidate, share) and trial.passes:
                break
        self.announce(self.best, self.baseline)

    def _settle_close_rivals(self, before_mixing: bool = False) -> None:
        """Time again the candidates that one process can't tell from the best, or from a mix."""
        if self.goal != "latency":
            return
        reduced = [t for t in self.trials if t.is_eligible and t.candidate.precision != "fp32"]
        to_mix = self._mixable(reduced)[:1] if before_mixing else []
        limit = min([self.cost(self.best), *map(self._cost_if_mixed, to_mix)]) * _CLOSE
        hopeful = (t for t in reduced if self.cost(t) < limit and (t.passes or not t.is_settled))
        rivals = sorted(hopeful, key=self.cost)[:_MOST_RIVALS]
        is_clear = rivals == [self.best] and limit < self.cost(self.baseline) and not to_mix
        if not (is_clear or all(trial.is_timed_again for trial in rivals)):
            self.trials.time_again([*rivals, *to_mix], self.baseline)
            self._judge_contenders()

    def _judge_second_choice(self) -> None:
        """Find a slower candidate that passes with less error, in case the best is turned down."""
        to_beat, best = min(map(self.cost, self.floats)), self.best
        better = (t for t in self.trials if t.is_eligible and self.cost(t) < to_beat * _CLEAR_GAIN)
        for trial in sorted((t for t in better if t.noise_db < best.noise_db), key=self.cost):
            if not trial.is_ruled_out and self.trials.judge(trial.candidate) and trial.passes:
                return

    def _mix(self) -> None:
        """Leave some layers in float, in the recipes that would then have the most to offer."""
        for trial in self._mixable(self._contenders())[:_MOST_MIXED]:
            # Another recipe needs float layers too, so it must promise more than the last mix.
            hope = self._cost_if_mixed if self.best.candidate.recipe.float_layers else self.cost
            if hope(trial) < self.cost(self.best) * _CLEAR_GAIN:
                plain = self.trials.of(Candidate(target=trial.candidate.target, precision="fp32"))
                to_beat = self.cost(self.best)
                mixes = mixing.mixes(trial, plain, self.trials, self.goal, to_beat, _MIXING)
                self.trials.time([mix.candidate for mix in mixes], self.baseline)
                self.announce(self.best, self.baseline)

    def _mixable(self, trials: Iterable[Trial]) -> list[Trial]:
        """Take the most promising miss of each target and precision, the best first."""
        missed = (t for t in trials if t.candidate.can_mix and t.is_settled and not t.passes)
        whole = (trial for trial in missed if not trial.candidate.latest.recipe.float_layers)
        by_kind = group_by(sorted(whole, key=self._cost_if_mixed), lambda t: t.candidate.kind)
        return [alike[0] for alike in by_kind.values()]

    def _cost_if_mixed(self, trial: Trial) -> float:
        """Guess the cost within the gate. A few layers tend to cause most of the error."""
        kept = math.sqrt(1 / max(gate_use(trial.row), 1))
        return kept * self.cost(trial) + (1 - kept) * self.cost(self.baseline)

    def _try_settings(self, trial: Trial) -> None:
        tried = self._with_settings(trial)
        self.trials.time(tried, trial)
        others, to_beat = list(map(self.trials.of, tried)), self.cost(trial) * _CLEAR_GAIN
        if self.goal == "latency":  # of several settings without effect, one tends to be lucky
            self.trials.time_again([one for one in others if self.cost(one) <= to_beat], trial)
        for other in others:
            other.float_layers = trial.float_layers
            # An fp32 that misses the gate by a setting would be the baseline all the same.
            spoils_fp32 = other.candidate.precision == "fp32" and other.is_inaccurate
            other.is_needless = spoils_fp32 or self.cost(other) > to_beat
        self._judge_contenders()

    def _with_settings(self, trial: Trial) -> list[Candidate]:
        return [trial.candidate.with_setting(one) for one in self._settings(trial)]

    def _runtime_settings(self, case: Case) -> list[Setting]:
        own = installed().backend(case.target).settings(case)
        free = (one for one in own if not one.options.keys() & case.options.options.keys())
        return list(filter(self._serves_goal, free))

    def _settings(self, trial: Trial) -> Iterable[Setting]:
        case = self.trials.case(trial.candidate)
        found = self._runtime_settings(case)
        if not self.may_set_threads or case.options.threads:
            return [one for one in found if not one.threads]
        if device_of(case.target) == "cpu":
            counts = {case.threads // 2} if case.threads > _FEW_THREADS else set()
            call_ms = trial.timed_row.tpot_ms or trial.timed_row.latency_ms or 0
            if self.goal == "memory" or call_ms < _SHORT_CALL_MS:
                counts = {case.threads // 2, 1}
            fewer = sorted(counts - {0, case.threads}, reverse=True)
            found += [Setting(name=f"threads={count}", threads=count) for count in fewer]
        return found
