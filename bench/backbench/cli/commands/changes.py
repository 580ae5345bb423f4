"""The commands that say whether something got worse."""

from contextlib import suppress
from pathlib import Path

import typer

from backbench.cli import arrival_flags, flags
from backbench.cli.flags import argument, option, switch
from backbench.cli.output import note
from backbench.errors import BackbenchError
from backbench.files import require_writable

_INTERPRETERS: flags.Texts = option("[TARGET=]PATH", "This side's interpreter. Repeatable.")
_REPORT: Path | None = option("DIR", "Write comparison.md, its charts and comparison.json there.")
_SUMMARY: Path | None = option("FILE", "Append the Markdown summary to this file.")
_REQUIRE_VERDICT: bool = switch("--require-verdict", "Fail if a case is inconclusive.")


def _cosine(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) <= 1:
            return float(text)
    expected = "a cosine above 0 and at most 1, such as 0.999"
    raise typer.BadParameter(f"found {text!r}; expected {expected}")


def ab(
    sides: flags.Texts = argument(
        "[BASE HEAD]",
        "Two models, scenarios or folders. With --base-ref, whatever `run` takes.",
        default=None,
    ),
    base_ref: str | None = option("REF", "Take the merge base of HEAD and this ref as base."),
    build: str | None = option(
        "COMMAND",
        "With --base-ref: run this shell command on each side to make its models.",
    ),
    cases: flags.SelectionFlags = flags.group(),
    rates: flags.Texts = arrival_flags.RATES,
    max_latency: float | None = arrival_flags.BUDGET,
    quick: bool = switch("--quick", "The smallest shape, and a budget of 15 s."),
    budget: float | None = option(
        "S",
        "Sampling per case, by default 40 s. A slow model may take more.",
        parser=flags.seconds,
    ),
    thresholds: flags.ThresholdFlags = flags.group(),
    require_verdict: bool = _REQUIRE_VERDICT,
    min_agreement: float | None = option(
        "COSINE", "Fail if any output's cosine with base's is lower.", parser=_cosine
    ),
    time_identical: bool = switch(
        "--time-identical", "With --base-ref: also time the cases that have not changed at all."
    ),
    base_python: flags.Texts = _INTERPRETERS,
    head_python: flags.Texts = _INTERPRETERS,
    profile: bool = typer.Option(True, help="Find the operators behind a regression."),
    strict: bool = flags.STRICT,
    settings: flags.SettingsFlags = flags.group(),
    report: Path | None = _REPORT,
    summary: Path | None = _SUMMARY,
    calibrate: bool = switch("--calibrate", "Measure how often `ab` is wrong on this machine."),
    trials: int = option(
        "N", "With --calibrate: live trials of each condition.", default=40, min=1
    ),
    as_json: bool = flags.JSON,
) -> None:
    """Measure base and head now, interleaved, and judge their speed, memory and accuracy."""
    from backbench.cli.runs import ProgressBar, lacks_targets
    from backbench.cli.verdicts import lacks_verdict, show_error_rates, show_outcome
    from backbench.exchange.build_command import BuildCommand
    from backbench.jobs import error_rates
    from backbench.jobs.ab import ab
    from backbench.jobs.pair_rule import PairRule

    if max_latency and not rates:
        raise BackbenchError("--max-latency is the budget of arriving requests, and needs --rate")
    if build is not None and base_ref is None:
        raise BackbenchError("--build runs in the base's tree and in head's, and needs --base-ref")
    if build is not None and not build.strip():
        raise BackbenchError("--build: found nothing; expected a command, such as `make models`")
    selection = arrival_flags.with_rates(cases.parse(sides, quick), rates, max_latency)
    rule = PairRule(
        thresholds.parse(), budget or (15 if quick else 40), requires_verdict=require_verdict
    )
    if calibrate:
        chosen = sides, base_ref, cases.dims, cases.shapes, cases.suite, rates
        if any((*chosen, base_python, head_python, min_agreement)):
            raise BackbenchError("--calibrate brings its own models, and has no base or head")
        return show_error_rates(error_rates.measure(selection, rule, trials, note), as_json)
    require_writable(settings.results, report, summary and summary.parent)
    pythons = base_python or [], head_python or []
    command = BuildCommand(build, note) if build else None
    with ProgressBar() as bar:
        try:
            outcome, run = ab(
                selection,
                base_ref,
                rule,
                settings.parse(),
                pythons,
                profile,
                bar,
                time_identical,
                build=command,
                min_agreement=min_agreement,
            )
        except KeyboardInterrupt:
            if bar.record:
                note(f"Stopped. The finished cases are in {bar.record.parent}.")
            raise
    absent = strict and lacks_targets(selection, run.rows)
    show_outcome(outcome, report, summary, settings.results, as_json)
    undecided = require_verdict and lacks_verdict(outcome)
    raise typer.Exit(int(outcome.fails or absent or undecided))


def compare(
    base: str = argument("BASE", "The run to compare with: a record, or a run id."),
    head: str = argument("HEAD", "The run to judge: a record, or a run id."),
    thresholds: flags.ThresholdFlags = flags.group(),
    require_verdict: bool = _REQUIRE_VERDICT,
    min_agreement: str | None = option("COSINE", "Only `ab` can check this.", hidden=True),
    results: Path = flags.RESULTS,
    report: Path | None = _REPORT,
    summary: Path | None = _SUMMARY,
    as_json: bool = flags.JSON,
) -> None:
    """Judge two stored runs, by how much the runs in the history have differed."""
    from backbench.cli.verdicts import lacks_verdict, show_outcome
    from backbench.jobs.compare import compare

    if min_agreement is not None:
        raise BackbenchError(
            "--min-agreement compares both sides' outputs, and run records hold no outputs; "
            "use `backbench ab BASE HEAD --min-agreement COSINE` on the models"
        )
    outcome = compare(base, head, results, thresholds.parse())
    show_outcome(outcome, report, summary, results, as_json)
    undecided = require_verdict and lacks_verdict(outcome)
    raise typer.Exit(int(outcome.fails or undecided))


def trend(
    folders: list[Path] | None = argument(
        "[DIR]...", "Folders of run records, in place of --results.", default=None
    ),
    output: Path = flags.output_folder("reports/trend"),
    match: str = option("TEXT", "Only the cases whose id holds this; * is a wildcard.", default=""),
    thresholds: flags.ThresholdFlags = flags.group(),
    results: Path = flags.RESULTS,
    summary: Path | None = _SUMMARY,
    issue: bool = switch("--issue", "Tell of new change points in one GitHub issue."),
    repo: str | None = option("OWNER/NAME", "The issue's repository; by default the workflow's."),
    as_json: bool = flags.JSON,
) -> None:
    """Chart the history of each machine and case, and find where it changed."""
    from backbench.cli.verdicts import show_trend
    from backbench.jobs.trend import trend

    if repo and not issue:
        raise BackbenchError("--repo says where the issue belongs, and needs --issue")
    series, page = trend(folders or [results], match, thresholds.parse(), output)
    show_trend(series, page, summary, as_json)
    if issue:  # it comes last, so that a failure to post loses nothing else
        from backbench.jobs.trend_issue import tell

        note(tell(series, repo))


app = flags.commands(ab, compare, trend)
