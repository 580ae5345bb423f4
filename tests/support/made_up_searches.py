"""Searches with chosen figures, for testing what shows them."""

import made_up_runs as made_up
from backbench.records.searches import Result, Search


def result(precision, speedup, variant="", cosine=0.9999, layers=(), outcome=None, **fields):
    """Make up a candidate. fp32 takes 10 ms, and the gate is a cosine of 0.999 unless a task's."""
    if (gate := fields.get("min_cosine", 0.999)) and cosine < gate:
        reason = f"cosine {cosine:.6f} is below the gate of {gate}"
        fields = {"status": "inaccurate", "reason": reason} | fields
    times_ms = [10 / speedup * factor for factor in (0.99, 1, 1.01)]
    case = made_up.case(precision, times_ms, variant=variant, cosine=cosine, **fields)
    return Result(
        case=case,
        speedup=speedup,
        speedup_lo=speedup * 0.98,
        speedup_hi=speedup * 1.02,
        outcome=outcome or ("passed" if case.row.status == "ok" else "missed"),
        float_layers=list(layers),
    )


def search(winner, *others, baseline=None, tried=None, **fields):
    baseline = baseline or result("fp32", 1, cosine=1.0, file_mib=86)
    finalists = list(
        {one.case.row.case_id: one for one in (baseline, winner or baseline, *others)}.values()
    )
    defaults = {
        "header": made_up.run(baseline.case).header,
        "goal": "latency",
        "front": sorted(finalists, key=lambda one: -one.speedup),
        "rejected": [],
        "other_shapes": [],
        "calibration_samples": 100,
        "search_samples": 199,
        "held_out_samples": 200,
        "seconds": 212.4,
        "budget_s": 300,
        "out_of_time": False,
        "resumed_trials": 0,
    }
    return Search(
        tried=tried or finalists,
        finalists=finalists,
        winner=winner or baseline,
        baseline=baseline,
        **defaults | fields,
    )
