"""Commands and their flags. Each imports its work late, so that `--help` stays quick."""

import logging
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import backbench
from backbench.errors import BackbenchError, describe_os_error, printable

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
cache_app = typer.Typer(rich_markup_mode=None)
app.add_typer(cache_app, name="cache")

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


def _finite(seconds: float) -> float:
    if not 0 < seconds < 1e9:
        raise typer.BadParameter(f"found {seconds}; expected seconds above 0")
    return seconds


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"backbench {backbench.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Benchmark neural-network inference, and learn which backend and precision to use."""


@app.command()
def run(
    scenarios: Scenarios = None,
    targets: Targets = None,
    precisions: Precisions = None,
    dims: Dims = None,
    shapes: Shapes = None,
    threads: Threads = None,
    suite: Suite = None,
    quick: Annotated[
        bool, Option("--quick", help="One process, a second of calls, the smallest shape.")
    ] = False,
    strict: Annotated[
        bool, Option("--strict", help="Fail if a target named with -t is absent.")
    ] = False,
    resume: Annotated[
        bool, Option("--resume", help="Complete the latest such run, if it was cut short.")
    ] = False,
    timeout: Annotated[
        float, Option(callback=_finite, metavar="S", help="The most that a load or call may take.")
    ] = 900,
    memory_limit: Annotated[
        int | None, Option(min=1, metavar="MIB", help="Fail a case whose worker grows past this.")
    ] = None,
    results: Results = Path("results"),
    report: Annotated[
        Path | None, Option(metavar="DIR", help="Also write the report there.")
    ] = None,
    save_outputs: Annotated[
        Path | None, Option(metavar="DIR", help="Keep each case's first inputs and outputs.")
    ] = None,
    pythons: Pythons = None,
    quant_config: QuantConfig = None,
    artifacts: Annotated[
        str | None, Option(metavar="DIR", help="Use what `backbench build` wrote there.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Measure latency, memory and accuracy."""
    from backbench.cli import run as command
    from backbench.cli.output import require_writable
    from backbench.measure.run import Settings
    from backbench.measure.worker import Limits
    from backbench.scenario import selection

    selected = selection.parse(
        *(scenarios, targets, precisions, dims, shapes, pythons),
        *(threads, suite, quick, quant_config, artifacts),
    )
    settings = Settings(
        results=results, limits=Limits(timeout, memory_limit), save_outputs=save_outputs
    )
    require_writable(results, report, save_outputs)
    finished = command.measure(selected, settings, resume)
    command.show(finished, report, as_json)
    raise typer.Exit(command.exit_code(finished, strict))


@app.command()
def report(
    runs: Annotated[
        Texts,
        Argument(
            metavar="[RUN]...",
            help="Run records, folders of them, or run ids. With none, the latest run.",
            show_default=False,
        ),
    ] = None,
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="Where to write.")] = Path(
        "reports"
    ),
    results: Results = Path("results"),
    as_json: Json = False,
) -> None:
    """Write index.html, report.md, cases.csv and charts."""
    from backbench.cli import report as command
    from backbench.store.reader import find_runs

    command.show(find_runs(runs or [], results), output, as_json)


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
    targets: Annotated[Texts, Option("--target", "-t", hidden=True)] = None,
    dims: Dims = None,
    shapes: Shapes = None,
    threads: Threads = None,
    quant_config: QuantConfig = None,
    max_float: Annotated[
        int | None, Option(min=0, metavar="N", help="The most nodes that may run in float.")
    ] = None,
    budget: Annotated[
        float, Option(callback=_finite, metavar="S", help="When to stop refining the result.")
    ] = 180,
    as_json: Json = False,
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
    scenarios: Scenarios = None,
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="Where to write.")] = Path(
        "artifacts"
    ),
    targets: Targets = None,
    precisions: Precisions = None,
    dims: Dims = None,
    shapes: Shapes = None,
    suite: Suite = None,
    quick: Annotated[bool, Option("--quick", help="Only the smallest shape.")] = False,
    pythons: Pythons = None,
    as_json: Json = False,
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
    targets: Targets = None,
    pythons: Pythons = None,
    as_json: Json = False,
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
def cache(context: typer.Context, as_json: Json = False) -> None:
    """See or clear the cache of prepared models."""
    if context.invoked_subcommand is None:
        list_cache(as_json)


@cache_app.command("list")
def list_cache(as_json: Json = False) -> None:
    """List the entries and their sizes."""
    from backbench.cli import cache as command

    command.show(as_json)


@cache_app.command("clear")
def clear_cache(as_json: Json = False) -> None:
    """Remove every entry."""
    from backbench.cli import cache as command

    command.clear(as_json)


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _complain("warning", record.getMessage())


def _complain(kind: str, message: str) -> None:
    for line in message.split("\n"):
        print(f"{kind}: {printable(line)}", file=sys.stderr)


def main() -> None:
    """The one place where an error becomes a message and an exit code."""
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    logging.getLogger("backbench").addHandler(_Warnings())
    logging.getLogger("backbench").propagate = False
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # how CI systems cancel a job
    try:
        app()
    except (BackbenchError, OSError) as error:
        _complain("error", describe_os_error(error) if isinstance(error, OSError) else str(error))
        sys.exit(2)
