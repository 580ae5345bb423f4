"""A case, with all that measuring it takes."""

from dataclasses import dataclass
from pathlib import Path

from backbench.measure.bench import Bench
from backbench.measure.trial import Trial
from backbench.scenario.cases import Case
from backbench.scenario.plan import Contest, Plan


@dataclass(frozen=True, eq=False)
class Entrant:
    bench: Bench
    plan: Plan
    contest: Contest
    case: Case
    run_id: str

    def trial(self, keep_as: Path | None = None) -> Trial:
        return Trial(self.bench, self.plan, self.contest, self.case, self.run_id, keep_as=keep_as)


def entrants(bench: Bench, plans: list[Plan], run_id: str) -> list[Entrant]:
    return [
        Entrant(bench, plan, contest, case, run_id)
        for plan in plans
        for contest in plan.contests
        for case in contest.cases
    ]
