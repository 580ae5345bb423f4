"""Writes and reads a bundle: one JSON file, of bounded size, that identifies nobody."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from backbench.errors import BackbenchError
from backbench.files import move, require_writable, write_text
from backbench.jobs.devices.known_models import node_scopes
from backbench.jobs.devices.redaction import Redactor, local_folders, local_names
from backbench.records.conformance import BUNDLE_FORMAT, Bundle, Conformance, Evidence
from backbench.records.schema import Selection
from backbench.validation import read_json

MAX_MIB = 16
"""GitHub takes attachments of up to 25 MB."""
_KIND = Bundle.model_fields["kind"].default
_MOST_LOGS = 4
_MOST_TEXT = 2000
_INDENTED_LEVELS = 4  # a row or a reply is one line


class BundleWriter:
    def __init__(self, path: Path, selection: Selection) -> None:
        """Refuse, before any check has run, a path that can't or must not be written."""
        require_writable(path.parent)
        if path.exists() and not _may_replace(path):
            raise BackbenchError(f"{path} exists, and is not a bundle; name another file")
        self._path = path.resolve()
        folders = [*local_folders(), self._path.parent]
        folders += [Path(python).parent for python in selection.pythons.values()]
        self._redactor = Redactor(local_names(), list(map(str, folders)), node_scopes())
        self._redacted: list[Any] = []

    def write(self, found: Conformance, evidence: Sequence[Evidence], is_complete: bool) -> None:
        """Replace the file. `evidence` starts with what earlier calls were given."""
        for one in evidence[len(self._redacted) :]:
            self._redacted.append(self._redactor.redact(_stored(one)))
        head = Bundle(
            is_complete=is_complete,
            machine=found.machine.model_dump(exclude={"machine_id", "hardware_id", "name"}),
            versions=found.versions,
            devices=found.devices,
            checks=found.checks,
            evidence=[],
        )
        document = self._redactor.redact(head.model_dump())
        for check in document["checks"]:  # a text is cut only after its paths are gone
            check["found"] = check["found"][:_MOST_TEXT]
        unfinished = self._path.with_name(f".{self._path.name}.part")
        try:
            write_text(unfinished, as_text(document | {"evidence": self._redacted}))
            move(unfinished, self._path)
        finally:
            unfinished.unlink(missing_ok=True)


def read_bundle(path: Path) -> Bundle:
    document = read_json(path, "a bundle", MAX_MIB)
    if not isinstance(document, dict) or document.get("kind") != _KIND:
        raise BackbenchError(f"{path}: not a bundle from `backbench devices --bundle`")
    if document.get("format") != BUNDLE_FORMAT:
        found = f"the bundle's format is {document.get('format')!r}"
        raise BackbenchError(f"{path}: {found}, and this backbench reads {BUNDLE_FORMAT}")
    try:
        return Bundle.model_validate(document)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise BackbenchError(f"{path}: {where}: {first['msg']}") from error


def _may_replace(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(100)
    return not start or json.dumps(_KIND).encode() in start


def _stored(evidence: Evidence) -> dict[str, Any]:
    stored = evidence.replace(rows=[], replies=[]).model_dump()
    rows = [row.model_dump(exclude={"outputs_file"}, exclude_none=True) for row in evidence.rows]
    replies = {json.dumps(vars(reply)): vars(reply) for reply in evidence.replies}
    logs = evidence.stderr[-_MOST_LOGS:]
    return stored | {"rows": rows, "replies": list(replies.values()), "stderr": logs}


def as_text(document: dict[str, Any]) -> str:
    """Write the document. While it is too large, the largest reply or log is taken out of it."""
    text = _indented(document) + "\n"
    excess = len(text) - MAX_MIB * 2**20 + 1024  # the counts may gain digits
    if excess <= 0:
        return text
    sized = [
        (len(json.dumps(item)), evidence, key, item)
        for evidence in document["evidence"]
        for key in ("replies", "stderr", "rows")
        for item in evidence[key]
    ]
    for size, evidence, key, item in sorted(sized, key=lambda entry: -entry[0]):
        if excess <= 0:
            break
        evidence[key].remove(item)
        evidence["replies_left_out"] += int(key == "replies")
        excess -= size
    return _indented(document) + "\n"


def _indented(value: Any, level: int = 0) -> str:
    if level >= _INDENTED_LEVELS or not value or not isinstance(value, dict | list):
        return json.dumps(value, allow_nan=False)
    if isinstance(value, dict):
        lines = [f"{json.dumps(key)}: {_indented(one, level + 1)}" for key, one in value.items()]
    else:
        lines = [_indented(one, level + 1) for one in value]
    (start, end), margin = "{}" if isinstance(value, dict) else "[]", "\n" + " " * level
    return f"{start}{margin} " + f",{margin} ".join(lines) + margin + end
