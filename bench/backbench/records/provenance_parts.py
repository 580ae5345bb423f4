"""The parts of a row that say what ran, and where."""

from typing import Literal

from backbench.records.record import Record

FileRole = Literal["reference", "compared", "converted"]


class ReadBack(Record):
    """What really ran, as the runtime tells it."""

    ran_device: str | None = None
    """The device that did the work."""
    ran_precision: str | None = None
    """The precision that the work was done in."""
    threads: int | None = None
    """The number of threads that the runtime used."""
    precision_share: float | None = None
    """The share of the arithmetic that ran in the precision that was asked for. Null where the
    precision names only a file's quantized weights."""
    unknown_precision_share: float | None = None
    """The share of the arithmetic whose precision the runtime hides."""
    device_share: float | None = None
    """The share of the arithmetic that ran on the device that was asked for."""
    device_name: str | None = None
    """The runtime's name for the device."""
    device_kind: str | None = None
    """`integrated`, `discrete` or `software` where the runtime says, and `emulated` on an emulated
    CPU."""
    ane_share: float | None = None
    """The share of Core ML's work on the Neural Engine."""
    gpu_share: float | None = None
    """The share of Core ML's work on the GPU."""
    cpu_share: float | None = None
    """The share of Core ML's work on the CPU."""
    fallback_nodes: int | None = None
    """How many nodes ran on another device."""
    fallback_ops: str | None = None
    """The operator types of the nodes that ran on another device."""
    runtime_warning: str | None = None
    """What the runtime printed that casts doubt on where the case ran."""
    resets_state: bool | None = None
    """Whether the model keeps state, which was then reset before each call."""
    timed_region: str | None = None
    """The kind of host memory, pinned or pageable, in which the timed call starts and ends."""


class Provenance(Record):
    """What was run, how it was prepared, and what ran beside it."""

    gmacs: float | None = None
    """The multiply-accumulates of one call, in billions, with those in loops, branches and
    functions. Null where the data decides how many there are, for a TensorRT engine, and for a Core
    ML model with flexible shapes."""
    parameters: int | None = None
    """The number of the model's weights, as `inspect` counts them. A pipeline or a generation has
    the sum over its distinct files. Null where backbench can't read the graph."""
    model_mib: float | None = None
    """The size of the model as it was given, with its external data. For a built-in model it is
    that of the weights."""
    file_mib: float | None = None
    """The size of the file that the runner was given, after any conversion and with its external
    data. Null for an estimate, and for a file that was never made."""
    model_file: str | None = None
    """With `--reference`, the file's name."""
    file_role: FileRole | None = None
    """With `--reference`, whether the case runs the `reference` or a `compared` file as it is
    stored, or the reference `converted`."""
    emulation_ms: float | None = None
    """The emulator's own wall time for one call, which says nothing of an NPU."""
    float_nodes: int | None = None
    """How many nodes the emulator ran in float."""
    outputs_file: str | None = None
    """With `--save-outputs`, the file of the first sample's inputs and outputs."""
    stored_weights: str | None = None
    """The type of the weights in the model's file before any conversion, such as `fp32`, `int8` or
    `nf4`. Null for a compiled model."""
    recipe: str | None = None
    """How the model was prepared."""
    runtime_version: str | None = None
    """The version of the runtime that ran it."""
    model_hash: str | None = None
    """The hash of the model before any conversion."""
    group: str | None = None
    """The cases with the same group were timed in turns with each other."""
    anchor_ms: float | None = None
    """The time of the anchor, a fixed workload that was timed in the case's group."""
