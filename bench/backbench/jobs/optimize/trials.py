"""Measures candidates on the search's samples, and keeps the results so that it can resume."""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from backbench.analysis.gate_use import gate_use
from backbench.backends.candidates import Candidate
from backbench.backends.workspace import Artifact
from backbench.errors import CaseError
from backbench.jobs.optimize.clock import Clock
from backbench.jobs.optimize.journal import Entry, Figures, Journal
from backbench.jobs.optimize.screening import Screening
from backbench.measure.forms import Measurement, PreparedCase
from backbench.measure.loadable import make_loadable
from backbench.measure.part_samples import PartInputs, sampled_parts
from backbench.measure.preparation import Preparer
from backbench.measure.processes import check_untimed, measure_each
from backbench.measure.recording import to_record
from backbench.measure.stop_rules import Once
from backbench.records.metrics import highest_peak_mib
from backbench.records.row import OfRun, Row, Status
from backbench.records.schema import CaseRecord
from backbench.records.searches import FloatLayer, Goal
from backbench.scenario.cases import Case, Sample

_SCREENED_SAMPLES = 24
_PART_SAMPLES = 12
MARGIN = 0.8
"""The share of a cosine's or an SQNR's allowed error that the search uses, so that unseen samples
fit too."""


class _Twice(Once):
    processes = 2

    def finished(self, members: list[Measurement]) -> dict[Measurement, str]:
        return super().finished([one for one in members if len(one.process_s) >= self.processes])


@dataclass(eq=False)
class Trial:
    """What is known of a candidate."""

    candidate: Candidate
    timed: CaseRecord | None = None
    """Its timing, with its accuracy on the first few samples."""
    relative_time: float | None = None
    """Its latency over that of the first fp32 candidate."""
    judged: CaseRecord | None = None
    """Its accuracy on all of the search's samples."""
    float_layers: Sequence[FloatLayer] = ()
    is_timed_again: bool = False
    is_needless: bool = False
    """Whether its setting was of no use, or it was too hopeless to be built."""

    @property
    def row(self) -> Row:
        """The row with the most samples."""
        record = self.judged or self.timed
        assert record
        return record.row

    @property
    def timed_row(self) -> Row:
        assert self.timed
        return self.timed.row

    @property
    def is_usable(self) -> bool:
        return self.row.status in ("ok", "inaccurate")

    @property
    def is_inaccurate(self) -> bool:
        return bool(self.timed or self.judged) and self.row.status == "inaccurate"

    @property
    def is_eligible(self) -> bool:
        """Whether it has a time on real hardware, and so could be chosen."""
        is_timed = bool(self.timed and self.relative_time and not self.timed.row.is_software)
        return is_timed and self.is_usable and not self.is_needless

    @property
    def noise_db(self) -> float:
        """Its worst error on the first few samples, on which all timed candidates compare."""
        sqnr_db = self.timed.row.sqnr_db if self.timed else None
        return math.inf if sqnr_db is None else -sqnr_db

    @property
    def is_ruled_out(self) -> bool:
        """Whether its worst sample so far misses the gate, which no further sample can undo."""
        return gate_use(self.row, with_task=False) > 1

    @property
    def is_settled(self) -> bool:
        """Whether it is known to pass or to miss on the search's samples."""
        return bool(self.judged) or self.is_ruled_out

    @property
    def passes(self) -> bool:
        """Whether it is within the gate on all of the search's samples, with some room to spare."""
        if not (self.judged and self.row.is_trusted):
            return False
        return self.candidate.precision == "fp32" or gate_use(self.row, with_task=False) <= MARGIN

    def cost(self, goal: Goal) -> float:
        """Give the figure to minimise. One that is unknown loses to all others."""
        if not self.timed or self.relative_time is None:
            return math.inf
        return (
            self.relative_time if goal == "latency" else highest_peak_mib(self.timed.row)
        ) or math.inf


class Trials:
    def __init__(
        self,
        plain: Mapping[str, Case],
        samples: Sequence[Sample],
        preparer: Preparer,
        journal: Journal,
        clock: Clock,
        run: OfRun,
        screening: Screening | None = None,
    ) -> None:
        """`plain` has each target's case of the model as it is stored."""
        self.plain, self.samples, self.preparer, self.clock = plain, samples, preparer, clock
        self.workspace = preparer.probe.workspace
        self._journal, self._run, self.screening = journal, run, screening or Screening()
        self._known: dict[str, Trial] = {}
        self._figures: dict[str, Figures] = {}

    def __iter__(self) -> Iterator[Trial]:
        """Yield the trials that have any result, in the order in which they began."""
        return iter([trial for trial in self._known.values() if trial.timed or trial.judged])

    @property
    def left_out(self) -> list[Case]:
        """The cases of the candidates for which there was no time."""
        unmeasured = (trial for trial in self._known.values() if not (trial.timed or trial.judged))
        return [self.case(trial.candidate) for trial in unmeasured if not trial.is_needless]

    def case(self, candidate: Candidate, samples: Sequence[Sample] | None = None) -> Case:
        return replace(
            candidate.case(self.plain[candidate.target]), samples=samples or self.samples
        )

    def converted_case(self, candidate: Candidate) -> Case:
        """Give the case whose layers a mix chooses from. A part's has its inputs in fp32."""
        case, name = self.case(candidate), candidate.last_part
        samples, probe = case.samples[:_PART_SAMPLES], self.preparer.probe
        if case.definition.generate and (whole := case.model.assembly):  # a prompt has many calls
            case, name = self.screening.shortened(case), whole.parts[-1].name
            samples = case.samples[:1]
        if not name:
            return case
        inputs = PartInputs(case, samples, probe, most=_PART_SAMPLES)
        return replace(sampled_parts(case, probe)[name], samples=inputs.samples(name))

    def artifacts(self, case: Case) -> list[tuple[Case, Artifact]]:
        """Plan each file that a case loads, or raise a CaseError."""
        if case.model.assembly:
            return list(self.preparer.part_artifacts(case).values())
        return [(case, self.preparer.artifact(case))]

    def of(self, candidate: Candidate) -> Trial:
        """Return a candidate's trial, with whatever an earlier search has measured of it."""
        if (key := self.case(candidate).id) not in self._known:
            entry = self._journal.find(key)
            self._known[key] = Trial(candidate, entry.timed, entry.relative_time, entry.judged)
        return self._known[key]

    def time(
        self, candidates: Sequence[Candidate], beside: Trial | None, share: float = 1.0
    ) -> None:
        """Time candidates in turns, with one that is timed already, so that all are comparable.

        Those for which `share` of the search's time doesn't suffice are left out.
        """
        few = self.samples[:_SCREENED_SAMPLES]
        batch: dict[PreparedCase, Trial] = {}
        for trial in (trial for trial in map(self.of, candidates) if not trial.timed):
            timing_s = self.clock.estimate_s("time", len(batch) + 2)
            if not beside or self.clock.allows(self.building_s(trial.candidate) + timing_s, share):
                batch[self._prepare(trial.candidate, few, is_limited=bool(beside))] = trial
        if not batch:
            return
        known = [self._prepare_again(beside)] if beside else []
        with self.clock.timing("time", len(batch) + len(known)):
            ends = measure_each([*known, *batch], Once(), self.workspace)
        records = [to_record(end, self._run) for end in ends]
        first = next((record for record in records if record.blocks), None)
        scale = beside.relative_time if beside else 1.0
        if beside and not records[0].blocks:  # it has failed this time, so its old timing serves
            first = beside.timed
        for trial, record in zip(batch.values(), records[len(known) :], strict=True):
            trial.timed = record
            if record.blocks and first and scale:
                trial.relative_time = scale / self.screening.speedup(record, first)
            if len(few) == len(self.samples):
                trial.judged = record
            self._keep(trial)

    def time_again(self, rivals: Sequence[Trial], beside: Trial) -> None:
        """Time close rivals in new processes, if time allows, and forget their first timings."""
        rivals = [trial for trial in rivals if trial is not beside]
        amount = (len(rivals) + 1) * _Twice.processes
        if not rivals or self.clock.estimate_s("time", amount / 2) > self.clock.left_s():
            return
        ends = measure_each(
            list(map(self._prepare_again, [beside, *rivals])), _Twice(), self.workspace
        )
        first, *records = (to_record(end, self._run) for end in ends)
        for trial, record in zip(rivals, records, strict=True):
            if record.blocks and first.blocks and beside.relative_time:
                trial.relative_time = beside.relative_time / self.screening.speedup(record, first)
                trial.is_timed_again = True
                self._keep(trial)

    def judge(self, candidate: Candidate, share: float = 1.0) -> Trial | None:
        """Judge a candidate on all of the search's samples, or return None for lack of time."""
        if not (trial := self.of(candidate)).judged:
            building_s = 0 if trial.timed else self.building_s(candidate)
            if not self.clock.allows(building_s + self.clock.estimate_s("judge"), share):
                return None
            prepared = self._prepare(candidate, self.samples, is_limited=True)
            with self.clock.timing("judge"):
                trial.judged = to_record(check_untimed(prepared, self.workspace), self._run)
            self._keep(trial)
        return trial

    def building_s(self, candidate: Candidate) -> float:
        """Estimate the time to convert a candidate, and to compile it if its runtime does."""
        compiling_s = self.clock.estimate_s(f"compile for {candidate.latest.target}")
        return self.clock.estimate_s("convert", candidate.effort) + compiling_s

    def remembered(self, key: str, measure: Callable[[], Figures]) -> Figures:
        """Measure some figures once, even across an interrupt. Having none is not remembered."""
        if not (figures := self._figures.get(key) or self._journal.find(key).figures):
            figures = self._figures[key] = measure()
            if figures:
                self._journal.add(Entry(case_id=key, figures=figures))
        return figures

    def _prepare(
        self, candidate: Candidate, samples: Sequence[Sample], is_limited: bool = False
    ) -> PreparedCase:
        case = self.screening.shortened(self.case(candidate, samples))
        # A conversion is ended before it takes the time that the acceptance needs.
        limit = self.workspace.helpers.limited(self.clock.left_s() if is_limited else None)
        with contextlib.suppress(CaseError), limit:  # preparing the case keeps the failure
            for one, artifact in self.artifacts(case):
                if artifact.new_bytes:
                    self.workspace.cache.require_space(sum(artifact.new_bytes.values()))
                    with self.clock.timing("convert", candidate.effort or 1):
                        artifact.make()
                if self.preparer.probe.runtime(one.target).facts.compiles:
                    with self.clock.timing(f"compile for {one.target}"):
                        make_loadable(one, artifact, self.preparer.probe)
        return self.preparer.prepare(case)

    def _prepare_again(self, trial: Trial) -> PreparedCase:
        """Prepare a candidate whose outputs and read-back are known, to be timed and no more."""
        prepared = self._prepare(trial.candidate, self.samples[:_SCREENED_SAMPLES])
        parts = (*prepared.parts, Status(status=trial.row.status))
        return replace(prepared, parts=parts, is_checked=False)

    def _keep(self, trial: Trial) -> None:
        # With time left, it is the user's --timeout that has ended it.
        if trial.row.reason_code == "timeout" and self.clock.left_s() <= 0:
            self.clock.note_left_out()
        if not trial.is_usable:  # the next search may have the time, the memory or the device
            return
        key = self.case(trial.candidate).id
        entry = Entry(
            case_id=key, timed=trial.timed, relative_time=trial.relative_time, judged=trial.judged
        )
        self._journal.add(entry)
