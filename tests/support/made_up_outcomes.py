"""Comparisons with chosen figures, for testing what reads them."""

from backbench.records.comparisons import Comparison, Outcome


def judged(name, ratio, verdict, reach=1.02):
    same = ("scenario", "target", "precision", "shape", "variant", "run_id", "machine_id")
    return Comparison(
        **dict.fromkeys(same, ""),
        status="ok",
        base_status="ok",
        metric="latency",
        unit="ms",
        ratio=ratio,
        ratio_lo=ratio / reach,
        ratio_hi=ratio * reach,
        case_id=name,
        verdict=verdict,
        threshold=0.02,
        base=1,
        head=ratio,
    )


def outcome(*comparisons, **fields):
    side = {"label": "main", "run_id": "r", "commit": None}
    known = {"method": "ab", "verdict": "regressed", "base": side, "head": side, "machine": "m"}
    lists = {name: [] for name in ("added", "removed", "skipped", "warnings")} | {"failed": {}}
    return Outcome(**known | lists | fields, comparisons=comparisons)
