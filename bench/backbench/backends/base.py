"""A backend's half in the parent process. Its other half is the `Runner` in the worker."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from backbench.backends import recipes
from backbench.backends.candidates import Candidate, Setting
from backbench.backends.reporting import Reporting
from backbench.backends.vendor_tools import CallTimes, TimedCase
from backbench.backends.workspace import Artifact, Workspace
from backbench.errors import CaseError
from backbench.records.inspection import Inspection
from backbench.records.profiles import Roof
from backbench.records.row import ReadBack, Record
from backbench.records.schema import CaseRecord, Selection
from backbench.scenario.backend import BackendTraits
from backbench.scenario.cases import Case
from backbench_runners.protocol import Step

CONFIG = "config"
"""The precision whose types come from a quant_config."""


class Backend(BackendTraits):
    """A backend's half in the parent, which never imports the runtime. Set `name` and `runner`."""

    runner: str
    """Its `Runner`, as `module:Class`."""
    libraries: tuple[str, ...] = ()
    """The distributions whose versions each run records."""
    reference_device: str | None = "cpu"
    """Where a model in one of its own formats gives reference outputs, if anywhere."""
    exact_options: Mapping[str, str] = {}
    """The options under which its CPU computes just what a quantized file says, if it can."""
    ships_compiled: bool = False
    """Whether `backbench build` hands over what the runner compiles, or the model before that."""
    run_options: tuple[str, ...] = ()
    """The runtime's options that leave what its runner compiles as it is."""
    has_timing_cache: bool = False
    """Whether its runner's `build` keeps timings in the spec's `compile_cache`."""
    converts_per_shape: bool = False
    """Whether a model that it converts takes only the case's shape."""
    kernels_name_weights: bool = False
    """Whether its runner labels a kernel with compressed weights so, such as `int8-weights`."""
    load_template: Path | None = None
    """The Jinja template of the load.py that `optimize` writes; see `load_scripts`."""
    decoder_template: Path | None = None
    """Its part of a generation's load.py; see `generation_script`."""
    inspects: tuple[str, ...] = ()
    """The kinds of file that `inspect` reads, as an error message lists them."""
    reporting = Reporting()
    """The columns, notes and sections that it adds to reports."""

    @property
    def install_advice(self) -> str:
        return f"`pip install {self.name}`"

    def prepare(self, recipe: str, case: Case, workspace: Workspace) -> Artifact:
        """Plan the file that the runner's `recipe` asks for, or raise CaseError."""
        return recipes.apply(recipe, case, workspace)

    def candidates(self, case: Case, workspace: Workspace) -> list[Candidate]:
        """List the reduced precisions and recipes for `optimize` to try, the likeliest first.

        `case` runs the model as it is stored. What the device turns out to lack is left out later.
        """
        reduced = (one for one in self.default_precisions if one != "fp32")
        return [Candidate(target=case.target, precision=one) for one in reduced]

    def settings(self, case: Case) -> list[Setting]:
        """List the runtime's settings that may make a case faster or smaller, besides threads."""
        return []

    def plugins(self, selection: Selection) -> list[str]:
        """List the libraries that its runtime must load. They are code, so only flags name them."""
        return []

    def model_facts(self, path: Path) -> dict[str, Any]:
        """Read from a prepared model what the runner will find in `LoadSpec.model_facts`."""
        return {}

    def stored_weights(self, path: Path) -> str | None:
        """Read the type of most weights from a compressed model in one of its own formats."""
        return None

    def read_back(self, shares_by_device: Mapping[str, float]) -> ReadBack:
        """Fill the columns that only this backend has, from each device's share of the work."""
        return ReadBack()

    def vendor_times(self, timed: TimedCase) -> CallTimes:
        """Time the same region with the vendor's own tool, or raise CaseError."""
        raise CaseError("unsupported", "the backend knows no tool to compare with")

    def inspect(self, path: Path) -> Inspection | None:
        """Describe a file of this backend's that is no model. Return None for any other file."""
        return None


@dataclass(frozen=True)
class Compiled:
    program: Path
    """What the runner loads."""
    digest: str
    """A hash of all that the program does with its model, wherever that model lies."""
    description: str
    details: dict[str, Any]
    """What the case's record keeps as `emulation`."""


class EstimatingBackend(Backend, ABC):
    """A backend whose runner gives a device's outputs, while its times are only estimates."""

    is_timed = False

    @abstractmethod
    def compile(self, case: Case, source: Artifact, version: str, workspace: Workspace) -> Compiled:
        """Compile what `prepare` gave, for the runner of this version, or raise CaseError."""

    @abstractmethod
    def estimate(self, compiled: Compiled) -> Sequence[Record]:
        """Return the row's parts that follow from the program, or raise CaseError."""

    @abstractmethod
    def steps(self, record: CaseRecord) -> list[Step]:
        """Divide a case's estimated latency among its nodes."""

    @abstractmethod
    def layer_errors(self, record: CaseRecord) -> dict[str, tuple[float | None, float | None]]:
        """Give the cosine and the SQNR of each node's output, by the node's name."""

    @abstractmethod
    def roof(self, case: Case) -> Roof | None:
        """Give the device's peak rate and bandwidth."""


@dataclass(frozen=True, kw_only=True)
class SearchLimits:
    budget_s: float
    max_float: int | None
    """How many nodes may run in float."""


@dataclass(frozen=True, kw_only=True)
class SearchResult:
    config: dict[str, Any]
    """The quant_config that the search started from, with the promotions added."""
    promotions: dict[str, str]
    """The wider type of each promoted node, by the node's name."""
    passes: bool
    """Whether the calibration samples, which the search ran on, are within the gate."""
    out_of_time: bool


class Tunable(EstimatingBackend):
    """A backend that can search for the fewest promotions that bring a model within its gate."""

    tuned_target: str
    untuned_precision: str
    """Where the search starts if there is neither a quant_config nor a chosen precision."""

    @abstractmethod
    def search(
        self, case: Case, source: Artifact, version: str, workspace: Workspace, limits: SearchLimits
    ) -> SearchResult:
        """Compile the case as `compile` does, then promote its nodes, or raise CaseError."""
