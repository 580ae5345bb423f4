"""`backbench ab --calibrate`."""

from backbench.changes import calibration
from backbench.changes.calibration import Finding, Tally
from backbench.changes.duel import Terms
from backbench.changes.records import Thresholds
from backbench.cli.output import console, note, print_json
from backbench.errors import BackbenchError, printable
from backbench.report import terminal
from backbench.report.wording import Column
from backbench.scenario.selection import Selection
from backbench.stats.verdict import ALPHA

_REPLAYS = 1000


def _regressed(tally: Tally) -> str:
    return f"{tally.regressed} of {tally.trials}"


_COLUMNS: tuple[Column[Finding], ...] = (
    Column("Head is", lambda f: f.condition, numeric=False),
    Column("Regressed,\nlive", lambda f: _regressed(f.live)),
    Column("Inconclusive,\nlive", lambda f: str(f.live.inconclusive)),
    Column("Regressed,\nreplayed", lambda f: _regressed(f.replayed)),
    Column("Sequential 5%\nthreshold, live", lambda f: f"{f.sequential_alarms} of {f.live.trials}"),
    Column("Median\nratio", lambda f: f"{f.ratio:.3f}"),
    Column("Seconds,\nmedian and most", lambda f: f"{f.median_s:.0f}, {f.max_s:.0f}"),
)


def calibrate(
    selection: Selection, thresholds: Thresholds, budget_s: float, trials: int, as_json: bool
) -> None:
    if selection.targets[1:] or selection.precisions[1:]:
        raise BackbenchError("--calibrate takes one target and one precision")
    case = {
        "targets": selection.targets or ["onnxruntime:cpu"],
        "precisions": selection.precisions or ["fp32"],
    }
    most_minutes = trials * len(calibration.CONDITIONS) * (budget_s + 4) / 60
    note(f"This takes up to {most_minutes:.0f} minutes. Ctrl-C ends it with the figures so far.")
    terms = Terms(thresholds, budget_s, ALPHA)
    found = calibration.calibrate(selection.model_copy(update=case), terms, trials, _REPLAYS, note)
    if as_json:
        print_json(found.model_dump())
        return
    out = console()
    out.print(printable(f"{found.case_id}, {found.latency_ms:.1f} ms, on {found.machine.cpu}"))
    out.print(terminal.table(_COLUMNS, found.findings))
    out.print(
        "\nWhere head is identical, a regression is a false alarm. Replayed trials are drawn from "
        "the live ones' pairs of processes, and were not measured anew. The sequential threshold "
        "times base, then head, for a second each.",
        style="dim",
    )
