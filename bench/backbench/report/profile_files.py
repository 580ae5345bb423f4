"""Writes a profile's files."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from backbench.profiling import documents
from backbench.profiling.records import Profile
from backbench.report import profile_charts, profiles
from backbench.report.files import write_csv
from backbench.report.rendering import render


def write(
    found: Sequence[Profile], pairs: Sequence[tuple[Profile, Profile]], depth: int, folder: Path
) -> Path:
    """Return the page's path."""
    folder.mkdir(parents=True, exist_ok=True)
    written = {
        "profile.json": documents.write(found, pairs, depth),
        "trace.json": documents.trace(found),
    }
    for name, document in written.items():
        (folder / name).write_text(json.dumps(document, allow_nan=False), encoding="utf-8")
    rows = (row | {"nodes": " ".join(row["nodes"])} for row in documents.op_rows(found, depth))
    write_csv(pd.DataFrame(rows), folder / "ops.csv")
    contests = defaultdict(list)
    for one in found:
        if one.ops:
            contests[one.shape and one.scenario, one.shape].append(one)
    bases = [base for base, _ in pairs if base not in found]
    for base, head in pairs:
        if base in bases:
            contests[head.shape and head.scenario, head.shape].append(
                base.model_copy(update={"case_id": f"base: {base.case_id}"})
            )
    page = render(
        "profile.html",
        overviews=list(map(profile_charts.overview, contests.values())),
        sections=[(profiles.of_profile(one, depth), profile_charts.draw(one)) for one in found]
        + [(profiles.of_pair(*pair), []) for pair in pairs],
    )
    (folder / "index.html").write_text(page, encoding="utf-8", newline="\n")
    return folder / "index.html"
