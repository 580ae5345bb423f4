"""What a model is for, which decides how its outputs are scored."""

from dataclasses import dataclass
from typing import Literal

TaskKind = Literal["classification", "embedding", "image", "generation"]


@dataclass(frozen=True, kw_only=True)
class Task:
    kind: TaskKind | None = None
    """None if nothing shows it. Only the user's own metric can score the outputs then."""
    class_names: tuple[str, ...] = ()
    """The config's name for each class, by index."""
    pooling: tuple[str, ...] = ("mean",)
    """How an embedder turns its tokens' vectors into one."""
    output: str | None = None
    """The output to score, if the user has named one."""
    metric: str | None = None
    """The user's own function, as MODULE:FUNCTION."""
