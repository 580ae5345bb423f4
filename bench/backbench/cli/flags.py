"""The flags that several commands share."""

import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

Texts = list[str] | None
Scenarios = Annotated[
    Texts,
    Argument(
        metavar="[SCENARIO or MODEL]...",
        help="Scenario files, folders of them, shipped names, or models. "
        "With none, the shipped default suite.",
        show_default=False,
    ),
]
Suite = Annotated[str | None, Option(metavar="TAG", help="Only this suite's cases.")]
Json = Annotated[bool, Option("--json", help="Print one JSON document.")]
Results = Annotated[Path, Option(metavar="DIR", help="The folder of run records.")]
Targets = Annotated[
    Texts, Option("--target", "-t", metavar="TARGET", help="Such as openvino:cpu. Repeatable.")
]
Precisions = Annotated[
    Texts, Option("--precision", "-p", metavar="PRECISION", help="Such as int8. Repeatable.")
]
Dims = Annotated[Texts, Option("--dim", metavar="NAME=N", help="A dimension's size. Repeatable.")]
Shapes = Annotated[
    Texts, Option("--shape", metavar="INPUT=1x3x224x224", help="An input's shape. Repeatable.")
]
Threads = Annotated[
    int | None, Option(min=1, max=4096, metavar="N", help="By default, every usable core.")
]
Pythons = Annotated[
    Texts,
    Option("--python", metavar="TARGET=PATH", help="Run a target under another interpreter."),
]
QuantConfig = Annotated[
    str | None,
    Option(metavar="FILE", help="A quant_config for npu:emulated, in place of the scenario's."),
]


def finite(seconds: float | None) -> float | None:
    if seconds is not None and not 0 < seconds < 1e9:
        raise typer.BadParameter(f"found {seconds}; expected seconds above 0")
    return seconds


def _amount(units: dict[str, float]) -> Callable[[str], float]:
    """A bare number is in the first unit."""

    def parse(text: str) -> float:
        known = {unit.casefold(): size for unit, size in units.items()} | {"": 1}
        found = re.fullmatch(r"\s*([0-9]*\.?[0-9]+)\s*([a-zµ]*)\s*", text, re.I)
        if not found or found[2].casefold() not in known or not float(found[1]):
            raise typer.BadParameter(f"found {text!r}; expected a number of {', '.join(units)}")
        return float(found[1]) * known[found[2].casefold()]

    return parse


def _not_nan(value: float | None) -> float | None:
    if value is not None and math.isnan(value):
        raise typer.BadParameter("found nan; expected a number")
    return value


_mib = _amount({"MiB": 1, "GiB": 1024, "MB": 1e6 / 2**20, "GB": 1e9 / 2**20})
_ms = _amount({"ms": 1, "s": 1000, "us": 0.001, "µs": 0.001})
MaxMemory = Annotated[
    float | None, Option(parser=_mib, metavar="MIB", help="Recommend nothing with a higher peak.")
]
MaxLatency = Annotated[
    float | None,
    Option(parser=_ms, metavar="MS", help="Recommend nothing slower; under load, at its p99."),
]
_GATE = "Recommend by this gate, in place of the scenario's."
MinCosine = Annotated[
    float | None, Option(min=-1, max=1, callback=_not_nan, metavar="X", help=_GATE)
]
MinSqnr = Annotated[
    float | None, Option(min=-200, max=200, callback=_not_nan, metavar="DB", help=_GATE)
]
Timeout = Annotated[
    float, Option(callback=finite, metavar="S", help="The most that a load or call may take.")
]
MemoryLimit = Annotated[
    int | None, Option(min=1, metavar="MIB", help="Fail a case whose worker grows past this.")
]
Strict = Annotated[bool, Option("--strict", help="Fail if a target named with -t is absent.")]
Folder = Annotated[Path, Option("--output", "-o", metavar="DIR", help="Where to write.")]
Runs = Annotated[
    Texts,
    Argument(
        metavar="[RUN]...",
        help="Run records, folders of them, or run ids. With none, the latest run.",
        show_default=False,
    ),
]
