"""The commands that say why a model is slow or wrong, and what a file holds."""

from dataclasses import asdict
from pathlib import Path

import typer

from backbench.cli import flags
from backbench.cli.flags import argument, option, switch
from backbench.cli.output import paragraph, print_result
from backbench.errors import BackbenchError
from backbench.files import require_writable
from backbench.wording import printable

_KINDS = (
    "ONNX, an OpenVINO IR, a Core ML model or its MIL text, a Paddle shape-range file, "
    "trtexec's shape flags, or a quant_config."
)
_INPUTS: flags.Texts = option(
    "NAME", "An input, where the file doesn't mark them. Repeatable.", "--input"
)


def profile(
    scenarios: flags.Texts = flags.SCENARIOS,
    cases: flags.SelectionFlags = flags.group(),
    reference: str | None = flags.REFERENCE,
    quick: bool = switch("--quick", "The smallest shape, and fewer calls."),
    against: str | None = option("BASE", "Compare with this model, scenario or stored profile."),
    accuracy: bool = switch("--accuracy", "Also find each layer's error, and what overflows fp16."),
    roofline: bool = typer.Option(True, help="Measure the target's peak and bandwidth."),
    depth: int = option("N", "Sum the time by module paths this deep.", default=2, min=1),
    output: Path = flags.output_folder("reports/profile"),
    strict: bool = flags.STRICT,
    settings: flags.SettingsFlags = flags.group(),
    as_json: bool = flags.JSON,
) -> None:
    """Find each operator's time. An argument may also be a stored profile, or trtexec's."""
    from backbench.cli.runs import ProgressBar, profile_exit_code, show_profiles
    from backbench.jobs.profile import job

    selection = cases.parse(scenarios, quick).replace(reference=reference)
    extras = job.Extras(accuracy, roofline)
    require_writable(output, settings.results)
    with ProgressBar() as bar:
        heads, bases = job.profile(selection, against, settings.parse(), extras, bar)
    show_profiles(heads, bases, depth, output, as_json)
    raise typer.Exit(profile_exit_code(heads + bases, selection.targets if strict else []))


def inspect(
    file: str = argument("FILE", _KINDS),
    inputs: flags.Texts = _INPUTS,
    cases: flags.SelectionFlags = flags.group("dims shapes"),
    tool: str | None = option("TOOL", "Print the shapes for trtexec or benchmark_app.", "--flags"),
    as_json: bool = flags.JSON,
) -> None:
    """Show what a model, a profile file or a scenario holds."""
    from backbench.cli import inspection
    from backbench.jobs.inspect import describe

    selection, tool = cases.parse(), inspection.parse_tool(tool)
    inspection.show(describe(file, inputs or [], selection, _say), tool, as_json)


def init(
    file: str | None = argument(
        "[FILE]", f"{_KINDS} With --ci, also a scenario, a folder of them, or nothing.", None
    ),
    inputs: flags.Texts = _INPUTS,
    model: str | None = option("MODEL", "The model that the file is for.", "--model"),
    output: Path | None = flags.OUTPUT_FILE,
    ci: bool = switch("--ci", "Write GitHub workflows, and for a model its scenario too."),
    action: str | None = option("OWNER/REPO@REF", "With --ci: backbench's place on GitHub."),
    build: str | None = option("COMMAND", "With --ci: the command that writes the models."),
    overwrite: bool = switch("--overwrite", "With --ci: replace workflows of the same names."),
    as_json: bool = flags.JSON,
) -> None:
    """Print a commented scenario for a model or a profile file, or set up GitHub workflows."""
    from backbench.cli.inspection import show_draft
    from backbench.jobs.init import draft_scenario

    if ci:
        from backbench.jobs.init_ci import Draft, set_up

        setup = set_up(file, Draft(inputs or [], model, output), action, build, overwrite, _say)
        wrote = [f"Wrote {path}" for path in setup.written] or ["The workflows are up to date."]
        todo = [line for step in setup.todo for line in paragraph(step)]
        print_result(as_json, asdict(setup) | {"complete": not setup.todo}, wrote + todo)
    elif action or build or overwrite:
        raise BackbenchError("--action, --build and --overwrite are for the workflows of --ci")
    elif not file:
        raise BackbenchError("init: found no argument; expected a FILE, or --ci")
    else:
        show_draft(draft_scenario(file, inputs or [], model, output, _say), output, as_json)


def _say(activity: str) -> None:
    """Tell of a slow step, such as an export, without the imports that a progress bar needs."""
    typer.echo(printable(activity), err=True)


app = flags.commands(profile, inspect, init)
