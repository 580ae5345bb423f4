"""Run records with chosen figures, for testing what reads them."""

from pathlib import Path

import numpy as np

from backbench.measure.tasks.gate import missed_drop
from backbench.records import store
from backbench.records.row import Row, TaskScore
from backbench.records.schema import CaseRecord, Header, Machine, Selection
from backbench.records.store import read_run
from backbench.stats.intervals import latency_ms
from backbench_runners.timing import Block

MISSES = {"status": "inaccurate", "cosine": 0.9, "reason": "cosine 0.9 is below the gate"}


def case(precision, times_ms=(), target="openvino:cpu", size=8, workload=None, **fields):
    """Make up a case. `times_ms` has one figure per process."""
    blocks = [Block(index, 0, [round(ms * 1e6)]) for index, ms in enumerate(times_ms)]
    scenario, variant = fields.get("scenario", "model"), fields.get("variant", "")
    row = {
        "scenario": scenario,
        "target": target,
        "precision": precision,
        "shape": f"n={size}",
        "variant": variant,
        "case_id": f"{scenario}/{target}/{precision}/n={size}/{variant}",
        "run_id": "",
        "machine_id": "",
        "status": "ok",
        "weights": "real",
        "inputs": "real",
    }
    if blocks:
        latency = latency_ms(blocks)
        row |= {
            "latency_ms": latency.value,
            "latency_lo_ms": latency.lo,
            "latency_hi_ms": latency.hi,
        }
        row |= {"min_ms": min(times_ms), "max_ms": max(times_ms), "samples": len(blocks)}
        row |= {"timing": "measured", "group": "g", "threads": 2, "peak_rss_mib": 100}
        row |= {"cosine": 0.9999, "sqnr_db": 37, "min_cosine": 0.999}
    return CaseRecord(
        row=Row(**row | fields),
        dims={"n": size},
        input_shapes={"x": [size]},
        source_hash="source",
        inputs_hash=f"inputs{size}",
        workload=workload,
        blocks=blocks,
    )


def scored(metric, score, reference, drop, lo, hi, max_drop=0.01, samples=500):
    """Give the fields of a case whose task was scored, with the status that its gate calls for."""
    task = TaskScore(
        task_metric=metric,
        task_score=score,
        task_reference_score=reference,
        task_drop=drop,
        task_drop_lo=lo,
        task_drop_hi=hi,
        task_samples=samples,
        max_drop=max_drop,
    )
    fields = task.model_dump(exclude_none=True)
    if max_drop is not None:
        fields["min_cosine"] = None
    if reason := missed_drop(task, max_drop):
        fields |= {"status": "inaccurate", "reason_code": "below_gate", "reason": reason}
    return fields


def run(*cases, run_id="r1", machine_id="m1", folder="results", hardware_id="h", **fields):
    machine = Machine(
        machine_id=machine_id,
        hardware_id=hardware_id,
        cpu="A CPU",
        architecture="x86_64",
        logical_cpus=2,
        usable_cores=2,
        memory_mib=4096,
        os="Linux",
        power_mode=None,
        on_battery=None,
    )
    header = Header(
        run_id=run_id,
        started=run_id,
        machine=machine,
        versions={},
        devices={},
        git=None,
        selection=Selection(),
        scenarios={},
        case_ids=[record.row.case_id for record in cases],
        plan_digest="",
    )
    path = Path(folder, f"{run_id}.jsonl")
    with store.appending(path) as append:
        append(header.replace(**fields))
        for record in cases:
            row = record.row.replace(run_id=run_id, machine_id=machine_id)
            append(record.replace(row=row))
    return read_run(path)


def past_run(number, ms, anchor_ms=None, row=None, **header):
    record = case("fp32", [ms] * 3, anchor_ms=anchor_ms, **row or {})
    return run(record, run_id=f"r{number:03}", **header)


def past_runs(count, drift=0.0, **others):
    draw = np.random.default_rng(0)
    for number in range(count):
        ms, anchor_ms = 10 * np.exp(draw.normal(0, drift) + draw.normal(0, 0.004, 2))
        past_run(number, ms, anchor_ms, **others)


def cells(table):
    return [[column.cell(row) for column in table.columns] for row in table.rows]
