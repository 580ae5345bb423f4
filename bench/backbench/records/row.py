"""One line of the case table, and the parts that it is built from. What is not known is None."""

from typing import Literal, Self

from backbench.errors import CaseError
from backbench.records.provenance_parts import FileRole as FileRole
from backbench.records.provenance_parts import Provenance as Provenance
from backbench.records.provenance_parts import ReadBack as ReadBack
from backbench.records.quality_parts import Accuracy as Accuracy
from backbench.records.quality_parts import TaskScore as TaskScore
from backbench.records.record import Record as Record
from backbench.records.sensor_parts import Energy, GpuConditions
from backbench.records.workload_parts import OfGeneration as OfGeneration
from backbench.records.workload_parts import OfWorkload as OfWorkload
from backbench.wording import TOO_FEW, is_too_wide, number

StatusName = Literal["ok", "inaccurate", "skipped", "failed"]
TimingName = Literal["measured", "estimated"]
SOFTWARE_KINDS = {"software": "software adapter", "emulated": "emulated CPU"}
"""The kinds of device that are only programs, each with the label of its figures."""


class OfCase(Record):
    scenario: str
    """The scenario's name."""
    target: str
    """The backend and the device that were asked for, such as `openvino:cpu`."""
    precision: str
    """The precision that was asked for, such as `int8`."""
    shape: str
    """The sizes of the dynamic dimensions, as a label such as `side=64`."""
    variant: str
    """What else sets the case apart, such as another form of the model or `requests=2`."""
    case_id: str
    """The case's id. It is the same in every run, so it joins runs."""


class OfRun(Record):
    run_id: str
    """The run's id, which is also the name of its record."""
    machine_id: str
    """The id of the machine that measured it."""


NO_RUN = OfRun(run_id="", machine_id="")
"""For a row that is never stored, or whose run is filled in later."""


class Status(Record):
    status: StatusName
    """How the case ended. An `inaccurate` case ran, but missed its gate."""
    reason_code: str | None = None
    """The first reason as a fixed word, for a program to read."""
    reason: str | None = None
    """Why the case is not `ok`, or what needs care in its figures."""
    doubt: str | None = None
    """The part of `reason` which says that the device or the precision could not be read back."""

    @staticmethod
    def of_error(error: CaseError) -> "Status":
        return Status(status=error.status, reason_code=error.code, reason=error.reason)

    def with_remark(self, code: str, remark: str | None) -> Self:
        """Add to the reason. The remark's code counts only if there is none yet."""
        if not remark:
            return self
        reason = f"{self.reason}; {remark}" if self.reason else remark
        return self.replace(reason_code=self.reason_code or code, reason=reason)

    def with_doubt(self, code: str, doubt: str | None) -> Self:
        """Add a remark that stays with the case when it is ranked, or judged by another gate."""
        doubts = "; ".join(filter(None, (self.doubt, doubt))) or None
        return self.with_remark(code, doubt).replace(doubt=doubts)


class Basis(Record):
    """What the figures rest on."""

    timing: TimingName | None = None
    """Whether the times were measured, or are a backend's estimate."""
    weights: Literal["real", "synthetic"] | None = None
    """Whether the model was trained. Accuracy with synthetic weights is only indicative."""
    inputs: Literal["real", "synthetic"] | None = None
    """Whether the samples came from data, or were generated."""


class Latency(Record):
    latency_ms: float | None = None
    """The median time of a call."""
    latency_lo_ms: float | None = None
    latency_hi_ms: float | None = None
    processes: int | None = None
    """How many processes were timed."""
    stop_reason: str | None = None
    """What ended the sampling: `precision`, `budget`, `quick` or `overloaded`. For `ab` it may be
    `decided`, `identical` (not timed) or `unpaired` (the other side did not run)."""
    p90_ms: float | None = None
    """The 90th percentile of all timed calls. Null with fewer than 29 of them."""
    p99_ms: float | None = None
    """The 99th percentile of all timed calls. Null with fewer than 299 of them."""
    min_ms: float | None = None
    """The fastest timed call."""
    max_ms: float | None = None
    """The slowest timed call."""
    samples: int | None = None
    """The number of timed calls."""
    is_steady: bool | None = None
    """Whether every process had finished warming up."""
    guessed_inputs: str | None = None
    """The inputs whose values were guessed, because nothing gave them."""
    guessed_values: str | None = None
    """The values that were guessed, unless all of them are ones."""

    @property
    def tail_ms(self) -> float:
        """The p99 or, if the samples are too few to carry one, the slowest call."""
        return self.p99_ms or self.max_ms or 0

    @property
    def has_interval(self) -> bool:
        """Whether the latency has an interval that is narrow enough to be worth showing."""
        lo, hi = self.latency_lo_ms, self.latency_hi_ms
        return lo is not None and not is_too_wide(lo, hi)

    @property
    def spread(self) -> str:
        """The latency's interval as text, or why there is none."""
        if self.has_interval:
            return f"{number(self.latency_lo_ms)}–{number(self.latency_hi_ms)}"
        return TOO_FEW


class Costs(Record):
    """The energy, time and memory that a case takes, apart from its latency."""

    upload_ms: float | None = None
    """On an NVIDIA GPU, the time to copy one call's inputs to it."""
    compute_ms: float | None = None
    """On an NVIDIA GPU, the time of one call without its copies."""
    download_ms: float | None = None
    """On an NVIDIA GPU, the time to copy one call's outputs from it."""
    runtime_call_ms: float | None = None
    """The time of one call by Core ML's own timer."""
    runtime_load_ms: float | None = None
    """The time of the load by Core ML's own timer."""
    hand_over_ms: float | None = None
    """The part of a pipeline's latency that is spent between the runtimes' calls."""
    energy_mj: float | None = None
    """On an NVIDIA GPU, the whole board's energy per call, with its idle power."""
    compile_ms: float | None = None
    """The time to build the engine or compile the package, in the run that did it."""
    timing_cache_hit: bool | None = None
    """Whether the build began with earlier builds' timings, which shortens `compile_ms`."""
    load_ms: float | None = None
    """The time that a new process takes to load the model."""
    first_call_ms: float | None = None
    """The time of a new process's first call."""
    cache_hit: bool | None = None
    """Whether the load reused a compiled model."""
    peak_rss_mib: float | None = None
    """The worker's peak memory."""
    steady_rss_mib: float | None = None
    """The worker's memory once it is warm."""
    memory_kind: str | None = None
    """What the worker's two figures count: `rss`, or on a Mac `phys_footprint`. Older records have
    null, and RSS."""
    device_mem_mib: float | None = None
    """What the worker holds on the accelerator once it is warm."""


# The table's columns follow the bases from right to left.
class Row(
    Provenance,
    TaskScore,
    Accuracy,
    GpuConditions,
    Energy,
    Costs,
    OfGeneration,
    OfWorkload,
    Latency,
    Basis,
    ReadBack,
    Status,
    OfRun,
    OfCase,
):
    @classmethod
    def of(cls, *parts: Record) -> Self:
        """Join the fields that each part was given. A later part overrides an earlier one."""
        return cls(**{name: getattr(p, name) for p in parts for name in p.model_fields_set})

    @property
    def is_estimated(self) -> bool:
        return self.timing == "estimated"

    @property
    def precision_label(self) -> str:
        """Its precision, with the type of the file's weights where the precision hides that."""
        stored = self.stored_weights or "fp32"
        if stored == "fp32" or stored in self.precision:
            return self.precision
        if self.precision.endswith("-weights"):
            return f"{self.precision} ({stored})"
        return f"{self.precision} ({stored} weights)"

    @property
    def variant_label(self) -> str:
        """Its variant, which starts with the file's own name where files are compared."""
        if not self.model_file:
            return self.variant
        settings = self.variant.partition(",")[2] if self.file_role == "compared" else self.variant
        return ",".join(filter(None, (self.model_file, settings)))

    @property
    def is_baseline(self) -> bool:
        """Whether it is the kind of case that speed-ups are over."""
        return self.file_role == "reference" if self.file_role else self.precision == "fp32"

    @property
    def is_software(self) -> bool:
        """Whether the "device" was a program, whose times say nothing of real hardware's."""
        return self.device_kind in SOFTWARE_KINDS

    @property
    def software_noun(self) -> str:
        """What to call its device, if that is software."""
        return "an emulated CPU" if self.device_kind == "emulated" else "a software adapter"

    @property
    def lacks_task_score(self) -> bool:
        """Whether its gate is on a task that could not be scored."""
        return self.max_drop is not None and self.task_drop is None

    @property
    def is_judged(self) -> bool:
        """Whether its accuracy covers every output in which an error could hide."""
        partial = self.reason_code in ("random_outputs", "unjudged_outputs")
        return self.cosine is not None and not partial and not self.lacks_task_score

    @property
    def is_trusted(self) -> bool:
        """Whether it passed its gate. A reduced precision of unknown accuracy has not."""
        if self.has_arrivals and self.latency_ms is None:
            return False  # it ran correctly, but did not keep up
        is_original = self.precision == "fp32" and self.file_role != "compared"
        if self.doubt and self.ran_precision != "fp32":  # it may have run in less
            is_original = False
        return self.status == "ok" and (self.is_judged or is_original) and not self.lacks_task_score

    @property
    def fails_run(self) -> bool:
        return self.status == "failed" or (self.status == "inaccurate" and self.required)


def caveats(timing: str | None, device_kind: str | None = None) -> str:
    """Return the labels that must follow a figure which was not measured on real hardware."""
    estimated = " (estimated)" if timing == "estimated" else ""
    return estimated + (f" ({label})" if (label := SOFTWARE_KINDS.get(device_kind or "")) else "")
