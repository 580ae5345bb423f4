"""The tasks that run in a Dask worker, and the values that travel to and from them."""

import contextlib
import logging
import logging.handlers
import os
import shutil
import tempfile
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import dask.config
import distributed  # noqa: F401 - adds its defaults to Dask's configuration
from filelock import FileLock

from backbench.backends.base import Backend
from backbench.backends.catalog import RunnerOnly, installed
from backbench.backends.workspace import Limits
from backbench.errors import BackbenchError, CaseError, describe_os_error
from backbench.files import hash_files, move
from backbench.jobs.run import measure_cases
from backbench.measure.forms import Measurement, PreparedCase
from backbench.measure.preparation import Preparer, planned_parts
from backbench.measure.probe import Probe, open_probe
from backbench.measure.recording import describe_run, to_record
from backbench.models.cache import Cache
from backbench.models.model import Model, ModelFile, ModelFormat
from backbench.records.schema import AnchorRecord, CaseRecord, Header, Selection
from backbench.scenario.backend import AnyCatalog, Catalog
from backbench.scenario.cases import Case
from backbench.scenario.loading import LoadedScenario, scenario_type
from backbench.scenario.parts import single_cases
from backbench.scenario.plan import Plan, Planner, cases_of
from backbench.version import VERSION

_T = TypeVar("_T")
Records = list[CaseRecord | AnchorRecord]


class _MissingFormat(ModelFormat):
    def __init__(self, original: ModelFormat) -> None:
        self.name, self.noun, self.is_native = original.name, original.noun, original.is_native
        self.suffixes, self.folder_suffixes = original.suffixes, original.folder_suffixes

    def read(self, file: ModelFile) -> Model:
        raise CaseError("runner_missing", f"no backend here reads {self.name} models")


class _MissingBackend(Backend):
    """Stands for a client's backend on a worker that lacks it, where its cases are skipped."""

    def __init__(self, original: Backend) -> None:
        self.name, self.runner = original.name, ""
        self.devices, self.formats = original.devices, tuple(map(_MissingFormat, original.formats))
        self.precisions, self.default_precisions = original.precisions, original.default_precisions


class Request:
    """What a worker plans from. Its paths are the worker's, as text: the client's OS may differ."""

    def __init__(self, selection: Selection, limits: Limits, sent: list[LoadedScenario]) -> None:
        self.selection, self.limits = selection, limits
        self._backends = [_MissingBackend(backend) for backend in installed().backends.values()]
        # A scenario's class is built at run time, and can't be pickled.
        self._documents = [
            (each.name, each.scenario.model_dump(by_alias=True, exclude_unset=True), each.origin)
            for each in sent
        ]
        self._file_names = {each.name: each.file_names for each in sent}

    def plan(self, probe: Probe, whole: bool, only: str | None = None) -> list[Plan]:
        catalog = installed()
        if missing := [b for b in self._backends if b.name not in catalog.backends]:
            catalog = Catalog([*catalog.backends.values(), *missing], RunnerOnly("", ""))
        planner = Planner(self.selection, catalog, probe.workspace.cache, probe)
        return planner.plan([s for s in self.scenarios(catalog) if only in (None, s.name)], whole)

    def scenarios(self, catalog: AnyCatalog) -> list[LoadedScenario]:
        validate = scenario_type(catalog).model_validate
        return [
            LoadedScenario(
                name,
                validate(document, context=catalog),
                origin,
                Path(),
                file_names=self._file_names[name],
            )
            for name, document, origin in self._documents
        ]


@dataclass(frozen=True)
class PlannedCase:
    """A case as one worker would measure it."""

    id: str
    group: Hashable
    """A key that is the same for cases that take turns."""
    key: Hashable
    """A key that is the same on workers that can replace each other."""
    need: Hashable
    """Its scenario and target. Its id may differ on a worker that can't read the model."""
    device: str | None
    """The device's name, or None if the worker lacks the target, or that of any part."""
    unfinished: CaseRecord
    """Its record if no worker ever finishes it."""


@dataclass(frozen=True)
class WorkerPlan:
    request: Request
    header: Header
    cases: list[PlannedCase]
    warnings: list[str]

    @property
    def machine_id(self) -> str:
        return self.header.machine.machine_id


def run_exclusively(work: Callable[[], _T]) -> _T:
    """Run a task under the machine's lock, so that nothing runs beside another's measurement."""
    # Dask sets these for its own sake. They would change a runtime's allocator and threads.
    for name, value in dask.config.get("distributed.nanny.pre-spawn-environ", {}).items():
        if os.environ.get(name) == str(value):
            os.environ.pop(name, None)
    try:
        with FileLock(Path(tempfile.gettempdir(), "backbench-measuring.lock"), mode=0o666):
            return work()
    except OSError as error:
        raise BackbenchError(describe_os_error(error)) from error


def describe(targets: set[str]) -> tuple[str, set[str]]:
    """Return backbench's version, and those of the targets that are usable here."""
    usable = set()
    with open_probe(Selection()) as probe:
        for target in targets:
            with contextlib.suppress(CaseError):
                probe.usable_runtime(target)
                usable.add(target)
    return VERSION, usable


def has_upload(key: str) -> bool:
    return Cache().has("received", key)


def receive(upload: str, pieces: list[tuple[str, bytes]]) -> None:
    folder = _incoming(upload)
    for name, data in pieces:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with (folder / name).open("ab") as file:
            file.write(data)


def finish_upload(key: str, upload: str, label: str, hashes: dict[str, str]) -> str:
    """Check what was received, move it into the cache, and return its folder there."""
    incoming = _incoming(upload)

    def build(folder: Path) -> None:
        for name, digest in hashes.items():
            if not (incoming / name).is_file() or hash_files([incoming / name]) != digest:
                raise BackbenchError(f"{label}: {name} changed on its way to the worker; run again")
            (folder / "files" / name).parent.mkdir(parents=True, exist_ok=True)
            move(incoming / name, folder / "files" / name)

    try:
        return (Cache().get("received", key, label, build) / "files").as_posix()
    finally:
        shutil.rmtree(incoming.parent)


def plan(request: Request, whole: bool) -> WorkerPlan:
    selection, log = request.selection, logging.handlers.BufferingHandler(capacity=10_000)
    logging.getLogger("backbench").addHandler(log)
    try:
        with open_probe(selection, request.limits) as probe:
            plans = request.plan(probe, whole)
            header = describe_run(plans, selection, probe, "")
    finally:
        logging.getLogger("backbench").removeHandler(log)
    cases = [_planned_case(case, header) for case in cases_of(plans)]
    return WorkerPlan(request, header, cases, [warning.getMessage() for warning in log.buffer])


def measure(request: Request, scenario: str, case_ids: set[str], run_id: str) -> Records:
    with open_probe(request.selection, request.limits) as probe:
        plans = request.plan(probe, whole=False, only=scenario)
        header = describe_run([], request.selection, probe, run_id)
        return list(measure_cases(plans, case_ids, header, Preparer(probe)))


def _incoming(upload: str) -> Path:
    return Cache().folder("incoming", upload, "an unfinished upload") / "files"


def _planned_case(case: Case, header: Header) -> PlannedCase:
    targets = list(dict.fromkeys(one.target for one in single_cases(case)))
    names = [header.devices[target] for target in targets if target in header.devices]
    device = ", ".join(names) if len(names) == len(targets) else None
    are_timed = [installed().backend(target).is_timed for target in targets]
    hardware = header.machine.hardware_id if any(are_timed) and device is not None else None
    prepared = PreparedCase(case=case, parts=tuple(planned_parts(case)), first_outputs=Path())
    lost = Measurement(prepared, error=CaseError("worker_lost", "its worker was lost"))
    return PlannedCase(
        id=case.id,
        group=(case.scenario, case.shape, all(are_timed)),
        key=(case.id, device, hardware),
        need=(case.scenario, case.target),
        device=device,
        unfinished=to_record(lost, header.of_run),
    )
