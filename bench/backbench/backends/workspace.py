"""Where a job works: the cache, a scratch folder, the helper processes and the workers' limits."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol, TypeVar

from backbench.errors import CaseError
from backbench.models.cache import Cache
from backbench.scenario.cases import Sample
from backbench_runners.cpu_facts import CpuFacts, of_this_process
from backbench_runners.service import RunnerService
from backbench_runners.tensor_files import write_tensors
from backbench_runners.worker import Service

_S = TypeVar("_S")


@dataclass(frozen=True)
class Limits:
    timeout_s: float = 900.0
    """The time for one step of a worker, such as a load, a first call or a turn."""
    memory_mib: float | None = None


DEFAULT_LIMITS = Limits()


@dataclass(frozen=True)
class Artifact:
    """A model's file, which may not exist yet."""

    description: str
    key: str
    """A hash that changes with the file's content."""
    new_bytes: dict[str, int]
    """The cache entries that making it would add, with their rough sizes."""
    make: Callable[[], Path]
    settings_key: str = ""
    """A hash of what shapes the file besides the model and the description, on any machine."""


class Helpers(Protocol):
    """The processes that do untimed work, so that the parent imports no runtime."""

    def converter(self, service: Service[_S], install_advice: str | None = None) -> _S:
        """Return a stand-in whose methods run in the service's process, and raise CaseError."""

    def runner(self, runner: str, python: str) -> RunnerService:
        """Return a stand-in for a process that answers questions about a runner's runtime."""

    @property
    def limits(self) -> Limits:
        """The limits of a conversion that starts now."""

    def limited(self, seconds: float | None) -> AbstractContextManager[None]:
        """Make the conversions within the block time out once these seconds have passed."""

    def stop(self) -> None:
        """End the processes, so that none runs or holds memory while something is timed."""


@dataclass(frozen=True)
class Workspace:
    cache: Cache
    scratch: Path
    helpers: Helpers
    versions: dict[str, str]
    """The versions of the parent's libraries. A model is converted again if they change."""
    limits: Limits = DEFAULT_LIMITS
    activity: Callable[[str], None] = lambda text: None
    """Tells the user what is going on."""
    cpu_of: Callable[[str], CpuFacts] = lambda target: of_this_process()
    """Gives the CPU of a target's workers, which `--python` can make another than this one."""
    _failures: dict[str, CaseError] = field(default_factory=dict)

    def entry(self, kind: str, key: str, label: str, build: Callable[[Path], None]) -> Path:
        """Return the folder of a cache entry, which `build` fills if it is missing."""
        if key in self._failures:  # every shape needs it, and would fail as slowly
            raise self._failures[key]
        self.activity(f"preparing {label}")
        try:
            return self.cache.get(kind, key, label, build)
        except CaseError as error:
            self._failures[key] = error
            raise

    def other_cpu(self, target: str) -> CpuFacts | None:
        """Give the CPU of a target's workers, if it is not this process's."""
        cpu = self.cpu_of(target)
        return None if cpu == of_this_process() else cpu

    def sample_file(self, sample: Sample) -> Path:
        path = self.scratch / f"sample-{sample.key[:24]}.npz"
        if not path.exists():
            write_tensors(path, sample.tensors())
        return path

    def sample_files(self, samples: Sequence[Sample]) -> list[Path]:
        return [self.sample_file(sample) for sample in samples]

    def remove_tensors(self) -> None:
        """Delete the inputs and outputs of the cases that are done."""
        for path in self.scratch.glob("*.npz"):
            path.unlink()
