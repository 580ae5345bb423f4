"""Prints the verdicts of `ab`, `compare`, `trend` and `tune`, and how often `ab` is wrong."""

from pathlib import Path
from typing import TYPE_CHECKING

from backbench.cli.output import complain, console, note, paragraph, print_json, print_result
from backbench.files import write_text
from backbench.grouping import group_by
from backbench.records.comparisons import Outcome
from backbench.records.row import Row
from backbench.report import comparison, printing
from backbench.report.tables import latency_text
from backbench.wording import Column, cosine, count, decibels, listing

if TYPE_CHECKING:
    from backbench.analysis.trend import Series
    from backbench.jobs.error_rates import ErrorRates, Finding
    from backbench.jobs.tune import Tuned

_STYLES = {"regressed": "red", "improved": "green", "inconclusive": "yellow"}
_PAST_THE_BARS = 33  # columns of the chart of characters
_ERROR_RATES: tuple[Column["Finding"], ...] = (
    Column("Head is", lambda f: f.condition, numeric=False),
    Column("Regressed, live", lambda f: f"{f.live.regressed} of {f.live.trials}"),
    Column("Unchanged, live", lambda f: str(f.live.unchanged)),
    Column("Inconclusive, live", lambda f: str(f.live.inconclusive)),
    Column("Regressed, replayed", lambda f: f"{f.replayed.regressed} of {f.replayed.trials}"),
    Column("Sequential 5% threshold, live", lambda f: f"{f.sequential_alarms} of {f.live.trials}"),
    Column("Median ratio", lambda f: f"{f.ratio:.3f}"),
    Column("Seconds, median and most", lambda f: f"{f.median_s:.0f}, {f.max_s:.0f}"),
)


def show_outcome(
    outcome: Outcome, folder: Path | None, summary: Path | None, results: Path, as_json: bool
) -> None:
    for warning in outcome.warnings:
        complain("warning", warning)
    if as_json:
        print_json(outcome.model_dump())
    else:
        _print_outcome(outcome)
    if folder:
        note(f"Summary: {comparison.write(outcome, folder, results)}")
    if summary:
        write_text(summary, comparison.markdown([outcome]) + "\n", "a")


def lacks_verdict(outcome: Outcome) -> bool:
    """Say whether a case is inconclusive, and if so, why that fails the command."""
    if outcome.verdict == "inconclusive":
        complain("error", "--require-verdict was given, and the verdict is inconclusive")
    return outcome.verdict == "inconclusive"


def _print_outcome(outcome: Outcome) -> None:
    out, section = console(), comparison.Section(outcome, most_rows=100)
    style = _STYLES.get("regressed" if outcome.fails else outcome.verdict, "")
    printing.say(out, comparison.headline([outcome]), f"bold {style}")
    tally = f": {section.tally}" if section.tally else ""
    printing.say(out, f"{section.sides}{tally}.")
    if section.rows:
        out.print()
        printing.table(out, comparison.COLUMNS, section.rows)
    if section.chart:
        out.print()
    for line in section.chart:
        printing.say_aligned(out, line.text, _STYLES.get(line.verdict or "", ""), _PAST_THE_BARS)
    out.print()
    printing.say_each(out, section.notes, first="")
    printing.say(out, section.method, "dim")


def show_error_rates(found: "ErrorRates", as_json: bool) -> None:
    if as_json:
        print_json(found.model_dump())
        return
    out = console()
    printing.say(out, f"{found.case_id}, {found.latency_ms:.1f} ms, on {found.machine.cpu}")
    printing.table(out, _ERROR_RATES, found.findings)
    printing.heading(
        out,
        "Where head is identical, a regression is a false alarm. Replayed trials are drawn from "
        "the live ones' pairs of processes, and were not measured anew. The sequential threshold "
        "times base, then head, in one process each.",
        style="dim",
    )


def show_trend(series: list["Series"], page: Path, summary: Path | None, as_json: bool) -> None:
    from backbench.report import trend  # ruptures takes half a second to import

    if as_json:
        print_json(trend.as_json(series))
    else:
        out, history = console(), trend.History(series)
        printing.say(out, history.summary, "bold")
        for table in history.tables():
            printing.heading(out, table.title, "")
            printing.table(out, table.columns, table.rows)
        out.print()
        printing.say_each(out, history.notes, "dim", first="")
    note(f"Charts: {page}")
    if summary:
        write_text(summary, trend.markdown(series) + "\n", "a")


def show_tuned(tuned: "Tuned", max_float: int | None, as_json: bool) -> None:
    verdict, promotions = _gate_verdict(tuned, max_float), tuned.search.promotions
    document = {
        "met": tuned.met,
        "verdict": verdict,
        "output": str(tuned.output),
        "start": tuned.start,
        "promotions": promotions,
        "search_samples": tuned.search_samples,
        "cases": [row.model_dump() for row in tuned.checks],
    }
    lines = paragraph(verdict)
    for kind, names in group_by(promotions, lambda name: promotions[name]).items():
        lines += paragraph(f"{len(names)} from {tuned.start} to {kind}: {listing(names, 12)}", "  ")
    lines.append("On samples that the search never saw:")
    for row in tuned.checks:
        lines += paragraph(f"{row.shape}: {_check_text(row)}", "  ")
    lines.append(f"{'Wrote' if tuned.met else 'The attempt is in'} {tuned.output}")
    print_result(as_json, document, lines)


def _gate_verdict(tuned: "Tuned", max_float: int | None) -> str:
    if tuned.met:
        met = f"The gate is met with {count(len(tuned.search.promotions), 'promotion')}."
        if tuned.search.out_of_time:
            return f"{met} The search ran out of time; a larger --budget may need fewer."
        return met
    if unknown := [row for row in tuned.checks if row.status == "ok" and not row.is_judged]:
        return f"The gate is not met, since not every output is judged; {unknown[0].reason}."
    if tuned.search.passes:
        return (
            f"The gate is not met: the config passes on the {tuned.search_samples} calibration "
            "samples, but not on the others. Calibrate on more samples, or on more varied ones."
        )
    limit = "" if max_float is None else f"at most {count(max_float, 'node')} and "
    return f"The gate cannot be met with {limit}under half of the arithmetic in float."


def _check_text(row: Row) -> str:
    if row.cosine is None:
        return f"{row.status}: {row.reason}"
    caveat = "; only indicative: synthetic" if "synthetic" in (row.weights, row.inputs) else ""
    remark = f"; {row.reason}" if row.reason else ""
    return (
        f"{'passes' if row.status == 'ok' else 'misses'}, cosine {cosine(row.cosine)}, "
        f"SQNR {decibels(row.sqnr_db)} dB (the worst of {row.accuracy_samples}{caveat}); "
        f"{count(row.float_nodes or 0, 'node')} in float; {latency_text(row)}{remark}"
    )
