"""A scenario's inputs, with the ranges that its profile gives them."""

from pathlib import Path

from backbench.errors import BackbenchError
from backbench.inspection.records import Inspection, Tensor
from backbench.measure.bench import open_bench
from backbench.measure.worker import Limits
from backbench.scenario.loading import find
from backbench.scenario.selection import Selection


def read(source: str, selection: Selection) -> Inspection:
    scenarios = find([source], None, Path())
    if len(scenarios) > 1:
        raise BackbenchError(f"{source}: found {len(scenarios)} scenarios; expected one")
    with open_bench(selection, Limits(), lambda _: None) as bench:
        (plan,) = bench.plans(scenarios)
    profile, signature = plan.profile, plan.signature
    low, opt, high = map(signature.shapes, (profile.min, profile.opt, profile.max))
    return Inspection(
        format="scenario",
        inputs=[
            Tensor(name=name, dtype=one.declared.dtype.name).within(
                low[name], high[name], opt=opt[name], shape=list(one.axes)
            )
            for name, one in signature.inputs.items()
        ],
        outputs=[Tensor(name=name) for name in plan.model.outputs],
        details={
            "model": plan.scenario.model,
            "shapes": list(dict.fromkeys(contest.point.label for contest in plan.contests)),
        },
    )
