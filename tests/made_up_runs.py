"""Run records with chosen figures, for testing what reads them."""

from pathlib import Path

from backbench.scenario.selection import Selection
from backbench.stats.latency import Block, latency_ms
from backbench.store import writer
from backbench.store.reader import read_run
from backbench.store.records import CaseRecord, Header, Machine, Row


def case(precision, times_ms=(), target="openvino:cpu", size=8, **fields):
    """`times_ms` has one figure per process."""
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
        blocks=blocks,
    )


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
        case_ids=[one.row.case_id for one in cases],
        plan_digest="",
    )
    path = Path(folder, f"{run_id}.jsonl")
    with writer.appending(path) as append:
        append(header.model_copy(update=fields))
        for one in cases:
            row = one.row.model_copy(update={"run_id": run_id, "machine_id": machine_id})
            append(one.model_copy(update={"row": row}))
    return read_run(path)
