"""Reads what a generation needs from a model's config.json, in each architecture's spelling."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

_CONTEXT = (
    *("max_position_embeddings", "n_positions", "max_seq_len", "max_sequence_length"),
    *("seq_length", "n_ctx", "context_length"),
)
_RELATIVE_POSITIONS = ("t5", "mt5", "umt5", "longt5", "switch_transformers")
"""These have no hard limit. Their `n_positions` is only the length that they were trained at."""
_HEADS = ("decoder_attention_heads", "num_attention_heads", "n_head", "num_heads", "n_heads")


@dataclass(frozen=True)
class Limit:
    tokens: int
    origin: str
    """Where the number comes from, for a message."""


@dataclass(frozen=True)
class DecoderConfig:
    """Each property is None where the config doesn't tell."""

    keys: Mapping[str, Any]

    @property
    def has_encoder(self) -> bool:
        return self.keys.get("is_encoder_decoder") is True

    @property
    def vocabulary(self) -> int | None:
        return self._size("vocab_size")

    @property
    def start_token(self) -> int | None:
        found = self._find(("decoder_start_token_id",), "decoder", least=0)
        return found[1] if found else None

    @property
    def cache_heads(self) -> int | None:
        if self.keys.get("multi_query") and not self.keys.get("new_decoder_architecture"):
            return 1
        return self._size("num_key_value_heads", "num_kv_heads", "n_head_kv", *_HEADS)

    @property
    def head_width(self) -> int | None:
        hidden, heads = self.hidden_size, self._size(*_HEADS)
        even_share = hidden // heads if hidden and heads else None
        return self._size("head_dim", "head_size", "d_kv") or even_share

    @property
    def hidden_size(self) -> int | None:
        return self._size("hidden_size", "n_embd", "d_model")

    @property
    def decoder_limit(self) -> Limit | None:
        return self._limit("decoder", "max_target_positions", "max_decoder_position_embeddings")

    @property
    def encoder_limit(self) -> Limit | None:
        return self._limit("encoder", "max_source_positions", "max_encoder_position_embeddings")

    def _limit(self, side: str, *own_names: str) -> Limit | None:
        found = self._find((*own_names, *_CONTEXT), side)
        if not found or self.keys.get("model_type") in _RELATIVE_POSITIONS:
            return None
        name, tokens = found
        if (stretched := self._stretched(tokens)) > tokens:
            return Limit(stretched, f"`{name}` and `rope_scaling` in its config")
        return Limit(tokens, f"`{name}` in its config")

    def _stretched(self, tokens: int) -> int:
        """Apply `rope_scaling`, where the stated length is the one from before the scaling."""
        scaling = self.keys.get("rope_scaling")
        if not isinstance(scaling, dict):
            return tokens
        factor, original = scaling.get("factor"), scaling.get("original_max_position_embeddings")
        if not isinstance(factor, int | float) or not 1 < factor < 1e6:
            return tokens
        kind = scaling.get("rope_type", scaling.get("type"))
        is_before = kind in ("linear", "dynamic", "yarn") and original in (None, tokens)
        return int(tokens * factor) if is_before else tokens

    def _size(self, *names: str) -> int | None:
        found = self._find(names, "decoder")
        return found[1] if found else None

    def _find(self, names: tuple[str, ...], side: str, least: int = 1) -> tuple[str, int] | None:
        """Take the first name that has a number. A side's own table comes before the shared one."""
        for table in self.keys.get(side), self.keys.get("text_config"), self.keys:
            for name in names if isinstance(table, Mapping) else ():
                if table and type(value := table.get(name)) is int and value >= least:
                    return name, value
        return None
