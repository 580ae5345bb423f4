"""`ab --min-agreement`: fails the cases whose outputs are not shown to be close to base's."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from backbench.analysis.verdicts import Pair
from backbench.measure import agreement
from backbench.measure.forms import PreparedCase
from backbench.records.comparisons import Agreement, Outcome
from backbench.records.row import Row

_Sides = tuple[PreparedCase, PreparedCase]


@dataclass
class AgreementGate:
    least: float | None
    """The lowest cosine that passes. With None, the gate does nothing."""
    _found: list[Agreement] = field(default_factory=list, init=False)

    def watch(self, base: PreparedCase, head: PreparedCase) -> _Sides:
        """Make both sides keep the outputs that `check` reads."""
        keeps = self.least is not None
        return replace(base, keeps_outputs=keeps), replace(head, keeps_outputs=keeps)

    def check(self, sides: _Sides, pair: Pair, is_identical: bool, doubt: str | None) -> None:
        """Compare the outputs of a case that has just run.

        `doubt` says why the two sides may have run one model, though each should have its own.
        """
        if self.least is None or pair.is_skipped:
            return
        case_id = pair.head.row.case_id
        if cause := _why_no_outputs(pair) or doubt:
            found = agreement.unmeasured(case_id, cause)
        elif is_identical:
            found = Agreement(case_id=case_id, result="met", reason="identical on both sides")
        else:
            found = agreement.measure(*sides, self.least)
        self._found.append(found)

    def apply(self, outcome: Outcome, head: Sequence[Row], removed: Sequence[Row]) -> Outcome:
        """Add the findings to the outcome, and fail each case that doesn't meet the gate."""
        if self.least is None:
            return outcome
        found = self._found + self._without_base(head, removed)
        failed = {one.case_id: one.reason or "" for one in found if one.result != "met"}
        return outcome.replace(
            min_agreement=self.least, agreements=found, failed=failed | outcome.failed
        )

    def _without_base(self, head: Sequence[Row], removed: Sequence[Row]) -> list[Agreement]:
        """Fail the cases that would otherwise let a changed model, or the whole run, go unchecked.

        A new scenario has nothing to agree with, and nor has a new shape beside an old one.
        """
        checked = {one.case_id for one in self._found}
        covered = {row.scenario for row in head if row.case_id in checked}
        replaced = {row.scenario for row in removed} - covered
        unchecked = [row for row in head if not checked or row.scenario in replaced]
        ran = [row for row in unchecked if row.status != "skipped"]
        if checked or ran:  # a case that can't run here is blamed only if no other can be
            unchecked = ran
        cause = "base ran no case of this scenario, target, precision and shape"
        return [agreement.unmeasured(row.case_id, cause) for row in unchecked]


def _why_no_outputs(pair: Pair) -> str | None:
    for side, row in ("head", pair.head.row), ("base", pair.base.row):
        if row.status == "failed":
            return f"{side} failed: {row.reason}"
        if row.status == "skipped":
            return f"{side} is skipped: {row.reason}"
    return None
