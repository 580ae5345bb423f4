"""A whole `profile`: the cases that will be compared take turns, and then each gets its extras."""

import contextlib
import logging
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from backbench.changes import judging
from backbench.errors import CaseError
from backbench.measure.bench import open_bench
from backbench.measure.entrant import Entrant, entrants
from backbench.measure.run import Progress
from backbench.measure.worker import Limits
from backbench.profiling import footprint, layers, passes, roof
from backbench.profiling.records import Profile
from backbench.scenario.selection import Selection
from backbench.store import writer

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Extras:
    accuracy: bool
    roofline: bool


def profile(
    head: Selection, base: Selection | None, limits: Limits, extras: Extras, progress: Progress
) -> tuple[list[Profile], list[Profile]]:
    """Head's profiles, and base's."""
    with contextlib.ExitStack() as stack:

        def planned(selection: Selection) -> list[Entrant]:
            bench = stack.enter_context(open_bench(selection, limits, progress.activity))
            bench.require_space(plans := bench.plans())
            return [one for one in entrants(bench, plans, writer.new_run_id()) if not one.case.load]

        heads, bases = planned(head), planned(base) if base else []
        matches, _ = judging.match({e: e.case for e in bases}, {e: e.case for e in heads})
        if len(bases) == len(heads) == 1:
            matches = [(bases[0], heads[0])]
        together: dict[int, list[Entrant]] = defaultdict(list)
        for old, new in matches:
            together[id(new.contest)] += filter(None, (old, new))
        progress.start(None, sum(map(len, together.values())), 0)
        found = {}
        for group in together.values():
            for done in passes.run(group, passes.Brief() if head.quick else passes.Thorough()):
                assert done.record
                found[done.entrant] = _completed(done, extras)
                progress.finished(done.record.row)
    return [found[one] for one in heads], [found[one] for one in bases if one in found]


def _completed(done: passes.Pass, extras: Extras) -> Profile:
    one, found = done.entrant, done.profile
    update: dict[str, object] = {}
    if found.ops and done.plain:
        with _optional(one, "chart of memory"):
            update["footprint"] = footprint.watch(done.plain, one.bench.limits)
    if found.ops and extras.roofline and found.device_kind != "software":
        update["roof"] = roof.find(one, found.ops if found.timing == "measured" else [])
    can_tell = found.ops or found.reason_code == "nan" or one.case.precision in ("fp16", "bf16")
    if extras.accuracy and can_tell and done.record:
        with _optional(one, "errors by layer"):
            update["errors"] = layers.find(one, done.record)
    return found.model_copy(update=update)


@contextlib.contextmanager
def _optional(one: Entrant, what: str) -> Iterator[None]:
    try:
        yield
    except CaseError as error:
        _log.warning("%s has no %s: %s", one.case.id, what, error.reason)
