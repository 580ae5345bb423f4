"""Parses addresses on the Hugging Face hub, in the hub's own grammar."""

import re
from dataclasses import dataclass
from urllib.parse import quote, unquote

from backbench.errors import BackbenchError

_START = re.compile(r"hf://|(?P<web>https?://(www\.)?(huggingface\.co|hf\.co)/)", re.IGNORECASE)
_TYPE = r"(?:(?P<type>model|dataset|space)s/)?"
_REPO = r"(?P<repo>\w[\w.-]*(?:/\w[\w.-]*)?)"
# These two kinds of revision may hold slashes. In any other, a slash is written %2F.
_SPECIAL_REVISION = r"refs/pr/\d+|refs/convert/[\w.-]+"
_REVISION = rf"(?P<revision>{_SPECIAL_REVISION}|[^/]+)"
_PATH = r"(?:/(?P<path>.*))?"
_ADDRESS = re.compile(rf"(?>{_TYPE}{_REPO})(?:@{_REVISION})?{_PATH}")
_WEB_ADDRESS = re.compile(rf"{_TYPE}{_REPO}(?:/(?:blob|raw|resolve|tree)/{_REVISION}{_PATH})?/?")
_COMMIT = re.compile(r"[0-9a-f]{40}")


@dataclass(frozen=True)
class HubAddress:
    repo: str
    """`owner/name`, or only the name of an old repository that the hub redirects."""
    revision: str | None = None
    path: str = ""
    """A file or a folder in the repository. It is empty for the top folder."""
    repo_type: str = "model"

    def __str__(self) -> str:
        prefix = "" if self.repo_type == "model" else f"{self.repo_type}s/"
        path = f"/{self.path}" if self.path else ""
        return f"hf://{prefix}{self.repo}{self._spelled_revision}{path}"

    @property
    def is_pinned(self) -> bool:
        return bool(_COMMIT.fullmatch(self.revision or ""))

    @property
    def scenario_name(self) -> str:
        name = self.repo.rpartition("/")[2] + self._spelled_revision
        if not self.path:
            return name[:-33] if self.is_pinned else name  # which leaves a short commit hash
        return f"{name}/{self.path}".removesuffix(".onnx").removesuffix("/onnx/model")

    @property
    def _spelled_revision(self) -> str:
        if not self.revision:
            # Without a revision, the path's first part would be read as part of the name.
            return "@main" if self.path and "/" not in self.repo else ""
        is_special = re.fullmatch(_SPECIAL_REVISION, self.revision)
        return f"@{self.revision if is_special else quote(self.revision, safe='+')}"


def is_on_hub(source: str) -> bool:
    return bool(_START.match(source))


def parse_address(source: str) -> HubAddress:
    """Parse an `hf://` address, or that of a repository's page, folder or file on the web."""
    found, path = None, ""
    if start := _START.match(source):
        rest = source[start.end() :]
        if start["web"]:
            found = _WEB_ADDRESS.fullmatch(re.split(r"[?#]", rest)[0])
        else:
            found = _ADDRESS.fullmatch(rest)
        if found and found["path"]:
            path = (unquote(found["path"]) if start["web"] else found["path"]).rstrip("/")
    leaves_folder = path and {"", ".."}.intersection(re.split(r"[/\\]", path))
    if not found or leaves_folder:
        raise BackbenchError(
            f"{source}: expected hf://owner/repo or hf://owner/repo/path/model.onnx, with any "
            "revision as repo@revision"
        )
    revision = unquote(found["revision"]) if found["revision"] else None
    return HubAddress(found["repo"], revision, path, found["type"] or "model")
