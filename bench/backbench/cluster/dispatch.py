"""A run over a lab: one job at a time on each machine, and one record for each machine."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from distributed import Client

import backbench
from backbench.cluster import sharing, station
from backbench.cluster.link import POLL_S, Link, LostError, Task
from backbench.cluster.sharing import Job
from backbench.cluster.shipping import Shipper
from backbench.errors import BackbenchError
from backbench.measure.machine import git_state
from backbench.measure.run import Progress, Settings
from backbench.scenario.loading import LoadedScenario, find
from backbench.scenario.selection import Selection
from backbench.store import reader, writer
from backbench.store.records import SUFFIX, AnchorRecord, CaseRecord, Event, Header, Record, Run

_CONNECT_S = 10
_ATTEMPTS = 2  # a case may itself be what brings its machine down
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Post:
    """A worker that has its files, and has planned."""

    link: Link
    order: station.Order
    header: Header
    offers: list[station.Offer]

    @property
    def machine_id(self) -> str:
        return self.header.machine.machine_id


def run(address: str, selection: Selection, settings: Settings, progress: Progress) -> list[Run]:
    scenarios = find(selection.scenarios, selection.suite, Path())
    with _connected(address) as client, contextlib.ExitStack() as records:
        posts = _enlist(client, scenarios, selection, settings, progress)
        shared: dict[str, object] = {
            "git": git_state(Path()),
            "selection": selection,
            "scenarios": {
                one.name: one.scenario.model_dump(by_alias=True, exclude_defaults=True)
                for one in scenarios
            },
        }
        lab = _Lab(posts, settings.results, shared, records, progress)
        lab.work()
    return [reader.read_run(path) for path, _ in lab.records.values()]


@contextlib.contextmanager
def _connected(address: str) -> Iterator[Client]:
    if not address.strip():  # Dask would start a cluster of its own
        raise BackbenchError("--cluster: found no address; expected one like tls://lab:8786")
    try:
        client = Client(address, timeout=_CONNECT_S, set_as_default=False)
    except (OSError, RuntimeError, TypeError, ValueError) as error:
        cause = f"{error} ({error.__cause__})" if error.__cause__ else error
        raise BackbenchError(f"--cluster: can't reach a scheduler at {address}: {cause}") from error
    with client:
        yield client


def _enlist(
    client: Client,
    scenarios: list[LoadedScenario],
    selection: Selection,
    settings: Settings,
    progress: Progress,
) -> dict[str, _Post]:
    progress.activity("asking the workers")
    surveys = [Link(client, address).start(station.survey) for address in sorted(client.nthreads())]
    shipper = Shipper(progress.activity)
    plans: list[tuple[station.Order, Task[tuple[Header, list[station.Offer], list[str]]]]] = []
    for survey in surveys:
        with _left_out(link := survey.link):
            version, usable = survey.result()
            if version != backbench.__version__:
                raise LostError(f"it has backbench {version}, not {backbench.__version__}")
            # The first plans everything, so that every mistake and every absent target is told.
            own = [one for one in scenarios if not plans or _concerns(one, selection, usable)]
            order = shipper.order(link, own, selection, settings.limits)
            plans.append((order, link.start(station.plan, order, not plans)))
    posts, warnings = {}, []
    for order, plan in plans:
        with _left_out(plan.link):
            header, offers, said = plan.result()
            posts[plan.link.address] = _Post(plan.link, order, header, offers)
            warnings += said
    for warning in dict.fromkeys(warnings):
        _log.warning("%s", warning)
    if not posts:
        raise BackbenchError("--cluster: the scheduler has no usable worker; start a `dask worker`")
    return posts


def _concerns(loaded: LoadedScenario, selection: Selection, usable: list[str]) -> bool:
    named = selection.targets or loaded.scenario.targets
    return not named or bool(selection.quant_config) or not set(named).isdisjoint(usable)


@contextlib.contextmanager
def _left_out(link: Link) -> Iterator[None]:
    try:
        yield
    except LostError as error:
        _log.warning("%s is left out: %s", link.address, error)


class _Lab:
    def __init__(
        self,
        posts: dict[str, _Post],
        results: Path,
        shared: dict[str, object],
        stack: contextlib.ExitStack,
        progress: Progress,
    ) -> None:
        self._posts, self._results, self._shared = posts, results, shared
        self._stack, self._progress = stack, progress
        self._lost: set[str] = set()
        self._waiting = sharing.share({w: (p.header.machine, p.offers) for w, p in posts.items()})
        self.records: dict[str, tuple[Path, Callable[[Record], None]]] = {}

    def work(self) -> None:
        self._progress.start(self._results, sum(len(job.offers) for job in self._waiting), 0)
        running: dict[str, tuple[Job, Task[list[CaseRecord | AnchorRecord]]]] = {}
        while self._waiting or running:
            for job in list(self._waiting):
                if (machine := self._posts[job.worker].machine_id) not in running:
                    running[machine] = job, self._start(job)
            self._progress.activity(f"measuring on {len(running)} of the machines")
            time.sleep(POLL_S)
            for machine, (job, task) in list(running.items()):
                if task.has_ended:
                    del running[machine]
                    self._end(job, task)
        for _, append in self.records.values():
            append(Event(kind="finished", time=writer.now()))

    def _start(self, job: Job) -> Task[list[CaseRecord | AnchorRecord]]:
        post, name = self._posts[job.worker], job.offers[0].contest[0]
        run_id = self._record(post)[0].stem
        self._waiting.remove(job)
        order = replace(
            post.order, scenarios=[one for one in post.order.scenarios if one[0] == name]
        )
        return post.link.start(station.measure, order, set(job.case_ids), run_id)

    def _end(self, job: Job, task: Task[list[CaseRecord | AnchorRecord]]) -> None:
        post = self._posts[job.worker]
        try:
            for record in task.result():
                self._store(post, record)
        except BackbenchError as error:
            self._fail(post, job.offers, "error", str(error))
        except LostError as error:
            _log.warning("%s is lost: %s", job.worker, error)
            self._lost.add(job.worker)
            unstarted = [one for one in self._waiting if one.worker == job.worker]
            self._waiting = [one for one in self._waiting if one.worker != job.worker]
            for one in replace(job, attempt=job.attempt + 1), *unstarted:
                self._hand_over(post, one, str(error))

    def _hand_over(self, post: _Post, job: Job, cause: str) -> None:
        needs = {sharing.need(offer, post.header.machine) for offer in job.offers}
        others = {w: (p.header.machine, p.offers) for w, p in self._posts.items()}
        left = {w: one for w, one in others.items() if w not in self._lost}
        jobs = sharing.share(left, needs) if job.attempt <= _ATTEMPTS else []
        for new in jobs:
            self._waiting.append(replace(new, attempt=job.attempt))
            if self._posts[new.worker].machine_id != post.machine_id:
                event = Event(kind="handed_over", time=writer.now(), case_ids=new.case_ids)
                self._record(post)[1](event)
        taken = {case_id for new in jobs for case_id in new.case_ids}
        orphans = [offer for offer in job.offers if offer.unfinished.row.case_id not in taken]
        self._fail(post, orphans, "worker_lost", f"{cause}, and no like machine took the case")

    def _fail(self, post: _Post, offers: list[station.Offer], code: str, reason: str) -> None:
        update = {"run_id": self._record(post)[0].stem, "reason_code": code, "reason": reason}
        for offer in offers:
            row = offer.unfinished.row.model_copy(update=update)
            self._store(post, offer.unfinished.model_copy(update={"row": row}))

    def _store(self, post: _Post, record: CaseRecord | AnchorRecord) -> None:
        self._record(post)[1](record)
        if isinstance(record, CaseRecord):
            self._progress.finished(record.row)

    def _record(self, post: _Post) -> tuple[Path, Callable[[Record], None]]:
        """Begun with the machine's first job."""
        if post.machine_id not in self.records:
            own = {w: p.header for w, p in self._posts.items() if p.machine_id == post.machine_id}
            path = self._results / f"{writer.new_run_id()}{SUFFIX}"
            append = self._stack.enter_context(writer.appending(path))
            update = {
                "run_id": path.stem,
                "case_ids": [c for job in self._waiting if job.worker in own for c in job.case_ids],
                "devices": {k: v for header in own.values() for k, v in header.devices.items()},
            }
            append(post.header.model_copy(update=self._shared | update))
            self.records[post.machine_id] = path, append
        return self.records[post.machine_id]
