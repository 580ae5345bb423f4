"""The commands that measure, and those that look after what measuring needs."""

import functools
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from backbench.cli import arrival_flags, flags
from backbench.cli.commands.devices import devices
from backbench.cli.flags import argument, option, switch
from backbench.cli.output import console, note, paragraph, print_json, print_result
from backbench.errors import nothing_could
from backbench.files import require_writable
from backbench.grouping import group_by
from backbench.report import printing
from backbench.wording import Column, listing, printable

if TYPE_CHECKING:
    from backbench.measure.prebuilt import Built

cache_app = typer.Typer(name="cache", rich_markup_mode=None)
_SCENARIO: str = argument("SCENARIO or MODEL", "A scenario file, a shipped name, or a model.")


def run(
    scenarios: flags.Texts = flags.SCENARIOS,
    cases: flags.SelectionFlags = flags.group(),
    reference: str | None = flags.REFERENCE,
    rates: flags.Texts = arrival_flags.RATES,
    quick: bool = switch(
        "--quick", "Time one process for about a second, at the smallest shape unless one is named."
    ),
    strict: bool = flags.STRICT,
    resume: bool = switch(
        "--resume",
        "Complete the latest run with these arguments; alone, the last unfinished run.",
    ),
    settings: flags.SettingsFlags = flags.group(),
    report: Path | None = option("DIR", "Also write the report's files to this folder."),
    save_outputs: Path | None = option("DIR", "Keep each case's first inputs and outputs as .npz."),
    save_all: bool = switch("--save-all", "With --save-outputs: keep every judged sample's."),
    artifacts: str | None = option("DIR", "Use what `backbench build` wrote there."),
    cluster: str | None = option("ADDRESS", "Measure on this Dask scheduler's workers."),
    constraints: flags.ConstraintFlags = flags.group(),
    as_json: bool = flags.JSON,
) -> None:
    """Measure latency, memory and accuracy."""
    from backbench.cli.runs import exit_code, launch_with_progress, show_report

    selection = cases.parse(scenarios, quick, artifacts).replace(reference=reference)
    selection = arrival_flags.with_rates(selection, rates, constraints.max_latency)
    require_writable(settings.results, report, save_outputs)
    runs = launch_with_progress(selection, settings.parse(save_outputs, save_all), resume, cluster)
    show_report(runs, report, as_json, settings.results, constraints.parse())
    raise typer.Exit(exit_code(runs, strict))


def report(
    runs: flags.Texts = flags.RUNS,
    output: Path = flags.output_folder("reports"),
    results: Path = flags.RESULTS,
    constraints: flags.ConstraintFlags = flags.group(),
    max_drop: float | None = option(
        "SHARE",
        "Recommend by this drop in the task's score, such as 1%, in place of the recorded gate.",
        parser=flags.drop,
    ),
    as_json: bool = flags.JSON,
) -> None:
    """Write index.html, report.md, cases.csv and charts."""
    from backbench.cli.runs import show_report
    from backbench.records.store import find_runs

    demands = replace(constraints.parse(), max_drop=max_drop)
    show_report(find_runs(runs or [], results), output, as_json, results, demands)


def _goal(text: str) -> str:
    if (goal := text.strip().casefold()) not in ("latency", "memory"):
        raise typer.BadParameter(f"found {text!r}; expected latency or memory")
    return goal


def optimize(
    scenario: str = _SCENARIO,
    output: Path = option("DIR", "The folder for the winner.", "--output", "-o", default=...),
    budget: float = option("S", "The seconds for all of it.", default=300, parser=flags.seconds),
    goal: str = option("latency|memory", "What to minimise.", default="latency", callback=_goal),
    cases: flags.SelectionFlags = flags.group(
        f"targets precisions dims shapes threads suite pythons {flags.SAMPLE_FLAGS} max_drop metric"
        f" {flags.LENGTH_FLAGS}"
    ),
    min_cosine: float | None = flags.gate("X", most=1, verb="Search"),
    min_sqnr_db: float | None = flags.gate("DB", most=200, verb="Search"),
    overwrite: bool = switch("--overwrite", "Replace the files of the same names in DIR."),
    settings: flags.SettingsFlags = flags.group("timeout memory_limit"),
    as_json: bool = flags.JSON,
) -> None:
    """Find the fastest model that is still good enough, ready to ship."""
    from backbench.cli.searches import search_with_progress, show_search
    from backbench.jobs.optimize.job import Options
    from backbench.scenario.selection import parse_keys

    selection = cases.parse([scenario])
    gates = parse_keys({"min_cosine": min_cosine, "min_sqnr_db": min_sqnr_db})
    selection = selection.replace(scenario_keys=selection.scenario_keys | gates)
    options = Options(
        output=output,
        goal="memory" if goal == "memory" else "latency",
        budget_s=budget,
        overwrites=overwrite,
        limits=settings.parse().limits,
    )
    search, file = search_with_progress(selection, options)
    show_search(search, file, as_json)
    raise typer.Exit(int(search.winner.outcome != "passed"))


def tune(
    scenario: str = _SCENARIO,
    output: Path = option(
        "FILE", "The config to write.", "--output", "-o", default=Path("quant_config.tuned.json")
    ),
    start: str | None = option(
        "PRECISION",
        "The precision to start from. By default the quant_config, or else int16.",
        "--precision",
        "-p",
    ),
    target: flags.Texts = typer.Option(None, "--target", "-t", hidden=True),
    cases: flags.SelectionFlags = flags.group(
        f"dims shapes threads quant_config {flags.SAMPLE_FLAGS}"
    ),
    max_float: int | None = option("N", "The most nodes that may run in float.", min=0),
    budget: float = option(
        "S", "Stop refining the result after these seconds.", default=180, parser=flags.seconds
    ),
    as_json: bool = flags.JSON,
) -> None:
    """Find a quant_config with which npu:emulated meets the accuracy gate."""
    from backbench.cli.runs import ProgressBar
    from backbench.cli.verdicts import show_tuned
    from backbench.jobs.tune import tune

    cases = replace(cases, targets=target, precisions=[start] if start else None)
    with ProgressBar() as bar:
        tuned = tune(cases.parse([scenario]), output, budget, max_float, bar)
    show_tuned(tuned, max_float, as_json)
    raise typer.Exit(int(not tuned.met))


def build(
    scenarios: flags.Texts = flags.SCENARIOS,
    output: Path = flags.output_folder("artifacts"),
    cases: flags.SelectionFlags = flags.group(
        f"targets precisions dims shapes suite pythons {flags.SAMPLE_FLAGS} {flags.LENGTH_FLAGS}"
        " tensorrt_plugins"
    ),
    reference: str | None = flags.REFERENCE,
    quick: bool = switch("--quick", "Build only for the smallest shape."),
    as_json: bool = flags.JSON,
) -> None:
    """Write converted models, Core ML packages and engines, without running them."""
    from backbench.jobs.build import build

    selection = cases.parse(scenarios, quick).replace(reference=reference)
    require_writable(output)
    artifacts = build(selection, output, functools.cache(lambda text: note(printable(text))))
    _show_artifacts(artifacts, output, as_json)
    raise typer.Exit(int(any(built.status == "failed" for built in artifacts)))


def schema() -> None:
    """Print the JSON Schema of scenario files, for editors."""
    from backbench.backends.catalog import installed
    from backbench.scenario.loading import scenario_type

    print_json(scenario_type(installed()).model_json_schema())


@cache_app.callback(invoke_without_command=True)
def cache(context: typer.Context, as_json: bool = flags.JSON) -> None:
    """See or clear the cache of prepared models."""
    if context.invoked_subcommand is None:
        list_entries(as_json)


@cache_app.command("list")
def list_entries(as_json: bool = flags.JSON) -> None:
    """List the entries and their sizes."""
    from backbench.models.cache import Cache, Entry

    cache = Cache()
    entries = cache.entries()
    size_bytes = sum(entry.size_bytes for entry in entries)
    if as_json:
        listed = [asdict(entry) | {"path": str(entry.path)} for entry in entries]
        print_json({"path": str(cache.root), "size_bytes": size_bytes, "entries": listed})
        return
    columns: list[Column[Entry]] = [
        Column("kind", lambda entry: entry.kind, numeric=False),
        Column("size", lambda entry: _mib(entry.size_bytes)),
        Column("of", lambda entry: entry.label, numeric=False),
    ]
    if entries:
        printing.table(console(), columns, entries)
    print(f"{len(entries)} entries, {_mib(size_bytes)}, in {cache.root}")


@cache_app.command()
def clear(as_json: bool = flags.JSON) -> None:
    """Remove every entry."""
    from backbench.models.cache import Cache

    path, freed_bytes = str(Cache().root), Cache().clear()
    line = f"Freed {_mib(freed_bytes)} in {path}"
    print_result(as_json, {"path": path, "freed_bytes": freed_bytes}, [line])


def _show_artifacts(artifacts: list["Built"], folder: Path, as_json: bool) -> None:
    from backbench.measure.prebuilt import LIST_FILE

    def outcome(built: "Built") -> str:
        return str(folder / built.file) if built.file else f"{built.status.title()}: {built.reason}"

    alike = group_by(sorted(artifacts, key=lambda built: built.status != "ok"), outcome)
    lines = []
    for text, some in alike.items():
        lines += [text] if some[0].file else paragraph(text)  # a path stays whole
        lines += paragraph(f"for {listing((built.case_id for built in some), 2)}", "  ")
    print_result(as_json, {"artifacts": [built.model_dump() for built in artifacts]}, lines)
    if all(built.status == "skipped" for built in artifacts):
        raise nothing_could("be built", (f"{built.target}: {built.reason}" for built in artifacts))
    note(f"List: {folder / LIST_FILE}; `backbench run --artifacts` with that folder uses them")


def _mib(size_bytes: int) -> str:
    return f"{size_bytes / 2**20:,.1f} MiB"


app = flags.commands(run, report, optimize, tune, build, devices, schema)
app.add_typer(cache_app)
