"""Reads the other names that a user may give an input, such as a pipeline's `stage.input`."""

from collections.abc import Iterable, Mapping
from typing import TypeVar

from backbench.errors import BackbenchError
from backbench.tensors import ModelInput

_T = TypeVar("_T")


def by_own_name(given: Mapping[str, _T], inputs: Iterable[ModelInput], where: str) -> dict[str, _T]:
    """Put each input's own name in place of an alias. Unknown names stay as they are."""
    own = {alias: one.name for one in inputs for alias in one.aliases}
    for name in given.keys() & own.keys():
        if own[name] in given:
            raise BackbenchError(f"{where}: {name!r} and {own[name]!r} are one input; keep one")
    return {own.get(name, name): value for name, value in given.items()}
