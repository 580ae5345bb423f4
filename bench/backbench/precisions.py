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
SHARED_PRECISIONS = {
    "fp32": Precision(("float32", "f32", "float", "single"), "#0072B2", (90, 200)),
    "tf32": Precision(("tensorfloat32",), "#785EF0", (50, 90)),
    "fp16": Precision(("float16", "f16", "half"), "#009E73", (30, 90)),
    "bf16": Precision(("bfloat16",), "#CC79A7", (30, 60)),
    "int8-weights": Precision(("int8_weights", "w8", "w8a16"), "#999933", (28, 55)),
    "int8": Precision(("i8",), "#E69F00", (15, 50)),
}
