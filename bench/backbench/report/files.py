"""Writes the files of a report or a profile. In each of them, users' text stays text."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import pandas as pd

from backbench.analysis import profile_json
from backbench.analysis.case_table import case_table
from backbench.analysis.rankings import ModelResults
from backbench.analysis.trend import Series, analyse
from backbench.backends.catalog import installed
from backbench.files import write_json, write_text
from backbench.grouping import group_by
from backbench.records import history
from backbench.records.metrics import Thresholds
from backbench.records.profiles import OperatorProfile
from backbench.records.schema import Run
from backbench.report import (
    arrivals,
    changed_samples,
    charts,
    choices,
    content,
    generation,
    overview_tables,
    pipelines,
    profile_charts,
    profiles,
    tables,
    what_to_use,
)
from backbench.report.drawing import Chart, colour_of, render_chart
from backbench.report.rendering import render
from backbench.report.trend import History

_MOST_CHARTED = 24  # models, and profiles: each takes a second to draw
_SAMPLE = "sample"
_FORMULA = re.compile(r"^(?=\s*[-+=@]|[\t\r])")
_Profiles = dict[profile_json.ProfileKey, tuple[profiles.Section, list[Chart]]]
_Past = dict[tuple[str, str], Series]  # by the machine's id and the case's


class _Part:
    """All that the report has on one model."""

    def __init__(self, number: int, results: ModelResults, stored: _Profiles, past: _Past) -> None:
        self.number, self.results, self.tables = number, results, tables.of_model(results)
        self.tables += arrivals.tables(results.by_arrivals)
        self.tables += pipelines.tables(results.rankings)
        self.tables[1:1] = generation.tables(results)
        self.footnotes = content.footnotes(results)
        is_drawn = number <= _MOST_CHARTED
        leading, others = choices.of_model(results) if is_drawn else ([], [])
        self.leading = charts.of_choices(leading, "answer")
        self.other_shapes = charts.of_choices(others, "accuracy")
        self.charts = charts.draw(results) if is_drawn else []
        self.changed = changed_samples.sections(results, f"{number}-{_SAMPLE}")
        sections = enumerate(content.backend_sections(results), start=1)
        self.sections = [(s, _chart(s, n) if is_drawn else None) for n, s in sections]
        keys = dict.fromkeys((row.machine_id, row.case_id) for row in results.rows)
        self.profiles = [stored[key] for key in _profile_keys(results) if key in stored]
        self.history = History([past[key] for key in keys if key in past])


def write(report: content.Report, folder: Path, results: Path | None = None) -> Path:
    """Return the page's path. Profiles and history come from `results` and the runs' folders."""
    (folder / "charts").mkdir(parents=True, exist_ok=True)
    folders = [*filter(None, [results]), *(run.path.parent for run in report.runs)]
    parts = _parts(report, list(dict.fromkeys(folders)))
    _remove_earlier_files(folder)
    for part in parts:
        of_sections = (chart for _, chart in part.sections if chart)
        for chart in (*part.leading, *part.other_shapes, *part.charts, *of_sections):
            (folder / "charts" / f"{part.number}-{chart.name}.png").write_bytes(chart.png)
        for picture in (picture for section in part.changed for picture in section.pictures):
            (folder / "charts" / picture.file).write_bytes(picture.png)
    machines = overview_tables.side_by_side(report.models)
    every_case = overview_tables.every_case(report.all_models)
    values = {"report": report, "parts": parts, "machines": machines, "every_case": every_case}
    values["summary"] = what_to_use.Summary(report)
    values["changed_title"] = changed_samples.TITLE
    for name in "report.md", "index.html":
        write_text(folder / name, render(name, most_charted=_MOST_CHARTED, **values))
    write_csv(case_table(report.runs), folder / "cases.csv")
    for subject, rows in _backends_rows(report.runs).items():
        write_csv(pd.DataFrame(rows, dtype=object), folder / f"{subject}.csv")
    cases = (case for run in report.runs for case in run.cases)
    if stages := [row for case in cases for row in pipelines.csv_rows(case)]:
        write_csv(pd.DataFrame(stages, dtype=object), folder / pipelines.CSV_FILE)
    return folder / "index.html"


def _remove_earlier_files(folder: Path) -> None:
    """Remove the charts and CSV files that an earlier report may have left, and nothing else."""
    subjects = {backend.reporting.subject for backend in installed().backends.values()} - {""}
    for subject in subjects:
        (folder / f"{subject}.csv").unlink(missing_ok=True)
    (folder / pipelines.CSV_FILE).unlink(missing_ok=True)
    names = "|".join(map(re.escape, (*charts.NAMES, _SAMPLE, *subjects)))
    for path in (folder / "charts").iterdir():
        if re.fullmatch(rf"\d+-({names})(-\d+)?\.png", path.name):
            path.unlink()


def _backends_rows(runs: Sequence[Run]) -> dict[str, list[dict[str, object]]]:
    by_subject = defaultdict(list)
    for case in (case for run in runs for case in run.cases):
        for ids, record in pipelines.with_emulated_stages(case):
            reporting = installed().backend(record.row.target).reporting
            for row in reporting.csv_rows(record):
                by_subject[reporting.subject].append({**ids, **row})
    return by_subject


def _parts(report: content.Report, folders: list[Path]) -> list[_Part]:
    wanted = {key for results in report.models for key in _profile_keys(results)}
    found = (profile for folder in folders for profile in profile_json.stored_for(wanted, folder))
    stored: _Profiles = {}
    for key, profile in {(p.machine_id, p.case_id, p.model_hash): p for p in found}.items():
        drawn = profile_charts.draw(profile) if len(stored) < _MOST_CHARTED else []
        stored[key] = profiles.of_profile(profile, profile_json.DEPTH), drawn
    latest = max(run.header.started for run in report.runs)
    earlier = [one for one in history.read(folders, skip_newer=True) if one.run.started <= latest]
    series = analyse(earlier, "", Thresholds())
    past = {(s.machine.machine_id, s.case_id): s for s in series if len(s.results) > 1}
    return [_Part(n, results, stored, past) for n, results in enumerate(report.models, start=1)]


def _profile_keys(results: ModelResults) -> list[profile_json.ProfileKey]:
    """Identify the profiles of a model's cases, and of their stages."""
    of_stages = (
        (case.row.machine_id, stage.part_id, stage.model_hash)
        for case in results.ranked_cases
        for stage in case.record.stages
        if stage.part_id
    )
    of_cases = ((row.machine_id, row.case_id, row.model_hash) for row in results.rows)
    return list(dict.fromkeys([*of_cases, *of_stages]))


def _chart(section: content.BackendSection, number: int) -> Chart | None:
    if not (section.leads and (plot := section.body.plot)):
        return None
    name = f"{section.subject}-{number}"
    return render_chart(plot.caption, plot.draw, section.title, colour_of, png_name=name)


def write_profiles(
    found: Sequence[OperatorProfile], pairs: Sequence[profiles.Pair], depth: int, folder: Path
) -> Path:
    """Write the profiles' page and its data, and return the page's path."""
    write_json(folder / "profile.json", profile_json.write(found, pairs, depth))
    write_json(folder / "trace.json", profile_json.trace(found))
    rows = (row | {"nodes": " ".join(row["nodes"])} for row in profile_json.op_rows(found, depth))
    write_csv(pd.DataFrame(rows), folder / "ops.csv")
    groups = group_by((profile for profile in found if profile.ops), profiles.group_key)
    for base, head in pairs:
        if base not in found:
            groups[profiles.group_key(head)].append(base.replace(case_id=f"base: {base.case_id}"))
    page = render(
        "profile.html",
        overviews=list(map(profile_charts.overview, groups.values())),
        sections=[(profiles.of_profile(p, depth), profile_charts.draw(p)) for p in found]
        + [(profiles.of_pair(*pair), []) for pair in pairs],
    )
    write_text(folder / "index.html", page)
    return folder / "index.html"


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write a table, with an apostrophe before text that a spreadsheet would run as a formula."""
    for column in table:
        if pd.api.types.infer_dtype(table[column]) == "string":
            table[column] = table[column].map(partial(_FORMULA.sub, "'"), na_action="ignore")
    table.to_csv(path, index=False, encoding="utf-8", lineterminator="\n")
