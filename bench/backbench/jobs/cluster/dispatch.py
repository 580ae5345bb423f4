"""Runs on a cluster. Each machine takes one assignment at a time, and gets its own record."""

import contextlib
import functools
import logging
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from distributed import Client

from backbench.backends.catalog import installed
from backbench.backends.workspace import Limits
from backbench.errors import BackbenchError
from backbench.jobs.cluster import tasks
from backbench.jobs.cluster.connection import (
    DECODER_KEY,
    POLL_S,
    Connection,
    Task,
    WorkerLostError,
    bundle_of,
)
from backbench.jobs.cluster.tasks import PlannedCase, WorkerPlan
from backbench.jobs.run import Progress, Settings, find_scenarios
from backbench.machine import git_state
from backbench.records import store
from backbench.records.row import Record
from backbench.records.schema import CaseRecord, Event, Run, Selection
from backbench.scenario.loading import LoadedScenario
from backbench.version import VERSION

_CONNECT_S = 10
_ATTEMPTS = 2  # the case itself may be what crashes its machine
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Assignment:
    """Cases of one scenario and shape, which take turns on one worker."""

    worker: str
    cases: list[PlannedCase]
    attempt: int = 1

    @property
    def case_ids(self) -> list[str]:
        return [case.id for case in self.cases]


def run(address: str, selection: Selection, settings: Settings, progress: Progress) -> list[Run]:
    scenarios = find_scenarios(selection)
    with _connect(address) as client, contextlib.ExitStack() as open_records:
        plans = _plan_on_workers(client, scenarios, selection, settings.limits, progress)
        dispatcher = _Dispatcher(client, plans, settings.results, open_records, progress)
        dispatcher.run()
    return [store.read_run(path) for path, _ in dispatcher.records.values()]


def _connect(address: str) -> Client:
    if not address.strip():  # Dask would start a cluster of its own
        raise BackbenchError("--cluster: found no address; expected one like tls://lab:8786")
    try:
        return Client(address, timeout=_CONNECT_S, set_as_default=False)
    except (OSError, RuntimeError, TypeError, ValueError) as error:
        cause = f"{error} ({error.__cause__})" if error.__cause__ else error
        raise BackbenchError(f"--cluster: can't reach a scheduler at {address}: {cause}") from error


def _plan_on_workers(
    client: Client,
    scenarios: list[LoadedScenario],
    selection: Selection,
    limits: Limits,
    progress: Progress,
) -> dict[str, WorkerPlan]:
    """Send each worker its files, and return the plans by the workers' addresses."""
    progress.activity("asking the workers")
    workers = [Connection(client, address) for address in sorted(client.nthreads())]
    bundled, planning = functools.cache(bundle_of), dict[str, Task[WorkerPlan]]()

    @functools.cache
    def send(worker: Connection, key: str, path: Path) -> str:
        return worker.send(bundled(key, path), progress.activity)

    named = {target for loaded in scenarios for target in _named_targets(loaded, selection)}
    for task in [worker.start(tasks.describe, named) for worker in workers]:
        with _left_out_if_lost((worker := task.connection).address):
            version, usable = task.result()
            if version != VERSION:
                raise WorkerLostError(f"it has backbench {version}, not {VERSION}")
            # The first plans everything, so that every mistake and every absent target is told.
            whole = not planning
            own = [loaded for loaded in scenarios if whole or _concerns(loaded, selection, usable)]
            request = _request(own, selection, limits, functools.partial(send, worker))
            planning[worker.address] = worker.start(tasks.plan, request, whole)
    plans, git = {}, git_state(Path())
    documents = {
        loaded.name: loaded.scenario.model_dump(by_alias=True, exclude_defaults=True)
        for loaded in scenarios
    }
    for address, planned in planning.items():
        with _left_out_if_lost(address):
            plan = planned.result()
            # The record names the user's files, and not the worker's copies.
            header = plan.header.replace(git=git, selection=selection, scenarios=documents)
            plans[address] = replace(plan, header=header)
    for warning in dict.fromkeys(text for plan in plans.values() for text in plan.warnings):
        _log.warning("%s", warning)
    if not plans:
        raise BackbenchError("--cluster: the scheduler has no usable worker; start a `dask worker`")
    return plans


def _request(
    own: list[LoadedScenario],
    selection: Selection,
    limits: Limits,
    send: Callable[[str, Path], str],
) -> tasks.Request:
    """Send the files, and return a request that names them by the worker's paths."""

    def send_to_generate(key: str, path: Path) -> str:
        return send(DECODER_KEY if key == "model" else key, path)

    sent = [
        loaded.moved(send_to_generate if loaded.scenario.generate else send, installed())
        for loaded in own
    ]
    if config := selection.quant_config:
        selection = selection.replace(quant_config=send("quant_config", Path(config).absolute()))
    return tasks.Request(selection, limits, sent)


def _named_targets(loaded: LoadedScenario, selection: Selection) -> list[str]:
    return selection.targets or loaded.scenario.targets or []


def _concerns(loaded: LoadedScenario, selection: Selection, usable: set[str]) -> bool:
    named = _named_targets(loaded, selection)
    required = any(backend.required_targets(selection) for backend in installed().backends.values())
    return not named or required or not usable.isdisjoint(named)


@contextlib.contextmanager
def _left_out_if_lost(address: str) -> Iterator[None]:
    try:
        yield
    except WorkerLostError as error:
        _log.warning("%s is left out: %s", address, error)


def assign(
    plans: Mapping[str, WorkerPlan], only: Collection[Hashable] | None = None
) -> list[Assignment]:
    """Give each case, or `only` those with the given keys, to each kind of hardware once.

    A case whose target no worker has goes to any worker, which records why it is skipped.
    """
    usable = {case.need for plan in plans.values() for case in plan.cases if case.device}
    groups: dict[Hashable, dict[str, dict[Hashable, PlannedCase]]] = defaultdict(dict)
    for worker, plan in plans.items():
        for case in plan.cases:
            if (case.device or case.need not in usable) and (only is None or case.key in only):
                groups[case.group].setdefault(worker, {})[case.key] = case
    assignments, load = [], Counter[str]()
    for able in groups.values():
        while able:
            worker = max(able, key=lambda name: (len(able[name]), -load[plans[name].machine_id]))
            taken = able[worker]
            assignments.append(Assignment(worker, list(taken.values())))
            load[plans[worker].machine_id] += len(taken)
            able = {
                other: left
                for other, theirs in able.items()
                if (left := {key: case for key, case in theirs.items() if key not in taken})
            }
    return assignments


@dataclass
class _Dispatcher:
    client: Client
    plans: dict[str, WorkerPlan]
    results: Path
    open_records: contextlib.ExitStack
    progress: Progress
    records: dict[str, tuple[Path, Callable[[Record], None]]] = field(default_factory=dict)
    """The path of each machine's record, and the function that appends to it."""
    _lost: set[str] = field(default_factory=set)

    def run(self) -> None:
        self._waiting = assign(self.plans)
        self.progress.start(self.results, sum(len(work.cases) for work in self._waiting), 0)
        running: dict[str, tuple[Assignment, Task[tasks.Records]]] = {}
        while self._waiting or running:
            for work in list(self._waiting):
                if (machine := self.plans[work.worker].machine_id) not in running:
                    running[machine] = work, self._start(work)
            self.progress.activity(f"measuring on {len(running)} of the machines")
            time.sleep(POLL_S)
            for machine, (work, task) in list(running.items()):
                if task.has_ended:
                    del running[machine]
                    self._end(work, task)
        for _, append in self.records.values():
            append(Event(kind="finished"))

    def _start(self, work: Assignment) -> Task[tasks.Records]:
        plan, name = self.plans[work.worker], work.cases[0].unfinished.row.scenario
        path, _ = self._record(plan)
        self._waiting.remove(work)
        worker = Connection(self.client, work.worker)
        return worker.start(tasks.measure, plan.request, name, set(work.case_ids), path.stem)

    def _end(self, work: Assignment, task: Task[tasks.Records]) -> None:
        plan = self.plans[work.worker]
        try:
            for record in task.result():
                self._store(plan, record)
        except BackbenchError as error:
            self._fail(plan, work.cases, "error", str(error))
        except WorkerLostError as error:
            _log.warning("%s is lost: %s", work.worker, error)
            self._lost.add(work.worker)
            unstarted = [other for other in self._waiting if other.worker == work.worker]
            self._waiting = [other for other in self._waiting if other.worker != work.worker]
            for unfinished in replace(work, attempt=work.attempt + 1), *unstarted:
                self._hand_over(plan, unfinished, str(error))

    def _hand_over(self, plan: WorkerPlan, work: Assignment, cause: str) -> None:
        """Give a lost worker's cases to machines of the same hardware, and fail those left over."""
        left = {worker: own for worker, own in self.plans.items() if worker not in self._lost}
        moved = assign(left, {case.key for case in work.cases}) if work.attempt <= _ATTEMPTS else []
        for new in moved:
            self._waiting.append(replace(new, attempt=work.attempt))
            if self.plans[new.worker].machine_id != plan.machine_id:
                self._store(plan, Event(kind="handed_over", case_ids=new.case_ids))
        taken = {case_id for new in moved for case_id in new.case_ids}
        rest = [case for case in work.cases if case.id not in taken]
        self._fail(plan, rest, "worker_lost", f"{cause}, and no like machine took the case")

    def _fail(self, plan: WorkerPlan, cases: list[PlannedCase], code: str, reason: str) -> None:
        path, _ = self._record(plan)
        for case in cases:
            row = case.unfinished.row.replace(run_id=path.stem, reason_code=code, reason=reason)
            self._store(plan, case.unfinished.replace(row=row))

    def _store(self, plan: WorkerPlan, record: Record) -> None:
        _, append = self._record(plan)
        append(record)
        if isinstance(record, CaseRecord):
            self.progress.finished(record.row)

    def _record(self, plan: WorkerPlan) -> tuple[Path, Callable[[Record], None]]:
        """Return the record of a worker's machine, which begins with its first assignment."""
        if (machine := plan.machine_id) not in self.records:
            own = {name: other for name, other in self.plans.items() if other.machine_id == machine}
            case_ids = [c for work in self._waiting if work.worker in own for c in work.case_ids]
            devices = {t: name for one in own.values() for t, name in one.header.devices.items()}
            path = self.results / f"{store.new_run_id()}{store.SUFFIX}"
            append = self.open_records.enter_context(store.appending(path))
            append(plan.header.replace(run_id=path.stem, case_ids=case_ids, devices=devices))
            self.records[machine] = path, append
        return self.records[machine]
