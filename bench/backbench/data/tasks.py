"""What a model is for, which decides how its outputs are scored."""

from dataclasses import dataclass
from typing import Literal

TaskKind = Literal["classification", "embedding", "image", "generation"]


@dataclass(frozen=True, kw_only=True)
class Task:
    kind: TaskKind | None = None
    """None if nothing shows it. Only the user's own metric can score the outputs then."""
    why_no_kind: str = (
        "nothing shows what the model is for; name its task with --task: "
        "classification, embedding, image or generation"
    )
    class_names: tuple[str, ...] = ()
    """The config's name for each class, by index."""
    is_multi_label: bool = False
    """Whether each class is decided on its own, so that an answer is a set of classes."""
    gives_probabilities: bool | None = None
    """Whether the output has been through a sigmoid or a softmax, if the graph shows it."""
    pooling: tuple[str, ...] = ("mean",)
    """How an embedder turns its tokens' vectors into one."""
    after_pooling: tuple[str, ...] = ()
    """The modules, such as Dense, that change the pooled vector and that the output lacks."""
    output: str | None = None
    """The output to score. The user names it, or planning chooses it."""
    metric: str | None = None
    """The user's own function, as MODULE:FUNCTION."""

    @property
    def is_scored(self) -> bool:
        return bool(self.kind or self.metric)
