"""What the command line asks for. A run record keeps it, so that the run can be resumed."""

import re
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Self

from pydantic import BaseModel, ConfigDict

from backbench.errors import BackbenchError
from backbench.precisions import parse_precision
from backbench.scenario.schema import MAX_SIZE
from backbench.targets import parse_target

_SIZE = r"\s*[0-9]{1,10}\s*"


class Selection(BaseModel):
    model_config = ConfigDict(frozen=True)

    scenarios: list[str] = []
    targets: list[str] = []
    precisions: list[str] = []
    dims: dict[str, list[int]] = {}
    shapes: dict[str, list[list[int]]] = {}
    threads: int | None = None
    suite: str | None = None
    quick: bool = False
    pythons: dict[str, str] = {}
    python: str | None = None
    """The interpreter of the targets that `pythons` doesn't name."""
    quant_config: str | None = None
    artifacts: str | None = None

    def under(self, flag: str, texts: list[str]) -> Self:
        """With the interpreters that a flag gives as PATH or TARGET=PATH."""
        whole = [text for text in texts if "=" not in text or shutil.which(text)]
        if len(whole) > 1:
            raise BackbenchError(f"{flag}: found {len(whole)} paths without a target; expected one")
        pythons = self.pythons | parse_pythons((t for t in texts if t not in whole), flag)
        python = _interpreter(flag, whole[0]) if whole else None
        return self.model_copy(update={"python": python, "pythons": pythons})

    def or_default_suite(self) -> Self:
        named = self.scenarios or self.suite
        return self if named else self.model_copy(update={"suite": "default"})


def parse(
    scenarios: list[str] | None,
    targets: list[str] | None = None,
    precisions: list[str] | None = None,
    dims: list[str] | None = None,
    shapes: list[str] | None = None,
    pythons: list[str] | None = None,
    threads: int | None = None,
    suite: str | None = None,
    quick: bool = False,
    quant_config: str | None = None,
    artifacts: str | None = None,
) -> Selection:
    """From the flags' texts."""
    return Selection(
        scenarios=scenarios or [],
        targets=_parse_each("--target", parse_target, targets or []),
        precisions=_parse_each("--precision", parse_precision, precisions or []),
        dims=parse_dims(dims or []),
        shapes=parse_shapes(shapes or []),
        pythons=parse_pythons(pythons or []),
        threads=threads,
        suite=suite and suite.strip().casefold(),
        quick=quick,
        quant_config=quant_config,
        artifacts=artifacts,
    )


def parse_dims(texts: Iterable[str]) -> dict[str, list[int]]:
    dims = defaultdict(set)
    for text in texts:
        name, sizes = _assignment("--dim", text, ",", "NAME=N, such as seq=128")
        dims[name].update(sizes)
    return {name: sorted(sizes) for name, sizes in dims.items()}


def parse_shapes(texts: Iterable[str]) -> dict[str, list[list[int]]]:
    shapes = defaultdict(list)
    for text in texts:
        name, sizes = _assignment("--shape", text, "[xX×,]", "INPUT=1x3x224x224")
        shapes[name].append(sizes)
    return dict(shapes)


def parse_pythons(texts: Iterable[str], flag: str = "--python") -> dict[str, str]:
    pythons = {}
    for text in texts:
        target, _, path = text.partition("=")
        if not path:
            raise BackbenchError(f"{flag}: found {text!r}; expected TARGET=PATH")
        pythons[_parse_each(flag, parse_target, [target])[0]] = _interpreter(flag, path)
    return pythons


def _interpreter(flag: str, path: str) -> str:
    if not shutil.which(path):
        raise BackbenchError(f"{flag}: {path} is not a program; expected a Python interpreter")
    return path


def _parse_each(flag: str, parse: Callable[[str], str], texts: Iterable[str]) -> list[str]:
    try:
        return list(dict.fromkeys(parse(part) for text in texts for part in text.split(",")))
    except ValueError as error:
        raise BackbenchError(f"{flag}: {error}") from error


def _assignment(flag: str, text: str, separator: str, expected: str) -> tuple[str, list[int]]:
    name, _, value = text.rpartition("=")
    parts = re.split(separator, value.strip().removeprefix("[").removesuffix("]"))
    if not name.strip() or not all(re.fullmatch(_SIZE, part) for part in parts):
        raise BackbenchError(f"{flag}: found {text!r}; expected {expected}")
    sizes = [int(part) for part in parts]
    if not all(1 <= size <= MAX_SIZE for size in sizes):
        raise BackbenchError(f"{flag}: found {text!r}; expected sizes from 1 to {MAX_SIZE}")
    return name.strip(), sizes
