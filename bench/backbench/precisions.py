"""The one table of precisions."""

from dataclasses import dataclass

from backbench.errors import suggest


@dataclass(frozen=True)
class Precision:
    aliases: tuple[str, ...]
    colour: str  # Okabe and Ito's palette, which colour-blind readers can tell apart
    by_default: bool = True


PRECISIONS = {
    "fp32": Precision(("float32", "f32", "float", "single"), "#0072B2"),
    "fp16": Precision(("float16", "f16", "half"), "#009E73"),
    "bf16": Precision(("bfloat16",), "#CC79A7"),
    "int8": Precision(("i8",), "#E69F00"),
    "int16": Precision(("i16",), "#D55E00", by_default=False),
    "dual-int16": Precision(("dual_int16", "dualint16"), "#56B4E9", by_default=False),
    "config": Precision((), "#000000", by_default=False),
}
DEFAULT_PRECISIONS = [name for name, precision in PRECISIONS.items() if precision.by_default]


def parse_precision(text: str) -> str:
    spelling = text.strip().casefold()
    for name, precision in PRECISIONS.items():
        if spelling in (name, *precision.aliases):
            return name
    raise ValueError(f"unknown precision {text!r}; {suggest(text, PRECISIONS)}")


def precision_rank(name: str) -> int:
    return list(PRECISIONS).index(name) if name in PRECISIONS else len(PRECISIONS)
