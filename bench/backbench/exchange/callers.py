"""Writes the text of the GitHub workflows that call backbench's actions from another project."""

import json
import re
import shlex
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from urllib.parse import unquote, urlsplit

import jinja2

from backbench.errors import BackbenchError

FOLDER = Path(".github", "workflows")
FILES = "backbench.yml", "backbench-comment.yml", "backbench-nightly.yml"
_REPOSITORY = r"[A-Za-z0-9][\w-]*/[\w.-]+"
_REF = r"\w[\w./+-]*"
_DOWNLOAD = re.compile(
    rf"/({_REPOSITORY})/(?:archive/(?:refs/(?:heads|tags)/)?({_REF})\.(?:zip|tar\.gz)"
    rf"|releases/download/({_REF})/[^/]+)",
    re.ASCII,
)


@dataclass(frozen=True)
class Address:
    """Where on GitHub a workflow finds backbench."""

    repository: str
    ref: str

    def __str__(self) -> str:
        return f"{self.repository}@{self.ref}"


PLACEHOLDER = Address("OWNER/REPO", "REF")


def parse_address(text: str) -> Address:
    if not (found := re.fullmatch(rf"({_REPOSITORY})@({_REF})", text.strip(), re.ASCII)):
        raise BackbenchError(f"--action: found {text!r}; expected OWNER/REPO@REF")
    return Address(found[1], found[2])


def installed_from() -> Address | None:
    """Return the repository and commit that pip installed backbench from, if that was GitHub."""
    try:
        origin = json.loads(metadata.distribution("backbench").read_text("direct_url.json") or "")
        url = urlsplit(origin["url"])
    except (metadata.PackageNotFoundError, ValueError, KeyError):
        return None
    if url.hostname not in ("github.com", "www.github.com") or origin.get("subdirectory"):
        return None
    path = unquote(url.path)
    if commit := origin.get("vcs_info", {}).get("commit_id"):
        repository = path.strip("/").removesuffix(".git")
        return Address(repository, commit) if re.fullmatch(_REPOSITORY, repository) else None
    found = _DOWNLOAD.fullmatch(path)
    return found and Address(found[1], found[2] or found[3])


def render(
    address: Address, scenarios: list[str], build: str | None, extras: list[str]
) -> dict[str, str]:
    """Return each workflow's text by its file's name."""
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        variable_start_string="<<",  # double braces are GitHub's
        variable_end_string=">>",
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    given = {"scenarios": shlex.join(scenarios), "build": build, "extras": ",".join(extras)}
    values = {
        "repository": address.repository,
        "ref": address.ref,
        "is_placeholder": address == PLACEHOLDER,
        "inputs": {name: _quoted(text) for name, text in given.items() if text},
    }
    return {name: templates.get_template(f"{name}.jinja").render(values) for name in FILES}


def _quoted(text: str) -> str:
    """Write a text as a YAML string in which GitHub finds no expression to evaluate."""
    quoted = json.dumps(text.replace("${{", "${{ '${{' }}"), ensure_ascii=False)
    return "".join(char if char.isprintable() else f"\\U{ord(char):08x}" for char in quoted)
