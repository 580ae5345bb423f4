"""The commands that move results: to and from other tools, a git branch and a pull request."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from backbench.cli import flags

app = typer.Typer()


@app.command("import")
def import_results(
    files: Annotated[
        list[Path],
        Argument(metavar="FILE...", help="pytest-benchmark's JSON, or trtexec's."),
    ],
    scenario: Annotated[
        str | None, Option(metavar="NAME", help="For trtexec. By default, the file's name.")
    ] = None,
    precision: Annotated[
        str | None,
        Option("--precision", "-p", metavar="PRECISION", help="For trtexec: the engine's."),
    ] = None,
    machine: Annotated[
        str | None, Option(metavar="NAME", help="The machine that measured it.")
    ] = None,
    commit: Annotated[str | None, Option(metavar="SHA", help="The commit it measured.")] = None,
    results: flags.Results = Path("results"),
    as_json: flags.Json = False,
) -> None:
    """Store another tool's results as run records."""
    from backbench.cli import exchange
    from backbench.formats.foreign import Labels

    exchange.import_files(files, Labels(scenario, precision, machine, commit), results, as_json)


@app.command()
def export(
    runs: flags.Runs = None,
    name: Annotated[
        str | None,
        Option(
            "--format",
            "-f",
            metavar="FORMAT",
            help="pytest-benchmark, github-action-benchmark, bencher or parquet.",
        ),
    ] = None,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE", help="By default, standard output."),
    ] = None,
    results: flags.Results = Path("results"),
    as_json: Annotated[bool, Option("--json", hidden=True)] = False,
) -> None:
    """Write runs in another tool's format."""
    from backbench.cli import exchange

    exchange.export(runs or [], results, name, output, as_json)


@app.command()
def sync(
    branch: Annotated[str, Option(metavar="NAME", help="Made if need be.")] = "benchmark-results",
    remote: Annotated[str, Option(metavar="NAME", help="Or its URL.")] = "origin",
    push: Annotated[bool, Option(help="Without it, records are only fetched.")] = True,
    results: flags.Results = Path("results"),
    as_json: flags.Json = False,
) -> None:
    """Add the results folder's records to a git branch, and the branch's to the folder."""
    from backbench.cli import exchange

    exchange.sync(results, remote, branch, push, as_json)


@app.command()
def comment(
    paths: Annotated[
        list[Path],
        Argument(metavar="PATH...", help="comparison.json files, or folders that hold them."),
    ],
    pull: Annotated[
        int | None, Option("--pr", min=1, metavar="N", help="By default, the workflow's own.")
    ] = None,
    repo: Annotated[str | None, Option(metavar="OWNER/NAME", help="Likewise.")] = None,
    as_json: flags.Json = False,
) -> None:
    """Put comparisons in one comment on a GitHub pull request, and keep it up to date."""
    from backbench.cli import exchange

    exchange.comment(paths, repo, pull, as_json)
