"""Builds the manual as a site with Zensical. The tables of docs/index.md are its navigation."""

import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
_LINK = re.compile(r"\[([^\[\]]+)\]\((\.\./[^)#]*)[^)]*\)")
_OUTSIDE_ASSET = re.compile(
    r"<(?:script|img|link|iframe)\b[^>]*\b(?:src|href)=\"(?:https?:)?//[^\"]*"
)


class SiteError(Exception):
    """The manual has a broken link or a page that nothing leads to, or loads an outside file."""


def build(docs: Path, output: Path) -> None:
    """Write the site. If there is an error, an earlier site stays as it is."""
    if output.exists() and any(output.iterdir()) and not (output / "search.json").exists():
        raise SiteError(f"{output} holds something other than an earlier site")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shutil.copytree(docs, folder / "docs")
        shutil.copy(Path(__file__).with_name("site.css"), folder / "docs")
        for page in docs.rglob("*.md"):
            text = without_repository_links(page, docs)
            (folder / "docs" / page.relative_to(docs)).write_text(text, "utf-8")
        settings = Path(__file__).with_name("site.yml").read_text("utf-8")
        nav = json.dumps(navigation(docs))
        (folder / "mkdocs.yml").write_text(f"{settings}nav: {nav}\n", "utf-8")
        command = [sys.executable, "-m", "zensical", "build", "--strict"]
        if subprocess.run(command, cwd=folder).returncode:
            raise SiteError("Zensical refused the manual, for the reasons above")
        for page in (folder / "site").rglob("*.html"):
            if found := _OUTSIDE_ASSET.search(page.read_text("utf-8")):
                raise SiteError(f"{page.name} loads a file from another site: {found[0]}")
        if output.exists():
            shutil.rmtree(output)
        shutil.copytree(folder / "site", output)


def navigation(docs: Path) -> list[dict[str, Any]]:
    """Make a section of each heading in index.md, from the links that start its table's rows."""
    sections = {}
    for section in (docs / "index.md").read_text("utf-8").split("\n## ")[1:]:
        if links := re.findall(r"^\| \[([^\]]+)\]\(([^)#]+)\)", section, re.MULTILINE):
            sections[section.partition("\n")[0]] = dict(links)
    listed = {"index.md", *(path for links in sections.values() for path in links.values())}
    pages = {page.relative_to(docs).as_posix() for page in docs.rglob("*.md")}
    if pages != listed:
        differing = ", ".join(sorted(pages ^ listed))
        raise SiteError(f"the tables of index.md must list every page, and no other: {differing}")
    entries = ({name: [{t: path} for t, path in links.items()]} for name, links in sections.items())
    return [{"Overview": "index.md"}, *entries]


def without_repository_links(page: Path, docs: Path) -> str:
    """Replace each link to a file outside docs/ with that file's path, since the site lacks it."""

    def replace(link: re.Match[str]) -> str:
        target = (page.parent / link[2]).resolve()
        if target.is_relative_to(docs.resolve()):
            return link[0]
        if not target.exists():
            raise SiteError(f"{page.name} links to {link[2]}, which does not exist")
        path = target.relative_to(docs.resolve().parent).as_posix()
        return f"`{path}`" if path.endswith(link[1].strip("`")) else f"{link[1]} (`{path}`)"

    return _LINK.sub(replace, page.read_text("utf-8"))
