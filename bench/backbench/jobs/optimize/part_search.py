"""Searches an assembly one part at a time. Every candidate is timed and judged as a whole."""

import itertools
from dataclasses import dataclass, field, replace

from backbench.backends.candidates import Candidate
from backbench.backends.catalog import installed
from backbench.jobs.optimize import mixing
from backbench.jobs.optimize.search import Searcher
from backbench.jobs.optimize.trials import Trial
from backbench.measure.part_samples import sampled_parts
from backbench.precisions import QUANTIZED
from backbench.records.searches import PartResult
from backbench.scenario.cases import Case, PartChoice
from backbench.scenario.parts import part_cases
from backbench.wording import count

_LEAST_SHARE = 0.03
"""No gain in a part with less than this share could be told from chance in the whole."""
_FLOATS, _PARTS = 0.1, 0.85  # the shares of the search's time by which these steps end
_RECIPES = 0.6  # of a part's time, if it is the one whose layers are mixed
_MOST_MIXED = 2


@dataclass(frozen=True)
class PartSearcher(Searcher):
    shares: dict[str, float] = field(default_factory=dict)
    """Each part's share of the baseline's time, or of its size for memory, from the largest."""

    def run(self) -> None:
        """Place the parts, then convert each on top of the best so far, then try settings."""
        self._time_floats()
        self._place_parts()
        self.shares.update(sorted(self._measured_shares().items(), key=lambda pair: -pair[1]))
        searched = {n: share for n, share in self.shares.items() if not self._why_left(n)}
        end = _FLOATS
        for at, (name, share) in enumerate(searched.items()):
            start, end = end, end + (_PARTS - _FLOATS) * share / sum(searched.values())
            self._search_part(name, start, end, may_mix=not at)
        self._try_settings(self.best)
        if self.best.candidate.precision != "fp32":
            self._try_settings(self.baseline)
        self._judge_second_choice()

    def explained(self, candidate: Candidate) -> list[PartResult]:
        """Say what each part gets in a candidate, and why."""
        return [
            PartResult(
                part=name,
                target=part.target,
                precision=part.precision_name,
                variant=candidate.parts[name].variant if name in candidate.parts else "",
                share=self.shares.get(name),
                reason=self._why_left(name) or self._why_chosen(name, candidate),
            )
            for name, part in part_cases(self.trials.case(candidate)).items()
        ]

    def _search_part(self, name: str, start: float, end: float, may_mix: bool) -> None:
        base = self.best
        offered = [base.candidate.with_part(name, one) for one in self._part_offers(name)]
        offered = list(filter(self._is_possible, offered))
        for trial in map(self.trials.of, offered):
            trial.float_layers = base.float_layers
        if may_mix:
            with self.trials.clock.putting_off():
                self._try_recipes(offered, start + _RECIPES * (end - start))
            self._mix_part(name, base, end)
        self._try_recipes(offered, end)
        self._settle_close_rivals()

    def _mix_part(self, name: str, base: Trial, share: float) -> None:
        own = (trial for trial in self._contenders() if trial.candidate.last_part == name)
        for trial in self._mixable(own)[:_MOST_MIXED]:
            mixes = mixing.mixes(trial, base, self.trials, self.goal, self.cost(self.best), share)
            self.trials.time([mix.candidate for mix in mixes], self.baseline)
            self.announce(self.best, self.baseline)

    def _part_offers(self, name: str) -> list[Candidate]:
        """Take in turn the candidates of each target that the part may run on."""
        probe, by_target = self.trials.preparer.probe, {}
        lacking = [t for t in self.trials if t.row.reason_code == "precision_unsupported"]
        for trial in [*sorted(self.floats, key=self.cost), *lacking]:
            part = sampled_parts(self.trials.plain[trial.candidate.target], probe)[name]
            if part.target not in by_target:
                backend = installed().backend(part.target)
                by_target[part.target] = backend.candidates(part, probe.workspace)
        return list(filter(None, itertools.chain(*itertools.zip_longest(*by_target.values()))))

    def _place_parts(self) -> None:
        """Try each stage on the target where it was fastest, if that is not the baseline's."""
        baseline, placed = self.baseline, self.baseline.candidate
        timed = [one for t in self.floats if t.timed for one in t.timed.stages if one.latency_ms]
        for name, part in part_cases(self.trials.case(placed)).items():
            own = (stage for stage in timed if stage.stage == name)
            fastest = min(own, key=lambda stage: stage.latency_ms or 0, default=None)
            if fastest and fastest.target != part.target:
                placed = placed.with_part(name, Candidate(target=fastest.target, precision="fp32"))
        if placed.parts and self.goal == "latency":
            self.trials.time([placed], baseline)

    def _measured_shares(self) -> dict[str, float]:
        """Where the time of the parts is not recorded, it is taken to follow size and calls."""
        record, plain = self.baseline.timed, self._plain
        assert record and plain.model.assembly
        if self.goal == "latency" and record.stages:
            return {stage.stage: stage.share or 0 for stage in record.stages}
        uses = plain.model.assembly.uses(plain.point.shapes)
        weights = {
            name: part.model.size_bytes * (uses[name].calls if self.goal == "latency" else 1)
            for name, part in part_cases(plain).items()
        }
        return {name: weight / (sum(weights.values()) or 1) for name, weight in weights.items()}

    @property
    def _plain(self) -> Case:
        return self.trials.plain[self.baseline.candidate.target]

    def _why_left(self, name: str) -> str | None:
        """Say why no conversion of a part is tried, if that is so."""
        choice = self._plain.part_choices.get(name, PartChoice())
        model = part_cases(self._plain)[name].model
        if model.is_native or model.stored_precision in QUANTIZED:
            return "its file is compiled or quantized already"
        if choice.precision:
            return "the scenario sets its precision"
        if self.shares.get(name, 1) < _LEAST_SHARE:
            return "its share is too small for a conversion to show in the whole"
        return None

    def _why_chosen(self, name: str, candidate: Candidate) -> str:
        own = (trial for trial in self.trials if trial.candidate.last_part == name)
        reduced = (trial for trial in own if trial.candidate.latest.precision != "fp32")
        tried = [trial for trial in reduced if not trial.candidate.settings]
        if not tried:
            return "none of its conversions was tried, for lack of time or of one that fits"
        missed = sum(t.is_usable and t.is_settled and not t.passes for t in tried)
        among = f"{count(len(tried), 'candidate')} tried for it"
        found = f"of {among}, none was confirmed as a gain within the gate"
        if name in candidate.parts and candidate.parts[name].precision != "fp32":
            found = f"chosen from {among}, as the whole improves and stays within the gate"
        return found + (f"; {missed} took the whole past the gate, or too near" if missed else "")

    def _with_settings(self, trial: Trial) -> list[Candidate]:
        """Try fewer threads on the whole, and its runtime's settings on the largest part."""
        whole, name = trial.candidate, next(iter(self.shares))
        part = part_cases(self.trials.case(whole))[name]
        own = whole.parts.get(name, Candidate(target=part.target, precision="fp32"))
        of_runtime = (one for one in self._runtime_settings(part) if not one.threads)
        threads = (one for one in self._settings(trial) if not one.options)
        return [
            *(replace(whole, parts={**whole.parts, name: own.with_setting(s)}) for s in of_runtime),
            *map(whole.with_setting, threads),
        ]
