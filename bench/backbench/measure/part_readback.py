"""Reads back each part of an assembly, and sums the parts up for the whole."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from backbench.measure import readback
from backbench.measure.assembling import naming_part, of_each_part
from backbench.measure.forms import PreparedPart
from backbench.records.row import SOFTWARE_KINDS, ReadBack, Status
from backbench.scenario.cases import Case
from backbench.scenario.parts import part_cases
from backbench_runners.macs import total_macs
from backbench_runners.protocol import Operation, Placement

_SHARES = (
    "precision_share",
    "unknown_precision_share",
    "device_share",
    "ane_share",
    "gpu_share",
    "cpu_share",
)
Weights = Mapping[str, int | None]
"""Each part's work in one call of the whole. None is unknown."""


def of_part(part: PreparedPart, placement: Placement) -> ReadBack:
    """Read back one part. Where an emulated part's nodes run follows from its program."""
    if part.estimate:
        ran = ReadBack(**part.estimate.model_dump(include={*ReadBack.model_fields}))
        ran = ran.replace(threads=placement.threads)
    else:
        common, own, _ = readback.read_back(placement, part.case)
        ran = common.replace(**own.model_dump(exclude_unset=True))
    return ran.replace(device_name=ran.device_name or part.device_name)


def merged(
    parts: Mapping[str, ReadBack], placements: Mapping[str, Placement], case: Case
) -> ReadBack:
    """Sum up the parts. A share is of the work that ran as its own part was asked to."""
    weights = _weights(placements, case)

    kinds = {ran.device_kind for ran in parts.values()}
    names = {name: ran.device_name for name, ran in parts.items() if ran.device_name}
    shares = {
        column: _mean({name: getattr(ran, column) for name, ran in parts.items()}, weights)
        for column in _SHARES
    }
    warnings = (f"{n}: {ran.runtime_warning}" for n, ran in parts.items() if ran.runtime_warning)
    elsewhere = off_device(placements)
    regions = sorted({ran.timed_region for ran in parts.values() if ran.timed_region})
    return ReadBack.model_validate(
        {
            **{column: share for column, share in shares.items() if share is not None},
            "ran_device": _most({name: ran.ran_device for name, ran in parts.items()}, weights),
            "ran_precision": _most({n: ran.ran_precision for n, ran in parts.items()}, weights),
            "threads": max(filter(None, (ran.threads for ran in parts.values())), default=None),
            "device_name": of_each_part(names) or None,
            # A device that is only software makes the whole's time say nothing of hardware.
            "device_kind": next((kind for kind in SOFTWARE_KINDS if kind in kinds), None)
            or _most({name: ran.device_kind for name, ran in parts.items()}, weights),
            "fallback_nodes": None if elsewhere is None else len(elsewhere),
            "fallback_ops": readback.by_type(elsewhere) if elsewhere else None,
            "runtime_warning": "; ".join(warnings) or None,
            "timed_region": " and ".join(regions) or None,
            "resets_state": any(ran.resets_state for ran in parts.values()),
        }
    )


def off_device(placements: Mapping[str, Placement]) -> list[Operation] | None:
    if all(placement.off_device is None for placement in placements.values()):
        return None
    return [
        replace(operation, name=f"{name}: {operation.name}")
        for name, placement in placements.items()
        for operation in placement.off_device or ()
    ]


def require_as_asked(parts: Mapping[str, ReadBack], case: Case) -> None:
    asked = part_cases(case)
    for name, ran in parts.items():
        with naming_part(name):
            readback.require_as_asked(ran, asked[name])


def with_doubts(status: Status, parts: Mapping[str, ReadBack], case: Case) -> Status:
    asked = part_cases(case)
    for name, ran in parts.items():
        status = readback.with_doubt(status, ran, asked[name], name)
    return status


def _weights(placements: Mapping[str, Placement], case: Case) -> Weights:
    assert case.model.assembly
    uses, weights = case.model.assembly.uses(case.point.shapes), {}
    for part in (part for part in case.model.assembly.parts if part.name in placements):
        use, kernels = uses[part.name], placements[part.name].kernels
        macs = part.model.analyse(use.shapes).macs
        if macs is None and kernels:
            macs = total_macs(
                None if one.macs is None or one.runs is None else one.macs * one.runs
                for one in kernels
            )
        weights[part.name] = None if macs is None else macs * use.calls
    if all(weight == 0 for weight in weights.values()):  # there is no matrix work at all
        return {name: use.calls for name, use in uses.items()}
    return weights


def _mean(shares: Mapping[str, float | None], weights: Weights) -> float | None:
    counted = [(share, weights[name]) for name, share in shares.items() if weights[name] != 0]
    if len({share for share, _ in counted}) == 1:
        return counted[0][0]
    known = [(share, weight) for share, weight in counted if share is not None and weight]
    if len(known) < len(counted):
        return None
    return sum(share * weight for share, weight in known) / sum(weight for _, weight in known)


def _most(labels: Mapping[str, str | None], weights: Weights) -> str | None:
    """Name the label whose parts have the most work, if what is unknown can't change that."""
    counted = [(label, weights[name]) for name, label in labels.items() if weights[name] != 0]
    sums: dict[str | None, int] = defaultdict(int)
    for label, weight in counted:
        sums[label] += weight or 0
    if len(sums) > 1 and any(weight is None for _, weight in counted):
        return None
    return max(sums, key=lambda label: sums[label])
