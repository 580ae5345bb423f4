"""The built-in workloads: real architectures at full size, with seeded synthetic weights."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from urllib.parse import parse_qsl

from backbench.errors import BackbenchError, suggest
from backbench.models.workloads import action_dit, text_encoder, vae_decoder
from backbench.models.workloads.graph import Graph
from backbench.scenario.schema import InputSpec

PREFIX = "builtin:"
_LIMITS = {"width": 8192, "depth": 128, "heads": 256, "vocab": 10**6, "image_tokens": 10**5}


@dataclass(frozen=True)
class Workload:
    build: Callable[..., Graph]
    inputs: dict[str, InputSpec] = field(default_factory=dict)
    """What a scenario would otherwise have to say about the inputs."""


_DIT_INPUTS = {"t": InputSpec(fill="index", high=1000), "freq": InputSpec(fill=25)}
WORKLOADS = {
    "vae-decoder": Workload(
        vae_decoder.build, {"latents": InputSpec(shape=[1, 4, "side", "side"])}
    ),
    "text-encoder": Workload(text_encoder.build),
    "action-dit-170m": Workload(partial(action_dit.build, width=1024, depth=14), _DIT_INPUTS),
    "action-dit-1b": Workload(partial(action_dit.build, width=2048, depth=28), _DIT_INPUTS),
}


def find(source: str) -> Workload:
    name = source[len(PREFIX) :].partition("?")[0].strip().casefold()
    if name not in WORKLOADS:
        raise BackbenchError(f"no built-in workload {name!r}; {suggest(name, WORKLOADS)}")
    return WORKLOADS[name]


def build(source: str) -> Graph:
    """Build `builtin:NAME` or `builtin:NAME?width=64&depth=1`."""
    builder = find(source).build
    known = inspect.signature(builder).parameters
    arguments: dict[str, int | str] = {}
    for key, value in parse_qsl(source.partition("?")[2].casefold(), keep_blank_values=True):
        if key not in known:
            raise BackbenchError(f"{source}: unknown parameter {key!r}; {suggest(key, known)}")
        if key in _LIMITS and not (value.isdecimal() and 1 <= float(value) <= _LIMITS[key]):
            raise BackbenchError(f"{source}: {key} is {value!r}; expected 1 to {_LIMITS[key]}")
        arguments[key] = int(value) if key in _LIMITS else value
    try:
        return builder(**arguments)
    except ValueError as error:
        raise BackbenchError(f"{source}: {error}") from error
