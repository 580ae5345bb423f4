"""Reads the list of artifacts that `backbench build` wrote, and checks that each fits its case."""

import logging
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError

from backbench.backends.catalog import installed
from backbench.backends.workspace import Artifact, Workspace
from backbench.errors import BackbenchError
from backbench.files import content_key, files_of
from backbench.models.cache import Cache
from backbench.records.row import OfCase, Record
from backbench.scenario.cases import Case
from backbench.validation import read_json
from backbench.wording import listing
from backbench_runners.protocol import Settings

LIST_FILE = "artifacts.json"
_MAX_MIB = 64
_BITS = r"\d-bit weights"
_CALIBRATION = r"calibrated on \d+ \w+ samples"
_log = logging.getLogger(__name__)


class Origin(Record):
    """All that shaped an artifact, besides its model and its shapes."""

    conversion: str
    """The conversion that made it."""
    settings_hash: str
    """A hash of what the conversion was given, such as the calibration samples."""
    options: dict[str, Any] | None
    """The target's options, if they were compiled in. Otherwise they apply when it is loaded."""
    versions: dict[str, str]
    """The versions of backbench and of the backend's libraries."""


class Built(OfCase):
    status: Literal["ok", "skipped", "failed"]
    """Whether the artifact was written."""
    reason_code: str | None = None
    """Why it was not, as a fixed word."""
    reason: str | None = None
    """Why it was not, in words."""
    file: Annotated[str, Field(pattern=r"^\w[^/\\:]*(/[^/\\:.][^/\\:]*)?$")] | None = None
    """The model's path within the folder."""
    recipe: str | None = None
    """How the model was prepared."""
    settings: Settings | None = None
    """What a run sets the runtime up with to load it, if the runner can tell that here."""
    model_hash: str
    """The hash of the model before any conversion."""
    shapes_hash: str
    """A hash of the shapes that it was made for."""
    made_from: Origin | None = None
    """What else shaped it. Null in a list that an older version wrote."""
    file_hashes: dict[str, str] | None = None
    """The SHA-256 of each of its files, by the path within the folder. Null in an older list."""


class Listing(Record):
    format: Literal[1] = 1
    artifacts: list[Built] = Field(fail_fast=True)


def read_listing(folder: Path) -> list[Built]:
    path = folder / LIST_FILE
    try:
        return Listing.model_validate(read_json(path, "a list of artifacts", _MAX_MIB)).artifacts
    except ValidationError as error:
        first = error.errors()[0]
        cause = f"{'.'.join(map(str, first['loc']))}: {first['msg']}".removeprefix(": ")
        raise BackbenchError(f"{path}: not a list that this version wrote ({cause})") from error


def origin_of(case: Case, artifact: Artifact, workspace: Workspace) -> Origin:
    backend = installed().backend(case.target)
    tools = ("backbench", *backend.libraries)
    return Origin(
        conversion=artifact.description,
        settings_hash=artifact.settings_key,
        options=case.options.options if backend.ships_compiled else None,
        versions={name: version for name, version in workspace.versions.items() if name in tools},
    )


def hashes_of(folder: Path, file: str, cache: Cache) -> dict[str, str]:
    """Hash an artifact's model, and the weights beside it."""
    files = files_of(folder / Path(file).parts[0])
    return {path.relative_to(folder).as_posix(): cache.digest(path) for path in files}


class Prebuilt:
    def __init__(self, folder: Path, workspace: Workspace) -> None:
        self._folder, self._workspace = folder.absolute(), workspace
        self._built = {one.case_id: one for one in read_listing(folder) if one.file}
        self._hashes: dict[str, dict[str, str]] = {}
        self._warnings: set[str] = set()

    def require_any(self, cases: Iterable[Case]) -> None:
        if self._built.keys().isdisjoint(case.id for case in cases):
            raise BackbenchError(f"{self._folder / LIST_FILE}: it has none of these cases")

    def find(self, case: Case, planned: Artifact) -> Artifact:
        """Return the folder's artifact in place of the planned one, or refuse it if they differ."""
        if not (built := self._built.get(case.id)) or not built.file:
            return planned
        path, wanted = self._folder / built.file, origin_of(case, planned, self._workspace)
        if problem := _mismatch(built, case, wanted) or self._damage(built, built.file):
            raise BackbenchError(f"{path}: {problem}; build again")
        if caveat := _caveat(built, wanted):
            self._warn(caveat)
        key = content_key(self._hashes[built.file])
        return Artifact(f"{built.recipe}; built beforehand", key, {}, lambda: path)

    def _damage(self, built: Built, file: str) -> str | None:
        if not (self._folder / file).exists():
            return "it is missing"
        if file not in self._hashes:
            self._hashes[file] = hashes_of(self._folder, file, self._workspace.cache)
        found = self._hashes[file]
        changed = [
            name for name, old in (built.file_hashes or {}).items() if found.get(name) != old
        ]
        return f"{listing(changed)} has changed or gone since the build" if changed else None

    def _warn(self, caveat: str) -> None:
        if caveat not in self._warnings:
            self._warnings.add(caveat)
            _log.warning("%s: %s", self._folder, caveat)


def _mismatch(built: Built, case: Case, wanted: Origin) -> str | None:
    if (built.model_hash, built.shapes_hash) != (case.model.digest, content_key(case.bounds)):
        return "it was built from another model or profile"
    # Every version states these two in the recipe.
    for pattern, cause in (
        (_BITS, "it has {}, and this CPU takes {} (7 bits on x86 without VNNI, else 8)"),
        (_CALIBRATION, "it was {}, and this run would be {}"),
    ):
        old, new = (re.search(pattern, text) for text in (built.recipe or "", wanted.conversion))
        if old and new and old[0] != new[0]:
            return cause.format(old[0], new[0])
    if not (origin := built.made_from):
        return None
    if origin.conversion != wanted.conversion:
        return f"its recipe is {origin.conversion!r}, and this run's is {wanted.conversion!r}"
    if origin.settings_hash != wanted.settings_hash:
        if re.search(_CALIBRATION, wanted.conversion):
            return "it was calibrated on other samples than this run's"
        return "it was converted with other settings than this run's"
    if origin.options != wanted.options:
        return f"it was compiled with the options {origin.options}, not {wanted.options}"
    return None


def _caveat(built: Built, wanted: Origin) -> str | None:
    """Say what doesn't bar an artifact's use, but may make it differ from one that is built now."""
    if not built.made_from:
        return (
            "an older backbench built it, so the content of its calibration samples, its options "
            "and its files can't be checked; build again to have them checked"
        )
    others = [
        f"{name} {version} (here {wanted.versions[name]})"
        for name, version in built.made_from.versions.items()
        if wanted.versions.get(name, version) != version
    ]
    return f"it was built with {', '.join(others)}" if others else None
