"""What the readers of other tools' results share."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from pydantic import BaseModel, ConfigDict

from backbench.measure.machine import machine_id
from backbench.models.cache import content_key
from backbench.stats.latency import Block, percentile_ms
from backbench.store.records import CaseRecord, Git, Machine, Row


class Fields(BaseModel):
    """Those that are read. The others are ignored."""

    model_config = ConfigDict(allow_inf_nan=False)


@dataclass(frozen=True)
class Labels:
    """What the user knows and the file doesn't say."""

    scenario: str | None = None
    precision: str | None = None
    machine: str | None = None
    commit: str | None = None


@dataclass(frozen=True, kw_only=True)
class Results:
    tool: str
    machine: Machine
    cases: list[CaseRecord]
    started: datetime | None = None
    git: Git | None = None
    versions: dict[str, str]


def machine(
    name: str | None, host: str | None = None, system: str | None = None, **known: Any
) -> Machine:
    fields: dict[str, Any] = dict.fromkeys(Machine.model_fields) | known
    own = machine_id(name or host, fields["cpu"], system)
    hardware = content_key(fields["cpu"], fields["logical_cpus"], system)[:12]
    ids = {"machine_id": own, "hardware_id": hardware if fields["cpu"] else own}
    return Machine(**fields | ids | {"name": name})


def case(samples_ms: list[float], **fields: Any) -> CaseRecord:
    """One process, so no interval. The ids of the run and the machine are filled in later."""
    blocks = [Block(0, 0, [round(ms * 1e6) for ms in samples_ms])] if samples_ms else []
    defaults: dict[str, Any] = dict.fromkeys(("run_id", "machine_id", "shape", "variant"), "")
    defaults |= {"status": "ok", "timing": "measured", "weights": None, "inputs": None}
    defaults |= {"p90_ms": percentile_ms(blocks, 0.9), "p99_ms": percentile_ms(blocks, 0.99)}
    defaults |= {"case_id": "/".join(fields[key] for key in ("scenario", "target", "precision"))}
    row = Row(**defaults | {"processes": 1} | fields)
    return CaseRecord(
        row=row, dims={}, input_shapes={}, source_hash="", inputs_hash="", blocks=blocks
    )
