"""The scenario's `[generate]` table."""

from typing import Annotated

from pydantic import Field

from backbench.validation import LIST, StrictTable

MAX_TOKENS = 2**20
_Lengths = Annotated[list[Annotated[int, Field(ge=1, le=MAX_TOKENS)]], *LIST]
_OF_LENGTHS = "`prompt_tokens` and `new_tokens` give its shapes"
_EXCLUDED = {
    "stage": "a pipeline's stage makes single calls",
    "throughput": "one sequence is generated at a time",
    "dims": _OF_LENGTHS,
    "shape_ranges": _OF_LENGTHS,
    "inputs": "the decoder's inputs are filled at each step",
}


class Generate(StrictTable):
    """Time whole generations in place of single calls: one case for each pair of lengths."""

    prompt_tokens: _Lengths = [32]
    """The prompt's length, or several."""
    new_tokens: _Lengths = [32]
    """How many tokens are generated, greedily. An end token does not stop it early."""


def check_other_keys(scenario: StrictTable) -> None:
    """Refuse the keys that have no meaning in a scenario with `[generate]`."""
    start = "a generation (`[generate]`, --new-tokens or --prompt-tokens) can't have"
    for key, why in _EXCLUDED.items():
        if getattr(scenario, key, None):
            raise ValueError(f"{start} `{key}`: {why}")
    if getattr(scenario, "shape_mode", "static") != "static":
        raise ValueError(f"{start} `shape_mode`: a decoder's shapes always change as it runs")
