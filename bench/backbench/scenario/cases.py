"""A case is one scenario on one target, in one precision, shape and variant."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from backbench.data.examples import Example
from backbench.data.tasks import Task
from backbench.machine import usable_cores
from backbench.models.model import Model
from backbench.precisions import MIXED, arithmetic_of
from backbench.records.row import FileRole, OfCase, OfWorkload
from backbench.scenario.backend import Setup
from backbench.scenario.schema import Converted, Gate, Scenario, TargetOptions
from backbench.scenario.shapes import Point
from backbench_runners.generation.layout import DecoderLayout
from backbench_runners.protocol import Shapes, Tensors
from backbench_runners.workloads import Workload


@dataclass(frozen=True)
class Sample:
    key: str
    """A hash of the content."""
    real: bool
    tensors: Callable[[], Tensors]
    examples: Sequence[Example] = ()
    """The raw data in each row of its first axis. Any further rows only fill the batch."""
    example_keys: Sequence[str] = ()
    """A hash of each one's content, which no processor or shape changes."""
    cut: int = 0
    """How many of those were cut to fit the shape."""
    place: str | None = None
    """The name of the .npz file that it comes from."""
    has_own_shape: bool = False
    """Whether it runs at its own shape, so that its outputs hold for a case of any shape."""


@dataclass(frozen=True)
class Recipe:
    """How a precision is made, where a search departs from the way that `run` makes it."""

    settings: Mapping[str, str | int | float] = field(default_factory=dict)
    """Such as a group size. Only the backend that offered them reads them."""
    float_layers: tuple[str, ...] = ()
    """The layers that are not converted, each named by its node's first output."""


@dataclass(frozen=True, kw_only=True)
class PartChoice:
    """Where and how one part of an assembly runs. What is None is as in the case."""

    target: str | None = None
    precision: str | None = None
    options: TargetOptions | None = None
    recipe: Recipe | None = None
    setup: Setup | None = None
    converted: Converted = False
    model: Model | None = None
    """The file that runs in place of the part's, which still gives the reference."""

    @property
    def has_float_layers(self) -> bool:
        return bool(self.recipe and self.recipe.float_layers) or self.converted == MIXED


@dataclass(frozen=True, kw_only=True, eq=False)
class Case:
    """All that is known of a case before anything is converted or run."""

    scenario: str
    target: str
    precision: str
    point: Point
    variant: str
    definition: Scenario
    source: Model
    """The scenario's own model, which accuracy is judged against."""
    model: Model
    """The model to run: the source, a variant, or the target's own."""
    dynamic: bool
    bounds: list[Shapes]
    """The min, opt and max shapes that it is compiled for."""
    options: TargetOptions
    threads: int
    is_as_stored: bool = False
    """Whether `precision` names what the model's file already is, and no conversion of it."""
    converted: Converted = False
    """Whether the conversion to `precision` has been done, so that `model` is loaded as it is."""
    file_name: str | None = None
    """The name of its model's file, where `--reference` compares files."""
    file_role: FileRole | None = None
    recipe: Recipe = Recipe()
    setup: Setup | None = None
    part_choices: Mapping[str, PartChoice] = field(default_factory=dict)
    """By the part's name, if its model is an assembly."""
    decoder: DecoderLayout | None = None
    """Set if the case is that of a generation's decoder."""
    workload: Workload = field(default_factory=Workload)
    of_workload: OfWorkload = field(default_factory=OfWorkload)
    """The workload's settings, as the case's row shows them."""
    samples: Sequence[Sample] = ()
    """Those that accuracy is judged on. The first is also the one that is timed."""
    calibration: Sequence[Sample] = ()
    task: Task | None = None
    guessed_inputs: Sequence[str] = ()
    """The generated inputs that are filled with ones, because nothing shows what they mean."""

    @property
    def shape(self) -> str:
        return self.point.label

    @property
    def arithmetic(self) -> str:
        """The precision that its runner is asked for."""
        return arithmetic_of(self.precision) if self.is_as_stored else self.precision

    @property
    def runs_named_file(self) -> bool:
        """Whether it runs one of the files that `--reference` compares, without a conversion."""
        return self.file_role in ("reference", "compared")

    @property
    def is_mixed(self) -> bool:
        """Whether some layers are left in float on purpose, or its parts' precisions differ."""
        if any(choice.has_float_layers for choice in self.part_choices.values()):
            return True
        return bool(self.recipe.float_layers or self._other_precisions) or self.converted == MIXED

    @property
    def _other_precisions(self) -> list[str]:
        own = (choice.precision for choice in self.part_choices.values())
        return [one for one in own if one and one != self.precision]

    @property
    def judged_precision(self) -> str:
        """The precision whose gate it gets. With a part in fewer bits, it is not held to fp32's."""
        others = self._other_precisions if self.precision == "fp32" else []
        return others[0] if others else self.precision

    @property
    def precision_name(self) -> str:
        """The precision as its row names it."""
        return MIXED if self.is_mixed else self.precision

    @property
    def id(self) -> str:
        parts = (self.scenario, self.target, self.precision_name, self.shape, self.variant)
        return "/".join(filter(None, parts))

    @property
    def names(self) -> OfCase:
        return OfCase(
            scenario=self.scenario,
            target=self.target,
            precision=self.precision_name,
            shape=self.shape,
            variant=self.variant,
            case_id=self.id,
        )

    @property
    def gate(self) -> Gate:
        """The gate on its outputs. A `max_drop` replaces the default only on real samples."""
        has_default = self.max_drop is None or not all(sample.real for sample in self.samples)
        return self.definition.accuracy.gate(self.judged_precision, has_default)

    @property
    def max_drop(self) -> float | None:
        return self.definition.task.max_drop if self.definition.task else None

    @property
    def sample_count(self) -> int:
        """How many samples it is judged on. Each example in a batch of raw data is one."""
        return sum(len(sample.examples) or 1 for sample in self.samples)

    @property
    def shortfall(self) -> str | None:
        """Words which say that it has fewer samples than its scenario asks for, if that is so."""
        asked, judged = self.definition.accuracy.samples, self.sample_count
        if not asked or judged >= asked:
            return None
        sets_aside = self.calibration or self.task or self.samples[0].examples
        is_split = sets_aside and not self.definition.calibration
        cause = "that calibration leaves of `data`" if is_split else "that `data` has"
        return f"`accuracy.samples` asks for {asked}, but it is judged on the {judged} {cause}"

    def labelled(self, **settings: object) -> "Case":
        """Return a copy whose variant also names those of a workload's settings that are set."""
        named = [f"{key}={value}" for key, value in settings.items() if value]
        return replace(self, variant=",".join(filter(None, [self.variant, *named])))

    def as_reference(self, target: str, model: Model) -> "Case":
        """Return the plain fp32 case of a model on the same samples."""
        return replace(
            self,
            target=target,
            precision="fp32",
            model=model,
            dynamic=False,
            bounds=[self.point.shapes] * 3,
            options=TargetOptions(),
            threads=usable_cores() if self.options.threads else self.threads,
            recipe=Recipe(),
            converted=False,
            setup=None,
            part_choices={},
            workload=Workload(),
        )


@dataclass(frozen=True, eq=False)
class CaseGroup:
    """The cases of one scenario, shape and workload, which take turns and are compared."""

    point: Point
    cases: list[Case]
