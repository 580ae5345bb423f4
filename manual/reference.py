"""Generates the pages of docs/reference that list what the code declares."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import jinja2
from ruamel.yaml import YAML

from backbench.records import metrics
from backbench.records.row import Row
from manual import command_line, scenario_keys
from manual.fields import Field, Table, UndescribedError, table_of
from manual.json_documents import CASE, DOCUMENTS

ROOT = Path(__file__).parents[1]
FOLDER = ROOT / "docs" / "reference"
ACTIONS = ("action.yml", "comment/action.yml")


def pages() -> dict[str, str]:
    """Give the text of each generated page, by its file's name."""
    parts = {part.__name__: table_of(part) for part in reversed(Row.__bases__)}
    return {
        "commands.md": _render("commands", commands=command_line.commands()),
        "scenario-keys.md": _render("scenario-keys", tables=scenario_keys.tables()),
        "fields.md": _render("fields", parts=parts),
        "json.md": _render("json", documents=_documents()),
        "metrics.md": metrics_page(),
        "actions.md": _render("actions", actions=_actions()),
    }


def metrics_page() -> str:
    return _render("metrics", metrics=metrics.METRICS)


def write() -> None:
    for name, text in pages().items():
        (FOLDER / name).write_text(text, "utf-8", newline="\n")


def _documents() -> list[tuple[Table, list[Table]]]:
    """Pair each document with the tables within it that no earlier document has."""
    seen = {CASE.title: CASE}

    def within(table: Table) -> list[Table]:
        found = []
        for nested in filter(None, [table.extends, *(field.table for field in table.fields)]):
            if nested.title not in seen:
                seen[nested.title] = nested
                found += [nested, *within(nested)]
            elif seen[nested.title] != nested:
                raise UndescribedError(f"two different objects have the title {nested.title!r}")
        return found

    return [(document.table, within(document.table)) for document in DOCUMENTS]


def _actions() -> dict[str, dict[str, Any]]:
    """Read the inputs, secrets and outputs of each action and reusable workflow, by its path."""
    found = {}
    for path in [*map(ROOT.joinpath, ACTIONS), *sorted(ROOT.glob(".github/workflows/*.yml"))]:
        name, file = path.relative_to(ROOT).as_posix(), YAML(typ="safe").load(path)
        if name in ACTIONS:
            found[name] = file
        elif "workflow_call" in file["on"]:
            found[name] = file["on"]["workflow_call"]
    return found


def _slug(heading: str) -> str:
    """Give the anchor that GitHub and the site make of a heading."""
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def _link(table: Table) -> str:
    if table == CASE:
        return "[Case](fields.md)"
    return f"[{table.title}](#{_slug(table.title)})"


def _row(field: Field) -> str:
    if field.interval:
        low, high = field.interval
        text = f"{field.description} `{low}` and `{high}` are the ends of its 95% interval."
        field = replace(field, description=text)
    kind = field.kind.format(_link(field.table)) if field.table else field.kind
    return f"| `{field.name}` | {kind} | {_cell(field.description)} |"


def _cell(text: str) -> str:
    return " ".join(text.split()).replace("|", r"\|")


def _yaml_value(value: object) -> str:
    if value in (None, ""):
        return ""
    if str(value).startswith("${{"):
        return "from the workflow's run"
    return f"`{str(value).lower() if isinstance(value, bool) else value}`"


def _render(name: str, **values: object) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "slug": _slug,
        "link": _link,
        "row": _row,
        "cell": _cell,
        "yaml_value": _yaml_value,
    }
    text = environment.get_template(f"{name}.md.jinja").render(values).strip()
    note = "<!-- `python -m manual reference` generates this page. Edit its source instead. -->"
    return f"{text}\n\n{note}\n"
