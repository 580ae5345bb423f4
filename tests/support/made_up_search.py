"""Runs the real search and acceptance on a machine whose figures are made up."""

import contextlib
from dataclasses import dataclass, field
from types import SimpleNamespace

import made_up_runs
from backbench.backends.candidates import Candidate
from backbench.backends.catalog import installed
from backbench.backends.workspace import Artifact
from backbench.jobs.optimize import acceptance, holdout, journal, reserve, search, trials
from backbench.jobs.optimize.clock import Clock
from backbench.measure.forms import Measurement
from backbench.models.cache import Cache
from backbench.records.row import NO_RUN

TARGET = "onnxruntime:cpu"
CONVERSION_S, PROCESS_S, JUDGING_S = 5, 1, 3


@dataclass
class Figures:
    ms: float
    cosine: float = 0.99999
    mib: float = 100
    precision: str = "int8"
    held_out_cosine: float | None = None
    lucky_ms: float | None = None
    """The latency that up to `lucky_processes` show, where that differs."""
    lucky_processes: int = 1
    fails: bool = False


@dataclass(eq=False)
class Prepared:
    case: object
    parts: tuple = ()
    is_checked: bool = True


@dataclass
class Machine:
    """`figures` has fp32 under "", and each other candidate under its variant."""

    figures: dict
    settings: list = field(default_factory=list)
    now_s: float = 0
    stops_at_s: float = float("inf")
    timed: list = field(default_factory=list)
    judged: list = field(default_factory=list)
    converted: set = field(default_factory=set)

    def optimize(self, case, monkeypatch, goal="latency", budget_s=1000):
        self.halves = holdout.halved(case.samples, 0)
        names = (name for name in self.figures if name and "=" not in name)
        offered = [
            Candidate(target=TARGET, precision=self.figures[name].precision, name=name)
            for name in names
        ]
        backend = installed().backend(TARGET)
        monkeypatch.setattr(backend, "candidates", lambda *_: offered)
        monkeypatch.setattr(backend, "settings", lambda *_: self.settings)
        for module in trials, acceptance:
            monkeypatch.setattr(module, "measure_each", self._measure)
            monkeypatch.setattr(module, "check_untimed", self._judge)
            monkeypatch.setattr(module, "to_record", lambda record, _: record)
        helpers = SimpleNamespace(limited=lambda _: contextlib.nullcontext())
        workspace = SimpleNamespace(cache=Cache(), helpers=helpers, activity=lambda _: None)
        runtime = SimpleNamespace(facts=SimpleNamespace(compiles=False))
        probe = SimpleNamespace(workspace=workspace, runtime=lambda _: runtime)
        preparer = SimpleNamespace(probe=probe, artifact=self._artifact, prepare=Prepared)
        clock = Clock(budget_s, lambda: self.now_s)
        with journal.opened(workspace.cache, case.source.digest, "made up") as kept:
            known = trials.Trials(
                {TARGET: case}, self.halves.searched, preparer, kept, clock, NO_RUN
            )
            self.searcher = search.Searcher(known, goal, [], False, self._announce)
            self.searcher.run()
            self.seen = {key for _, keys in self.judged for key in keys}
            return acceptance.accept(self.searcher, self.halves.held_out, lambda _: [], NO_RUN)

    def _announce(self, best, baseline):
        reserve.reserve_time(self.searcher, other_shapes=0)

    def _artifact(self, case):
        def make():
            self._spend(CONVERSION_S)
            self.converted.add(case.variant)

        is_new = case.precision != "fp32" and case.variant not in self.converted
        return Artifact("", case.variant, {"model": 1} if is_new else {}, make)

    def _spend(self, seconds):
        self.now_s += seconds
        if self.now_s > self.stops_at_s:
            raise KeyboardInterrupt

    def _measure(self, batch, rule, workspace):
        running = members = [Measurement(one) for one in batch]
        while running:
            self._spend(PROCESS_S * len(running))
            for member in running:
                member.process_s.append(PROCESS_S)
            finished = rule.finished(running)
            running = [member for member in running if member not in finished]
        self.timed.append([one.case.variant for one in batch])
        return [self._record(one.prepared.case, len(one.process_s)) for one in members]

    def _judge(self, prepared, workspace):
        self._spend(JUDGING_S)
        return self._record(prepared.case, 0)

    def _record(self, case, processes):
        figures, keys = self.figures[case.variant], [sample.key for sample in case.samples]
        self.judged.append((case.variant, keys))
        if figures.fails:
            failure = {"status": "failed", "reason": "over the memory limit"}
            return made_up_runs.case(case.precision, (), TARGET, variant=case.variant, **failure)
        is_held_out = keys[0] == self.halves.held_out[0].key
        cosine = (is_held_out and figures.held_out_cosine) or figures.cosine
        ms = (processes <= figures.lucky_processes and figures.lucky_ms) or figures.ms
        # Each process is a little off, and each candidate's in its own direction.
        sign = (-1) ** list(self.figures).index(case.variant)
        times_ms = [ms * (1 + 0.002 * sign * (index % 3 - 1)) for index in range(processes)]
        return made_up_runs.case(
            case.precision,
            times_ms,
            TARGET,
            variant=case.variant,
            status="ok" if cosine >= 0.999 else "inaccurate",
            cosine=cosine,
            sqnr_db=1 / (1 - cosine),
            min_cosine=0.999,
            peak_rss_mib=figures.mib,
            processes=processes,
        )
