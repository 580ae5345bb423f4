"""`backbench build`."""

from pathlib import Path

from backbench.cli.output import console, note, print_json
from backbench.errors import listing, nothing_could, printable
from backbench.measure import build as building
from backbench.measure.prebuilt import LIST_FILE, Built
from backbench.scenario.selection import Selection


def build(selection: Selection, folder: Path, as_json: bool) -> int:
    said = set()

    def tell(text: str) -> None:
        if text not in said:
            said.add(text)
            note(printable(text))

    artifacts = building.build(selection.or_default_suite(), folder, tell)
    if as_json:
        print_json({"artifacts": [one.model_dump() for one in artifacts]})
    else:
        _show(artifacts, folder)
    if all(one.status == "skipped" for one in artifacts):
        raise nothing_could("be built", (f"{one.target}: {one.reason}" for one in artifacts))
    note(f"List: {folder / LIST_FILE}; `backbench run --artifacts` with that folder uses them")
    return int(any(one.status == "failed" for one in artifacts))


def _show(artifacts: list[Built], folder: Path) -> None:
    lines: dict[str, list[str]] = {}
    for one in sorted(artifacts, key=lambda one: one.status != "ok"):
        lead = str(folder / one.file) if one.file else f"{one.status.title()}: {one.reason}"
        lines.setdefault(lead, []).append(one.case_id)
    for lead, cases in lines.items():
        console().print(printable(f"{lead} ({listing(cases, 2)})"), soft_wrap=True)
