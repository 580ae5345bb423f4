"""What runs on a lab's machine, in its Dask worker."""

import contextlib
import logging
import logging.handlers
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import dask.config
import distributed  # noqa: F401 - adds its defaults to Dask's configuration
from filelock import FileLock

import backbench
from backbench import targets
from backbench.errors import BackbenchError, CaseError, describe_os_error
from backbench.measure.bench import Bench, open_bench
from backbench.measure.header import describe_run
from backbench.measure.run import measure_cases
from backbench.measure.trial import Trial
from backbench.measure.worker import Limits
from backbench.models.cache import Cache
from backbench.models.sources import hash_files
from backbench.scenario.loading import LoadedScenario
from backbench.scenario.plan import Plan
from backbench.scenario.schema import Scenario
from backbench.scenario.selection import Selection
from backbench.store.records import AnchorRecord, CaseRecord, Header

_T = TypeVar("_T")


@dataclass(frozen=True)
class Order:
    """With this machine's paths, as text: the client may be on another OS."""

    selection: Selection
    limits: Limits
    scenarios: list[tuple[str, Scenario, str]]
    """Each one's name, content and origin."""


@dataclass(frozen=True)
class Offer:
    """A case that this machine would plan."""

    contest: tuple[str, str]
    device: str | None
    """None where the machine lacks the target."""
    unfinished: CaseRecord
    """Its record, should no worker ever end it."""


def alone(work: Callable[..., _T], *arguments: Any) -> _T:
    """Every task goes through here, so that nothing runs beside another's measurement."""
    # Dask sets these for its own sake. They would change a runtime's allocator and threads.
    for name, value in dask.config.get("distributed.nanny.pre-spawn-environ", {}).items():
        if os.environ.get(name) == str(value):
            os.environ.pop(name, None)
    try:
        with FileLock(Path(tempfile.gettempdir(), "backbench-measuring.lock"), mode=0o666):
            return work(*arguments)
    except OSError as error:
        raise BackbenchError(describe_os_error(error)) from error


def survey() -> tuple[str, list[str]]:
    """backbench's version, and the usable targets."""
    with open_bench(Selection(), Limits(), lambda _: None) as bench:
        return backbench.__version__, bench.probe.usable_targets()


def holds(key: str) -> bool:
    return Cache().has("received", key)


def receive(upload: str, pieces: list[tuple[str, bytes]]) -> None:
    folder = _incoming(upload)
    for name, data in pieces:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with (folder / name).open("ab") as file:
            file.write(data)


def keep(key: str, upload: str, label: str, hashes: dict[str, str]) -> str:
    """Return the bundle's folder, once what was uploaded is checked and moved there."""
    incoming = _incoming(upload)

    def build(folder: Path) -> None:
        for name, digest in hashes.items():
            if not (incoming / name).is_file() or hash_files([incoming / name]) != digest:
                raise BackbenchError(f"{label}: {name} changed on its way to the worker; run again")
            (folder / "files" / name).parent.mkdir(parents=True, exist_ok=True)
            (incoming / name).replace(folder / "files" / name)

    try:
        return (Cache().get("received", key, label, build) / "files").as_posix()
    finally:
        shutil.rmtree(incoming.parent)


def plan(order: Order, whole: bool) -> tuple[Header, list[Offer], list[str]]:
    """Also returns the warnings."""
    log = logging.handlers.BufferingHandler(capacity=10_000)
    logging.getLogger("backbench").addHandler(log)
    try:
        with _planned(order, whole) as (bench, plans):
            offers = [offer for one in plans for offer in _offers(bench, one)]
            return describe_run(bench, plans, ""), offers, [one.getMessage() for one in log.buffer]
    finally:
        logging.getLogger("backbench").removeHandler(log)


def measure(order: Order, case_ids: set[str], run_id: str) -> list[CaseRecord | AnchorRecord]:
    with _planned(order, whole=False) as (bench, plans):
        return list(measure_cases(bench, plans, case_ids, run_id))


def _incoming(upload: str) -> Path:
    return Cache().folder("incoming", upload, "an unfinished upload") / "files"


@contextlib.contextmanager
def _planned(order: Order, whole: bool) -> Iterator[tuple[Bench, list[Plan]]]:
    scenarios = [LoadedScenario(*one, folder=Path()) for one in order.scenarios]
    with open_bench(order.selection, order.limits, lambda _: None) as bench:
        yield bench, bench.plans(scenarios, whole)


def _offers(bench: Bench, plan: Plan) -> Iterator[Offer]:
    lost = CaseError("worker_lost", "its worker was lost")
    for contest in plan.contests:
        for case in contest.cases:
            device = None
            with contextlib.suppress(CaseError):
                device = bench.probe.backend(case.target).devices[targets.device_of(case.target)]
            unfinished = Trial(bench, plan, contest, case, "").ended(lost)
            yield Offer((plan.name, contest.point.label), device, unfinished)
