"""The lines of a run record."""

from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field

from backbench.records.row import OfRun, Record, Row
from backbench.records.stages import Stage
from backbench_runners.protocol import Operation, Settings
from backbench_runners.readings import Readings
from backbench_runners.timing import Block

FORMAT = 1
METHOD = 3
"""Raise this when a change in how backbench measures moves the figures of an unchanged model."""


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


class Selection(Record):
    """What the command line asks for. A run record keeps it, so that the run can be resumed."""

    scenarios: list[str] = []
    targets: list[str] = []
    precisions: list[str] = []
    dims: dict[str, list[int]] = {}
    shapes: dict[str, list[list[int]]] = {}
    threads: int | None = None
    suite: str | None = None
    quick: bool = False
    pythons: dict[str, str] = {}
    python: str | None = None
    """The interpreter of the targets that `pythons` doesn't name."""
    quant_config: str | None = None
    """It overrides the option of this name, for the backend that has one."""
    artifacts: str | None = None
    reference: str | None = None
    """The model that the others in `scenarios` are forms of."""
    scenario_keys: dict[str, str | int | float | list[str | int | float]] = {}
    """Flags that stand in for a scenario's keys, by the key, such as `task.max_drop`."""
    metric: str | None = None
    """The user's own function, as MODULE:FUNCTION."""

    tensorrt_plugins: list[str] = []
    """The absolute paths of the libraries that TensorRT loads."""

    def or_default_suite(self) -> Self:
        is_named = self.scenarios or self.suite or self.reference is not None
        return self if is_named else self.replace(suite="default")


class Machine(Record):
    machine_id: str
    """An id that no other machine has."""
    name: str | None = None
    """What the user calls it. A host name is never stored."""
    hardware_id: str
    """An id that is shared by the machines whose results can be compared."""
    cpu: str | None
    """The CPU's model."""
    architecture: str | None
    """The CPU's architecture, such as `x86_64`."""
    logical_cpus: int | None
    """How many hardware threads the machine has."""
    usable_cores: int | None
    """How many physical cores backbench may use."""
    memory_mib: int | None
    """The size of the machine's memory."""
    os: str | None
    """The operating system and its version."""
    power_mode: str | None
    """The system's power mode, or the CPU's governor."""
    on_battery: bool | None
    """Whether the machine ran on its battery."""

    @property
    def label(self) -> str:
        kind = f"{self.cpu or self.architecture or 'an unknown machine'} ({self.machine_id[:6]})"
        return f"{self.name}: {kind}" if self.name else kind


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
    method: int = 1
    """Which of backbench's ways of measuring it used. See `METHOD`."""

    @property
    def of_run(self) -> OfRun:
        return OfRun(run_id=self.run_id, machine_id=self.machine.machine_id)

    @property
    def commit(self) -> str | None:
        return self.git.commit if self.git else None


@dataclass(frozen=True, kw_only=True)
class Process(Readings):
    """The figures of one of a case's processes."""

    load_ms: float
    first_call_ms: float
    cache_hit: bool
    warm_up_ms: float | None = None
    is_steady: bool | None = None
    """Whether its calls had stopped getting faster when its warm-up ended."""


class ChangedSample(Record):
    """One of the samples on which a case differs most from the reference."""

    place: str
    """Where the user finds it, such as `reviews.csv, row 12`."""
    text: str | None = None
    """The sample's text, if it has one."""
    label: str | None = None
    """The sample's label, if it has one."""
    reference_answer: str
    """What the reference answered."""
    answer: str
    """What the case answered."""
    pictures: dict[Literal["input", "reference", "output", "difference"], str] = {}
    """Small PNG images in base64, for `input`, `reference`, `output` and `difference`."""


class LoadPoint(Record):
    """One rate that a search for the highest rate ran, in one process."""

    process: int
    rate_per_s: float
    p99_ms: float | None
    """None if the rate overloaded it, or it was given up before a p99 had enough requests."""
    requests: int
    is_in_budget: bool


class CaseRecord(Record):
    kind: Literal["case"] = "case"
    row: Row
    dims: dict[str, int]
    input_shapes: dict[str, list[int]]
    source_hash: str
    """The hash of the scenario's own model, which variants are judged against."""
    inputs_hash: str
    """The hash of all the samples that were judged."""
    timed_inputs_hash: str | None = None
    """The hash of the sample that was timed. Older records have it as their `inputs_hash`."""
    workload: str | None = None
    """Its name, unless it is single calls. Older records show calls in flight by `requests`."""
    process_details: list[Process] = []
    blocks: list[Block] = []
    load_points: list[LoadPoint] = []
    """For `"max"`, the rates that were tried, in order."""
    stages: list[Stage] = []
    """For a pipeline, in the order in which they run."""
    emulation: dict[str, Any] | None = None
    """What a backend that estimates has found. Only that backend reads it."""
    off_device: list[Operation] | None = None
    settings: Settings | None = None
    """What the runtime was set up with, if its runner tells."""
    changed_samples: list[ChangedSample] = []
    """The most changed first."""
    imported_stats: dict[str, int | float | str] | None = None
    """pytest-benchmark's own summary, which is all that most of its files keep."""

    @property
    def timed_hash(self) -> str:
        """The hash of the sample that was timed, in a record of any age."""
        return self.timed_inputs_hash or self.inputs_hash

    def has_inputs_of(self, other: "CaseRecord") -> bool:
        """Say whether two cases had the same samples, as far as both records tell."""
        if self.timed_inputs_hash and other.timed_inputs_hash:
            return self.inputs_hash == other.inputs_hash
        return self.timed_hash == other.timed_hash


class AnchorRecord(Record):
    kind: Literal["anchor"] = "anchor"
    workload: str
    group: str
    blocks: list[Block]


class Event(Record):
    kind: Literal["resumed", "finished", "handed_over"]
    time: str = Field(default_factory=now)
    case_ids: list[str] = []
    """The cases that another machine's record has taken."""


Line = Annotated[Header | CaseRecord | AnchorRecord | Event, Field(discriminator="kind")]


@dataclass(frozen=True)
class Run:
    path: Path
    header: Header
    cases: list[CaseRecord]
    anchors: list[AnchorRecord]
    handed_over: frozenset[str] = frozenset()

    @property
    def rows(self) -> list[Row]:
        return [case.row for case in self.cases]

    @property
    def missing(self) -> list[str]:
        """The ids of the planned cases that have no result here or on another machine."""
        done = {row.case_id for row in self.rows} | self.handed_over
        return [case_id for case_id in self.header.case_ids if case_id not in done]
