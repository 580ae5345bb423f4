"""One line of the case table, and the parts that it is built from. What is not known is None."""

from typing import Literal, Self

from backbench.errors import CaseError
from backbench.records.record import Record as Record
from backbench.records.sensor_parts import Energy, GpuConditions
from backbench.records.workload_parts import OfGeneration as OfGeneration
from backbench.records.workload_parts import OfWorkload as OfWorkload
from backbench.wording import TOO_FEW, is_too_wide, number

StatusName = Literal["ok", "inaccurate", "skipped", "failed"]
TimingName = Literal["measured", "estimated"]
FileRole = Literal["reference", "compared", "converted"]
SOFTWARE_KINDS = {"software": "software adapter", "emulated": "emulated CPU"}
"""The kinds of device that are only programs, each with the label of its figures."""


class OfCase(Record):
    scenario: str
    target: str
    precision: str
    shape: str
    variant: str
    case_id: str


class OfRun(Record):
    run_id: str
    machine_id: str


NO_RUN = OfRun(run_id="", machine_id="")
"""For a row that is never stored, or whose run is filled in later."""


class Status(Record):
    status: StatusName
    reason_code: str | None = None
    reason: str | None = None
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


class ReadBack(Record):
    """What really ran, as the runtime tells it."""

    ran_device: str | None = None
    ran_precision: str | None = None
    threads: int | None = None
    precision_share: float | None = None
    unknown_precision_share: float | None = None
    """The part of the arithmetic whose precision the runtime hides."""
    device_share: float | None = None
    device_name: str | None = None
    device_kind: str | None = None
    ane_share: float | None = None
    gpu_share: float | None = None
    cpu_share: float | None = None
    fallback_nodes: int | None = None
    fallback_ops: str | None = None
    runtime_warning: str | None = None
    """What the runtime printed that casts doubt on where the case ran."""
    resets_state: bool | None = None
    timed_region: str | None = None


class Basis(Record):
    """What the figures rest on."""

    timing: TimingName | None = None
    weights: Literal["real", "synthetic"] | None = None
    inputs: Literal["real", "synthetic"] | None = None


class Latency(Record):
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
    is_steady: bool | None = None
    guessed_inputs: str | None = None
    guessed_values: str | None = None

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
    compute_ms: float | None = None
    download_ms: float | None = None
    runtime_call_ms: float | None = None
    """One call by the runtime's own timer. The next is the load."""
    runtime_load_ms: float | None = None
    hand_over_ms: float | None = None
    """The part of a pipeline's latency that is spent between the runtimes' calls."""
    energy_mj: float | None = None
    compile_ms: float | None = None
    timing_cache_hit: bool | None = None
    """Whether the build began with earlier builds' timings, which shortens `compile_ms`."""
    load_ms: float | None = None
    first_call_ms: float | None = None
    cache_hit: bool | None = None
    peak_rss_mib: float | None = None
    steady_rss_mib: float | None = None
    memory_kind: str | None = None
    device_mem_mib: float | None = None


class Accuracy(Record):
    cosine: float | None = None
    sqnr_db: float | None = None
    max_abs_err: float | None = None
    reference: str | None = None
    accuracy_samples: int | None = None
    unjudged_outputs: str | None = None
    padding_left_out: bool | None = None
    """Whether the figures leave out padded positions. Older records judged those too."""
    min_cosine: float | None = None
    min_sqnr_db: float | None = None
    required: bool = False


class TaskScore(Record):
    """How well a case does its model's task, beside the reference on the same samples."""

    task_metric: str | None = None
    task_score: float | None = None
    task_reference_score: float | None = None
    task_drop: float | None = None
    """Above 0 is worse."""
    task_drop_lo: float | None = None
    task_drop_hi: float | None = None
    max_drop: float | None = None
    agreement: float | None = None
    psnr_db: float | None = None
    task_samples: int | None = None
    task_samples_hash: str | None = None
    """Scores are compared only where this is equal."""
    cut_samples: int | None = None
    """How many of the judged texts, sounds or images were cut to fit the shape."""


class Provenance(Record):
    """What was run, how it was prepared, and what ran beside it."""

    gmacs: float | None = None
    parameters: int | None = None
    model_mib: float | None = None
    """The size of the model as it was given. The next is that of what the runner loaded."""
    file_mib: float | None = None
    model_file: str | None = None
    """The file's name, where `--reference` compares files."""
    file_role: FileRole | None = None
    """There: whether it is the reference or another file as stored, or the reference converted."""
    emulation_ms: float | None = None
    float_nodes: int | None = None
    outputs_file: str | None = None
    stored_weights: str | None = None
    recipe: str | None = None
    runtime_version: str | None = None
    model_hash: str | None = None
    group: str | None = None
    anchor_ms: float | None = None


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
