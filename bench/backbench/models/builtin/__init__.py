"""The built-in models: real architectures at full size, with seeded synthetic weights."""

import importlib
import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl

from backbench.errors import BackbenchError
from backbench.validation import check_names

if TYPE_CHECKING:
    from backbench.models.builtin.graph import Builder

PREFIX = "builtin:"
FIRST_TIMESTEP = 1000
"""The timestep of pure noise, at which a denoising loop starts."""
_LIMITS = {
    "width": 8192,
    "depth": 128,
    "heads": 256,
    "kv_heads": 256,
    "vocab": 10**6,
    "context": 10**6,
    "image_tokens": 10**5,
    "text_width": 8192,
    "steps": FIRST_TIMESTEP,
}
_Inputs = dict[str, dict[str, Any]]


@dataclass(frozen=True)
class BuiltinModel:
    module: str
    """The module whose `build` makes the graph. It is imported late, since it needs onnx."""
    inputs: _Inputs = field(default_factory=dict)
    """What a scenario would otherwise have to say about the inputs, as `InputSpec`'s keys."""
    arguments: dict[str, int | str] = field(default_factory=dict)


_DIT_INPUTS: _Inputs = {"t": {"fill": "index", "high": 1000}, "freq": {"fill": 25}}
_LOOP_INPUTS: _Inputs = _DIT_INPUTS | {"t": {"fill": FIRST_TIMESTEP}}
_LATENTS: _Inputs = {"latents": {"shape": [1, 4, "side", "side"]}}
MODELS = {
    "vae-decoder": BuiltinModel("vae_decoder", _LATENTS),
    "denoiser": BuiltinModel("denoiser", _LATENTS | {"timestep": {"fill": FIRST_TIMESTEP}}),
    "text-encoder": BuiltinModel("text_encoder"),
    "decoder": BuiltinModel("decoder"),
    "action-dit-170m": BuiltinModel("action_dit", _DIT_INPUTS, {"width": 1024, "depth": 14}),
    "action-dit-1b": BuiltinModel("action_dit", _DIT_INPUTS, {"width": 2048, "depth": 28}),
    "action-loop": BuiltinModel("action_loop", _LOOP_INPUTS, {"width": 1024, "depth": 14}),
}


def find(source: str) -> BuiltinModel:
    name = source[len(PREFIX) :].partition("?")[0].strip().casefold()
    check_names([name], MODELS, "no built-in workload")
    return MODELS[name]


def build(source: str) -> "Builder":
    """Build `builtin:NAME` or `builtin:NAME?width=64&depth=1`."""
    model = find(source)
    make: Callable[..., Builder] = importlib.import_module(f"{__name__}.{model.module}").build
    known, arguments = inspect.signature(make).parameters, dict(model.arguments)
    for key, value in parse_qsl(source.partition("?")[2].casefold(), keep_blank_values=True):
        check_names([key], known, f"{source}: unknown parameter")
        if key in _LIMITS and not (value.isdecimal() and 1 <= float(value) <= _LIMITS[key]):
            raise BackbenchError(f"{source}: {key} is {value!r}; expected 1 to {_LIMITS[key]}")
        arguments[key] = int(value) if key in _LIMITS else value
    try:
        return make(**arguments)
    except ValueError as error:
        raise BackbenchError(f"{source}: {error}") from error
