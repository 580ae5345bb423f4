"""Which worker measures what. Each kind of hardware gets each case once."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass

from backbench.cluster.station import Offer
from backbench.store.records import Machine
from backbench.targets import EMULATOR


@dataclass(frozen=True)
class Job:
    """Cases of one contest, which one worker interleaves."""

    worker: str
    offers: list[Offer]
    attempt: int = 1

    @property
    def case_ids(self) -> list[str]:
        return [offer.unfinished.row.case_id for offer in self.offers]


def need(offer: Offer, machine: Machine) -> Hashable:
    """Workers whose offers meet the same need can stand in for each other."""
    row = offer.unfinished.row
    anywhere = offer.device is None or row.target == EMULATOR
    return row.case_id, offer.device, None if anywhere else machine.hardware_id


def share(
    workers: Mapping[str, tuple[Machine, list[Offer]]], only: Collection[Hashable] | None = None
) -> list[Job]:
    """A case whose target no worker has goes to any, which records why it is skipped."""
    usable = {o.unfinished.row.case_id for _, some in workers.values() for o in some if o.device}
    contests: dict[Hashable, dict[str, dict[Hashable, Offer]]] = defaultdict(dict)
    for worker, (machine, offers) in workers.items():
        for offer in offers:
            row, met = offer.unfinished.row, need(offer, machine)
            if (offer.device or row.case_id not in usable) and (only is None or met in only):
                contests[offer.contest, row.target == EMULATOR].setdefault(worker, {})[met] = offer
    jobs, load = [], Counter[str]()
    for able in contests.values():
        while able:
            worker = max(able, key=lambda one: (len(able[one]), -load[workers[one][0].machine_id]))
            taken = able[worker]
            jobs.append(Job(worker, list(taken.values())))
            load[workers[worker][0].machine_id] += len(taken)
            able = {
                other: left
                for other, theirs in able.items()
                if (left := {met: offer for met, offer in theirs.items() if met not in taken})
            }
    return jobs
