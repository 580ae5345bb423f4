"""Measures prepared cases in real processes: loads each, gives it turns, and checks it."""

import contextlib
import math
import statistics
from collections.abc import Generator, Sequence
from dataclasses import asdict

from backbench.backends.workspace import Workspace
from backbench.errors import CaseError
from backbench.machine import available_mib
from backbench.measure import energy, outputs, part_readback, readback
from backbench.measure.anchor_process import AnchorProcess
from backbench.measure.forms import Measurement, PreparedCase
from backbench.measure.gpu_conditions import GpuTurn, gpu_turns
from backbench.measure.judged_outputs import judged_outputs, keep_each
from backbench.measure.reference import Reference
from backbench.measure.scheduler import Scheduler, Warmed
from backbench.measure.stage_errors import stage_errors
from backbench.measure.stop_rules import StopRule
from backbench.measure.worker import over_limit
from backbench.records.row import Accuracy, Costs, Provenance, ReadBack, Status, TaskScore
from backbench.records.schema import AnchorRecord, Process
from backbench.stats import laps
from backbench_runners.protocol import Placement
from backbench_runners.readings import Readings
from backbench_runners.sensors.watching import EnergyReading, GpuUse
from backbench_runners.timing import Block
from backbench_runners.workloads import Turn

_MEMORY_SHARE = 0.8
_WARM_NS = 100 * 10**6
_EMULATION_NS = 300 * 10**6


def measure_together(
    cases: Sequence[PreparedCase], rule: StopRule, workspace: Workspace
) -> Generator[Measurement | AnchorRecord]:
    """Yield each case as it ends. The anchor's record follows each group that took turns."""
    timed = []
    for prepared in cases:
        if prepared.error:
            yield Measurement(prepared, error=prepared.error)
        elif prepared.compiled:
            yield _emulate(prepared, workspace)
        else:
            timed.append(prepared)
    workspace.helpers.stop()
    on_gpus: list[GpuUse] = []
    scheduler = Scheduler(
        rule=rule,
        start_process=lambda measurement: CaseProcess(measurement, workspace, rule, on_gpus),
        start_anchor=AnchorProcess,
        room_mib=lambda: min(
            _MEMORY_SHARE * available_mib(), workspace.limits.memory_mib or math.inf
        ),
        activity=workspace.activity,
    )
    yield from scheduler.measure(timed)


def measure_each(
    cases: Sequence[PreparedCase], rule: StopRule, workspace: Workspace
) -> list[Measurement]:
    """Return the measurements in the order of the cases, once all have ended."""
    ends = measure_together(cases, rule, workspace)
    found = {end.prepared: end for end in ends if isinstance(end, Measurement)}
    return [found[prepared] for prepared in cases]


def check_untimed(prepared: PreparedCase, workspace: Workspace) -> Measurement:
    """Find a case's status, accuracy and placement, without timing it."""
    if prepared.error:
        return Measurement(prepared, error=prepared.error)
    if prepared.compiled:
        return _emulate(prepared, workspace)
    measurement = Measurement(prepared)
    try:
        with contextlib.closing(CaseProcess(measurement, workspace)) as process:
            process.check_untimed()
    except CaseError as error:
        measurement.error = error
    return measurement


def _emulate(prepared: PreparedCase, workspace: Workspace) -> Measurement:
    measurement = Measurement(prepared)
    workspace.helpers.stop()
    workspace.activity(f"emulating {prepared.case.id}")
    try:
        with contextlib.closing(CaseProcess(measurement, workspace)) as process:
            process.emulate()
    except CaseError as error:
        measurement.error = error
    return measurement


class CaseProcess:
    """One fresh process of a case. It is suspended whenever it is not its turn."""

    def __init__(
        self,
        measurement: Measurement,
        workspace: Workspace,
        rule: StopRule | None = None,
        on_gpus: list[GpuUse] | None = None,
    ) -> None:
        """Start it. A timed one has a rule, and shares `on_gpus` with those that it runs beside."""
        preloaded = rule.preloaded if rule else True
        self._energy_cycles = rule.energy_cycles if rule else 0
        self._energy_readings: list[EnergyReading] = []
        self._on_gpus = [] if on_gpus is None else on_gpus
        self._gpu_use: GpuUse | None = None
        self._measurement, self._workspace = measurement, workspace
        self._prepared, self._case = measurement.prepared, measurement.prepared.case
        assert self._prepared.loadable
        self._spec = self._prepared.loadable.spec
        self._worker = self._prepared.loadable.start(workspace.limits, preloaded=preloaded)
        self._service = self._worker.remote

    def wait_until_ready(self) -> None:
        self._worker.wait_until_ready()

    def load(self) -> Warmed:
        self._load()
        self._warm_up = self._service.warm(round(self._first_call_ms * 1e6), _WARM_NS)
        peak_mib = self._readings().peak_rss_mib or 0
        if (use := self._service.gpu_use()).ids:
            self._gpu_use = use
            self._on_gpus.append(use)
        self._gpus_when_warm = self._gpu_turns()
        self._worker.suspend()
        is_sample = self._warm_up.is_sample and self._case.workload.name is None
        gpus = {
            self._prepared.targets[part]: (gpu, use.memory[gpu])
            for part, gpu in use.ids.items()
            if gpu in use.memory
        }
        return Warmed(self._warm_up.call_ns, peak_mib, is_sample, gpus)

    def take_turn(self, turn: Turn) -> Block:
        estimates_ns = {
            name: round(part.estimated_ms * 1e6)
            for name, part in self._prepared.prepared_parts.items()
            if part.estimated_ms is not None
        }
        workload = self._case.workload.replaying(list(estimates_ns)) or self._case.workload
        self._worker.resume()
        block = self._service.take_turn(workload, turn)
        self._measurement.gpu_turns += self._gpu_turns()
        self._gpus_when_warm = []
        self._worker.suspend()
        return laps.with_estimates(block, estimates_ns) if estimates_ns else block

    def finish(self) -> None:
        """Note the process's figures. The first process is also checked, after its timing."""
        self._worker.resume()
        # A slow case's last call of the warm-up may have been its only turn.
        self._measurement.gpu_turns += self._gpus_when_warm
        self._measurement.processes.append(
            Process(
                load_ms=self._load_ms,
                first_call_ms=self._first_call_ms,
                cache_hit=self._cache_hit,
                warm_up_ms=self._warm_up.elapsed_ns / 1e6,
                is_steady=self._warm_up.is_steady,
                **asdict(self._readings()),
            )
        )
        if len(self._measurement.processes) == 1:
            if self._spec.profile:
                self._measurement.steps = self._service.profile()
            elif self._prepared.is_checked:
                self._read_energy()
                self._check()

    def check_untimed(self) -> None:
        self._load()
        self._readings()  # the memory limit holds all the same
        self._check()

    def emulate(self) -> None:
        """Run a case whose latency is estimated, for its outputs and its worker's own figures."""
        self._load()  # the first call quantizes the weights and fills the tables
        turn = Turn(process=0, round=0, rewarm_ns=0, duration_ns=_EMULATION_NS, max_calls=100)
        calls_ns = self._service.take_turn(self._case.workload, turn).samples_ns
        readings = self._service.readings()
        self._measurement.judged += [
            *self._judge_outputs(),
            *self._prepared.estimate,
            Provenance(emulation_ms=statistics.median(calls_ns) / 1e6),
            Costs(peak_rss_mib=readings.peak_rss_mib, steady_rss_mib=readings.steady_rss_mib),
            Costs(memory_kind=readings.memory_kind),
            ReadBack(threads=self._service.placement().threads),
        ]

    def close(self) -> None:
        if self._gpu_use in self._on_gpus:
            self._on_gpus.remove(self._gpu_use)
        self._worker.close()

    def _gpu_turns(self) -> list[GpuTurn]:
        return gpu_turns(self._service.gpu_states(), self._on_gpus) if self._gpu_use else []

    def _read_energy(self) -> None:
        """Read the counters, unless single calls on real devices are not what the case times."""
        is_emulated = any(part.compiled for part in self._prepared.prepared_parts.values())
        if self._energy_cycles and not (is_emulated or self._case.of_workload.requests):
            call_s = self._warm_up.call_ns / 1e9
            readings = energy.read_cycles(self._service.energy, self._energy_cycles, call_s)
            self._energy_readings = readings

    def _load(self) -> None:
        self._load_ms, self._cache_hit = self._service.load(self._spec)
        keep_as = None if self._measurement.processes else self._prepared.first_outputs
        inputs = self._workspace.sample_file(self._case.samples[0])
        self._first_call_ms = self._service.infer(inputs, keep_as)

    def _readings(self) -> Readings:
        readings, limit_mib = self._service.readings(), self._workspace.limits.memory_mib
        if limit_mib and (readings.peak_rss_mib or 0) > limit_mib:
            raise over_limit(limit_mib)
        return readings

    def _check(self) -> None:
        self._workspace.activity(f"checking {self._case.id}")
        try:
            status, *figures = self._judge_outputs()
        except CaseError as error:
            if error.code in ("nan", "wrong_shape"):
                self._check_placement()  # a case that didn't run as asked is skipped, not failed
            raise
        reference = self._prepared.reference
        if laps.has_stages(self._measurement.blocks) and isinstance(reference, Reference):
            errors = stage_errors(self._case, self._service, reference, self._workspace)
            self._measurement.stage_errors = errors
        ran = self._check_placement()
        if parts := self._measurement.part_read_backs:
            status = part_readback.with_doubts(status, parts, self._case)
        else:
            status = readback.with_doubt(status, ran, self._case)
        self._measurement.judged += [status, *figures]

    def _judge_outputs(self) -> tuple[Status, Accuracy, TaskScore]:
        reference, saved = self._prepared.reference, self._prepared.saved
        assert reference
        self._measurement.has_outputs = True
        each = judged_outputs(self._prepared, self._service, self._workspace)
        if saved and saved.keeps_all:
            known = reference if isinstance(reference, Reference) else None
            each = saved.save_each(self._case, each, known)
        if self._prepared.keeps_outputs:
            each = keep_each(self._prepared, each)
        status, accuracy, task = outputs.judge(self._case, each, reference)
        if self._prepared.keeps_outputs or (saved and saved.keeps_all):
            for _ in each:  # without a reference, judging reads only the first
                pass
        self._measurement.changed_samples = task.changed_samples
        return status, accuracy, task.score

    def _check_placement(self) -> ReadBack:
        self._measurement.observed.append(Costs(**asdict(self._service.device_figures())))
        self._measurement.settings = self._service.settings(self._spec)
        placement = self._service.placement()
        if self._energy_readings:
            self._measurement.judged.append(energy.energy_of(self._energy_readings, placement))
        if placement.parts:
            return self._check_parts(placement.parts)
        ran, *others = readback.read_back(placement, self._case)
        self._measurement.observed += [ran, *others]
        self._measurement.off_device = placement.off_device
        readback.require_as_asked(ran, self._case)
        return ran

    def _check_parts(self, placements: dict[str, Placement]) -> ReadBack:
        parts = {
            name: part_readback.of_part(part, placements[name])
            for name, part in self._prepared.prepared_parts.items()
            if name in placements  # a part may have no call at these shapes
        }
        ran = part_readback.merged(parts, placements, self._case)
        self._measurement.part_read_backs = parts
        self._measurement.observed.append(ran)
        self._measurement.off_device = part_readback.off_device(placements)
        part_readback.require_as_asked(parts, self._case)
        return ran
