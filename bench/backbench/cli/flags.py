"""Declares the flags that several commands share, singly or in groups."""

import functools
import inspect
import math
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

if TYPE_CHECKING:
    from backbench.analysis.rankings import Constraints
    from backbench.jobs.run import Settings
    from backbench.records.metrics import Thresholds
    from backbench.records.schema import Selection

Texts = list[str] | None


def argument(metavar: str, help: str, default: object = ...) -> Any:
    return typer.Argument(default, metavar=metavar, help=help)


def option(metavar: str, help: str, *names: str, default: object = None, **checks: Any) -> Any:
    """Declare a flag that takes a value. Without `names`, it is named after its parameter."""
    return typer.Option(default, *names, metavar=metavar, help=help, **checks)


def switch(name: str, help: str) -> Any:
    return typer.Option(False, name, help=help)


def group(only: str = "") -> Any:
    """Declare a dataclass of flags. If `only` names some fields, the others keep their defaults."""
    return only.split()


def output_folder(default: str) -> Any:
    return option("DIR", "The folder to write to.", "--output", "-o", default=Path(default))


def seconds(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) < 1e9:
            return float(text)
    raise typer.BadParameter(f"found {text!r}; expected seconds above 0, as a number such as 300")


def _amount(units: dict[str, float]) -> Callable[[str], float]:
    """Make a parser of a number with a unit. A bare number is in the first unit."""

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


def _percent(text: str) -> float:
    """Read a percentage as a share. A bare 0.05 is refused, since it may mean 5% or 0.05%."""
    number = float(str(text).strip().removesuffix("%"))
    if 0 < number < 1 and "%" not in str(text):
        raise typer.BadParameter(f"found {text}; write {number * 100:g}% or {number:g}%")
    if not 0 <= number < 1e6:
        raise typer.BadParameter(f"found {text}; expected a percentage of 0 or more")
    return number / 100


def drop(text: str) -> float:
    """Read 1% or 0.01 as a share. A bare 1 is refused, since it may mean one point or all."""
    from backbench.validation import share

    try:
        value = float(share(str(text)))
    except ValueError:
        value = math.nan
    if not 0 <= value < math.inf:
        raise typer.BadParameter(f"found {text!r}; expected such as 1% or 0.01")
    if value >= 1 and "%" not in str(text):
        raise typer.BadParameter(f"found {text}; write {value:g}% or {value * 100:g}%")
    return value


def _metric_threshold(text: str) -> tuple[str, float | None]:
    """Read NAME=SHARE as a metric's name and its threshold, which is None for `off`."""
    from backbench.records.metrics import METRICS
    from backbench.wording import suggest

    typed, _, share = text.partition("=")
    name, known = typed.strip().casefold().replace("_", "-"), [metric.name for metric in METRICS]
    try:
        value = None if share.strip().casefold() == "off" else _percent(share)
    except ValueError:
        raise typer.BadParameter(f"found {text!r}; expected such as p99=40% or load=off") from None
    if name not in known:
        raise typer.BadParameter(f"unknown metric {typed!r}; {suggest(typed, known)}")
    return name, value


def _metric_thresholds(texts: Texts) -> Texts:
    """Check each value early, so that an error names its flag."""
    for text in texts or []:
        _metric_threshold(text)
    return texts


def _threshold(what: str, default: str) -> Any:
    return option("PERCENT", f"The least change in {what}.", default=default, parser=_percent)


def gate(metavar: str, most: float, verb: str = "Recommend") -> Any:
    least = "SQNR" if metavar == "DB" else "cosine"
    text = f"{verb} by this least {least}, in place of the scenario's gate. A max_drop still holds."
    return option(metavar, text, min=-most, max=most, callback=_not_nan)


_LIST = "Repeat it, or separate several by commas, to use these in place of the scenario's."
_mib = _amount({"MiB": 1, "GiB": 1024, "MB": 1e6 / 2**20, "GB": 1e9 / 2**20})
milliseconds = _amount({"ms": 1, "s": 1000, "us": 0.001, "µs": 0.001})

SCENARIOS: Texts = argument(
    "[SCENARIO or MODEL]...",
    "Scenario files, folders of them, shipped names, or models. "
    "With none, the shipped default suite.",
    default=None,
)
RUNS: Texts = argument(
    "[RUN]...", "Run records, folders of them, or run ids. With none, the latest run.", default=None
)
RESULTS: Path = option("DIR", "The folder of run records.", default=Path("results"))
OUTPUT_FILE: Path | None = option("FILE", "Write here, not to standard output.", "--output", "-o")
SAMPLE_FLAGS = "data calibration samples task input label processor"
"""The fields of `SelectionFlags` that decide a case's samples."""
LENGTH_FLAGS = "prompt_tokens new_tokens"
"""The fields of `SelectionFlags` that ask for a generation."""
REFERENCE: str | None = option(
    "MODEL", "Compare the named model files with this model or scenario, each as it is stored."
)
STRICT: bool = switch("--strict", "Fail if a target named with -t is absent.")
JSON: bool = switch("--json", "Print the result as one JSON document.")


def commands(*functions: Callable[..., None]) -> typer.Typer:
    """Make a command of each function, in this order. A name drops any final underscore."""
    app = typer.Typer()
    for function in functions:
        app.command(function.__name__.removesuffix("_"))(_with_groups(function))
    return app


def _with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer each field of a dataclass parameter as an option of its own."""
    shown, groups = list[inspect.Parameter](), {}
    for name, parameter in inspect.signature(command).parameters.items():
        if isinstance(kind := parameter.annotation, type) and is_dataclass(kind):
            fields = inspect.signature(kind).parameters
            groups[name] = kind, {key: field.default.default for key, field in fields.items()}
            shown += [fields[key] for key in parameter.default or fields]
        else:
            shown.append(parameter.replace(kind=parameter.KEYWORD_ONLY))

    @functools.wraps(command)
    def call(**values: Any) -> None:
        for name, (kind, defaults) in groups.items():
            values[name] = kind(**{key: values.pop(key, defaults[key]) for key in defaults})
        command(**values)

    call.__signature__ = inspect.Signature(shown)  # type: ignore[attr-defined]
    call.__annotations__ = {parameter.name: parameter.annotation for parameter in shown}
    return call


@dataclass(frozen=True, kw_only=True)
class SelectionFlags:
    targets: Texts = option("TARGET", f"Such as openvino:cpu. {_LIST}", "--target", "-t")
    precisions: Texts = option("PRECISION", f"Such as fp32 or int8. {_LIST}", "--precision", "-p")
    dims: Texts = option("NAME=N", "A dimension's size. Repeatable.", "--dim")
    shapes: Texts = option("INPUT=1x3x224x224", "An input's shape. Repeatable.", "--shape")
    prompt_tokens: Texts = option("N", "Generate from a prompt of this length. Repeatable.")
    new_tokens: Texts = option("N", "Time a decoder's generation of this many tokens. Repeatable.")
    threads: int | None = option("N", "Threads; by default, one per usable core.", min=1, max=4096)
    suite: str | None = option("TAG", "Only the scenarios with this tag, narrowed as they say.")
    pythons: Texts = option("TARGET=PATH", "Run a target under another interpreter.", "--python")
    tensorrt_plugins: Texts = option(
        "FILE", "Load this library of plugins. Repeatable.", "--tensorrt-plugin"
    )
    quant_config: str | None = option(
        "FILE", "A quant_config for npu:emulated, in place of the scenario's."
    )
    data: str | None = option("PATH", "Samples: a table, a .txt, or images, sounds or .npz files.")
    calibration: str | None = option("PATH", "Calibrate on this, and not on a part of the data.")
    samples: int | None = option("N", "How many samples to judge.", min=1, max=100_000)
    task: str | None = option(
        "KIND", "Score as classification, embedding, image or generation.", "--task"
    )
    input: Texts = option("COLUMN", "The table's column of inputs. Twice for pairs.")
    label: str | None = option("COLUMN", "The table's column of labels.")
    processor: str | None = option("DIR", "The tokenizer or processor; also hf://owner/repo.")
    max_drop: float | None = option("SHARE", "Gate on the task's score, such as 1%.", parser=drop)
    metric: str | None = option("MODULE:FUNCTION", "Score with your own function.")

    def parse(
        self, scenarios: Texts = None, quick: bool = False, artifacts: str | None = None
    ) -> "Selection":
        from backbench.backends.catalog import installed
        from backbench.scenario.selection import parse

        return parse(installed(), scenarios, quick=quick, artifacts=artifacts, **vars(self))


@dataclass(frozen=True, kw_only=True)
class SettingsFlags:
    timeout: float = option(
        "S", "The most seconds that one load or call may take.", default=900, parser=seconds
    )
    memory_limit: int | None = option("MIB", "Fail a case whose worker grows past this.", min=1)
    results: Path = RESULTS

    def parse(self, save_outputs: Path | None = None, save_all: bool = False) -> "Settings":
        from backbench.backends.workspace import Limits
        from backbench.jobs.run import Settings

        limits = Limits(self.timeout, self.memory_limit)
        return Settings(
            results=self.results, limits=limits, save_outputs=save_outputs, save_all=save_all
        )


@dataclass(frozen=True, kw_only=True)
class ThresholdFlags:
    threshold: float = _threshold("latency, throughput or a token's time that counts", "2%")
    memory_threshold: float = _threshold("peak or steady memory that counts", "5%")
    memory_floor: int = option("MIB", "A smaller change in memory never counts.", default=10, min=0)
    accuracy_threshold: float = _threshold("RMS error that counts", "25%")
    metric_threshold: Texts = option(
        "NAME=SHARE",
        "One metric's threshold, such as p99=40%, or load=off for no verdict. Repeatable.",
        callback=_metric_thresholds,
    )

    def parse(self) -> "Thresholds":
        from backbench.records import metrics

        timed = metrics.LATENCY, metrics.THROUGHPUT, metrics.FIRST_TOKEN, metrics.PER_TOKEN
        speeds = [metric.name for metric in timed]
        memories = metrics.PEAK_MEMORY.name, metrics.STEADY_MEMORY.name
        shares: dict[str, float | None] = {
            **dict.fromkeys(speeds, self.threshold),
            **dict.fromkeys((*memories, metrics.KV_CACHE.name), self.memory_threshold),
            metrics.ERROR.name: self.accuracy_threshold,
            **dict(map(_metric_threshold, self.metric_threshold or [])),
        }
        return metrics.Thresholds(
            shares={name: share for name, share in shares.items() if share is not None},
            floors=dict.fromkeys(memories, self.memory_floor),
            unjudged=frozenset(name for name, share in shares.items() if share is None),
        )


@dataclass(frozen=True, kw_only=True)
class ConstraintFlags:
    max_memory: float | None = option(
        "MIB", "Recommend nothing with a higher peak memory. 1.5GiB works too.", parser=_mib
    )
    max_latency: float | None = option(
        "MS", "Recommend nothing slower; under load or with --rate, at p99.", parser=milliseconds
    )
    min_cosine: float | None = gate("X", most=1)
    min_sqnr_db: float | None = gate("DB", most=200)

    def parse(self) -> "Constraints":
        from backbench.analysis.rankings import Constraints

        return Constraints(self.max_memory, self.max_latency, self.min_cosine, self.min_sqnr_db)
