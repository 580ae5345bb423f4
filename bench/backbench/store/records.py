"""The lines of a run record."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from backbench.npu.records import Emulation
from backbench.scenario.selection import Selection
from backbench.stats.latency import Block
from backbench_runners.protocol import Operation

FORMAT = 1
SUFFIX = ".jsonl"

Status = Literal["ok", "inaccurate", "skipped", "failed"]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Machine(Record):
    machine_id: str
    """Differs between machines."""
    name: str | None = None
    """The user's own for it. A host name is never stored."""
    hardware_id: str
    """The same for machines whose results can be compared."""
    cpu: str | None
    architecture: str | None
    logical_cpus: int | None
    usable_cores: int | None
    memory_mib: int | None
    os: str | None
    power_mode: str | None
    on_battery: bool | None


class Git(Record):
    commit: str
    dirty: bool


class Header(Record):
    kind: Literal["run"] = "run"
    format: int = FORMAT
    run_id: str
    started: str
    machine: Machine
    versions: dict[str, str]
    devices: dict[str, str]
    git: Git | None
    selection: Selection
    scenarios: dict[str, dict[str, Any]]
    case_ids: list[str]
    plan_digest: str
    imported_from: str | None = None
    """The tool that measured it, where that was not backbench."""


class OfCase(Record):
    scenario: str
    target: str
    precision: str
    shape: str
    variant: str
    case_id: str


class OfResult(OfCase):
    run_id: str
    machine_id: str
    status: Status


class Row(OfResult):
    """One line of the case table. What is not known is None."""

    reason_code: str | None = None
    reason: str | None = None
    ran_device: str | None = None
    ran_precision: str | None = None
    threads: int | None = None
    precision_share: float | None = None
    device_share: float | None = None
    device_name: str | None = None
    device_kind: str | None = None
    ane_share: float | None = None
    gpu_share: float | None = None
    cpu_share: float | None = None
    fallback_nodes: int | None = None
    fallback_ops: str | None = None
    timing: Literal["measured", "estimated"] | None = None
    weights: Literal["real", "synthetic"] | None
    inputs: Literal["real", "synthetic"] | None
    latency_ms: float | None = None
    latency_lo_ms: float | None = None
    latency_hi_ms: float | None = None
    processes: int | None = None
    stop_reason: str | None = None
    p90_ms: float | None = None
    p99_ms: float | None = None
    min_ms: float | None = None
    max_ms: float | None = None
    samples: int | None = None
    guessed_inputs: str | None = None
    requests: int | None = None
    streams: int | None = None
    batch_dim: str | None = None
    throughput_per_s: float | None = None
    throughput_lo_per_s: float | None = None
    throughput_hi_per_s: float | None = None
    latency_budget_ms: float | None = None
    upload_ms: float | None = None
    compute_ms: float | None = None
    download_ms: float | None = None
    energy_mj: float | None = None
    compile_ms: float | None = None
    load_ms: float | None = None
    first_call_ms: float | None = None
    cache_hit: bool | None = None
    peak_rss_mib: float | None = None
    steady_rss_mib: float | None = None
    device_mem_mib: float | None = None
    cosine: float | None = None
    sqnr_db: float | None = None
    max_abs_err: float | None = None
    reference: str | None = None
    accuracy_samples: int | None = None
    min_cosine: float | None = None
    min_sqnr_db: float | None = None
    required: bool = False
    gmacs: float | None = None
    emulation_ms: float | None = None
    float_nodes: int | None = None
    outputs_file: str | None = None
    recipe: str | None = None
    runtime_version: str | None = None
    model_hash: str | None = None
    group: str | None = None
    anchor_ms: float | None = None

    @property
    def is_estimated(self) -> bool:
        return self.timing == "estimated"

    @property
    def is_software(self) -> bool:
        """Whether the "device" was a program on the CPU, whose times say nothing of a GPU's."""
        return self.device_kind == "software"

    @property
    def is_trusted(self) -> bool:
        """A reduced precision whose accuracy is unknown has passed no gate."""
        return self.status == "ok" and (self.cosine is not None or self.precision == "fp32")

    @property
    def fails_run(self) -> bool:
        return self.status == "failed" or (self.status == "inaccurate" and self.required)


class Process(Record):
    load_ms: float
    first_call_ms: float
    cache_hit: bool
    peak_rss_mib: float | None
    steady_rss_mib: float
    device_mem_mib: float | None


class CaseRecord(Record):
    kind: Literal["case"] = "case"
    row: Row
    dims: dict[str, int]
    input_shapes: dict[str, list[int]]
    source_hash: str
    """Of the scenario's own model, which variants are judged against."""
    inputs_hash: str
    """Of the sample that was timed."""
    process_details: list[Process] = []
    blocks: list[Block] = []
    emulation: Emulation | None = None
    off_device: list[Operation] | None = None
    imported_stats: dict[str, int | float | str] | None = None
    """pytest-benchmark's own summary, which is all that most of its files keep."""


class AnchorRecord(Record):
    kind: Literal["anchor"] = "anchor"
    workload: str
    group: str
    blocks: list[Block]


class Event(Record):
    kind: Literal["resumed", "finished", "handed_over"]
    time: str
    case_ids: list[str] = []
    """Those that another machine's record has taken."""


Line = Annotated[Header | CaseRecord | AnchorRecord | Event, Field(discriminator="kind")]


@dataclass(frozen=True)
class Run:
    path: Path
    header: Header
    cases: list[CaseRecord]
    anchors: list[AnchorRecord]
    handed_over: frozenset[str] = frozenset()

    @property
    def missing(self) -> list[str]:
        done = {case.row.case_id for case in self.cases} | self.handed_over
        return [case_id for case_id in self.header.case_ids if case_id not in done]
