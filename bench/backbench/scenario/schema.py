"""The scenario file's format. `loading` adds the keys of backends and workloads.

Validation needs the catalog of backends as its context.
"""

from typing import Annotated, Any, ClassVar, Literal, Self, cast, get_args

from pydantic import BeforeValidator, Field, PlainValidator, model_validator

from backbench.data.tasks import TaskKind
from backbench.precisions import ALL
from backbench.scenario.backend import PrecisionName, PrecisionOrAll, TargetName
from backbench.scenario.generation_schema import Generate, check_other_keys
from backbench.scenario.stage_schema import Stages, check_model_or_stages
from backbench.validation import LIST, StrictTable, folded, keys, listed, share
from backbench.wording import suggest

MAX_SIZE = 2**31 - 1
MAX_SAMPLES = 100_000
FILLS = ("normal", "uniform", "index", "mask", "size")
Fill = str | int | float | list[float]


def _axis(value: Any) -> int | str:
    if isinstance(value, str) and value.strip().isdecimal():
        value = int(value)
    is_size = type(value) is int and 0 <= value <= MAX_SIZE
    if is_size or (isinstance(value, str) and value.strip()):
        return cast(int | str, value)
    raise ValueError(f"found {value!r}; expected a size, or a name for a dynamic dimension")


def _fill(value: Any) -> Fill:
    if isinstance(value, int | float):
        return value
    if isinstance(value, list) and value and all(isinstance(one, int | float) for one in value):
        return value
    if folded(value) in FILLS:
        return str(folded(value))
    raise ValueError(f"unknown fill {value!r}; {suggest(str(value), FILLS)}, or numbers")


def _option(value: Any) -> str:
    if isinstance(value, dict):
        raise ValueError("found a table; put quotes around an option's name if it has a dot")
    return str(int(value) if isinstance(value, bool) else value)


Size = Annotated[int, Field(ge=0, le=MAX_SIZE)]
Name = Annotated[str, Field(min_length=1)]
Tag = Annotated[Name, BeforeValidator(folded)]
Sizes = Annotated[list[Size], *LIST]
Targets = Annotated[list[TargetName], *LIST]
Precisions = Annotated[list[PrecisionName], *LIST]
_AskedPrecisions = Annotated[list[PrecisionOrAll], *LIST]
ShapeMode = Annotated[Literal["static", "dynamic", "both"], BeforeValidator(folded)]
Converted = bool | Annotated[Literal["mixed"], BeforeValidator(folded)]
_Share = Annotated[float, Field(ge=0), BeforeValidator(share, json_schema_input_type=float | str)]
_Axis = Annotated[int | str, PlainValidator(_axis, json_schema_input_type=int | str)]
_Option = Annotated[str, PlainValidator(_option, json_schema_input_type=str | float | bool)]


class Dim(StrictTable):
    """A dynamic dimension's profile. A size, or a list of sizes, is short for `measure`."""

    min: Size | None = None
    """The smallest size that the model must take."""
    opt: Size | None = None
    """The size to optimize and calibrate for."""
    max: Size | None = None
    """The largest size that the model must take."""
    measure: Sizes | None = None
    """The sizes to time. By default, those in `data`, or else `min`, `opt` and `max`."""

    @model_validator(mode="after")
    def _is_ordered(self) -> Self:
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError(f"min ({self.min}) is above max ({self.max})")
        if not self.sizes():
            raise ValueError("is empty; expected min, opt, max or measure")
        opt = [] if self.opt is None else [self.opt]
        for key, sizes in ("opt", opt), ("measure", self.measure or []):
            for size in sizes:
                if not self.allows(size):
                    raise ValueError(f"{key} has {size}, outside the profile ({self.limits()})")
        return self

    def ends(self) -> dict[str, int]:
        """Return those of min, opt and max that are given."""
        ends = {"min": self.min, "opt": self.opt, "max": self.max}
        return {key: size for key, size in ends.items() if size is not None}

    def sizes(self) -> list[int]:
        return sorted(self.measure or set(self.ends().values()))

    def allows(self, size: int) -> bool:
        return self.nearest(size) == size

    def nearest(self, size: int) -> int:
        """Give the size within the profile that is nearest to this one."""
        return min(max(size, self.min or 0), MAX_SIZE if self.max is None else self.max)

    def limits(self) -> str:
        return ", ".join(f"{key} {size}" for key, size in self.ends().items() if key != "opt")


def _dim(value: Any) -> Any:
    return value if isinstance(value, dict | Dim) else {"measure": value}


class InputSpec(StrictTable):
    shape: list[_Axis] | None = None
    """The input's shape, as sizes and names of dimensions. By default, the model's."""
    fill: Annotated[Fill, PlainValidator(_fill, json_schema_input_type=Fill | bool)] | None = None
    """How its values are generated: `normal`, `uniform`, `index`, `mask`, `size`, a constant, or a
    list of the values along the last axis. By default, it follows from the input."""
    of: Name | None = None
    """For `fill = "size"`, the dimension whose size the input holds."""
    low: float | None = None
    """The least value of a uniform or index fill."""
    high: float | None = None
    """The bound that a uniform or index fill stays below."""
    range_of: Name | None = None
    """The input's name in the file of `shape_ranges`, where that is another."""

    @model_validator(mode="after")
    def _has_a_range(self) -> Self:
        ranged = self.low is not None or self.high is not None
        if ranged and self.fill not in ("uniform", "index"):
            raise ValueError('low and high need fill = "uniform" or "index"')
        if (self.fill == "size") != bool(self.of):
            raise ValueError('fill = "size" and of = "DIMENSION" go together')
        return self


class Gate(StrictTable):
    min_cosine: Annotated[float, Field(ge=-1, le=1)] | None = None
    """The least cosine with the reference that passes. If nothing sets it or `task.max_drop`, it is
    0.999."""
    min_sqnr_db: Annotated[float, Field(le=200)] | None = None
    """The least SQNR against the reference that passes. By default, any does."""


class Accuracy(Gate):
    """The gate for every precision. `[accuracy.int8]` and the like override it."""

    required: Annotated[list[PrecisionName], BeforeValidator(listed)] = ["fp32"]
    """The precisions whose miss of the gate fails the run."""
    samples: Annotated[int, Field(ge=1, le=MAX_SAMPLES)] | None = None
    """How many samples are judged per shape. The default depends on the data and the task."""

    def gate(self, precision: str, has_default: bool = True) -> Gate:
        shared = self.model_dump(include=set(Gate.model_fields), exclude_none=True)
        own = getattr(self, precision.replace("-", "_")).model_dump(exclude_none=True)
        return Gate(**({"min_cosine": 0.999} if has_default else {}) | shared | own)


class TaskTable(StrictTable):
    """What the model is for, and how its data is read."""

    kind: Annotated[TaskKind, BeforeValidator(folded)] | None = None
    """What the model's output is scored as. By default, the checkpoint's config tells."""
    input: Annotated[list[Name], *LIST, Field(max_length=2)] | None = None
    """The table's column of inputs, or two for pairs. By default, the only one that fits."""
    label: str | None = None
    """The column of labels. An empty name says that there is none."""
    output: Name | None = None
    """The output to score. By default, the only one that fits."""
    processor: Name | None = None
    """The tokenizer or processor, as a folder or `hf://owner/repo`. By default, the model's own."""
    max_drop: _Share | None = None
    """The most that the task's score may drop, such as 0.01 or `"1%"` for one point of accuracy. It
    is the gate, in place of the default cosine."""


class TargetOptions(StrictTable):
    threads: Annotated[int, Field(ge=1, le=4096)] | None = None
    """The number of threads. By default, one for each usable core."""
    model: Name | None = None
    """This target's own artifact, with the same inputs and outputs."""
    precisions: _AskedPrecisions | None = None
    """The precisions for this target, in place of the scenario's."""
    compile_cache: bool = False
    """Lets the runtime reuse compiled models, so that `load_ms` is a warm start. For TensorRT, it
    is the timing cache."""
    options: dict[str, _Option] = {}
    """Passed to the runtime: OpenVINO's properties; ONNX Runtime's provider and `session.*`
    options, `enable_cpu_mem_arena` and `enable_mem_pattern`; or those of TensorRT and Core ML."""
    converted: Converted = False
    """`true` says that `model` is already converted to the target's one precision, so it is loaded
    as it is, with that precision's settings. `"mixed"` says that some layers were left in float.
    `optimize` writes this."""

    @model_validator(mode="after")
    def _names_its_conversion(self) -> Self:
        precisions = self.precisions or []
        if self.converted and (not self.model or len(precisions) != 1 or ALL in precisions):
            raise ValueError("`converted` needs the target's own `model`, and one in `precisions`")
        return self


class Variant(StrictTable):
    model: Name
    """Another form of the scenario's model, judged against the same reference. If its inputs have
    other widths, such as fp16 or int32, it runs only as it is stored."""


class SuiteFilter(StrictTable):
    """The cases that a suite keeps. A key that is left out keeps them all."""

    targets: Targets | None = None
    """Keeps only these targets."""
    except_targets: Targets | None = None
    """Leaves out these targets."""
    precisions: Precisions | None = None
    """Keeps only these precisions."""
    dims: dict[str, Sizes] = {}
    """Keeps only these sizes of each named dimension."""
    variants: Annotated[list[str], *LIST] | None = None
    """Keeps only these variants. `""` is the plain model with static shapes."""


class Sampling(StrictTable):
    budget_s: Annotated[float, Field(gt=0, le=86_400)] = 12.0
    """Each case's own seconds of sampling. A slow case goes over them to get three processes."""
    tolerance: Annotated[float, Field(gt=0, lt=1)] = 0.02
    """A case stops early if, at a planned look, its interval is within this share of its median."""


class Scenario(StrictTable):
    """What to measure. Only `model` is required, or a pipeline's stages in its place."""

    refused_keys: ClassVar[dict[str, str]] = {
        "build": "a scenario runs no code, so use the flag: `ab --base-ref REF --build COMMAND`"
    }

    model: Name | None = None
    """A model's file, a checkpoint's folder, `builtin:NAME`, or `hf://owner/repo[/FILE]`."""
    stage: Stages = []
    """The models of a pipeline, in any order."""
    name: Name | None = None
    """The scenario's name in results. By default, the file's name."""
    tags: Annotated[list[Tag], BeforeValidator(listed)] = []
    """The suites that this scenario is in."""
    targets: Targets | None = None
    """Where to run. By default, all the hardware that is usable here, and the targets with a
    table."""
    precisions: _AskedPrecisions | None = None
    """The precisions to measure. By default, each backend's own. `"all"` is every one that a target
    has. Spellings such as `float16` and `FP16` are the same."""
    shape_mode: ShapeMode = "static"
    """`static` compiles for each shape, `dynamic` once for the whole profile, and `both` shows the
    difference."""
    weights: Annotated[Literal["real", "synthetic"], BeforeValidator(folded)] = "real"
    """Say "synthetic" for a model file that was never trained."""
    data: Name | None = None
    """The samples: a table, a .txt file, or a folder of images, sounds or .npz files. By default,
    they are generated."""
    calibration: Name | None = None
    """The samples that calibrate quantization, in the same forms. By default, a part of `data`."""
    shape_ranges: Name | None = None
    """A Paddle shape-range file, or a file with trtexec's shape flags, that gives the profile."""
    seed: Annotated[int, Field(ge=0)] = 0
    """The seed of the generated inputs, and of the draw from `data`."""
    dims: dict[
        str, Annotated[Dim, BeforeValidator(_dim, json_schema_input_type=Dim | int | list[int])]
    ] = {}
    """The profile of each dynamic dimension. A size, or a list of sizes, is short for `measure`."""
    inputs: dict[str, InputSpec] = {}
    """The shape and the generated values of each input, where the default is not right."""
    accuracy: Accuracy = Accuracy()
    """The gate that a case must pass. `[accuracy.PRECISION]` overrides it for one precision."""
    task: TaskTable | None = None
    """What the model is for, and how its data is read."""
    target: dict[str, TargetOptions] = {}
    """The settings of each target."""
    variant: dict[Annotated[str, Field(pattern=r"^[\w.=-]+$")], Variant] = {}
    """Other forms of the model, each of which gets cases of its own."""
    suite: Annotated[
        dict[str, Annotated[list[SuiteFilter], BeforeValidator(listed)]], keys(folded)
    ] = {}
    """The cases that each suite keeps; by default, all. Several tables for one suite add up."""
    sampling: Sampling = Sampling()
    """How long a case is timed."""
    generate: Generate | None = None
    """Times whole generations of a decoder in place of single calls, with a case for each pair of
    lengths."""

    @model_validator(mode="after")
    def _suits_its_workload(self) -> Self:
        check_model_or_stages(self)
        if self.generate:
            check_other_keys(self)
        return self

    def options_of(self, target: str) -> TargetOptions:
        """Return a target's table, or an empty one, which has the backends' own keys too."""
        empty: TargetOptions = get_args(type(self).model_fields["target"].annotation)[1]()
        return self.target.get(target, empty)
