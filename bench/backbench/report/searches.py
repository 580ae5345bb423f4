"""Writes the files of a search's report."""

from pathlib import Path

from backbench.files import write_json
from backbench.records.searches import Search
from backbench.report import search_json


def write(search: Search, folder: Path) -> Path:
    """Return the page's path."""
    folder.mkdir(parents=True, exist_ok=True)
    write_json(folder / "search.json", search_json.as_json(search))
    return folder / "index.html"
