"""What runtimes with a compiled format of their own share: TensorRT and Core ML."""

import re
from abc import abstractmethod
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from backbench_runners.protocol import LoadSpec, Runner


class CompilingRunner(Runner):
    """A runner whose `build` runs first, in a worker of its own, and is cached."""

    @abstractmethod
    def toolchain(self, device: str) -> str:
        """Name all that a build depends on besides its spec, such as the GPU and the version."""

    @abstractmethod
    def build(self, spec: LoadSpec, folder: Path) -> Path:
        """Compile `spec.model` into the folder, and return what `load` should get."""

    def timing_cache_hit(self) -> bool | None:
        """Say whether `build` began with earlier builds' timings. None: it used no such cache."""
        return None


def identifier(name: str) -> str:
    return re.sub(r"^(?![A-Za-z_])", "var_", re.sub(r"\W", "_", name, flags=re.ASCII))


def match_names(wanted: Iterable[str], present: Iterable[str], role: str) -> dict[str, str]:
    """Find the model's name for each tensor. Converters respell names, and invent a lone one."""
    wanted, spare = list(wanted), list(present)
    expected = ", ".join(spare)
    found: dict[str, str] = {}
    for spelling in str, identifier:
        for name in wanted:
            if name not in found and spelling(name) in spare:
                spare.remove(found.setdefault(name, spelling(name)))
    missing = [name for name in wanted if name not in found]
    if len(missing) == len(spare) == 1:
        found[missing.pop()] = spare.pop()
    if missing or (spare and role == "input"):
        raise ValueError(f"the model has the {role}s {expected}; expected {', '.join(wanted)}")
    return found


def as_type(name: str, values: NDArray[Any], dtype: DTypeLike) -> NDArray[Any]:
    """Convert an input. Floats may round, but any other value that would change is an error."""
    with np.errstate(all="ignore"):
        converted = values.astype(dtype, order="C", copy=False)
    if converted.dtype.kind != "f" and not np.array_equal(converted, values):
        raise ValueError(f"input {name!r} has values that the model's {converted.dtype} can't hold")
    return converted
