"""Writes the files of a search's report. In each of them, users' text stays text."""

import json
from pathlib import Path

import pandas as pd

from backbench.files import write_json, write_text
from backbench.records.searches import Result, Search
from backbench.report import content, search_answers, search_chart, search_json
from backbench.report.drawing import render_chart
from backbench.report.files import write_csv
from backbench.report.rendering import render
from backbench.report.search_tables import Tables, numbers

_LEGEND = (
    "Brackets hold the 95% interval. A speed-up is over the fastest fp32 case. The front has the "
    "finalists that no other beats in both the goal and the quality. A candidate is dropped early "
    "if a better one has passed. Provisional figures helped to choose the finalists, so the best "
    "of them are likely to be too good."
)


def write(search: Search, folder: Path) -> Path:
    """Return the page's path."""
    (folder / "charts").mkdir(parents=True, exist_ok=True)
    chart = render_chart(search_chart.caption(search), search_chart.draw, search, png_name="search")
    (folder / "charts" / f"{chart.name}.png").write_bytes(chart.png)
    values = {
        "answer": search_answers.answer(search),
        "chart": chart,
        "tables": Tables(search).shown,
        "left_out": search.left_out,
        "legend": _LEGEND,
        "provenance": content.provenance(search.header, [one.case.row for one in search.finalists]),
    }
    for name, template in ("report.md", "search.md"), ("index.html", "search.html"):
        write_text(folder / name, render(template, **values))
    write_csv(_candidates(search), folder / "candidates.csv")
    write_json(folder / "search.json", search_json.as_json(search))
    return folder / "index.html"


def _candidates(search: Search) -> pd.DataFrame:
    known = numbers(search)

    def line(result: Result, is_provisional: bool) -> dict[str, object]:
        row = search_json.as_row(result, is_provisional)
        layers = " ".join(layer.node for layer in result.float_layers)
        first = {"number": known[row["case_id"]], "is_provisional": is_provisional}
        settings = row["settings"] and json.dumps(row["settings"])
        return first | row | {"float_layers": layers, "settings": settings or None}

    lines = [line(result, False) for result in search.finalists]
    return pd.DataFrame(lines + [line(result, True) for result in search.tried], dtype=object)
