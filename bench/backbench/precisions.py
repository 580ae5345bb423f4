"""The one table of precisions."""

from dataclasses import dataclass

from backbench.errors import suggest


@dataclass(frozen=True)
class Precision:
    aliases: tuple[str, ...]
    colour: str  # from Okabe and Ito's palette, Tol's and IBM's, for colour-blind readers
    default_for: tuple[str, ...] = ()
    """The backends that try it when nothing names the precisions. "" is any that none lists."""


AS_BUILT = "as-built"
"""Of a compiled model that doesn't record its own."""
EMULATED_ONLY = ("int16", "dual-int16", "config")
PRECISIONS = {
    "fp32": Precision(("float32", "f32", "float", "single"), "#0072B2", ("", "tensorrt", "coreml")),
    "tf32": Precision(("tensorfloat32",), "#785EF0", ("tensorrt",)),
    "fp16": Precision(("float16", "f16", "half"), "#009E73", ("", "tensorrt", "coreml")),
    "bf16": Precision(("bfloat16",), "#CC79A7", ("", "tensorrt")),
    "int8-weights": Precision(("int8_weights", "w8", "w8a16"), "#999933", ("coreml",)),
    "int8": Precision(("i8",), "#E69F00", ("", "tensorrt", "npu")),
    "int16": Precision(("i16",), "#D55E00", ("npu",)),
    "dual-int16": Precision(("dual_int16", "dualint16"), "#56B4E9"),
    "config": Precision((), "#000000"),
    AS_BUILT: Precision(("as_built",), "#888888"),
}


def default_precisions(backend: str) -> list[str]:
    own = [name for name, precision in PRECISIONS.items() if backend in precision.default_for]
    return own or default_precisions("")


def parse_precision(text: str) -> str:
    spelling = text.strip().casefold()
    for name, precision in PRECISIONS.items():
        if spelling in (name, *precision.aliases):
            return name
    raise ValueError(f"unknown precision {text!r}; {suggest(text, PRECISIONS)}")


def colour_of(name: str | None) -> str:
    return PRECISIONS[name or ""].colour if name in PRECISIONS else "#555555"


def precision_rank(name: str) -> int:
    return list(PRECISIONS).index(name) if name in PRECISIONS else len(PRECISIONS)
