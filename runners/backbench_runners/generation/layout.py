"""What a decoder's inputs and outputs mean. The parent works this out from their names."""

from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class CacheTensor:
    """One layer's keys or values, which a step gives out and the next one takes in."""

    past: str | None
    """The input. None in a decoder that takes only the first step."""
    present: str | None
    """The output. None where only the first step gives it."""
    dtype: str
    empty_shape: list[int]
    """Its shape for a batch of one, before any token: 0 along `length_axis`."""
    length_axis: int
    is_of_encoder: bool = False
    """Whether it holds the encoder's tokens, so that the first step's result is kept."""


@dataclass(frozen=True, kw_only=True)
class DecoderLayout:
    """The names of a decoder's tensors. One that the decoder lacks is None."""

    tokens: str
    logits: str
    dtypes: dict[str, str]
    """The type of each input."""
    mask: str | None = None
    """Ones, for the past tokens and the new ones."""
    positions: str | None = None
    cache_positions: str | None = None
    """The same positions, without a batch axis."""
    cache_branch: str | None = None
    """In a merged decoder: false in the first step, and true after it."""
    logits_to_keep: str | None = None
    beam: str | None = None
    encoder_states: str | None = None
    encoder_mask: str | None = None
    caches: list[CacheTensor] = field(default_factory=list)
    """Empty if the model keeps them as its own state. Two decoders list theirs in one order."""
    takes_every_step: bool = True
    """False for both of two decoders, of which one takes the first step and one the others."""

    @property
    def cache_names(self) -> list[str]:
        """List the inputs and outputs that hold keys or values."""
        return [name for cache in self.caches for name in (cache.past, cache.present) if name]


@dataclass(frozen=True, kw_only=True)
class EncoderLayout:
    tokens: str
    states: str
    dtypes: dict[str, str]
    mask: str | None = None
    start_token: int
    """The token that the decoder begins with."""
