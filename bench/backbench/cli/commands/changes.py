"""The commands that say whether something got worse."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from backbench.cli import flags
from backbench.errors import BackbenchError

app = typer.Typer()


def _percent(text: str) -> float:
    """As a share. A bare 0.05 may mean 5% or 0.05%."""
    number = float(str(text).strip().removesuffix("%"))
    if 0 < number < 1 and "%" not in str(text):
        raise typer.BadParameter(f"found {text}; write {number * 100:g}% or {number:g}%")
    if not 0 <= number < 1e6:
        raise typer.BadParameter(f"found {text}; expected a percentage of 0 or more")
    return number / 100


def _threshold(flag: str, what: str) -> object:
    return Option(flag, parser=_percent, metavar="PERCENT", help=f"The least change in {what}.")


def _interpreters(flag: str) -> object:
    return Option(flag, metavar="[TARGET=]PATH", help="This side's interpreter. Repeatable.")


Latency = Annotated[float, _threshold("--threshold", "latency that counts")]
Memory = Annotated[float, _threshold("--memory-threshold", "peak memory that counts")]
Accuracy = Annotated[float, _threshold("--accuracy-threshold", "RMS error that counts")]
MemoryFloor = Annotated[
    int, Option(min=0, metavar="MIB", help="A smaller change in memory never counts.")
]
Report = Annotated[
    Path | None, Option(metavar="DIR", help="Write comparison.md and comparison.json there.")
]
Summary = Annotated[
    Path | None, Option(metavar="FILE", help="Append the Markdown summary to this file.")
]


@app.command()
def ab(
    sides: Annotated[
        flags.Texts,
        Argument(
            metavar="[BASE HEAD]",
            help="Two models, scenarios or folders. With --base-ref, whatever `run` takes.",
            show_default=False,
        ),
    ] = None,
    base_ref: Annotated[
        str | None, Option(metavar="REF", help="The base is the merge base of HEAD and this.")
    ] = None,
    targets: flags.Targets = None,
    precisions: flags.Precisions = None,
    dims: flags.Dims = None,
    shapes: flags.Shapes = None,
    threads: flags.Threads = None,
    suite: flags.Suite = None,
    quick: Annotated[
        bool, Option("--quick", help="The smallest shape, and a budget of 15 s.")
    ] = False,
    budget: Annotated[
        float | None,
        Option(callback=flags.finite, metavar="S", help="The most sampling per case; 40 s."),
    ] = None,
    threshold: Latency = "2%",  # type: ignore[assignment]
    memory_threshold: Memory = "5%",  # type: ignore[assignment]
    memory_floor: MemoryFloor = 10,
    accuracy_threshold: Accuracy = "25%",  # type: ignore[assignment]
    pythons: flags.Pythons = None,
    base_python: Annotated[flags.Texts, _interpreters("--base-python")] = None,
    head_python: Annotated[flags.Texts, _interpreters("--head-python")] = None,
    quant_config: flags.QuantConfig = None,
    profile: Annotated[bool, Option(help="Find the operators behind a regression.")] = True,
    strict: flags.Strict = False,
    timeout: flags.Timeout = 900,
    memory_limit: flags.MemoryLimit = None,
    results: flags.Results = Path("results"),
    report: Report = None,
    summary: Summary = None,
    calibrate: Annotated[
        bool, Option("--calibrate", help="Measure how often `ab` is wrong on this machine.")
    ] = False,
    trials: Annotated[
        int, Option(min=1, metavar="N", help="With --calibrate: live trials of each condition.")
    ] = 40,
    as_json: flags.Json = False,
) -> None:
    """Measure base and head now, interleaved, and judge latency, memory and accuracy."""
    from backbench.changes.records import Thresholds
    from backbench.cli.output import require_writable
    from backbench.scenario import selection

    selected = selection.parse(
        sides, targets, precisions, dims, shapes, pythons, threads, suite, quick, quant_config
    )
    thresholds = Thresholds(threshold, memory_threshold, memory_floor, accuracy_threshold)
    budget = budget or (15 if quick else 40)
    if calibrate:
        from backbench.cli import calibration

        if sides or base_ref or dims or shapes or suite or base_python or head_python:
            raise BackbenchError("--calibrate brings its own models, and has no base or head")
        calibration.calibrate(selected, thresholds, budget, trials, as_json)
        return

    from backbench.cli import comparison
    from backbench.measure.run import Settings
    from backbench.measure.worker import Limits

    require_writable(results, report, summary and summary.parent)
    settings = Settings(results=results, limits=Limits(timeout, memory_limit))
    base = selected.under("--base-python", base_python or [])
    head = selected.under("--head-python", head_python or [])
    outcome, absent = comparison.ab(
        base, head, base_ref, settings, thresholds, budget, profile, strict
    )
    comparison.show(outcome, report, summary, as_json)
    raise typer.Exit(int(outcome.fails or absent))


@app.command()
def compare(
    base: Annotated[str, Argument(metavar="BASE", help="A run record, or a run id.")],
    head: Annotated[str, Argument(metavar="HEAD", help="Likewise.")],
    threshold: Latency = "2%",  # type: ignore[assignment]
    memory_threshold: Memory = "5%",  # type: ignore[assignment]
    memory_floor: MemoryFloor = 10,
    accuracy_threshold: Accuracy = "25%",  # type: ignore[assignment]
    results: flags.Results = Path("results"),
    report: Report = None,
    summary: Summary = None,
    as_json: flags.Json = False,
) -> None:
    """Judge two stored runs, by how much the runs in the history have differed."""
    from backbench.changes import stored
    from backbench.changes.records import Thresholds
    from backbench.cli import comparison

    thresholds = Thresholds(threshold, memory_threshold, memory_floor, accuracy_threshold)
    outcome = stored.compare(base, head, results, thresholds)
    comparison.show(outcome, report, summary, as_json)
    raise typer.Exit(int(outcome.fails))


@app.command()
def trend(
    folders: Annotated[
        list[Path] | None,
        Argument(metavar="[DIR]...", help="Folders of run records, in place of --results."),
    ] = None,
    output: flags.Folder = Path("reports/trend"),
    match: Annotated[
        str, Option(metavar="TEXT", help="Only the cases whose id holds this; * is a wildcard.")
    ] = "",
    threshold: Latency = "2%",  # type: ignore[assignment]
    memory_threshold: Memory = "5%",  # type: ignore[assignment]
    memory_floor: MemoryFloor = 10,
    accuracy_threshold: Accuracy = "25%",  # type: ignore[assignment]
    results: flags.Results = Path("results"),
    summary: Summary = None,
    as_json: flags.Json = False,
) -> None:
    """Chart the history of each machine and case, and find where it changed."""
    from backbench.changes.records import Thresholds
    from backbench.cli import trend as command

    thresholds = Thresholds(threshold, memory_threshold, memory_floor, accuracy_threshold)
    command.show(folders or [results], match, thresholds, output, summary, as_json)
