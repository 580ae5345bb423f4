"""The precisions that several backends have. A backend adds those that only it has."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Precision:
    aliases: tuple[str, ...]
    colour: str
    """Its colour in charts, from a palette for colour-blind readers: Okabe-Ito, Tol or IBM."""
    sqnr_db: tuple[int, int] | None = None
    """What `devices --check` expects. Above this range, a finer precision must have run."""
    fits_variants: bool = True
    """False if it is defined by the node names of one graph."""


AS_BUILT = "as-built"
"""The precision of a compiled model that doesn't record its own."""
MIXED = "mixed"
"""The precision of a model in which a search has left some layers in float."""
MIXED_COLOUR = "#332288"
ALL = "all"
"""In a list of precisions, it stands for every one that a target has."""
SHARED_PRECISIONS = {
    "fp32": Precision(("float32", "f32", "float", "single"), "#0072B2", (90, 200)),
    "tf32": Precision(("tensorfloat32",), "#785EF0", (50, 90)),
    "fp16": Precision(("float16", "f16", "half"), "#009E73", (30, 90)),
    "bf16": Precision(("bfloat16",), "#CC79A7", (30, 60)),
    "fp16-weights": Precision(("fp16_weights",), "#44AA99"),
    "bf16-weights": Precision(("bf16_weights",), "#AA4499"),
    "int8-weights": Precision(("int8_weights", "w8", "w8a16"), "#999933", (28, 55)),
    "int4-weights": Precision(("int4_weights", "w4", "w4a16"), "#8C510A"),
    "compressed-weights": Precision(("compressed_weights",), "#CC6677"),
    "int8-dynamic": Precision(("int8_dynamic",), "#882255"),
    "int8": Precision(("i8",), "#E69F00", (15, 50)),
    "fp8": Precision(("float8",), "#DC267F", (15, 45)),
}
FLOATS = ("fp32", "tf32", "fp16", "bf16")
QUANTIZED = ("int8", "int8-dynamic", "int16", "fp8")
"""The precisions in which the activations are quantized, as well as the weights."""
UNCALIBRATED = ("int8-dynamic", "int8-weights", "int4-weights")
"""The quantized precisions that a conversion can make from the weights alone."""
_WEIGHT_PRECISIONS = {
    "fp32": "fp32",
    "fp16": "fp16-weights",
    "bf16": "bf16-weights",
    "int8": "int8-weights",
    "int4": "int4-weights",
    "nf4": "int4-weights",
    "fp4": "int4-weights",
}


def with_weights(weight_type: str) -> str:
    """Name the precision of a model that computes in float, and stores its weights in a type."""
    return _WEIGHT_PRECISIONS.get(weight_type, "compressed-weights")


def arithmetic_of(precision: str) -> str:
    """Give the precision to ask a runner for, so that a file in this precision runs as stored."""
    if precision in QUANTIZED:
        return "int8"
    return "fp32" if precision.endswith("-weights") else precision
