"""Builds the lines of a run record: its header, and the record of each measured case."""

import contextlib
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from backbench.errors import CaseError
from backbench.files import content_key
from backbench.machine import describe_machine, git_state
from backbench.measure.figures import Figures
from backbench.measure.forms import Measurement
from backbench.measure.gpu_conditions import conditions
from backbench.measure.probe import Probe
from backbench.measure.workload_figures import figures_of
from backbench.records.metrics import METRICS
from backbench.records.row import Basis, Costs, Latency, OfRun, Provenance, Record, Row, Status
from backbench.records.schema import METHOD, CaseRecord, Header, Selection, now
from backbench.scenario.cases import Sample
from backbench.scenario.parts import single_cases
from backbench.scenario.plan import Plan, cases_of
from backbench.targets import backend_of, device_of


def describe_run(plans: list[Plan], selection: Selection, probe: Probe, run_id: str) -> Header:
    cases, devices, versions = cases_of(plans), {}, dict(probe.workspace.versions)
    for target in dict.fromkeys(one.target for case in cases for one in single_cases(case)):
        with contextlib.suppress(CaseError):
            runtime = probe.usable_runtime(target)
            devices[target] = runtime.facts.devices[device_of(target)]
            if runtime.python != sys.executable or backend_of(target) not in versions:
                versions[target] = runtime.facts.version
            if cpu := probe.workspace.other_cpu(target):
                versions[f"{target} CPU"] = cpu.label
            if device_of(target) != "cpu" and (driver := probe.driver(target)):
                versions[f"{target} driver"] = driver
    return Header(
        run_id=run_id,
        started=now(),
        machine=describe_machine(probe.workspace.cache),
        versions=versions,
        devices=devices,
        git=git_state(Path()),
        selection=selection,
        scenarios={
            plan.name: plan.scenario.model_dump(by_alias=True, exclude_defaults=True)
            for plan in plans
        },
        case_ids=[case.id for case in cases],
        plan_digest=content_key([plan.digest for plan in plans]),
        method=METHOD,
    )


def to_record(measurement: Measurement, run: OfRun) -> CaseRecord:
    """Build the record, and save the timed sample with its outputs if the user wants that."""
    prepared, case, error = measurement.prepared, measurement.prepared.case, measurement.error
    parts = [run, *prepared.parts, *measurement.observed]
    if prepared.saved and measurement.has_outputs:
        path = prepared.saved.save_first(case, prepared.first_outputs)
        parts.append(Provenance(outputs_file=str(path)))
    row = Row.of(*parts, *([Status.of_error(error)] if error else measurement.judged))
    if row.task_metric:
        row = row.replace(task_samples_hash=_task_samples_hash(case.samples, row.task_metric))
    keys = [sample.key for sample in case.samples]
    record = CaseRecord(
        row=row,
        dims=case.point.sizes,
        input_shapes=case.point.shapes,
        source_hash=case.source.digest,
        inputs_hash=keys[0] if len(keys) == 1 else content_key(keys),
        timed_inputs_hash=keys[0],
        workload=case.workload.name,
        off_device=measurement.off_device,
        settings=measurement.settings,
    )
    if error:
        return record
    record = record.replace(changed_samples=measurement.changed_samples)
    if prepared.compiled:
        return record.replace(emulation=prepared.compiled.details)
    if not measurement.blocks:
        return record.replace(row=row.replace(stop_reason=measurement.stop_reason))
    figures = figures_of(measurement)
    row = Row.of(row, *_sampling(measurement)).replace(**dict(_metrics(figures)))
    return figures.completed(
        record.replace(row=row, blocks=measurement.blocks, process_details=measurement.processes)
    )


def _sampling(measurement: Measurement) -> list[Record]:
    samples_ns = [sample for block in measurement.blocks for sample in block.samples_ns]
    loadable, processes = measurement.prepared.loadable, measurement.processes
    return [
        Basis(timing="measured"),
        Latency(
            processes=len(processes),
            stop_reason=measurement.stop_reason,
            min_ms=min(samples_ns) / 1e6,
            max_ms=max(samples_ns) / 1e6,
            samples=len(samples_ns),
            is_steady=all(process.is_steady for process in processes),
        ),
        Costs(cache_hit=bool(loadable and loadable.reused) or processes[-1].cache_hit),
        Costs(memory_kind=processes[-1].memory_kind),
        conditions(measurement.gpu_turns),
        Provenance(group=measurement.group, anchor_ms=measurement.anchor_ms),
    ]


def _task_samples_hash(samples: Sequence[Sample], task_metric: str) -> str:
    """Hash the raw examples and their labels, so that models with other tokenizers compare.

    A perplexity is per token, so there it is the tensors that count.
    """
    keys = [key for sample in samples for key in sample.example_keys]
    if not keys or task_metric == "perplexity":
        return content_key([sample.key for sample in samples])
    return content_key(keys, [example.label for sample in samples for example in sample.examples])


def _metrics(figures: Figures) -> Iterator[tuple[str, float | None]]:
    """Yield the column and the value of each metric that timing gives, and of its interval."""
    for metric in METRICS:
        if estimate := figures.estimate(metric):
            yield metric.field, estimate.value
            yield from zip(metric.interval or (), (estimate.lo, estimate.hi), strict=False)
