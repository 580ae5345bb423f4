"""The scenario file's format."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    model_validator,
)

from backbench.errors import suggest
from backbench.precisions import parse_precision
from backbench.targets import parse_target

MAX_SIZE = 2**31 - 1
FILLS = ("normal", "uniform", "index", "mask")


def _folded(value: Any) -> Any:
    return value.strip().casefold() if isinstance(value, str) else value


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _distinct(values: list[Any]) -> list[Any]:
    return list(dict.fromkeys(values))


def _keys(parse: Callable[[str], str]) -> BeforeValidator:
    """Normalise a table's keys, without letting one spelling overwrite another."""

    def normalise(table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        parsed = {parse(key): value for key, value in table.items()}
        if len(parsed) < len(table):
            raise ValueError(f"two of {', '.join(map(repr, table))} mean the same; merge them")
        return parsed

    return BeforeValidator(normalise)


def _axis(value: Any) -> int | str:
    if isinstance(value, str) and value.strip().isdecimal():
        value = int(value)
    if (type(value) is int and 0 <= value <= MAX_SIZE) or (
        isinstance(value, str) and value.strip()
    ):
        return value
    raise ValueError(f"found {value!r}; expected a size, or a name for a dynamic dimension")


def _fill(value: Any) -> str | float:
    if isinstance(value, int | float):
        return value
    if _folded(value) in FILLS:
        return str(_folded(value))
    raise ValueError(f"unknown fill {value!r}; {suggest(str(value), FILLS)}, or a number")


def _option(value: Any) -> str:
    if isinstance(value, dict):
        raise ValueError("found a table; put quotes around an option's name if it has a dot")
    return str(int(value) if isinstance(value, bool) else value)


Size = Annotated[int, Field(ge=1, le=MAX_SIZE)]
Name = Annotated[str, Field(min_length=1)]
Tag = Annotated[Name, BeforeValidator(_folded)]
_LIST = (Field(min_length=1), BeforeValidator(_listed), AfterValidator(_distinct))
Sizes = Annotated[list[Size], *_LIST]
Targets = Annotated[list[Annotated[str, AfterValidator(parse_target)]], *_LIST]
PrecisionName = Annotated[str, AfterValidator(parse_precision)]
Precisions = Annotated[list[PrecisionName], *_LIST]
ShapeMode = Annotated[Literal["static", "dynamic", "both"], BeforeValidator(_folded)]


class Table(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        strict=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
    )


class Dim(Table):
    """A dynamic dimension's profile. A size, or a list of sizes, is short for `measure`."""

    min: Size | None = None
    opt: Size | None = None
    """The size to optimize and calibrate for."""
    max: Size | None = None
    measure: Sizes | None = None
    """The sizes to time. By default: those in `data`, or else min, opt and max."""

    @model_validator(mode="after")
    def _is_ordered(self) -> Self:
        if self.min and self.max and self.min > self.max:
            raise ValueError(f"min ({self.min}) is above max ({self.max})")
        if not self.sizes():
            raise ValueError("is empty; expected min, opt, max or measure")
        for key, sizes in ("opt", [self.opt] if self.opt else []), ("measure", self.measure or []):
            for size in sizes:
                if not self.allows(size):
                    raise ValueError(f"{key} has {size}, outside the profile ({self.limits()})")
        return self

    def sizes(self) -> list[int]:
        return sorted(self.measure or {size for size in (self.min, self.opt, self.max) if size})

    def allows(self, size: int) -> bool:
        return (self.min or 0) <= size <= (self.max or MAX_SIZE)

    def limits(self) -> str:
        ends = (("min", self.min), ("max", self.max))
        return ", ".join(f"{key} {size}" for key, size in ends if size)


def _dim(value: Any) -> Any:
    return value if isinstance(value, dict | Dim) else {"measure": value}


class InputSpec(Table):
    shape: (
        list[Annotated[int | str, PlainValidator(_axis, json_schema_input_type=int | str)]] | None
    ) = None
    """Sizes, and names of dimensions."""
    fill: (
        Annotated[
            str | int | float, PlainValidator(_fill, json_schema_input_type=str | float | bool)
        ]
        | None
    ) = None
    """normal, uniform, index, mask, or a constant."""
    low: float | None = None
    """The least value of a uniform or index fill."""
    high: float | None = None
    """The bound that a uniform or index fill stays below."""

    @model_validator(mode="after")
    def _has_a_range(self) -> Self:
        ranged = self.low is not None or self.high is not None
        if ranged and self.fill not in ("uniform", "index"):
            raise ValueError('low and high need fill = "uniform" or "index"')
        return self


class Gate(Table):
    min_cosine: Annotated[float, Field(ge=-1, le=1)] | None = None
    min_sqnr_db: Annotated[float, Field(le=200)] | None = None


class Accuracy(Gate):
    """The gate for every precision. `[accuracy.int8]` and the like override it."""

    required: Annotated[list[PrecisionName], BeforeValidator(_listed)] = ["fp32"]
    """Precisions whose miss fails the run."""
    samples: Annotated[int, Field(ge=1, le=1000)] | None = None
    """How many samples are judged per shape: by default 1 generated, or up to 32 from `data`."""
    fp32: Gate = Gate()
    fp16: Gate = Gate()
    bf16: Gate = Gate()
    int8: Gate = Gate()
    int16: Gate = Gate()

    def gate(self, precision: str) -> Gate:
        shared = self.model_dump(include=set(Gate.model_fields), exclude_none=True)
        own = getattr(self, precision).model_dump(exclude_none=True)
        return Gate(**{"min_cosine": 0.999} | shared | own)


def _precision_or_key(key: str) -> str:
    try:
        return parse_precision(key)
    except ValueError:
        return key


class TargetOptions(Table):
    threads: Annotated[int, Field(ge=1, le=4096)] | None = None
    model: Name | None = None
    """This target's own artifact, with the same inputs and outputs."""
    precisions: Precisions | None = None
    """In place of the scenario's."""
    compile_cache: bool = False
    """Let the runtime reuse compiled models, so that `load_ms` is a warm start."""
    options: dict[
        str, Annotated[str, PlainValidator(_option, json_schema_input_type=str | float | bool)]
    ] = {}
    """Passed to the runtime: OpenVINO properties, or ONNX Runtime provider and session options."""


class Variant(Table):
    model: Name
    """Another form of the scenario's model, judged against the same reference."""


class SuiteFilter(Table):
    """The cases that a suite keeps. A key that is left out keeps them all."""

    targets: Targets | None = None
    precisions: Precisions | None = None
    dims: dict[str, Sizes] = {}
    variants: Annotated[list[str], *_LIST] | None = None
    """Variant labels; "" is the plain model with static shapes."""


class Sampling(Table):
    budget_s: Annotated[float, Field(gt=0, le=86_400)] = 12.0
    """Seconds per case after which no more than three processes are started."""
    tolerance: Annotated[float, Field(gt=0, lt=1)] = 0.02
    """Sampling ends once every interval is within this share of its median."""


class Scenario(Table):
    """What to measure. Only `model` is required."""

    model: Name
    """A path, `builtin:NAME` or `hf://owner/repo/path/model.onnx`."""
    name: Name | None = None
    """By default, the file's name."""
    tags: Annotated[list[Tag], BeforeValidator(_listed)] = []
    """The suites that this scenario is in."""
    targets: Targets | None = None
    """By default, every target that is usable here."""
    precisions: Precisions | None = None
    """By default fp32, fp16, bf16 and int8."""
    shape_mode: ShapeMode = "static"
    weights: Annotated[Literal["real", "synthetic"], BeforeValidator(_folded)] = "real"
    """Say "synthetic" for a model file that was never trained."""
    data: Name | None = None
    """A folder of .npz files, one per sample, keyed by input name."""
    calibration: Name | None = None
    """Likewise, for quantization."""
    seed: Annotated[int, Field(ge=0)] = 0
    dims: dict[
        str, Annotated[Dim, BeforeValidator(_dim, json_schema_input_type=Dim | int | list[int])]
    ] = {}
    inputs: dict[str, InputSpec] = {}
    accuracy: Annotated[Accuracy, _keys(_precision_or_key)] = Accuracy()
    target: Annotated[dict[str, TargetOptions], _keys(parse_target)] = {}
    variant: dict[Annotated[str, Field(pattern=r"^[\w.=-]+$")], Variant] = {}
    suite: Annotated[
        dict[str, Annotated[list[SuiteFilter], BeforeValidator(_listed)]], _keys(_folded)
    ] = {}
    sampling: Sampling = Sampling()
