"""Tunes a quant_config on the calibration samples, then runs it on the judged ones."""

import json
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from backbench.errors import BackbenchError, CaseError
from backbench.measure import emulation
from backbench.measure import run as running
from backbench.measure.bench import Bench, open_bench
from backbench.measure.worker import Limits
from backbench.npu.promotion import Promotions, Search
from backbench.scenario.cases import Case
from backbench.scenario.loading import find
from backbench.scenario.plan import Contest, Plan, make_plans
from backbench.scenario.schema import TargetOptions
from backbench.scenario.selection import Selection
from backbench.store.records import CaseRecord
from backbench.targets import EMULATOR

_MARGIN = 0.8  # of the error that the gate allows, so that samples not yet seen fit too
_RANKING_SAMPLES = 3


@dataclass(frozen=True, kw_only=True)
class Tuned:
    start: str
    config: dict[str, Any]
    promotions: Promotions
    found: bool
    """Whether the search's own samples pass."""
    out_of_time: bool
    search_samples: int
    checks: list[CaseRecord]
    """The config, run at each shape on samples that the search never saw."""

    @property
    def met(self) -> bool:
        rows = [case.row for case in self.checks]
        return all(row.status == "ok" and row.cosine is not None for row in rows)


class _Judge:
    def __init__(self, bench: Bench) -> None:
        self._bench, self._trials = bench, 0

    def error_alone(self, types: dict[str, str | None]) -> float:
        return float(self._ask("ranking nodes", "error_alone", types, samples=_RANKING_SAMPLES))

    def passes(self, promotions: Promotions) -> bool:
        doing = f"trying {len(promotions)} promotions"
        return bool(self._ask(doing, "passes", promotions, limit=_MARGIN))

    def _ask(self, doing: str, method: str, types: object, **arguments: object) -> Any:
        self._trials += 1
        self._bench.activity(f"trial {self._trials}: {doing}")
        return self._bench.preparer.call(method, emulation.SERVICE, types=types, **arguments)


def tune(
    selection: Selection, budget_s: float, max_float: int | None, progress: running.Progress
) -> Tuned:
    if set(selection.targets) - {EMULATOR}:
        raise BackbenchError(f"--target: only {EMULATOR} can be tuned")
    start = _start(selection)
    selection = selection.model_copy(update={"targets": [EMULATOR], "precisions": [start]})
    with open_bench(selection, Limits(), progress.activity) as bench:
        (plan,) = make_plans(find(selection.scenarios, None, Path()), selection, bench.cache, list)
        # Generated samples have one shape, and errors tend to grow with it.
        contest = plan.contests[-1]
        case = contest.cases[0]
        deadline = _Deadline(budget_s)
        try:
            promotions, found = _search(bench, plan, contest, case, deadline, max_float)
        except CaseError as error:
            raise BackbenchError(f"{selection.scenarios[0]}: {error.reason}") from error
    out_of_time = deadline.spent() >= 1
    assert case.npu
    config = case.npu.assignment.loaded.config.document()
    for name, kind in promotions.items():
        entries = config.setdefault("node_config", {})
        kept = {key: one for key, one in entries.get(name, {}).items() if key == "OutputType"}
        entries[name] = {"qtype": kind} | kept

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "quant_config.json")
        path.write_text(json.dumps(config), encoding="utf-8")
        check = selection.model_copy(update={"precisions": ["config"], "quant_config": str(path)})
        run = running.run(check, running.Settings(results=Path(folder), limits=Limits()), progress)
    return Tuned(
        start=start,
        config=config,
        promotions=promotions,
        found=found,
        out_of_time=out_of_time,
        search_samples=len(contest.calibration),
        checks=[one for one in run.cases if one.row.variant == case.variant],
    )


class _Deadline:
    def __init__(self, budget_s: float) -> None:
        self._budget_s, self._started = budget_s, time.monotonic()

    def spent(self) -> float:
        return (time.monotonic() - self._started) / self._budget_s


def _start(selection: Selection) -> str:
    found = find(selection.scenarios, None, Path())
    if len(found) > 1 or len(selection.precisions) > 1:
        raise BackbenchError("tune takes one scenario, and one precision to start from")
    own = found[0].scenario.target.get(EMULATOR, TargetOptions()).quant_config
    return [*selection.precisions, "config" if own or selection.quant_config else "int16"][0]


def _search(
    bench: Bench,
    plan: Plan,
    contest: Contest,
    case: Case,
    deadline: _Deadline,
    max_float: int | None,
) -> tuple[Promotions, bool]:
    if plan.model.random_outputs:
        raise CaseError("unsupported", "the model has random outputs, so no gate can judge it")
    compiled = emulation.compile_case(bench, plan, contest, case)
    gate = plan.scenario.accuracy.gate("config")
    assert case.npu and gate.min_cosine is not None
    bench.preparer.call(
        "start_tuning",
        emulation.SERVICE,
        blueprint=compiled.blueprint,
        threads=bench.threads(case),
        samples=[bench.preparer.sample_file(sample) for sample in contest.calibration],
        allowed=[
            1 - gate.min_cosine,
            None if gate.min_sqnr_db is None else 10 ** (-max(gate.min_sqnr_db, -200) / 10),
        ],
    )
    nodes = compiled.emulation.nodes  # for their types and sizes, not for their errors
    return Search(nodes, case.npu.device, _Judge(bench), deadline.spent, max_float).run()
