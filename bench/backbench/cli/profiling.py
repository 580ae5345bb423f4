"""`backbench profile`."""

from pathlib import Path

from rich.padding import Padding
from rich.text import Text

from backbench.cli.output import console, note, print_json, warn
from backbench.cli.progress import ProgressBar
from backbench.errors import ABSENT_CODES, BackbenchError, nothing_could, printable, writing
from backbench.formats.foreign import Labels
from backbench.measure.worker import Limits
from backbench.profiling import documents, session
from backbench.profiling.records import Profile
from backbench.profiling.session import Extras
from backbench.report import profiles, terminal
from backbench.scenario.selection import Selection

_ROWS = 8


def _is_stored(name: str) -> bool:
    return name.casefold().endswith(".json")


def gather(
    selection: Selection, against: str | None, limits: Limits, extras: Extras
) -> tuple[list[Profile], list[Profile]]:
    """Head's profiles, and base's."""
    stored = list(filter(_is_stored, selection.scenarios))
    if stored and (stored != selection.scenarios or (against and not _is_stored(against))):
        raise BackbenchError("stored profiles go with stored ones, or after --against")
    labels = Labels(precision=selection.precisions[0] if len(selection.precisions) == 1 else None)
    heads = [one for name in stored for one in documents.read(Path(name), labels)]
    bases = documents.read(Path(against), Labels()) if against and _is_stored(against) else []
    if stored:
        return heads, bases
    base = selection.model_copy(update={"scenarios": [against]}) if against and not bases else None
    with ProgressBar() as bar:
        heads, measured = session.profile(selection.or_default_suite(), base, limits, extras, bar)
    return heads, bases or measured


def keep(heads: list[Profile], results: Path, selection: Selection) -> None:
    if not any(map(_is_stored, selection.scenarios)) and any(one.ops for one in heads):
        documents.store(heads, results)


def show(
    heads: list[Profile], bases: list[Profile], depth: int, folder: Path | None, as_json: bool
) -> None:
    if all(one.status == "skipped" and not one.errors for one in heads):
        raise nothing_could("be profiled", (f"{one.target}: {one.reason}" for one in heads))
    pairs = profiles.pairs(heads, bases)
    if bases and not pairs:
        warn("--against: no case has a profile on both sides")
    if as_json:
        print_json(documents.write(heads, pairs, depth))
    else:
        out = console()
        sections = [profiles.of_profile(one, depth) for one in heads]
        for section in sections + [profiles.of_pair(*pair) for pair in pairs]:
            out.print(Text(printable(section.title), "bold"))
            for line in section.lines:
                out.print(Padding.indent(Text(printable(line)), 2))
            for table in section.tables:
                title = f"{table.title} ({min(_ROWS, len(table.rows))} of {len(table.rows)})"
                out.print("", Text(title, "dim"), terminal.table(table.columns, table.rows[:_ROWS]))
            out.print()
    if folder:
        from backbench.report import profile_files  # pandas and matplotlib take a second to import

        with writing(folder):
            note(f"Profile: {profile_files.write(heads, pairs, depth, folder)}")


def exit_code(found: list[Profile], selection: Selection, strict: bool) -> int:
    return int(
        any(
            one.status == "failed"
            or (one.status == "inaccurate" and one.required)
            or (strict and one.target in selection.targets and one.reason_code in ABSENT_CODES)
            for one in found
        )
    )
