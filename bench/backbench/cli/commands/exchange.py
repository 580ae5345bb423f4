"""The commands that move results: to and from other tools, a git branch and a pull request."""

from dataclasses import asdict
from pathlib import Path

import typer

from backbench.cli import flags
from backbench.cli.flags import argument, option
from backbench.cli.output import note, print_json, print_result
from backbench.wording import count


def import_(
    files: list[Path] = argument("FILE...", "pytest-benchmark's JSON, or trtexec's."),
    scenario: str | None = option("NAME", "For trtexec: the scenario; by default the file's name."),
    precision: str | None = option(
        "PRECISION", "For trtexec: the engine's precision.", "--precision", "-p"
    ),
    machine: str | None = option("NAME", "The machine that measured it."),
    commit: str | None = option("SHA", "The commit it measured."),
    results: Path = flags.RESULTS,
    as_json: bool = flags.JSON,
) -> None:
    """Store another tool's results as run records."""
    from backbench.analysis.profile_json import DEPTH
    from backbench.cli.runs import show_profiles, show_report
    from backbench.exchange.importing import Labels
    from backbench.jobs.other_tools import import_results

    runs, profiles = import_results(files, Labels(scenario, precision, machine, commit), results)
    if profiles:
        note("\n".join(f"Profile: {path}" for path, _ in profiles))
        show_profiles([profile for _, profile in profiles], [], DEPTH, None, as_json)
    else:
        note("\n".join(f"Record: {run.path}" for run in runs))
        show_report(runs, None, as_json, results)


def export(
    runs: flags.Texts = flags.RUNS,
    name: str | None = option(
        "FORMAT",
        "pytest-benchmark, github-action-benchmark, bencher-v1, bencher (version 0) or parquet.",
        "--format",
        "-f",
    ),
    output: Path | None = flags.OUTPUT_FILE,
    results: Path = flags.RESULTS,
    as_json: bool = typer.Option(False, "--json", hidden=True),
) -> None:
    """Write runs in another tool's format."""
    from backbench.jobs.other_tools import export

    name, document = export(runs or [], results, name, output)
    if output:
        note(f"Wrote {output}")
        print_result(as_json, {"format": name, "file": str(output)}, [])
    else:
        print_json(document)


def sync(
    branch: str = option("NAME", "The branch, made if need be.", default="benchmark-results"),
    remote: str = option("NAME", "The git remote's name, or its URL.", default="origin"),
    push: bool = typer.Option(True, help="Push records too, and not only fetch them."),
    latest: int | None = option("N", "Download only the branch's latest N records.", min=0),
    results: Path = flags.RESULTS,
    as_json: bool = flags.JSON,
) -> None:
    """Add the results folder's records to a git branch, and the branch's to the folder."""
    from backbench.jobs.sync import sync

    synced = sync(results, remote, branch, push, latest)
    line = f"Fetched {count(len(synced.fetched), 'record')}, and pushed {len(synced.pushed)}."
    print_result(as_json, asdict(synced), [line])


def comment(
    paths: list[Path] = argument("PATH...", "comparison.json files, or folders that hold them."),
    pull: int | None = option("N", "The pull request; by default the workflow's.", "--pr", min=1),
    repo: str | None = option("OWNER/NAME", "The repository; by default the workflow's."),
    key: str | None = option(
        "NAME", "Each key has its own comment. By default, the benchmark workflow's name."
    ),
    chart: bool = typer.Option(
        True, help="Draw images and store them in the repository. Without it, the chart is text."
    ),
    results: Path | None = option("DIR", "Run records, for the history of a case that regressed."),
    as_json: bool = flags.JSON,
) -> None:
    """Put comparisons in one comment on a GitHub pull request, and keep it up to date."""
    from backbench.jobs.comment import Options, comment

    posted = comment(paths, Options(repo, pull, key, chart, results))
    if posted.reason:
        note(posted.reason)
    print_result(as_json, {"comments": posted.urls}, posted.urls)


app = flags.commands(import_, export, sync, comment)
