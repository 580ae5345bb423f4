"""Reads the list of artifacts in a folder that `backbench build` wrote, for use in a run."""

import functools
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, ValidationError

from backbench.backends.workspace import Artifact
from backbench.errors import BackbenchError
from backbench.files import content_key, files_of, hash_files
from backbench.records.row import OfCase, Record
from backbench.scenario.cases import Case

LIST_FILE = "artifacts.json"


class Built(OfCase):
    status: Literal["ok", "skipped", "failed"]
    reason_code: str | None = None
    reason: str | None = None
    file: Annotated[str, Field(pattern=r"^\w[^/\\:]*(/[^/\\:.][^/\\:]*)?$")] | None = None
    """The model's path within the folder."""
    recipe: str | None = None
    model_hash: str
    shapes_hash: str
    """A hash of the shapes that it was made for."""


class Listing(Record):
    format: Literal[1] = 1
    artifacts: list[Built]


def read_listing(folder: Path) -> list[Built]:
    path = folder / LIST_FILE
    try:
        return Listing.model_validate_json(path.read_bytes()).artifacts
    except ValidationError as error:
        first = error.errors()[0]
        cause = f"{'.'.join(map(str, first['loc']))}: {first['msg']}".removeprefix(": ")
        raise BackbenchError(f"{path}: not a list that this version wrote ({cause})") from error


class Prebuilt:
    def __init__(self, folder: Path) -> None:
        self._folder = folder.absolute()
        self._built = {one.case_id: one for one in read_listing(folder) if one.file}
        self._digest = functools.cache(lambda name: hash_files(files_of(self._folder / name)))

    def require_any(self, cases: Iterable[Case]) -> None:
        if self._built.keys().isdisjoint(case.id for case in cases):
            raise BackbenchError(f"{self._folder / LIST_FILE}: it has none of these cases")

    def find(self, case: Case) -> Artifact | None:
        if not (built := self._built.get(case.id)) or not built.file:
            return None
        path = self._folder / built.file
        if (built.model_hash, built.shapes_hash) != (case.model.digest, content_key(case.bounds)):
            raise BackbenchError(f"{path}: it was built from another model or profile; build again")
        key = self._digest(Path(built.file).parts[0])
        return Artifact(f"{built.recipe}; built beforehand", key, {}, lambda: path)
