"""`backbench tune`."""

import json
from collections import defaultdict
from pathlib import Path

from backbench.cli.output import print_json, require_writable
from backbench.cli.progress import ProgressBar
from backbench.errors import BackbenchError, listing, printable, writing
from backbench.measure import tuning
from backbench.report import wording
from backbench.scenario.selection import Selection
from backbench.store.records import Row


def tune(
    selection: Selection, output: Path, budget_s: float, max_float: int | None, as_json: bool
) -> int:
    if output.is_dir() or output.suffix.casefold() in (".yaml", ".yml", ".toml", ".onnx"):
        raise BackbenchError(f"-o: found {output}; expected the name of a JSON file")
    require_writable(output.parent)
    with ProgressBar() as bar:
        tuned = tuning.tune(selection, budget_s, max_float, bar)
    if not tuned.met:  # so that nothing picks it up by mistake, and no good config is replaced
        output = output.with_name(f"{output.stem}.missed{output.suffix}")
    output.parent.mkdir(parents=True, exist_ok=True)
    with writing(output):
        output.write_text(json.dumps(tuned.config, indent=2) + "\n", encoding="utf-8")
    verdict = _verdict(tuned, max_float)
    if as_json:
        print_json(
            {
                "met": tuned.met,
                "verdict": verdict,
                "output": str(output),
                "start": tuned.start,
                "promotions": tuned.promotions,
                "search_samples": tuned.search_samples,
                "cases": [case.row.model_dump() for case in tuned.checks],
            }
        )
    else:
        lines = [verdict, *_promotions(tuned), "On samples that the search never saw:"]
        lines += [f"  {case.row.shape}: {_check(case.row)}" for case in tuned.checks]
        lines.append(f"{'Wrote' if tuned.met else 'The attempt is in'} {output}")
        print("\n".join(map(printable, lines)))
    return int(not tuned.met)


def _verdict(tuned: tuning.Tuned, max_float: int | None) -> str:
    if tuned.met:
        cut = " The search ran out of time; a larger --budget may need fewer." * tuned.out_of_time
        return f"The gate is met with {wording.count(len(tuned.promotions), 'promotion')}.{cut}"
    if tuned.found:
        return (
            f"The gate is not met: the config passes on the {tuned.search_samples} calibration "
            "samples, but not on the others. Calibrate on more samples, or on more varied ones."
        )
    limit = "" if max_float is None else f"at most {wording.count(max_float, 'node')} and "
    return f"The gate cannot be met with {limit}under half of the arithmetic in float."


def _promotions(tuned: tuning.Tuned) -> list[str]:
    by_type = defaultdict(list)
    for name, kind in tuned.promotions.items():
        by_type[kind].append(name)
    return [
        f"  {len(names)} from {tuned.start} to {kind}: {listing(names, 12)}"
        for kind, names in by_type.items()
    ]


def _check(row: Row) -> str:
    if row.cosine is None:
        return f"{row.status}: {row.reason}"
    made_up = "; only indicative: synthetic" * ("synthetic" in (row.weights, row.inputs))
    return (
        f"{'passes' if row.status == 'ok' else 'misses'}, cosine {wording.cosine(row.cosine)}, "
        f"SQNR {wording.decibels(row.sqnr_db)} dB (the worst of {row.accuracy_samples}{made_up}); "
        f"{wording.count(row.float_nodes or 0, 'node')} in float; {wording.latency(row)}"
    )
