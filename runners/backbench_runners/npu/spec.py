"""Everything that compiling decides about a model. It is stored as JSON."""

import json
from dataclasses import dataclass, field
from pathlib import Path

BITS = {"int8": 8, "int16": 16, "int32": 32, "float16": 16, "float32": 32}
"""The types of tensors, from the narrowest to the widest."""
DUAL = "dual-int16"


def is_float(kind: str) -> bool:
    return kind.startswith("float")


@dataclass(frozen=True)
class NodeTypes:
    """What a config asks of one node."""

    qtype: str = "int8"
    inputs: list[str | None] = field(default_factory=list)
    """The type of each input that has one of its own, by index."""
    output: str | None = None


@dataclass(frozen=True)
class Range:
    """What a float tensor's integers must cover."""

    dtype: str
    low: float
    high: float
    asymmetric: bool = False
    channels: list[list[float]] | None = None
    """Each channel's low and high, for when its readers' weights can absorb the scales."""


@dataclass(frozen=True, kw_only=True)
class ProgramSpec:
    model: str
    types: dict[str, NodeTypes]
    ranges: dict[str, Range]
    output_type: str = "float32"
    corrections: dict[str, list[float]] = field(default_factory=dict)
    """What is added to a node's bias."""
    accumulator_bits: int | None = None

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(self, default=vars), encoding="utf-8")

    @classmethod
    def load(cls, path: Path) -> "ProgramSpec":
        fields = json.loads(path.read_bytes())
        fields["types"] = {name: NodeTypes(**types) for name, types in fields["types"].items()}
        fields["ranges"] = {name: Range(**values) for name, values in fields["ranges"].items()}
        return cls(**fields)
