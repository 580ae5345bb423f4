"""The two forms between a `Case` and its `CaseRecord`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from backbench.backends.base import Compiled
from backbench.errors import CaseError
from backbench.measure.gpu_conditions import GpuTurn
from backbench.measure.loadable import Loadable
from backbench.measure.reference import Reference
from backbench.measure.saved_outputs import SavedOutputs
from backbench.records.row import ReadBack, Record, Row
from backbench.records.schema import ChangedSample, Process
from backbench.scenario.cases import Case
from backbench.stats.accuracy import Error
from backbench_runners.protocol import Operation, Settings, Steps
from backbench_runners.timing import Block


@dataclass(frozen=True, kw_only=True)
class PreparedPart:
    """One part of an assembly, converted and compiled."""

    case: Case
    loadable: Loadable
    recipe: str
    """How its file was made."""
    device_name: str
    calls: int
    """How often it runs in one call of the whole."""
    compiled: Compiled | None = None
    """The program of a part whose latency is estimated."""
    estimate: Row | None = None
    """The row that one call of that program would have as a case of its own."""

    @property
    def estimated_ms(self) -> float | None:
        """The estimate for all its calls."""
        one_ms = self.estimate.latency_ms if self.estimate else None
        return None if one_ms is None else one_ms * self.calls


@dataclass(frozen=True, kw_only=True, eq=False)
class PreparedCase:
    """A case whose model is converted and compiled, or the reason why it can't run."""

    case: Case
    parts: tuple[Record, ...]
    """What is known of its row so far."""
    error: CaseError | None = None
    loadable: Loadable | None = None
    prepared_parts: Mapping[str, PreparedPart] = field(default_factory=dict)
    """By the part's name, if its model is an assembly."""
    reference: Reference | CaseError | None = None
    first_outputs: Path
    """Where its first process saves what the first call returns."""
    compiled: Compiled | None = None
    """The program of a case whose latency is estimated."""
    estimate: Sequence[Record] = ()
    saved: SavedOutputs | None = None
    """Where the user wants its inputs and outputs kept."""
    is_checked: bool = True
    """False if it is only timed once more, and `parts` has its status from an earlier check."""
    keeps_outputs: bool = False
    """Whether each judged sample's outputs stay in the scratch folder, for `ab` to compare."""

    def kept_outputs(self, sample: int) -> Path:
        """Name the file that holds the outputs of the sample with this index."""
        return self.first_outputs.with_stem(f"{self.first_outputs.stem}-{sample}")

    @property
    def targets(self) -> dict[str, str]:
        """The target of each part, by its name. A single file is one part, without a name."""
        parts = {name: part.case.target for name, part in self.prepared_parts.items()}
        return parts or {"": self.case.target}

    @property
    def weights_mib(self) -> float:
        return self.loadable.file_mib if self.loadable else 0


@dataclass(eq=False)
class Measurement:
    """All that has been observed of a prepared case."""

    prepared: PreparedCase
    group: str | None = None
    """An id that is the same for cases that took turns with each other."""
    blocks: list[Block] = field(default_factory=list)
    processes: list[Process] = field(default_factory=list)
    process_s: list[float] = field(default_factory=list)
    """The seconds that each process took, from its start to its last turn."""
    gpu_turns: list[GpuTurn] = field(default_factory=list)
    stop_reason: str | None = None
    anchor_ms: float | None = None
    error: CaseError | None = None
    observed: list[Record] = field(default_factory=list)
    """The parts of its row that hold even if it fails, such as where it ran."""
    judged: list[Record] = field(default_factory=list)
    """The parts that hold only if it doesn't, such as its accuracy."""
    changed_samples: list[ChangedSample] = field(default_factory=list)
    has_outputs: bool = False
    """Whether it got as far as having its outputs judged."""
    off_device: list[Operation] | None = None
    part_read_backs: dict[str, ReadBack] = field(default_factory=dict)
    """For an assembly: what each part really ran as, by its name."""
    stage_errors: dict[str, list[Error | None]] = field(default_factory=dict)
    """For a pipeline: the error after each repeat, by the stage's name."""
    settings: Settings | None = None
    steps: Steps | None = None
    """The profiler's findings, if the case was loaded with the profiler on."""
