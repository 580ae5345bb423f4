"""The commands that measure, and those that look after what measuring needs."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from backbench.cli import flags
from backbench.errors import BackbenchError

app = typer.Typer()
cache_app = typer.Typer(rich_markup_mode=None)
app.add_typer(cache_app, name="cache")


@app.command()
def run(
    scenarios: flags.Scenarios = None,
    targets: flags.Targets = None,
    precisions: flags.Precisions = None,
    dims: flags.Dims = None,
    shapes: flags.Shapes = None,
    threads: flags.Threads = None,
    suite: flags.Suite = None,
    quick: Annotated[
        bool, Option("--quick", help="One process, a second of calls, the smallest shape.")
    ] = False,
    strict: flags.Strict = False,
    resume: Annotated[
        bool, Option("--resume", help="Complete the latest such run, if it was cut short.")
    ] = False,
    timeout: flags.Timeout = 900,
    memory_limit: flags.MemoryLimit = None,
    results: flags.Results = Path("results"),
    report: Annotated[
        Path | None, Option(metavar="DIR", help="Also write the report there.")
    ] = None,
    save_outputs: Annotated[
        Path | None, Option(metavar="DIR", help="Keep each case's first inputs and outputs.")
    ] = None,
    pythons: flags.Pythons = None,
    quant_config: flags.QuantConfig = None,
    artifacts: Annotated[
        str | None, Option(metavar="DIR", help="Use what `backbench build` wrote there.")
    ] = None,
    cluster: Annotated[
        str | None, Option(metavar="ADDRESS", help="Measure on this Dask scheduler's workers.")
    ] = None,
    max_memory: flags.MaxMemory = None,
    max_latency: flags.MaxLatency = None,
    min_cosine: flags.MinCosine = None,
    min_sqnr_db: flags.MinSqnr = None,
    as_json: flags.Json = False,
) -> None:
    """Measure latency, memory and accuracy."""
    from backbench.cli import run as command
    from backbench.cli.output import note, require_writable
    from backbench.cli.report import show
    from backbench.measure.run import Settings
    from backbench.measure.worker import Limits
    from backbench.report.constraints import Constraints
    from backbench.scenario import selection

    selected = selection.parse(
        *(scenarios, targets, precisions, dims, shapes, pythons),
        *(threads, suite, quick, quant_config, artifacts),
    )
    settings = Settings(
        results=results, limits=Limits(timeout, memory_limit), save_outputs=save_outputs
    )
    require_writable(results, report, save_outputs)
    if cluster is None:
        finished = [command.measure(selected, settings, resume)]
    elif resume or save_outputs or pythons or artifacts:
        raise BackbenchError("--cluster takes no --resume, --save-outputs, --python or --artifacts")
    else:
        finished = command.measure_on(cluster, selected, settings)
    for one in finished:
        note(f"Record: {one.path}")
    constraints = Constraints(max_memory, max_latency, min_cosine, min_sqnr_db)
    show(finished, report, as_json, results, constraints)
    raise typer.Exit(command.exit_code(finished, strict))


@app.command()
def report(
    runs: flags.Runs = None,
    output: flags.Folder = Path("reports"),
    results: flags.Results = Path("results"),
    max_memory: flags.MaxMemory = None,
    max_latency: flags.MaxLatency = None,
    min_cosine: flags.MinCosine = None,
    min_sqnr_db: flags.MinSqnr = None,
    as_json: flags.Json = False,
) -> None:
    """Write index.html, report.md, cases.csv and charts."""
    from backbench.cli import report as command
    from backbench.report.constraints import Constraints
    from backbench.store.reader import find_runs

    constraints = Constraints(max_memory, max_latency, min_cosine, min_sqnr_db)
    command.show(find_runs(runs or [], results), output, as_json, results, constraints)


@app.command()
def tune(
    scenario: Annotated[str, Argument(metavar="SCENARIO or MODEL", show_default=False)],
    output: Annotated[
        Path, Option("--output", "-o", metavar="FILE", help="Where to write.")
    ] = Path("quant_config.tuned.json"),
    precision: Annotated[
        str | None,
        Option(
            "--precision",
            "-p",
            metavar="PRECISION",
            help="Where to start. By default the quant_config, or else int16.",
        ),
    ] = None,
    targets: Annotated[flags.Texts, Option("--target", "-t", hidden=True)] = None,
    dims: flags.Dims = None,
    shapes: flags.Shapes = None,
    threads: flags.Threads = None,
    quant_config: flags.QuantConfig = None,
    max_float: Annotated[
        int | None, Option(min=0, metavar="N", help="The most nodes that may run in float.")
    ] = None,
    budget: Annotated[
        float, Option(callback=flags.finite, metavar="S", help="When to stop refining the result.")
    ] = 180,
    as_json: flags.Json = False,
) -> None:
    """Find a quant_config with which npu:emulated meets the accuracy gate."""
    from backbench.cli import tune as command
    from backbench.scenario import selection

    precisions = [precision] if precision else None
    selected = selection.parse(
        [scenario], targets, precisions, dims, shapes, threads=threads, quant_config=quant_config
    )
    raise typer.Exit(command.tune(selected, output, budget, max_float, as_json))


@app.command()
def build(
    scenarios: flags.Scenarios = None,
    output: flags.Folder = Path("artifacts"),
    targets: flags.Targets = None,
    precisions: flags.Precisions = None,
    dims: flags.Dims = None,
    shapes: flags.Shapes = None,
    suite: flags.Suite = None,
    quick: Annotated[bool, Option("--quick", help="Only the smallest shape.")] = False,
    pythons: flags.Pythons = None,
    as_json: flags.Json = False,
) -> None:
    """Write converted models, Core ML packages and engines, without running them."""
    from backbench.cli import build as command
    from backbench.cli.output import require_writable
    from backbench.scenario import selection

    selected = selection.parse(
        scenarios, targets, precisions, dims, shapes, pythons, suite=suite, quick=quick
    )
    require_writable(output)
    raise typer.Exit(command.build(selected, output, as_json))


@app.command()
def devices(
    check: Annotated[
        bool, Option("--check", help="Run a small conformance suite on each usable target.")
    ] = False,
    targets: flags.Targets = None,
    pythons: flags.Pythons = None,
    as_json: flags.Json = False,
) -> None:
    """List every target: usable here or not, why not, and the fix."""
    from backbench.cli import devices as command
    from backbench.scenario import selection

    selected = selection.parse(None, targets, pythons=pythons)
    found = command.find(selected.targets, selected.pythons)
    if check:
        from backbench.cli import conformance

        raise typer.Exit(conformance.check(found, selected.pythons, as_json))
    command.show(found, as_json)


@app.command()
def schema() -> None:
    """Print the JSON Schema of scenario files, for editors."""
    from backbench.cli.output import print_json
    from backbench.scenario.schema import Scenario

    print_json(Scenario.model_json_schema())


@cache_app.callback(invoke_without_command=True)
def cache(context: typer.Context, as_json: flags.Json = False) -> None:
    """See or clear the cache of prepared models."""
    if context.invoked_subcommand is None:
        list_cache(as_json)


@cache_app.command("list")
def list_cache(as_json: flags.Json = False) -> None:
    """List the entries and their sizes."""
    from backbench.cli import cache as command

    command.show(as_json)


@cache_app.command("clear")
def clear_cache(as_json: flags.Json = False) -> None:
    """Remove every entry."""
    from backbench.cli import cache as command

    command.clear(as_json)
