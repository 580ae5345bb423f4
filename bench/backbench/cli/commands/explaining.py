"""The commands that say why a model is slow or wrong, and what a file holds."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from backbench.cli import flags

app = typer.Typer()

File = Annotated[
    str,
    Argument(
        metavar="FILE",
        help="ONNX, an OpenVINO IR, a Core ML model or its MIL text, a Paddle shape-range file, "
        "trtexec's shape flags, or a quant_config.",
    ),
]
Inputs = Annotated[
    flags.Texts,
    Option(
        "--input", metavar="NAME", help="An input, where the file doesn't mark them. Repeatable."
    ),
]


@app.command()
def profile(
    scenarios: flags.Scenarios = None,
    targets: flags.Targets = None,
    precisions: flags.Precisions = None,
    dims: flags.Dims = None,
    shapes: flags.Shapes = None,
    threads: flags.Threads = None,
    suite: flags.Suite = None,
    quick: Annotated[bool, Option("--quick", help="The smallest shape, and fewer calls.")] = False,
    against: Annotated[
        str | None,
        Option(metavar="BASE", help="Compare with this model, scenario or stored profile."),
    ] = None,
    accuracy: Annotated[
        bool, Option("--accuracy", help="Also find each layer's error, and what overflows fp16.")
    ] = False,
    roofline: Annotated[bool, Option(help="Measure the target's peak and bandwidth.")] = True,
    depth: Annotated[int, Option(min=1, metavar="N", help="Of the module paths to sum by.")] = 2,
    output: flags.Folder = Path("reports/profile"),
    strict: flags.Strict = False,
    timeout: flags.Timeout = 900,
    memory_limit: flags.MemoryLimit = None,
    pythons: flags.Pythons = None,
    quant_config: flags.QuantConfig = None,
    results: flags.Results = Path("results"),
    as_json: flags.Json = False,
) -> None:
    """Find each operator's time. An argument may also be a stored profile, or trtexec's."""
    from backbench.cli import profiling as command
    from backbench.cli.output import require_writable
    from backbench.measure.worker import Limits
    from backbench.profiling.session import Extras
    from backbench.scenario import selection

    selected = selection.parse(
        scenarios, targets, precisions, dims, shapes, pythons, threads, suite, quick, quant_config
    )
    require_writable(output, results)
    limits, extras = Limits(timeout, memory_limit), Extras(accuracy, roofline)
    profiles, bases = command.gather(selected, against, limits, extras)
    command.keep(profiles, results, selected)
    command.show(profiles, bases, depth, output, as_json)
    raise typer.Exit(command.exit_code(profiles + bases, selected, strict))


@app.command()
def inspect(
    file: File,
    inputs: Inputs = None,
    dims: flags.Dims = None,
    shapes: flags.Shapes = None,
    tool: Annotated[
        str | None,
        Option("--flags", metavar="TOOL", help="Print the shapes for trtexec or benchmark_app."),
    ] = None,
    as_json: flags.Json = False,
) -> None:
    """Show what a model, a profile file or a scenario holds."""
    from backbench.cli import inspection
    from backbench.scenario import selection

    selected = selection.parse(None, dims=dims, shapes=shapes)
    inspection.inspect(file, inputs or [], selected, tool, as_json)


@app.command()
def init(
    file: File,
    inputs: Inputs = None,
    model: Annotated[
        str | None, Option("--model", metavar="MODEL", help="The model that the file is for.")
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="By default, standard output.")
    ] = None,
    as_json: flags.Json = False,
) -> None:
    """Print a commented scenario for a model or a profile file."""
    from backbench.cli import inspection

    inspection.init(file, inputs or [], model, output, as_json)
