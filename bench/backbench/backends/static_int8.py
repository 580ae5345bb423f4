"""The recipes of backbench's own static int8 graph that a search should try."""

from backbench.backends.candidates import Candidate
from backbench.backends.workspace import Workspace
from backbench.scenario.cases import Case


def static_candidates(case: Case, workspace: Workspace) -> list[Candidate]:
    """List plain int8, and then the variants that are likeliest to help this model."""
    model = case.model
    if not model.outline or model.stored_precision != "fp32" or not case.calibration:
        return []
    return [Candidate(target=case.target, precision="int8", can_mix=True, effort=3)]
