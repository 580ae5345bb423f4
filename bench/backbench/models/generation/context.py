"""Finds how many tokens a model has positions for, and refuses a generation that needs more."""

import re
from dataclasses import dataclass

from backbench.errors import BackbenchError
from backbench.models import weights
from backbench.models.generation.config import DecoderConfig, Limit
from backbench.models.model import Model

_POSITION_TABLE = re.compile(r"(^|\.)(wpe|embed_positions|position_embeddings?)(\.weight)?$")


@dataclass(frozen=True, kw_only=True)
class Context:
    """A limit is None if there is none, or if nothing tells it."""

    has_encoder: bool
    decoder: Limit | None
    encoder: Limit | None = None

    def check(self, prompt_tokens: int, new_tokens: int) -> None:
        if not self.has_encoder:
            total = prompt_tokens + new_tokens
            asked = f"{prompt_tokens} prompt tokens and {new_tokens} new tokens are {total}"
            _require(total, self.decoder, asked, "model", "--prompt-tokens or --new-tokens")
            return
        asked = f"the prompt has {prompt_tokens} tokens"
        _require(prompt_tokens, self.encoder, asked, "encoder", "--prompt-tokens")
        asked = f"there are {new_tokens} new tokens"
        _require(new_tokens, self.decoder, asked, "decoder", "--new-tokens")

    def within(self, tokens: int) -> int:
        """Lower a text's length to what every part can take."""
        return min([tokens, *(limit.tokens for limit in (self.decoder, self.encoder) if limit)])


def of_config(config: DecoderConfig) -> Context:
    encoder = config.encoder_limit if config.has_encoder else None
    return Context(has_encoder=config.has_encoder, decoder=config.decoder_limit, encoder=encoder)


def of_models(config: DecoderConfig, decoder: Model, encoder: Model | None) -> Context:
    return Context(
        has_encoder=encoder is not None,
        decoder=_tightest(config.decoder_limit, decoder),
        encoder=_tightest(config.encoder_limit, encoder) if encoder else None,
    )


def _tightest(stated: Limit | None, model: Model) -> Limit | None:
    """Take the lower of a config's limit and the rows of a table that positions index."""
    rows = [one.table_size for one in model.inputs if "position" in one.name and one.table_size]
    for graph in weights.graphs(model.outline.graph) if model.outline else ():
        tables = (one for one in graph.initializer if _POSITION_TABLE.search(one.name))
        rows += [table.dims[0] for table in tables if len(table.dims) == 2]
    limits = [stated, *(Limit(count, "the rows of its table of positions") for count in rows)]
    return min(filter(None, limits), key=lambda limit: limit.tokens, default=None)


def _require(tokens: int, limit: Limit | None, asked: str, owner: str, flags: str) -> None:
    if limit and tokens > limit.tokens:
        raise BackbenchError(
            f"{asked}, but the {owner}'s context is {limit.tokens} tokens ({limit.origin}); "
            f"lower {flags}"
        )
