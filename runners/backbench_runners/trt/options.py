"""What a scenario's `options` may say to TensorRT."""

from dataclasses import dataclass

_SWITCH = {"1": 1, "true": 1, "0": 0, "false": 0}
_MOST = {"cuda_graph": 1, "optimization_level": 5, "workspace_mib": 2**24}


@dataclass(frozen=True)
class Options:
    cuda_graph: int = 0
    optimization_level: int | None = None
    workspace_mib: int | None = None


def parse(options: dict[str, str]) -> Options:
    numbers = {}
    for key, text in options.items():
        if key not in _MOST:
            raise ValueError(f"unknown option {key!r}; expected one of: {', '.join(_MOST)}")
        number = int(text) if text.isdecimal() else _SWITCH.get(text.casefold())
        if number is None or number > _MOST[key]:
            raise ValueError(f"option {key} is {text!r}; expected 0 to {_MOST[key]}")
        numbers[key] = number
    return Options(**numbers)
